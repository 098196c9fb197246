"""The maximum and minimum that propagate NaN."""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.ir import Block

from lanewise.passes.math.expansions.value import Expr, where


def maximumf(a: Expr, b: Expr) -> Expr:
    return a.apply("maximumf", b) if a.target.has_extrema(a.width) else _extreme(a, b, Expr.at_least)


def minimumf(a: Expr, b: Expr) -> Expr:
    return a.apply("minimumf", b) if a.target.has_extrema(a.width) else _extreme(a, b, Expr.at_most)


def _extreme(a: Expr, b: Expr, bounded: Callable[[Expr, Expr], Expr]) -> Expr:
    """The instruction keeps a NaN in one operand, and the other takes a test."""
    for kept, bound in ((a, b), (b, a)):
        if bound.known is not None and not math.isnan(bound.known):
            return bounded(kept, bound)
    # Testing the newcomer rather than the running value keeps the test out of a reduction's dependency chain.
    running, new = (b, a) if isinstance(b.ssa.owner, Block) else (a, b)
    if new.lanes and not new.target.has_cheap_selects:
        # All ones are a NaN, and an `or` is quicker than a blend.
        return (bounded(running, new).bits | new.is_nan.resized(new.width, signed=True)).as_float
    return where(new.apply("cmpf.ord", new), bounded(running, new), new)
