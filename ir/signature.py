"""What a compiled kernel takes: one slot for each declaration, in order."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import Var


@dataclass(frozen=True)
class Size:
    """A run-time extent or, if `signed`, a stride. Array types mention its variable."""

    name: str
    variable: Var
    signed: bool = False


@dataclass(frozen=True)
class Scalar:
    name: str
    dtype: str


@dataclass(frozen=True)
class Array:
    """An argument, a result or scratch memory.

    A `constant` keeps its contents from call to call, so what is computed from it can be kept too.
    `bound` is a proved limit on the magnitude of every element.
    """

    name: str
    type: ArrayType
    written: bool = False
    constant: bool = False
    bound: int | None = None
    result: bool = False


Slot = Size | Scalar | Array


@dataclass(frozen=True)
class Signature:
    """`messages[k - 1]` is the error of a kernel that returns k."""

    name: str
    slots: tuple[Slot, ...]
    messages: tuple[str, ...] = ()
