"""Finds the user's line, for the location of an operation and for errors."""

from __future__ import annotations

import linecache
import sys
import traceback
from types import FrameType

Line = tuple[str, int]


def _is_plumbing(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    if not isinstance(module, str):
        return False
    return module.partition(".")[0] in ("lanewise", "numpy") and not module.startswith("lanewise.primitives")


def current_line(boundary: FrameType | None) -> Line | None:
    """The innermost line of a kernel that is running below the frame `boundary`."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame is not boundary:
        if not _is_plumbing(frame):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def show_line(error: Exception, fallback: Line | None) -> None:
    """Appends to the message the kernel's line that raised the error and, if that is in a callee, the call."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [(frame.f_code.co_filename, number) for frame, number in frames if not _is_plumbing(frame)]
    shown = dict.fromkeys(lines[:1] + lines[-1:]) or ([fallback] if fallback else [])
    error.args = ("\n".join([str(error), *map(_quoted, shown)]),)


def _quoted(line: Line) -> str:
    text = linecache.getline(*line).strip()
    return f'  File "{line[0]}", line {line[1]}' + (f"\n    {text}" if text else "")
