"""Sets and clears the trace function of all threads, up to Python 3.11, which has no call for that."""

from __future__ import annotations

import ctypes
import gc
import sys
import threading
from ctypes import c_int, c_void_p
from itertools import accumulate, chain, repeat, takewhile
from typing import Any, Callable

import pydevd
import pydevd_tracing

from . import function_stacks

# pydevd's own needs its native library.
pydevd_tracing.SetTrace = sys.settrace


def api(name: str, result: type, arguments: int) -> Callable[..., Any]:
    """A function of the C API that takes pointers. It keeps the GIL."""
    return ctypes.PYFUNCTYPE(result, *[c_void_p] * arguments)((name, ctypes.pythonapi))


own_state = api("PyThreadState_Get", c_void_p, 0)
own_interpreter = api("PyInterpreterState_Get", c_void_p, 0)
first_state = api("PyInterpreterState_ThreadHead", c_void_p, 1)
# It ignores the second argument, which `accumulate` insists on.
next_state = api("PyThreadState_Next", c_void_p, 2)
set_trace = api("_PyEval_SetTrace", c_int, 3)


def is_taken() -> bool:
    frames = chain.from_iterable(function_stacks().values())
    return threading._trace_hook is not None or any(frame.f_trace for frame in frames)


def install(debugger: pydevd.PyDB) -> None:
    threading.settrace(debugger.trace_dispatch)
    set_everywhere(find_trampoline(), id(debugger.trace_dispatch))
    sys.settrace(None)


def silence() -> None:
    threading.settrace(None)
    set_everywhere(None, None)


def remove() -> None:
    """No thread may be in the trace function, which can set itself again."""
    silence()
    for frame in chain.from_iterable(function_stacks().values()):
        frame.f_trace = None
    frame = sys._getframe()
    while frame := frame.f_back:
        frame.f_trace = None


def find_trampoline() -> int:
    """The C function that calls a Python trace function. A thread's state holds it two words before that."""

    def probe(*_: object) -> None:
        pass

    sys.settrace(probe)
    words = (c_void_p * 20).from_address(own_state())[:]
    sys.settrace(None)
    return words[words.index(id(probe)) - 2]


def set_everywhere(function: int | None, argument: int | None) -> None:
    """A thread that ran during the walk could free its state, so no bytecode or finalizer runs in it."""
    states = takewhile(
        bool, accumulate(chain(map(first_state, [own_interpreter()]), repeat(None)), next_state)
    )
    walk = map(set_trace, states, repeat(function), repeat(argument))
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        list(walk)
    finally:
        if was_collecting:
            gc.enable()
