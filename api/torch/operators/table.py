"""`rule`, which adds an operator to the table, and the conversions that give a rule PyTorch's types."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import numpy as np
import torch

import lanewise as lw
from lanewise.dsl.tracing.traced import Traced
from lanewise.ir.errors import InvalidValue

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims
_Rule = TypeVar("_Rule", bound=Callable[..., Any])
# Arguments that the result's own type and strides already express.
_IMPLIED = ("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad")


class Kind(Enum):
    """What an operator may share a kernel with."""

    VIEW = auto()
    POINTWISE = auto()  # Anything, also as the epilogue of an anchor.
    LIGHT = auto()  # Pointwise and other light operators: reductions, lookups and joins.
    ANCHOR = auto()  # Its epilogue. It reads each input many times, so those are in memory.
    ALONE = auto()


class Declined(InvalidValue):
    """A rule does not cover these arguments, so PyTorch runs the operator."""


@dataclass(frozen=True)
class Operator:
    """`arguments` are those of the schema that the rule takes, in order. The other fields are as for `rule`."""

    function: Callable[..., Any]
    kind: Kind
    arguments: tuple[Any, ...]
    keywords: frozenset[str]
    promoted: frozenset[str]
    unread: frozenset[str]
    compares: bool
    packs: bool

    def __call__(self, *args: Any, dtype: Any, shape: Any = None, **choices: Any) -> Any:
        """`dtype` is the result's, or a tuple for several results. For a comparison it is the operands' common type."""
        first = dtype[0] if isinstance(dtype, tuple) else dtype
        operands = [
            _promoted(value, first, self.compares) if argument.name in self.promoted else value
            for argument, value in zip(self.arguments, args)
        ]
        known = {"dtype": first, "shape": shape}
        results = self.function(*operands, **{name: known[name] for name in self.keywords}, **choices)
        if self.kind is Kind.VIEW:
            return results
        if isinstance(dtype, tuple):
            return tuple(None if each is None else _rounded(each, kind) for each, kind in zip(results, dtype))
        return _rounded(results, np.dtype(bool) if self.compares else dtype)


TABLE: dict[Any, Operator] = {}


def rule(
    kind: Kind,
    *overloads: Any,
    promoted: bool | str = False,
    unread: str = "",
    compares: bool = False,
    packs: bool = False,
) -> Callable[[_Rule], _Rule]:
    """Makes a function the rule of these operators. It gets the schema's arguments in order, defaults filled in.

    It may ask for the result's `dtype` and `shape` after `*`. Its result is converted to that type.
    `promoted` names the arguments that arrive in that type, narrow floats widened; True is all tensors and scalars.
    `unread` names those that arrive as None, because the result's shape and type say all about them.
    An operator that `compares` promotes to its operands' common type. One that `packs` gains from constant operands.
    """

    def register(function: _Rule) -> _Rule:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(each.name for each in parameters if each.kind is each.KEYWORD_ONLY) & {"dtype", "shape"}
        for overload in overloads:
            arguments = tuple(each for each in overload._schema.arguments if each.name not in _IMPLIED)
            numeric = [each.name for each in arguments if any(word in str(each.type) for word in ("Tensor", "number"))]
            names = frozenset(numeric if promoted is True else (promoted or "").split())
            TABLE[overload] = Operator(
                function, kind, arguments, keywords, names, frozenset(unread.split()), compares, packs
            )
        return function

    return register


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind not in "biu"


def computed_as(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize < 4 else dtype


def wide(x: Any) -> Any:
    """A narrow float as float32, so that the numbers of a formula are not rounded to it."""
    return x if x is None or x.dtype == computed_as(x.dtype) else x.astype(np.float32)


def converted(value: Any, dtype: Any) -> Any:
    """An array or a number in this type. As in PyTorch, an integer that does not fit wraps."""
    if isinstance(value, Traced):
        return value.astype(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(value).astype(dtype)[()]


def is_number(value: Any, number: float) -> bool:
    """Whether it is known to equal `number` while tracing."""
    return not isinstance(value, Traced) and value == number


@lw.kernel
def filled(value: Any, *, shape: Sequence[Any]) -> Any:
    return lw.array(value, *(lw.axis(f"d{d}", extent) for d, extent in enumerate(shape)))


@lw.kernel
def counting(*, length: Any) -> Any:
    """`np.arange`, for a length that may be dynamic."""
    i = lw.axis("i", length)
    return lw.array(i, i)


def along(values: Any, dim: int, rank: int) -> Any:
    """A vector, shaped to broadcast along one of `rank` dimensions."""
    return values[(slice(None), *[None] * (rank - 1 - dim % rank))]


def at(dim: int, rank: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one dimension."""
    return (*[slice(None)] * (dim % rank), index, ...)


def _promoted(value: Any, dtype: np.dtype, compares: bool) -> Any:
    if value is None or isinstance(value, list):
        return value and [_promoted(each, dtype, compares) for each in value]
    is_array = isinstance(value, Traced) and value.ndim > 0
    # PyTorch computes with a scalar at full width, but compares with it rounded.
    if (is_array and value.dtype != dtype) or (compares and not is_array):
        value = converted(value, dtype)
    return value if is_array and value.dtype == computed_as(dtype) else converted(value, computed_as(dtype))


def _rounded(result: Any, dtype: np.dtype) -> Any:
    """Narrow floats are rounded after each operator, as they are in eager mode."""
    if not isinstance(result, Traced) or not result.ndim:
        return lw.array(converted(result, dtype))
    return result if result.dtype == dtype == computed_as(dtype) else result.astype(dtype)
