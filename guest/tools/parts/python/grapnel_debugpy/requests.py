"""The requests that we add to pydevd's, or change."""

from __future__ import annotations

import json
import os
import sys
import threading
import traceback
from types import ModuleType
from typing import Any, Callable

import pydevd
from _pydevd_bundle._debug_adapter.pydevd_schema import (
    AttachRequest,
    PauseRequest,
    StoppedEvent,
    StoppedEventBody,
)
from _pydevd_bundle.pydevd_comm_constants import CMD_RETURN
from _pydevd_bundle.pydevd_constants import STATE_SUSPEND, get_thread_id
from _pydevd_bundle.pydevd_net_command import NetCommand
from _pydevd_bundle.pydevd_process_net_command_json import PyDevJsonCommandProcessor

from . import ROOT, Refusal, function_stacks, is_debugger
from .failures import RUNTIME_CLIENT, FailureTrap

# The bridge takes messages of 8 MiB.
MAX_EVENT_BYTES = 7 << 20
PAUSE_PATIENCE_S = 0.5


class Requests(PyDevJsonCommandProcessor):
    def __init__(self, parse: Callable[..., Any], trap: FailureTrap) -> None:
        super().__init__(parse)
        self.ours: dict[str, Callable[[], Any]] = {
            "grapnel/catchFailure": trap.arm,
            "grapnel/invocationEvent": invocation_event,
            "grapnel/threadDump": thread_dump,
            "grapnel/sources": sources,
        }

    def process_net_command_json(self, debugger: pydevd.PyDB, message: bytes) -> None:
        request = json.loads(message)
        response = {"type": "response", "request_seq": request["seq"], "command": request["command"]}
        try:
            if request["command"] not in self.ours:
                return super().process_net_command_json(debugger, message)
            response.update(success=True, body=self.ours[request["command"]]())
        except Exception as error:
            response.update(success=False, message=str(error) if isinstance(error, Refusal) else repr(error))
        debugger.writer.add_command(NetCommand(CMD_RETURN, 0, response, is_json=True))

    def on_attach_request(self, debugger: pydevd.PyDB, request: AttachRequest) -> NetCommand:
        debugger.stop_limit = request.arguments.kwargs.get("stopLimit")
        return super().on_attach_request(debugger, request)

    def on_pause_request(self, debugger: pydevd.PyDB, request: PauseRequest) -> NetCommand:
        debugger.timeout_tracker.call_on_timeout(PAUSE_PATIENCE_S, lambda: report_waiting(debugger))
        return super().on_pause_request(debugger, request)


def report_waiting(debugger: pydevd.PyDB) -> None:
    """An idle function runs no Python, so pydevd would not answer a pause before the next invocation."""
    threads = [thread for thread in threading.enumerate() if getattr(thread, "additional_info", None)]
    due = [thread for thread in threads if thread.additional_info.pydev_state == STATE_SUSPEND]
    if due and not any(thread.additional_info.is_in_wait_loop for thread in due):
        body = StoppedEventBody("waiting", threadId=get_thread_id(due[0]), allThreadsStopped=True)
        debugger.writer.add_command(NetCommand(CMD_RETURN, 0, StoppedEvent(body), is_json=True))


def invocation_event() -> dict[str, str]:
    # A thread that has stopped is in the debugger's code.
    for frames in sorted(function_stacks().values(), key=lambda frames: not any(map(is_debugger, frames))):
        for frame in frames:
            if (
                frame.f_code.co_name == "handle_event_request"
                and frame.f_globals.get("__name__") == RUNTIME_CLIENT
            ):
                text = frame.f_locals["event_body"].decode(errors="replace")
                if len(json.dumps(text)) > MAX_EVENT_BYTES:
                    raise Refusal(f"the event is larger than {MAX_EVENT_BYTES >> 20} MiB")
                return {"text": text}
    if RUNTIME_CLIENT not in sys.modules:
        raise Refusal("only AWS's runtime client, awslambdaric, is known to keep the event")
    raise Refusal("no invocation is in progress; stop in one first")


def thread_dump() -> dict[str, str]:
    lines = []
    for ident, frames in function_stacks().items():
        lines.append(
            f'Thread "{getattr(threading._active.get(ident), "name", ident)}" (most recent call last):\n'
        )
        for frame in reversed(frames):
            if is_debugger(frame):
                break
            lines += traceback.format_stack(frame, limit=1)
        lines.append("\n")
    return {"text": "".join(lines)}


def sources() -> dict[str, list[str]]:
    """The files of the modules that are loaded, without the standard library."""
    library = os.path.dirname(threading.__file__) + "/"
    # Any other way to an attribute makes a lazy module load.
    modules = [
        object.__getattribute__(module, "__dict__")
        for module in list(sys.modules.values())
        if issubclass(type(module), ModuleType)
    ]
    files = [os.path.abspath(file) for module in modules if isinstance(file := module.get("__file__"), str)]
    own = [file for file in files if "/site-packages/" in file or not file.startswith((library, ROOT))]
    return {"paths": [file for file in own if not file.endswith((".so", ".pyc"))]}
