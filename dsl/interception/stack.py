"""The value stack of a frame that is stopped in a trace hook.

CPython keeps it after the frame's variables, and reloads it from there when the hook returns. See
`_PyInterpreterFrame` in `pycore_frame.h` and, from 3.14, `_PyStackRef` in `pycore_stackref.h`.
"""

from __future__ import annotations

import ctypes
import sys
from types import FrameType
from typing import Any

NULL: Any = object()  # The empty slot beside a callable.

_WORD = ctypes.sizeof(ctypes.c_void_p)
_BORROWED = 1  # From 3.14, this bit marks a reference that the stack does not own.
_retain, _release = (
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)((name, ctypes.pythonapi)) for name in ("Py_IncRef", "Py_DecRef")
)


def _words(frame: FrameType) -> Any:
    """The interpreter's own frame, which follows `f_back` in the frame object."""
    return ctypes.POINTER(ctypes.c_size_t).from_address(id(frame) + object.__basicsize__ + _WORD)


def _position_of(first_variable: object) -> int:
    words, position = _words(sys._getframe()), 0
    while words[position] & ~_BORROWED != id(first_variable):
        position += 1
    return position


_VARIABLES = _position_of(object())


class Operands:
    """The top `count` of the `depth` values on a frame's stack."""

    def __init__(self, frame: FrameType, depth: int, count: int) -> None:
        code = frame.f_code
        variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        self._words, self._first = _words(frame), _VARIABLES + variables + depth - count

    def __getitem__(self, position: int) -> Any:
        address = self._words[self._first + position] & ~_BORROWED
        return ctypes.cast(address, ctypes.py_object).value if address else NULL

    def __setitem__(self, position: int, value: Any) -> None:
        old = self._words[self._first + position]
        _retain(id(value))
        self._words[self._first + position] = id(value)
        if not old & _BORROWED:
            _release(old)
