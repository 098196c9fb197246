"""A Python scalar that meets a narrow float is rounded to it, as in NumPy. Formulas with constants widen first."""

from typing import Any

import numpy as np

NARROW_FLOATS = ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2")


def _is_narrow(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.name in NARROW_FLOATS


def widened(x: Any) -> Any:
    """A narrow float as float32, and anything else as it is."""
    return x.astype(np.float32) if _is_narrow(x) else x


def narrowed_like(x: Any, y: Any) -> Any:
    """`y`, which was computed from `widened(x)`, in the type of `x` if that is narrow."""
    if not _is_narrow(x):
        return y
    if y.dtype != np.float32 or not (isinstance(y, np.ndarray) or np.isscalar(y)):
        return y.astype(x.dtype)
    # Unlike `astype`, assignment to a new array leaves the rounding to the last store of the calling kernel.
    result = np.empty_like(y, x.dtype)
    result[...] = y
    return result if isinstance(y, np.ndarray) else result[()]


def typed_as(x: Any, y: Any) -> Any:
    """`y` in the type of `x`, although a parameter of a wider type went into it."""
    y = narrowed_like(x, y)
    return y if y.dtype == x.dtype else y.astype(x.dtype)
