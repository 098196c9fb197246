"""Argument checks. Types and options are refused while tracing; extents and scalars go through `lw.require`."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.dsl.functions.building import require
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.numpy_types import as_dtype
from lanewise.primitives._narrow import NARROW_FLOATS

FLOATS = ("float32", "float64", *NARROW_FLOATS)


def rank(value: Any) -> int:
    return getattr(value, "ndim", 0)


def cast(value: Any, dtype: Any) -> Any:
    """`astype` that also takes the plain number that a calling kernel may pass."""
    return value.astype(dtype) if hasattr(value, "astype") else as_dtype(dtype).type(value)


def check_type(name: str, dtype: Any, allowed: Sequence[str]) -> None:
    try:
        given = as_dtype(dtype).name
    except TypeError:
        given = repr(dtype)
    if given not in allowed:
        raise InvalidType(f"{name} must be {' or '.join(allowed)}, not {given}")


def check_array(name: str, array: Any, axes: str | None = None, types: Sequence[str] = ()) -> None:
    if not hasattr(array, "shape"):
        raise InvalidType(f"{name} must be an array, not {type(array).__name__}")
    if axes is not None and array.ndim != len(axes.split()):
        raise InvalidValue(f"{name} must have the dimensions ({', '.join(axes.split())}), but it has {array.ndim}")
    if types:
        check_type(name, array.dtype, types)


def check_channels(name: str, array: Any, types: Sequence[str] = ()) -> Any:
    """The C of an array of shape (N, C, ...)."""
    check_array(name, array, types=types)
    if array.ndim < 2:
        raise InvalidValue(f"{name} must have the dimensions (N, C, ...), but it has {array.ndim}")
    return array.shape[1]


def check_shape(name: str, array: Any, shape: Sequence[Any], meaning: str) -> None:
    """Refuse any other shape, even one that would broadcast."""
    check_array(name, array)
    message = f"{name} has shape {tuple(array.shape)}, but must have {meaning}, {tuple(shape)}"
    lw.require(array.ndim == len(shape), message)
    for given, wanted in zip(array.shape, shape):
        lw.require(given == wanted, message)


def check_broadcasts(name: str, array: Any, shape: Sequence[Any], meaning: str) -> None:
    message = f"{name} has shape {tuple(array.shape)}, which does not broadcast to {meaning}, {tuple(shape)}"
    lw.require(array.ndim <= len(shape), message)
    for given, wanted in zip(reversed(array.shape), reversed(shape)):
        lw.require((given == wanted) | (given == 1), message)


def check_indices(name: str, indices: Any) -> None:
    """Integers that do not count from the end. The lookup itself refuses those that are too large."""
    if indices is None or isinstance(indices, tuple | list | dict):
        raise InvalidType(f"{name} must be integers, not {type(indices).__name__}")
    dtype = np.result_type(indices)
    if dtype.kind not in "iu":
        raise InvalidType(f"{name} must be integers, not {dtype}")
    if dtype.kind == "i":
        require(np.all(indices >= 0), f"{name} must not be negative", InvalidIndex)


def check_scalars(**values: Any) -> None:
    for name, value in values.items():
        lw.require(rank(value) == 0, f"{name} must be one number, not an array")


def check_integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral):
        raise InvalidType(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise InvalidValue(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_number(name: str, value: Any) -> float:
    """A compile-time number as a Python float, which leaves the type of the result alone."""
    if not isinstance(value, Real):
        raise InvalidType(f"{name} must be a number, not {value!r}")
    return float(value)


def check_per_dimension(name: str, value: Any, count: int) -> Sequence[Any]:
    """One value for all of `count` spatial dimensions, or one for each."""
    values = value if isinstance(value, tuple | list) else (value,) * count
    if len(values) != count:
        others = {1: "", 2: " or a pair"}.get(count, f" or {count} of them")
        raise InvalidValue(f"{name} must be one integer{others}, not {value!r}")
    return values


def check_integers(name: str, value: Any, least: int, count: int = 2) -> tuple[int, ...]:
    return tuple(check_integer(name, each, least) for each in check_per_dimension(name, value, count))


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_):
        raise InvalidType(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_zero_point(name: str, zero_point: Any, dtype: Any) -> None:
    if rank(zero_point):
        raise InvalidValue(f"{name} must be one integer, not an array")
    if zero_point is None:
        raise InvalidType(f"{name} must be an integer, not None")
    limits = np.iinfo(dtype)
    value = cast(zero_point, np.float64)
    lw.require(
        (value >= limits.min) & (value <= limits.max) & (value == np.floor(value)),
        f"{name} must be an integer from {limits.min} to {limits.max}, the range of {limits.dtype}",
    )
