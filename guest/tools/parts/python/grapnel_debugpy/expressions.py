"""Interrupts the user's expressions, and never the function's own code."""

from __future__ import annotations

import _thread
import ctypes
from typing import Any

from _pydevd_bundle import pydevd_vars

evaluate = pydevd_vars.evaluate_expression
# While this is held, no thread leaves its expression.
gate = _thread.allocate_lock()
evaluating: set[int] = set()


def raise_in(ident: int, exception: ctypes.py_object | None) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), exception)


def evaluate_interruptibly(*arguments: Any, **options: Any) -> Any:
    ident = _thread.get_ident()
    evaluating.add(ident)
    try:
        return evaluate(*arguments, **options)
    finally:
        with gate:
            evaluating.discard(ident)
            raise_in(ident, None)


def interrupt() -> None:
    """pydevd catches the exception, as the expression's result."""
    with gate:
        while evaluating:
            raise_in(evaluating.pop(), ctypes.py_object(KeyboardInterrupt))


pydevd_vars.evaluate_expression = evaluate_interruptibly
