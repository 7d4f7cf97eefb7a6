#include "runtime.h"

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define INVOCATION "/2018-06-01/runtime/invocation"

static FILE *platform;

static void connect_to_platform(void)
{
    const char *api = getenv("AWS_LAMBDA_RUNTIME_API");
    char host[16];
    unsigned short port;
    if (!api || sscanf(api, "%15[^:]:%hu", host, &port) != 2)
        errx(1, "AWS_LAMBDA_RUNTIME_API is not an address and a port");

    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = inet_addr(host),
    };
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        err(1, "connecting to %s", api);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    platform = fdopen(fd, "r");
}

// Reads one HTTP response. An event that does not fit is cut short.
static void receive(struct invocation *invocation)
{
    char line[256];
    size_t length = 0, kept = 0;
    do {
        if (!fgets(line, sizeof line, platform))
            errx(1, "the platform hung up");
        sscanf(line, "Content-Length: %zu", &length);
        sscanf(line, "Lambda-Runtime-Aws-Request-Id: %63s", invocation->id);
    } while (strcmp(line, "\r\n") != 0);

    while (length--) {
        int byte = fgetc(platform);
        if (kept < sizeof invocation->event - 1)
            invocation->event[kept++] = byte;
    }
    invocation->event[kept] = '\0';
}

void runtime_next(struct invocation *invocation)
{
    if (!platform)
        connect_to_platform();
    dprintf(fileno(platform), "GET " INVOCATION "/next HTTP/1.1\r\nHost: lambda\r\n\r\n");
    receive(invocation);
}

void runtime_finish(const struct invocation *invocation, const char *outcome, const char *json)
{
    struct invocation acknowledgement;
    dprintf(fileno(platform),
            "POST " INVOCATION "/%s/%s HTTP/1.1\r\nHost: lambda\r\nContent-Length: %zu\r\n\r\n%s",
            invocation->id, outcome, strlen(json), json);
    receive(&acknowledgement);
}
