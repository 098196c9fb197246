"""Arrays in CUDA memory: reading those of other libraries, and the one that lanewise returns."""

from __future__ import annotations

import math
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES, name_of
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.errors import Error, InvalidType, InvalidValue
from lanewise.runtime.arrays import dlpack, pytorch
from lanewise.runtime.gpu.cuda_driver import LEGACY_STREAM, Device
from lanewise.runtime.gpu.launcher import View


class CudaArray:
    """A dense result on a GPU. Other libraries' `from_dlpack` shares its memory, and `get` copies it."""

    def __init__(self, device: Device, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> None:
        self.dtype, self.shape, self.strides, self._device = DTYPES[dtype], shape, strides, device
        self._size = math.prod(shape) * self.dtype.itemsize
        self._address = device.allocate(self._size, LEGACY_STREAM) if self._size else 0
        if self._address:
            weakref.finalize(self, _free, device, self._address).atexit = False

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not issubclass(self.dtype.type, np.number | np.bool):  # Consumers then turn to DLPack.
            raise AttributeError(f"__cuda_array_interface__ cannot name {self.dtype}; use from_dlpack")
        return self._interface

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._device.number

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """The consumer's `stream` waits for the result, unless it is -1."""
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a CudaArray is exported only in place; `get` copies it to the host")
        if stream is not None and (not isinstance(stream, int) or not -1 <= stream < 2**64):
            raise InvalidValue(f"a stream is its handle, None or -1, not {stream!r}")
        if stream and stream not in (-1, LEGACY_STREAM):
            with self._device as device:
                device.order(LEGACY_STREAM, stream)
        return dlpack.exported(self, self._address, self.__dlpack_device__(), max_version)

    @property
    def _interface(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "strides": self.strides, "typestr": self.dtype.str}
        return {**layout, "data": (self._address, False), "stream": LEGACY_STREAM, "version": 3}

    def get(self) -> np.ndarray:
        data = np.empty(self._size, np.uint8)
        if self._size:
            with self._device as device:
                device.cuda.cuMemcpyDtoHAsync_v2(data.ctypes.data, self._address, self._size, LEGACY_STREAM)
                device.cuda.cuStreamSynchronize(LEGACY_STREAM)
        return np.ndarray(self.shape, self.dtype, data, strides=self.strides if self._size else None)

    def __repr__(self) -> str:
        return f"CudaArray(shape={self.shape}, dtype={self.dtype})"


def interface_of(value: Any) -> Any:
    return value._interface if isinstance(value, CudaArray) else getattr(value, "__cuda_array_interface__", None)


def view_of(value: Any, name: str) -> View | None:
    if pytorch.is_tensor(value):  # Its interface names neither its stream nor bfloat16.
        return _tensor_view(value, name) if value.is_cuda else None
    interface = interface_of(value)
    if interface is None:
        return None
    try:
        own = getattr(value, "dtype", None)  # A typestr cannot name the narrow floats.
        dtype = own if isinstance(own, np.dtype) else np.dtype(interface["typestr"])
        shape, strides = tuple(map(int, interface["shape"])), tuple(map(int, interface.get("strides") or ()))
        address, read_only = interface["data"]
        is_sound = min(shape, default=0) >= 0 and len(strides) in (0, len(shape)) and 0 <= address < 2**64
    except (AttributeError, LookupError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        raise InvalidType(f"the __cuda_array_interface__ of a {type(value).__name__} is malformed")
    if interface.get("mask") is not None or not dtype.isnative:
        raise InvalidType("a masked or byte-swapped CUDA array is not supported; pass its plain data")
    strides = strides or tuple(stride.constant for stride in ArrayType.dense(name_of(dtype), shape).strides)
    return View(name_of(dtype), shape, strides, int(address), not read_only)


def _tensor_view(tensor: Any, name: str) -> View:
    pytorch.check_plain(tensor, name)
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in ITEMSIZE:
        raise InvalidType(f"{name!r} is a {tensor.dtype} tensor, which is not supported; pass one of real numbers")
    strides = tuple(stride * ITEMSIZE[dtype] for stride in tensor.stride())
    return View(dtype, tuple(tensor.shape), strides, tensor.data_ptr())


def _free(device: Device, address: int) -> None:
    with suppress(Error), device:
        device.cuda.cuMemFreeAsync(address, LEGACY_STREAM)
