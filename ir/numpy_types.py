"""NumPy's dtype for each element type. `ml_dtypes` is slow to import, so it waits until one of its types is named."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lanewise.ir.arrays import ITEMSIZE, NIBBLES

_FROM_ML_DTYPES = frozenset(("float8_e4m3fn", "float8_e5m2", "bfloat16", *NIBBLES))


def as_dtype(dtype: Any) -> np.dtype:
    """`np.dtype`, which knows a name such as "bfloat16" only once `ml_dtypes` has registered it."""
    if isinstance(dtype, str) and dtype in _FROM_ML_DTYPES:
        importlib.import_module("ml_dtypes")
    return np.dtype(dtype)


def float_limits(dtype: np.dtype) -> np.finfo:
    """`np.finfo`, for the types of `ml_dtypes` too."""
    return importlib.import_module("ml_dtypes" if dtype.name in _FROM_ML_DTYPES else "numpy").finfo(dtype)


class _ByName(Mapping[str, np.dtype]):
    """Finds every element type, and lists those that have arithmetic."""

    def __getitem__(self, name: str) -> np.dtype:
        if name not in self:
            raise KeyError(name)
        return as_dtype(name)

    def __contains__(self, name: object) -> bool:
        return name in ITEMSIZE

    def __iter__(self) -> Iterator[str]:
        return (name for name in ITEMSIZE if name not in NIBBLES)

    def __len__(self) -> int:
        return len(ITEMSIZE) - len(NIBBLES)


DTYPES: Mapping[str, np.dtype] = _ByName()
