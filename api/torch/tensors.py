"""Tensors as kernels see them: an address, a type, a shape and strides."""

from __future__ import annotations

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


def as_tensor(result: Any) -> torch.Tensor:
    """A kernel's result, with no copy."""
    if type(result) is not np.ndarray:
        return torch.from_dlpack(result)
    if result.dtype.isbuiltin == 1:
        return torch.from_numpy(result)
    return torch.from_numpy(result.view(f"u{result.itemsize}")).view(TORCH_TYPES[result.dtype])
