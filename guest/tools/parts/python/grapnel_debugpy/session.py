"""One debugger on one connection. However the connection ends, the function is set free."""

from __future__ import annotations

import _socket
import atexit
import os
import sys
import threading
import time
from contextlib import nullcontext
from itertools import chain
from typing import Any, Callable

import pydevd
from _pydevd_bundle.pydevd_comm import ReaderThread, WriterThread
from _pydevd_bundle.pydevd_comm_constants import CMD_WRITE_TO_CONSOLE
from _pydevd_bundle.pydevd_constants import HTTP_JSON_PROTOCOL, set_global_debugger
from _pydevd_bundle.pydevd_daemon_thread import PyDBDaemonThread
from _pydevd_bundle.pydevd_defaults import PydevdCustomization
from _pydevd_bundle.pydevd_net_command import NetCommand

from . import ROOT, Refusal, expressions, function_stacks, is_debugger
from .failures import FailureTrap
from .requests import Requests

if sys.version_info >= (3, 12):
    from . import monitoring as tracing
else:
    from . import tracing

# How long an expression that the user has typed may hold a thread after the detach.
EVALUATION_PATIENCE_S = 2
POLL_S = 0.02
MAX_BACKLOG = 1000

PydevdCustomization.DEFAULT_PROTOCOL = HTTP_JSON_PROTOCOL
PydevdCustomization.DEBUG_MODE = "debugpy-dap"
# The usher knows our threads by the name that they inherit, which Python 3.14 would replace.
PyDBDaemonThread._set_os_name = lambda _: None

turn = threading.Lock()
current: Session | None = None


class Writer(WriterThread):
    """A logpoint in a loop outruns the editor, and its lines would fill the function's memory."""

    dropped = 0

    def add_command(self, command: NetCommand) -> None:
        backlog = self._cmd_queue.qsize()
        if command.id == CMD_WRITE_TO_CONSOLE and backlog >= MAX_BACKLOG:
            self.dropped += 1
            return
        if self.dropped and backlog < MAX_BACKLOG // 2:
            count, self.dropped = self.dropped, 0
            note = f"{count} lines were dropped, since they came faster than the editor took them.\n"
            super().add_command(self.py_db.cmd_factory.make_io_message(note, 2))
        super().add_command(command)


class Debugger(pydevd.PyDB):
    # The operator's, in seconds. It must hold also when the editor has frozen.
    stop_limit: float | None = None

    def __init__(self, connection: _socket.socket) -> None:
        super().__init__()
        self.writer = Writer(connection, self, terminate_on_socket_close=False)
        # A misspelt name in a condition must not pass for a condition that is false.
        self.skip_print_breakpoint_exception = ()

    def dont_trace_external_files(self, path: str) -> bool:
        return path.startswith(ROOT)

    def do_wait_suspend(self, *arguments: Any, **options: Any) -> None:
        limit = self.stop_limit
        with nullcontext() if limit is None else self.timeout_tracker.call_on_timeout(limit, self.hang_up):
            super().do_wait_suspend(*arguments, **options)

    def hang_up(self) -> None:
        self.writer.sock.shutdown(_socket.SHUT_RDWR)


class Session(ReaderThread):
    def __init__(self, connection: _socket.socket) -> None:
        self.debugger = debugger = Debugger(connection)
        self.trap = FailureTrap(debugger)
        super().__init__(connection, debugger, lambda parse: Requests(parse, self.trap), None, False)

    def _on_run(self) -> None:
        try:
            self.debugger.writer.start()
            # pydevd's third thread is no daemon, and would delay the function's exit.
            self.debugger._create_pydb_command_thread()
            # Its timer would start from a thread of the function, with that name and signal mask.
            self.debugger.timeout_tracker.call_on_timeout(0, lambda: None)
            super()._on_run()
        finally:
            self.end()

    def end(self) -> None:
        global current
        try:
            self.disarm()
            pydevd.PyDevdAPI().request_disconnect(self.debugger, resume_threads=True)
            self.debugger.dispose_and_kill_all_pydevd_threads(wait=False, timeout=0)
            outwait(lambda: any(map(is_debugger, chain.from_iterable(function_stacks().values()))))
            # One of them may have been about to stop.
            pydevd.PyDevdAPI().request_resume_thread("*")
            tracing.remove()
            outwait(self.dismiss_threads)
        finally:
            self.sock.close()
            current = None
            turn.release()

    def dismiss_threads(self) -> bool:
        """Whether any other of pydevd's is still there."""
        others = [thread for thread in list(self.debugger.created_pydb_daemon_threads) if thread is not self]
        for thread in others:
            thread.do_kill_pydev_thread()
        return bool(others)

    def disarm(self) -> None:
        """From now on no thread stops, or stays stopped. This takes no lock."""
        self.debugger.pydb_disposed = True
        set_global_debugger(None)
        self.trap.disarm()
        tracing.silence()


def start(connection: _socket.socket) -> None:
    global current
    if tracing.is_taken() or not turn.acquire(blocking=False):
        raise Refusal("another debugger or a coverage tool is tracing it already; stop that one first")
    try:
        current = Session(connection)
        tracing.install(current.debugger)
        connection.sendall(b"\n")
        current.start()
    except BaseException:
        abandon()
        raise


def abandon() -> None:
    """Ends a session that has no threads: one that failed to start, or its copy in a forked child."""
    global current, turn
    if current is not None:
        current.disarm()
        tracing.remove()
    current, turn = None, threading.Lock()


def leave_child() -> None:
    if current is not None:
        current.sock.close()
        abandon()


def leave_exiting_process() -> None:
    if current is not None:
        current.disarm()


def outwait(is_busy: Callable[[], bool]) -> None:
    """Interrupts the user's expressions if it takes long."""
    deadline = time.monotonic() + EVALUATION_PATIENCE_S
    while is_busy():
        time.sleep(POLL_S)
        if time.monotonic() < deadline:
            continue
        deadline += EVALUATION_PATIENCE_S
        expressions.interrupt()


# A child would stop at the breakpoints, with no thread to resume it. So would a process that exits.
os.register_at_fork(after_in_child=leave_child)
atexit.register(leave_exiting_process)
