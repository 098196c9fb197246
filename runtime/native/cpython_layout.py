"""Where CPython and NumPy keep the fields that the dispatcher reads, and the C functions that it calls."""

from __future__ import annotations

import ctypes
import sys
import sysconfig
from functools import cache

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

_HEADER = object.__basicsize__
TYPE = _HEADER - 8
SIZE = _HEADER  # Of a tuple, a list or a dict.
VALUE = _HEADER  # Of a float, a cell or a NumPy scalar.
TUPLE_ITEMS = tuple.__basicsize__
LIST_ITEMS = _HEADER + 8
BYTES_DATA = bytes.__basicsize__ - 1
BYTEARRAY_DATA = _HEADER + 24

# NumPy's public structures.
DATA, RANK, SHAPE, STRIDES, _, DTYPE, FLAGS = range(_HEADER, _HEADER + 56, 8)
DTYPE_IDENTITY = _HEADER + 8  # One word holds the kind, the byte order and the type's number.
WRITEABLE = 0x400
_NUMPY_FUNCTIONS = {"PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}


def word(value: object, offset: int) -> int:
    return word_at(id(value) + offset)


def word_at(address: int) -> int:
    return ctypes.c_int64.from_address(address).value


def address_of(array: np.ndarray) -> int:
    return word(array, DATA)


@cache
def slot_offset(kind: type, name: str) -> int:
    """Where instances keep one of their `__slots__`."""
    sample: object = object.__new__(kind)
    setattr(sample, name, name)
    return next(offset for offset in range(_HEADER, kind.__basicsize__, 8) if word(sample, offset) == id(name))


@cache
def function_offset(name: str) -> int:
    """Where a Python function keeps its `__code__`, `__defaults__` or `__kwdefaults__`."""

    def sample(positional: int = 0, *, keyword: int = 0) -> None: ...

    places = range(_HEADER, type(sample).__basicsize__, 8)
    return next(offset for offset in places if word(sample, offset) == id(getattr(sample, name)))


@cache
def function(name: str) -> int:
    if name not in _NUMPY_FUNCTIONS:
        return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
    return word_at(capsule_pointer(_multiarray_umath._ARRAY_API, None) + 8 * _NUMPY_FUNCTIONS[name])


capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def readable() -> bool:
    """Whether this interpreter has a GIL and lays out its objects as above. If not, calls are checked in Python."""
    # The build decides: a free-threaded one takes the GIL for a moment whenever it imports an extension.
    if sys.byteorder != "little" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return False
    item, memory = object(), bytearray(8)
    items, mapping, text = [item], {item: 1, 2: 3}, bytes(range(8))
    return (
        word(item, TYPE) == id(object)
        and word(mapping, SIZE) == 2
        and word_at(word(items, LIST_ITEMS)) == id(item)
        and word(text, BYTES_DATA) == int.from_bytes(text, "little")
        and word(memory, BYTEARRAY_DATA) == np.frombuffer(memory).ctypes.data
    )
