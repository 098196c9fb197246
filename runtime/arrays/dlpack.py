"""DLPack in both directions. NumPy makes and frees the capsules; this file edits what NumPy cannot handle."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.arrays import ITEMSIZE
from lanewise.runtime.native.cpython_layout import address_of, capsule_pointer, word_at

CUDA = 2  # DLDeviceType
_UNSIGNED = 1  # DLDataTypeCode
_NARROW_CODES = {"bfloat16": 4, "float8_e4m3fn": 10, "float8_e5m2": 12}
_NARROW_TYPES = {(code, 8 * ITEMSIZE[name]): name for name, code in _NARROW_CODES.items()}
_VERSION = (1, 0)
_IS_COPIED = 2
# An unversioned capsule has no read-only flag, and these packages export their immutable arrays in one.
_IMMUTABLE = frozenset(("jax", "jaxlib", "tensorflow"))
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


class Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class _Unversioned(ctypes.Structure):
    """DLManagedTensor."""

    _fields_ = (("tensor", Tensor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


class Copy(np.ndarray):
    """What an exporter handed out in place of its own memory. It is read-only, as a write would be lost."""


class _Export:
    """One capsule, on its way to NumPy. Narrow floats pass as unsigned integers of their width."""

    def __init__(self, exporter: Any) -> None:
        self.copied = False
        try:
            self._capsule = exporter.__dlpack__(max_version=_VERSION, copy=False)
        except TypeError:  # It predates these keywords.
            self._capsule = exporter.__dlpack__()
        except (BufferError, RuntimeError, ValueError):
            self._capsule, self.copied = exporter.__dlpack__(max_version=_VERSION), True
        managed = _contents(self._capsule)
        tensor = managed.tensor
        self._has_data = bool(tensor.data)
        narrow = _NARROW_TYPES.get((tensor.code, tensor.bits))
        self._dtype = None if narrow is None else DTYPES[narrow]
        if self._dtype is not None:
            tensor.code = _UNSIGNED
        if isinstance(managed, _Versioned):
            self.copied |= bool(managed.flags & _IS_COPIED)
            self._unlock = False
        else:
            kind: type = type(exporter)
            self._unlock = not _is_immutable(kind, managed.deleter)

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def array(self) -> np.ndarray:
        array = np.from_dlpack(self)
        if array.size and not self._has_data:  # NumPy would allocate, and leave the memory as it found it.
            raise BufferError("it has no memory")
        if self._unlock:  # NumPy makes every unversioned capsule read-only.
            array = _array_at(address_of(array), array.dtype, array.shape, array.strides, array)
        return array if self._dtype is None else array.view(self._dtype)


def imported(exporter: Any, may_copy: bool = True) -> np.ndarray:
    """The exporter's elements, writable only if they are its own memory and it is mutable.

    `may_copy` is False for an exporter that is known to have memory and to lend it.
    """
    if not may_copy:
        with suppress(BufferError, RuntimeError):  # Only narrow floats and unversioned capsules need more than NumPy.
            if (array := np.from_dlpack(exporter)).flags.writeable:
                return array
    export = _Export(exporter)
    array, copied = export.array(), export.copied
    if may_copy and not copied and array.flags.writeable and array.size:
        # An exporter may ignore `copy=False`. Two live copies cannot have one address.
        again = _Export(exporter).array()
        copied = address_of(again) != address_of(array)
    if copied:
        array = array.view(Copy)
        array.flags.writeable = False
    return array


@cache
def describer(exchange_api: Any) -> int:
    """The C function of a `__dlpack_c_exchange_api__` that fills a `Tensor` and makes no capsule, or 0."""
    table = capsule_pointer(exchange_api, b"dlpack_exchange_api")
    # DLPackExchangeAPI: a version, an older table, and then the functions, of which this is the fourth.
    return word_at(table + 40) if ctypes.c_uint32.from_address(table).value == _VERSION[0] else 0


def described(exporter: Any, describe: int) -> Tensor:
    found = Tensor()
    ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(describe)(exporter, ctypes.addressof(found))
    return found


def exported(owner: Any, address: int, device: tuple[int, int], max_version: tuple[int, int] | None) -> Any:
    """A capsule for device memory that has the owner's `dtype`, `shape` and `strides`, and keeps the owner alive."""
    code = _NARROW_CODES.get(owner.dtype.name)
    dtype = np.dtype(f"u{owner.dtype.itemsize}") if code else owner.dtype
    array = _array_at(address, dtype, owner.shape, owner.strides, owner) if address else np.empty(owner.shape, dtype)
    capsule = array.__dlpack__(max_version=max_version)
    tensor = _contents(capsule).tensor
    tensor.data, tensor.code = address, code or tensor.code
    tensor.device_type, tensor.device_id = device
    return capsule


def _contents(capsule: Any) -> Any:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _Unversioned.from_address(capsule_pointer(capsule, name))
    managed = _Versioned.from_address(capsule_pointer(capsule, b"dltensor_versioned"))
    if managed.major != _VERSION[0]:
        raise BufferError(f"it exports DLPack {managed.major}, not {_VERSION[0]}")
    return managed


def _array_at(address: int, dtype: np.dtype, shape: Any, strides: Any, owner: object) -> np.ndarray:
    interface = {"data": (address, False), "typestr": dtype.str, "shape": shape, "strides": strides, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


@cache
def _is_immutable(kind: type, deleter: int | None) -> bool:
    """The library that holds the capsule's deleter gives away an immutable array behind any wrapper."""
    found = (ctypes.c_char_p * 4)()  # Dl_info, which starts with the library's path.
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(deleter), found)
    folders = PurePath(os.fsdecode(found[0] or b"")).parts[-3:-1]
    return not _IMMUTABLE.isdisjoint([*folders, *(base.__module__.partition(".")[0] for base in kind.__mro__)])
