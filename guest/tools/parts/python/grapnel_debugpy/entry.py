"""Starts a session, from the thread that the usher has made."""

from __future__ import annotations

import _socket
import _thread
import os
import sys
from types import BuiltinFunctionType

from . import Refusal


def start(connection: _socket.socket, had_threading: bool) -> None:
    """Takes over the connection, and writes an empty line to it before any DAP."""
    import threading

    if not had_threading:
        give_back_main_thread()
    try:
        if not isinstance(_thread.start_new_thread, BuiltinFunctionType):
            raise Refusal("gevent or eventlet has replaced its threads, and debugpy needs real ones")
        from . import session

        session.start(connection)
    finally:
        # `threading` keeps a record of each foreign thread that it has met.
        threading._active.pop(_thread.get_ident(), None)


def give_back_main_thread() -> None:
    """Until Python 3.13, `threading` takes the thread that first imports it for the main one."""
    import threading

    main = threading.main_thread()
    if main.ident == _thread.get_ident():
        # The oldest thread comes last.
        *_, main._ident = sys._current_frames()
        threading._active[main.ident] = main
        threading._shutdown_locks.discard(main._tstate_lock)
        main._tstate_lock = _thread.allocate_lock()
        main._tstate_lock.acquire()
    main._native_id = os.getpid()
