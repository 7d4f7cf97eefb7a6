"""Stops the next Rust invocation that fails. Fatal signals, and so C++'s failures, always stop."""

import gdb
from gdb.dap import breakpoint, events
from gdb.dap.server import request

PANIC = "The function has panicked."
# The standard library keeps rust_panic for debuggers, and calls it before it unwinds.
PLACES: dict[str, str] = {
    "__rustc::rust_panic": PANIC,
    "rust_panic": PANIC,
    "lambda_runtime::requests::EventErrorRequest::new": "The handler returned an error.",
}

catchers: list[gdb.Breakpoint] = []


class Catcher(gdb.Breakpoint):
    def stop(self) -> bool:
        events.expect_stop(f"failure: {PLACES[self.place]}")
        gdb.post_event(disarm)
        return True


def disarm() -> None:
    while catchers:
        catchers.pop().delete()


@request("grapnel/catchFailure", expect_stopped=False)
def catch_failure(**_: object) -> None:
    disarm()
    # gdb would read a Rust name by the rules of whichever language it last stopped in.
    with gdb.with_parameter("language", "rust"), breakpoint.suppress_new_breakpoint_event():
        for place in PLACES:
            catcher = Catcher(function=place, internal=True)
            catcher.place = place
            catchers.append(catcher)
