"""The supported element types, by name, and NumPy's rules for combining them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lanewise.ir.arrays import ITEMSIZE, NIBBLES
from lanewise.ir.errors import InvalidType
from lanewise.ir.numpy_types import DTYPES, as_dtype

NARROW_FLOATS = frozenset(("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16"))
_KINDS = {name: "f" if "float" in name else name[0] for name in ITEMSIZE}

# An operand's type, and whether it is weak: that of a Python scalar.
Typing = tuple[str, bool]


def name_of(dtype: Any) -> str:
    try:
        resolved = as_dtype(dtype)
    except (TypeError, ValueError):
        raise InvalidType(f"{dtype!r} is not a data type") from None
    try:
        return _name(resolved)
    except KeyError:
        raise InvalidType(
            f"the type {resolved} is not supported; the supported types are {', '.join(ITEMSIZE)}"
        ) from None


@cache
def _name(dtype: np.dtype) -> str:
    if DTYPES[dtype.name] != dtype:  # The other byte order has the same name.
        raise KeyError(dtype)
    return dtype.name


def kind(dtype: str) -> str:
    """`b`, `i`, `u` or `f`, as in NumPy, with `f` for every float."""
    return _KINDS[dtype]


def computed_as(dtype: str) -> str:
    return "float32" if dtype in NARROW_FLOATS else dtype


def integer_range(dtype: str) -> tuple[int, int]:
    bits = 4 if dtype in NIBBLES else 8 * ITEMSIZE[dtype]
    return (0, 2**bits - 1) if kind(dtype) == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def casts_same_kind(source: str, target: str) -> bool:
    return "buif".index(kind(source)) <= "buif".index(kind(target))


@cache
def ufunc_types(ufunc: np.ufunc, operands: tuple[Typing, ...]) -> tuple[str, ...]:
    """The types that NumPy converts the operands to, then those of the results."""
    if all(weak for _, weak in operands):
        operands = tuple((dtype, False) for dtype, _ in operands)
    given = [type(_example(dtype)) if weak and dtype != "bool" else DTYPES[dtype] for dtype, weak in operands]
    try:
        return tuple(_name(dtype) for dtype in ufunc.resolve_dtypes((*given, *[None] * ufunc.nout)))
    except (TypeError, KeyError):
        hint = "; use ~ or ^ on booleans" if ufunc in (np.negative, np.subtract) else ""
        raise InvalidType(f"np.{ufunc.__name__} is not defined for {_listed(operands)}{hint}") from None


@cache
def common_type(operands: tuple[Typing, ...]) -> str:
    try:
        return _name(np.result_type(*(_example(dtype) if weak else DTYPES[dtype] for dtype, weak in operands)))
    except (TypeError, KeyError):
        # ml_dtypes leaves some pairs without a common type, though its ufuncs widen them.
        strong = tuple((computed_as(dtype), weak) for dtype, weak in operands)
        return common_type(strong)


def _example(dtype: str) -> bool | int | float:
    return {"b": False, "f": 0.0}.get(kind(dtype), 0)


def _listed(operands: Sequence[Typing]) -> str:
    return " and ".join(dtype for dtype, _ in operands)
