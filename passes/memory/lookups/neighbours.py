"""Lookups of neighbouring elements, as an interpolation makes, share one gather of twice the width.

`x[p]` and `x[min(p + 1, n - 1)]` both lie among `x[b]` and `x[b + 1]`, for `b = min(p, n - 2)`. `vectorize` reads
those two and selects, and `lower-gathers` merges any two gathers that are one element apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeVar

from xdsl.dialects.builtin import f64
from xdsl.ir import Block, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import always, fits
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import clamps_in, written_in
from lanewise.passes.core.editing import Editor, replace
from lanewise.passes.memory.lookups.clamps import limits

_WIDEST = 8  # The bytes of the widest lane.

Access = TypeVar("Access", bound=ops.AccessOp)


class Neighbourhood(NamedTuple):
    """A load's index `own` is that of `anchor`, or lies next to it: above if `side` is 1, and below if it is -1."""

    own: ops.ClampOp
    anchor: ops.ClampOp
    side: int


def neighbourhoods(block: Block) -> dict[ops.LoadOp, Neighbourhood]:
    """For each load that has a neighbour. Their anchor is the index of the first of the two."""
    rows: dict[Hashable, list[tuple[ops.LoadOp, ops.ClampOp]]] = {}
    for op in _unchanging(block, ops.LoadOp):
        if 2 * (size := op.array.type.itemsize) <= _WIDEST:
            for clamp in clamps_in(op):
                rest = op.offset - clamp.variables[0].index * size
                if clamp.variables[0] not in rest.variables and always(clamp.last - clamp.first - 1):
                    rows.setdefault((op.buffer, rest, op.guards, clamp.first, clamp.last), []).append((op, clamp))
    found: dict[ops.LoadOp, Neighbourhood] = {}
    for loads in rows.values():
        for (first, anchor), (second, other) in itertools.combinations(loads[: budgets.MOST_COMPARED_LOADS], 2):
            side = _is_step(anchor.value, other.value) - _is_step(other.value, anchor.value)
            if side and first not in found and second not in found:
                found |= {first: Neighbourhood(anchor, anchor, side), second: Neighbourhood(other, anchor, side)}
    return found


def _unchanging(block: Block, kind: type[Access]) -> list[Access]:
    """The block's reads of arrays that it leaves alone. Among statements, one argument may change through another."""
    found, parent = [op for op in block.ops if isinstance(op, kind)], block.parent_op()
    if not found or not isinstance(parent, ops.ForOp | ops.TileOp):
        return []
    written = written_in(parent)
    return [op for op in found if op.buffer not in written]


def _is_step(low: SSAValue, high: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> bool:
    """Whether `high` is `low` or one more."""
    if low is high or not depth:
        return low is high
    function = function_of(high.owner) or ""
    upper, lower = operands_if(high, function), operands_if(low, function)
    if function == "extsi":
        return bool(lower) and _is_step(lower[0], upper[0], depth - 1)
    if function == "addi":
        return upper[0] is low and constant_of(upper[1]) == 1 and fits(limits(low)[1] + 1, types.bits(low.type))
    if function not in ("minsi", "maxsi"):
        return False
    if lower and lower[1] is upper[1] and _is_step(lower[0], upper[0], depth - 1):
        return True
    (lo, hi), (bound_lo, bound_hi) = limits(low), limits(upper[1])
    return always(bound_lo - hi if function == "minsi" else lo - bound_hi) and _is_step(low, upper[0], depth - 1)


def merge_gathers(block: Block) -> None:
    """Gathers whose elements lie side by side become one, as long as its lanes fit 64 bits."""
    while pairs := _pairs(block):
        for pair in pairs:
            _merge(pair)


def _pairs(block: Block) -> list[tuple[ops.GatherOp, ops.GatherOp]]:
    """Each with the lower offset first."""
    families: dict[Hashable, dict[int, ops.GatherOp]] = {}
    for op in _unchanging(block, ops.GatherOp):
        if types.lanes(op.result.type):
            key = op.buffer, op.offsets, Index(op.offset.terms, 0), op.guards, op.result.type
            families.setdefault(key, {}).setdefault(op.offset.constant, op)
    pairs = []
    for family in families.values():
        while family:
            low = family.pop(min(family))
            size = types.itemsize(low.result.type)
            if 2 * size <= _WIDEST and (high := family.pop(low.offset.constant + size, None)):
                pairs.append((low, high))
    return pairs


def _merge(pair: Sequence[ops.GatherOp]) -> None:
    low, high = pair
    b = Editor(low if low.is_before_in_block(high) else high)
    element, lanes = types.element(low.result.type), types.lanes(low.result.type)
    wide = f64 if types.bits(element) == 32 else types.INTEGER[2 * types.bits(element)]  # Doubles load with no shuffle.
    both = b.gather(low.buffer, low.offset, low.offsets, types.vector(wide, lanes), low.guards)
    both = b.raw("bitcast", (both,), types.vector(element, 2 * lanes))
    values = [b.shuffle(both, both, range(first, 2 * lanes, 2)) for first in range(2)]
    for op, value in zip(pair, values):
        replace(op, value)
