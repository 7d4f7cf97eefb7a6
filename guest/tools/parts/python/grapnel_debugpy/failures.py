"""Stops at the next failure.

Whether an exception is a failure is known only when somebody reports it. Its traceback still holds
the frames then, so the trap sits in the reporters, and costs nothing until it springs.
"""

from __future__ import annotations

import sys
import threading
import traceback
from types import ModuleType
from typing import Any, Callable

import pydevd
from _pydevd_bundle.pydevd_additional_thread_info import set_additional_thread_info
from _pydevd_bundle.pydevd_thread_lifecycle import internal_run_thread

from . import is_debugger, stack

RUNTIME_CLIENT = "awslambdaric.bootstrap"


def reporters() -> list[tuple[ModuleType, str]]:
    if RUNTIME_CLIENT in sys.modules:
        return [(sys.modules[RUNTIME_CLIENT], "make_xray_fault")]
    # Servers print or log the tracebacks of their handlers, and `logging` prints with this.
    return [(traceback, "print_exception"), (sys, "excepthook"), (threading, "excepthook")]


def reported(arguments: tuple[Any, ...]) -> BaseException | None:
    candidates = [
        *arguments,
        *(hooked.exc_value for hooked in arguments if isinstance(hooked, threading.ExceptHookArgs)),
    ]
    return next((error for error in candidates if isinstance(error, BaseException)), sys.exc_info()[1])


class FailureTrap:
    def __init__(self, debugger: pydevd.PyDB) -> None:
        self.debugger = debugger
        self.hooks: list[tuple[ModuleType, str, Callable[..., Any]]] = []

    def arm(self) -> None:
        if not self.hooks:
            self.hooks = [(module, name, self.hook(getattr(module, name))) for module, name in reporters()]
            for module, name, hook in self.hooks:
                setattr(module, name, hook)

    def disarm(self) -> bool:
        """Whether it was armed."""
        hooks, self.hooks = self.hooks, []
        for module, name, hook in hooks:
            if getattr(module, name) is hook:
                setattr(module, name, hook.__wrapped__)
        return bool(hooks)

    def hook(self, report: Callable[..., Any]) -> Callable[..., Any]:
        def stop_and_report(*arguments: Any, **options: Any) -> Any:
            error = reported(arguments)
            is_failure = isinstance(error, Exception) and error.__traceback__ is not None
            # The debugger prints the errors of the user's expressions.
            if is_failure and not any(map(is_debugger, stack(sys._getframe(1)))) and self.disarm():
                self.stop_at(error)
            return report(*arguments, **options)

        stop_and_report.__wrapped__ = report
        return stop_and_report

    def stop_at(self, error: Exception) -> None:
        thread = threading.current_thread()
        self.debugger.disable_tracing()
        try:
            self.debugger.trigger_exception_handler((type(error), error, error.__traceback__), as_uncaught=False)
        finally:
            # The frames are over, so a step in them would never end.
            internal_run_thread(thread, set_additional_thread_info)
            self.debugger.enable_tracing()
