"""Fits gdb's DAP server to a process that belongs to someone else and has to keep running.

This runs inside gdb, because neither its commands nor its protocol reach these parts.
"""

import atexit
import contextlib
import os
import re
import signal
import sys
import time

import gdb
from gdb.dap import breakpoint, events, frames
from gdb.dap.server import _commands, request, send_event
from gdb.dap.startup import DAPException

# gdb refuses these while the process runs, although on Linux none of them needs it stopped.
for name in ("threads", "evaluate", "setFunctionBreakpoints", "setInstructionBreakpoints",
             "disassemble", "readMemory"):
    _commands[name] = _commands[name].__wrapped__


@request("grapnel/attach")
def attach(*, pid: int, **_):
    """Attaches and resumes. Symbols are read before and after, to keep the stop short."""
    try:
        program = f"/proc/{pid}/exe"
        # gdb would follow the link into the tools image, if that has a file of the same name.
        if not os.path.exists(os.readlink(program)):
            gdb.execute(f"file {program}")
    except OSError:
        raise DAPException("it has exited, or is a kernel thread") from None
    gdb.events.stop.disconnect(events._on_stop)
    with gdb.with_parameter("auto-solib-add", False):
        gdb.execute(f"attach {pid}")
    gdb.events.stop.connect(on_stop)
    gdb.execute("continue &")
    gdb.execute("sharedlibrary")


@request("grapnel/sources", expect_stopped=False)
def follow_sources(**_):
    send_sources()
    gdb.events.new_objfile.connect(on_new_objfile)


sources_are_stale = False


def send_sources():
    global sources_are_stale
    sources_are_stale = False
    files = gdb.execute_mi("-file-list-exec-source-files")["files"]
    paths = {file.get("fullname", file["file"]) for file in files}
    send_event("grapnel/sources", {"paths": sorted(paths)})


def on_new_objfile(_):
    global sources_are_stale
    if not sources_are_stale:
        sources_are_stale = True
        gdb.post_event(send_sources)


PAUSE_REPEAT_SECONDS = 0.25
paused_pid = None
stop_count = 0
del _commands["pause"]


@request("pause", expect_stopped=False)
def pause(**_):
    """gdb's own pause sends SIGINT, which ends a process that takes its signals with sigwait."""
    signal_until_stop(stop_count)


def signal_until_stop(stops_so_far):
    """One SIGSTOP can merge with those that gdb sends to step over a breakpoint, and be lost."""
    global paused_pid
    inferior = gdb.selected_inferior()
    if stop_count != stops_so_far or not any(t.is_running() for t in inferior.threads()):
        return
    gdb.execute("handle SIGSTOP stop", to_string=True)
    paused_pid = inferior.pid
    os.kill(paused_pid, signal.SIGSTOP)

    def repeat():
        time.sleep(PAUSE_REPEAT_SECONDS)
        gdb.post_event(lambda: signal_until_stop(stops_so_far))

    gdb.Thread(target=repeat, daemon=True).start()


def on_stop(event):
    global stop_count
    stop_count += 1
    # If a breakpoint overtook a pause, its signal is dropped when it comes.
    gdb.execute("handle SIGSTOP nostop noprint", to_string=True)
    # A stack asked for just after a resume is empty, and gdb would remember that.
    frames._clear_frame_ids(event)
    if isinstance(event, gdb.SignalEvent):
        events.expect_stop(event.stop_signal)
    events._on_stop(event)


@atexit.register
def cancel_pause():
    """Runs after the detach, when nobody is left to drop a SIGSTOP that is still on its way."""
    if paused_pid is not None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(paused_pid, signal.SIGCONT)


def resume(command, propagate_exception=False):
    """gdb keeps quiet when it cannot resume, which leaves the client waiting for a stop."""
    try:
        # Code without symbols has no lines to step through, so step out of it.
        if command in ("next", "step") and gdb.newest_frame().name() is None:
            gdb.newest_frame().select()
            command = "finish"
        gdb.execute(command.removesuffix(" &") + " &", to_string=True)
    except gdb.error as error:
        if propagate_exception:
            raise DAPException(str(error)) from None
        send_event("output", {"category": "console", "output": str(error)})
        thread = gdb.selected_thread()
        if thread is not None and thread.is_stopped():
            stop = {"reason": "step", "threadId": thread.global_num, "allThreadsStopped": True}
            send_event("stopped", stop)


sys.modules["gdb.dap.next"].exec_and_expect_stop = resume


class Logpoint(breakpoint._PrintBreakpoint):
    """gdb's own logpoint takes no condition, and ignores a hit count."""

    condition = None
    ignore_count = 0

    def stop(self):
        if self.condition and not gdb.parse_and_eval(self.condition):
            return False
        self.ignore_count -= 1
        return self.ignore_count < 0 and super().stop()


def qualified(name):
    """gdb finds a Rust function only by its full path, which users rarely type."""
    if not re.fullmatch(r"[\w:]+", name):
        return name
    found = gdb.execute_mi("-symbol-info-functions", "--name", f"^\\(.*::\\)\\?{name}$")
    files = found["symbols"].get("debug", ())
    names = sorted({symbol["name"] for file in files for symbol in file["symbols"]})
    if not names or name in names:
        return name
    if len(names) > 1:
        raise DAPException("Use one of the full names: " + ", ".join(names[:5]))
    return names[0]


def set_one_breakpoint(*, logMessage=None, **location):
    if logMessage is not None:
        return Logpoint(logMessage, **location)
    point = gdb.Breakpoint(**location)
    if point.pending and "function" in location:
        point.delete()
        return gdb.Breakpoint(function=qualified(location["function"]))
    return point


breakpoint._set_one_breakpoint = set_one_breakpoint
