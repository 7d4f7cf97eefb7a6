"""Runs inside the function, and puts pydevd to work there. Importing this changes nothing."""

from __future__ import annotations

import _thread
import os
import sys
from types import FrameType
from typing import Iterator

ROOT = os.path.dirname(os.path.dirname(__file__)) + "/"


class Refusal(Exception):
    """Its text is for the user."""


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_debugger(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(ROOT)


def function_stacks() -> dict[int, list[FrameType]]:
    """The frames of each thread that is not the debugger's, from the innermost."""
    known = sys.modules["threading"]._active
    return {
        ident: list(stack(frame))
        for ident, frame in sys._current_frames().items()
        if ident != _thread.get_ident() and not getattr(known.get(ident), "is_pydev_daemon_thread", False)
    }
