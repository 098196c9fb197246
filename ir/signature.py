"""What a compiled kernel takes: one slot for each declaration, in order."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.ir.arrays import ArrayType
from lanewise.ir.errors import CHECKED, Error
from lanewise.ir.index import Index, Var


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
    `bound` is a proved limit on the magnitude of every element. An `unaliased` argument shares no memory with one
    that is written.
    """

    name: str
    type: ArrayType
    written: bool = False
    constant: bool = False
    bound: int | None = None
    result: bool = False
    unaliased: bool = False


Slot = Size | Scalar | Array


@dataclass(frozen=True)
class Failure:
    """What a `lw.check` raises. `error` is a key of `errors.CHECKED`."""

    error: str
    message: str

    @property
    def status(self) -> int:
        """What the kernel returns. It follows from the text, so passes may copy or drop checks."""
        return 2**30 | zlib.crc32(ascii((self.error, self.message)).encode()) >> 2

    def exception(self, culprit: int) -> Error:
        return CHECKED[self.error](self.message.replace("{}", str(culprit)))


NEGATIVE_POWER = Failure(
    "ValueError", "integers to negative integer powers are not allowed; convert the base with astype"
)


@dataclass(frozen=True)
class Signature:
    """A kernel returns k if the requirement with `messages[k - 1]` fails, or the status of one of its `failures`."""

    name: str
    slots: tuple[Slot, ...]
    messages: tuple[str, ...] = ()
    failures: tuple[Failure, ...] = ()


class Inputs(NamedTuple):
    """The slots and the forms that some code reads, by their numbers."""

    slots: tuple[int, ...]
    forms: tuple[int, ...]


@dataclass(frozen=True)
class Form:
    """The block that one `lw.once` fills. Its `digest` holds no names, so kernels that fill it alike can share it."""

    digest: str
    nbytes: Index
    inputs: Inputs
