"""Index expressions, with `bounds` and `proofs` to reason about their ranges."""

from lanewise.ir.index.expressions import (
    BUILD,
    LARGEST,
    ONE,
    ZERO,
    Atom,
    Compound,
    Index,
    IndexLike,
    Lane,
    Var,
    ceil_divide,
    combine,
    lane,
    maximum,
    minimum,
    product,
)

__all__ = [
    "BUILD",
    "LARGEST",
    "ONE",
    "ZERO",
    "Atom",
    "Compound",
    "Index",
    "IndexLike",
    "Lane",
    "Var",
    "ceil_divide",
    "combine",
    "lane",
    "maximum",
    "minimum",
    "product",
]
