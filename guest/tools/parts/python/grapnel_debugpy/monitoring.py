"""Turns pydevd's events on and off, from Python 3.12 on."""

from __future__ import annotations

import sys
from types import CodeType, SimpleNamespace

import pydevd
from _pydevd_sys_monitoring import _pydevd_sys_monitoring as engine

TOOL = sys.monitoring.DEBUGGER_ID
EVENTS = [event for event in vars(sys.monitoring.events).values() if event]

# Equal code objects are still instrumented apart.
instrumented: dict[int, CodeType] = {}


def set_local_events(tool: int, code: CodeType, events: int) -> None:
    instrumented[id(code)] = code
    sys.monitoring.set_local_events(tool, code, events)


engine.monitor = SimpleNamespace(**{**vars(sys.monitoring), "set_local_events": set_local_events})


def is_taken() -> bool:
    return sys.monitoring.get_tool(TOOL) is not None


def install(debugger: pydevd.PyDB) -> None:
    debugger.enable_tracing(apply_to_all_threads=True)


def silence() -> None:
    for event in EVENTS:
        sys.monitoring.register_callback(TOOL, event, None)


def remove() -> None:
    """No thread may be in a callback. Freeing the tool alone would leave the code instrumented."""
    silence()
    if is_taken():
        sys.monitoring.set_events(TOOL, 0)
        for code in instrumented.values():
            sys.monitoring.set_local_events(TOOL, code, 0)
        sys.monitoring.free_tool_id(TOOL)
    instrumented.clear()
    engine._code_to_func_code_info_cache.clear()
