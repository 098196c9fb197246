"""Views other libraries' arrays as NumPy arrays, with no copy."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Container
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.errors import InvalidType
from lanewise.runtime import devices
from lanewise.runtime.objects import capsule_pointer

# DLPack's codes for the types that NumPy refuses, and where its structures keep the code.
_NARROW_FLOATS = {(4, 16): "bfloat16", (10, 8): "float8_e4m3fn", (12, 8): "float8_e5m2"}
_UNSIGNED = 1
_NEVER_FOREIGN = frozenset((np.ndarray, int, float, bool, tuple, type(None)))
_TYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


class _Retyped:
    """Exports a tensor of narrow floats as unsigned integers of their width, and notes the real type."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor
        self.dtype: str | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        if name in _TYPE_OFFSETS:
            code_and_bits = (ctypes.c_uint8 * 2).from_address(capsule_pointer(capsule, name) + _TYPE_OFFSETS[name])
            self.dtype = _NARROW_FLOATS.get((code_and_bits[0], code_and_bits[1]))
            if self.dtype:
                code_and_bits[0] = _UNSIGNED
        return capsule


class Views:
    """A call with NumPy's view in place of each other library's array, so that the native dispatcher can check it."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], array_keywords: Container[str]) -> None:
        self.originals: dict[int, Any] = {}
        self._args = [self._view(value) for value in args]
        self._kwargs = {name: self._view(value) if name in array_keywords else value for name, value in kwargs.items()}
        if isinstance(kwargs.get("out"), tuple):
            self._kwargs["out"] = tuple(map(self._view, kwargs["out"]))

    def call(self, function: Callable[..., Any]) -> Any:
        result = function(*self._args, **self._kwargs)
        if isinstance(result, tuple):
            return tuple(self.originals.get(id(item), item) for item in result)
        return self.originals.get(id(result), result)

    def _view(self, value: Any) -> Any:
        if type(value) in _NEVER_FOREIGN or not _is_foreign(value) or devices.describe(value):
            return value
        try:
            view = _from_foreign(value, "")
        except InvalidType:  # It is refused again once its parameter's name is known.
            return value
        self.originals[id(view)] = value
        return view


def _is_foreign(value: object) -> bool:
    """Whether `value` is another library's array that lends its memory."""
    if isinstance(value, (np.ndarray, np.generic)):
        return False
    return isinstance(value, memoryview) or hasattr(type(value), "__dlpack__") or hasattr(value, "__array_interface__")


def as_ndarray(value: Any, name: str) -> np.ndarray:
    """The same memory, or an error where reading it as plain numbers would be wrong."""
    if type(value) is not np.ndarray:
        value = _from_subclass(value, name) if isinstance(value, np.ndarray) else _from_foreign(value, name)
    if not value.dtype.isnative:
        raise InvalidType(
            f"{name!r} is byte-swapped ({value.dtype.str}); convert it with .astype({name}.dtype.newbyteorder('='))"
        )
    return value


def _from_subclass(value: np.ndarray, name: str) -> np.ndarray:
    if "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray):
        raise InvalidType(f"{name!r} is a masked array, whose mask would be ignored; pass {name}.filled(value)")
    if type(value).__array_ufunc__ is not np.ndarray.__array_ufunc__:
        kind = type(value).__name__
        raise InvalidType(f"{name!r} is a {kind}, whose own arithmetic would be ignored; pass np.asarray({name})")
    return np.asarray(value)


def _from_foreign(value: Any, name: str) -> np.ndarray:
    kind = type(value).__name__
    if not _is_foreign(value):
        hint = f"convert it with np.asarray({name})"
        if isinstance(value, str | tuple | type | np.dtype) or callable(value):
            hint = "a compile-time parameter goes after * in the kernel's signature"
        raise InvalidType(f"{name!r} is a {kind}, not an array or a real scalar; {hint}")
    if getattr(value, "is_neg", bool)():  # PyTorch exports such a view without its sign.
        raise InvalidType(f"{name!r} is a lazily negated tensor; pass {name}.resolve_neg()")
    try:
        if not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        exporter = _Retyped(value)
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidType(f"{name!r} is a {kind} that cannot be read from the CPU in place: {error}") from None
    return array.view(DTYPES[exporter.dtype]) if exporter.dtype else array
