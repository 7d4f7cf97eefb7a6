// A client of the Lambda runtime API. It exits if the platform goes away.
#pragma once

struct invocation {
    char id[64];
    char event[4096];
};

// Waits for the next invocation.
void runtime_next(struct invocation *invocation);

// Ends an invocation. `outcome` is "response" or "error".
void runtime_finish(const struct invocation *invocation, const char *outcome, const char *json);
