"""Finds the user's line, for the location of an operation and for errors."""

from __future__ import annotations

import dis
import linecache
import sys
import traceback
from functools import lru_cache
from types import CodeType, FrameType

Line = tuple[str, int]
_RETURNED = "return"


def _is_plumbing(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__")
    return type(module) is str and _is_plumbing_module(module)


@lru_cache(1024)
def _is_plumbing_module(module: str) -> bool:
    package = module.partition(".")[0]
    return package in ("lanewise", "numpy", "contextlib") and not module.startswith("lanewise.primitives")


def current_line(boundary: FrameType | None) -> Line | None:
    """The innermost line of a kernel that is running below the frame `boundary`."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame is not boundary:
        if not _is_plumbing(frame):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def assigned_name(boundary: FrameType | None) -> str | None:
    """The variable that gets the value of the user's present instruction, or else the function that returns it."""
    frame: FrameType | None = sys._getframe(2)
    function = None
    while frame is not None and frame is not boundary:
        if not _is_plumbing(frame):
            if (name := _destinations(frame.f_code).get(frame.f_lasti)) != _RETURNED:
                return name or function
            function = frame.f_code.co_name.strip("_") or None if frame.f_code.co_name.isidentifier() else function
        frame = frame.f_back
    return None


@lru_cache(256)
def _destinations(code: CodeType) -> dict[int, str]:
    """By each offset within an instruction. A frame that waits for a call may stand in the instruction's caches."""
    found: dict[int, str] = {}
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    by_offset = {each.offset: each for each in instructions}
    for at, following in enumerate(instructions[1:]):
        taker = by_offset.get(following.argval, following) if following.opname == "JUMP_FORWARD" else following
        if taker.opname.startswith(("STORE_FAST", "STORE_DEREF", "RETURN_VALUE")):
            names = taker.argval or _RETURNED
            first = instructions[at - (instructions[at - 1].opname == "PRECALL")]
            name = names if isinstance(names, str) else names[0]
            found.update(dict.fromkeys(range(first.offset, following.offset, 2), name))
    return found


def show_line(error: Exception, fallback: Line | None) -> None:
    """Appends to the message the kernel's line that raised the error and, if that is in a callee, the call."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [(frame.f_code.co_filename, number) for frame, number in frames if not _is_plumbing(frame)]
    shown = dict.fromkeys(lines[:1] + lines[-1:]) or ([fallback] if fallback else [])
    error.args = ("\n".join([str(error), *map(_quoted, shown)]),)


def _quoted(line: Line) -> str:
    text = linecache.getline(*line).strip()
    return f'  File "{line[0]}", line {line[1]}' + (f"\n    {text}" if text else "")
