"""Tensors as kernels see them: an address, a type, a shape and strides."""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.errors import InvalidValue

NUMPY_TYPES: dict[torch.dtype, np.dtype] = {
    getattr(torch, name): dtype for name, dtype in DTYPES.items() if "int4" not in name
}
TORCH_TYPES = {dtype: kind for kind, dtype in NUMPY_TYPES.items()}
_LEAST_HUGE_BYTES = 4 << 20
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)


class Geometry(NamedTuple):
    """Where a view lies in its base. The strides and the offset are in bytes."""

    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(tensor: torch.Tensor) -> Geometry:
        size = tensor.itemsize
        strides = tuple(stride * size for stride in tensor.stride())
        return Geometry(NUMPY_TYPES[tensor.dtype], tuple(tensor.shape), strides, int(tensor.storage_offset()) * size)

    def array_in(self, base: int) -> np.ndarray:
        """The view for a base at this address. It does not keep the memory alive."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        if not base:
            raise InvalidValue("a tensor has no memory; its storage may have been freed")
        layout = {"shape": self.shape, "strides": self.strides, "typestr": f"|V{self.dtype.itemsize}", "version": 3}
        interface = {"data": (base + self.offset, False), **layout}
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(self.dtype)


def allocator(layout: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Makes CPU tensors like a meta tensor. As NumPy's do, large ones ask for huge pages: far fewer faults."""
    new = partial(torch.empty_strided, layout.shape, layout.stride(), dtype=layout.dtype, device="cpu")
    size = layout.untyped_storage().nbytes()

    def new_in_huge_pages() -> torch.Tensor:
        tensor = new()
        skipped = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() + skipped, size - skipped, mmap.MADV_HUGEPAGE)
        return tensor

    return new_in_huge_pages if size >= _LEAST_HUGE_BYTES and hasattr(mmap, "MADV_HUGEPAGE") else new


def as_tensor(result: Any) -> torch.Tensor:
    """A kernel's result, with no copy."""
    if type(result) is not np.ndarray:
        return torch.from_dlpack(result)
    if result.dtype.isbuiltin == 1:
        return torch.from_numpy(result)
    return torch.from_numpy(result.view(f"u{result.itemsize}")).view(TORCH_TYPES[result.dtype])
