"""Chooses the reductions to sweep: those that would go down the columns of an array that is better read by rows."""

from __future__ import annotations

import math

from lanewise.ir.dialect import ops
from lanewise.ir.index import Var
from lanewise.ir.machine_model import LINE, PAGE
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import slice_of
from lanewise.passes.core.sweeps import obstacle_to_sweeping
from lanewise.passes.schedule.automatic.nest import (
    AccessPattern,
    Nest,
    copies_within,
    extent,
    is_static,
)

# Rows whose pitch is a multiple of this fall into at most four sets of L1.
_CONFLICTING_PITCH = PAGE // 4


def sweep_rows(root: Nest) -> bool:
    """Interchanges column reductions with the loop along the rows. If so, returns True: the blocks are settled too."""
    swept = [child for child in root.children if any(child.steps(axis) > 1 for axis in child.axes)]
    if root.reduces or root.vector is None or not swept or not all(_is_plain_reduction(root, each) for each in swept):
        return False
    loads = [(access, each.axes[0]) for each in swept for access in each.body.accesses]
    if not loads:
        return False
    access, down = max(loads, key=lambda load: load[0].footprint)
    along = next((axis for axis in root.axes if access.strides.get(axis) == access.size), None)
    sharing = [axis for axis in root.axes if axis not in access.axes]
    if along is None or root.steps(along) == 1 or math.prod(map(extent, sharing)) > root.model.most_swept_reuse:
        return False
    is_packed = not any(access is own for each in swept for own in each.accesses.values())
    if is_packed or not _is_slow_by_columns(root, access, down):
        return False

    before = root.saved_plans()
    _sweep(root, swept, along, sharing, access.size)
    plans = {nest.op: nest.plans for nest in root.walk()}
    if root.code_size <= budgets.TILE_CODE and not any(
        obstacle_to_sweeping(each.op, plans.__getitem__) for each in swept
    ):
        return True
    root.restore(before)
    return False


def _is_plain_reduction(root: Nest, nest: Nest) -> bool:
    """A long reduction over one axis. One that uses another's result is better left to reread its cached columns."""
    if not nest.reduces or len(nest.axes) > 1 or nest.children or extent(nest.axes[0]) < root.model.fewest_swept_rows:
        return False
    return not any(isinstance(op, ops.ReduceOp) for op in slice_of(nest.op.result, root.op)[:-1])


def _is_slow_by_columns(root: Nest, access: AccessPattern, down: Var) -> bool:
    pitch, target = abs(access.strides.get(down, 0)), root.facts.target
    shares_few_sets = math.gcd(pitch, PAGE) >= _CONFLICTING_PITCH
    return pitch > LINE and access.footprint > (target.l1 if shares_few_sets else target.cached_bytes)


def _sweep(root: Nest, swept: list[Nest], along: Var, sharing: list[Var], size: int) -> None:
    contracts = any(each.contracts for each in swept)
    root.reorder([*(axis for axis in root.axes if axis is not along and axis not in sharing), along, *sharing])
    for each in swept:
        rows = root.model.streams if contracts else root.model.swept_rows
        each.choose(each.axes[0], unroll=rows, interleave=1, sweep=root.plans[along].name)
    # The totals of neighbouring tiles are independent, so a tile needs no copies to hide latency.
    if contracts and not sharing:
        root.choose(along, unroll=min(root.plans[along].unroll, root.model.swept_contraction_copies))
    elif not contracts:
        for axis in root.axes:
            root.choose(axis, unroll=1)
        root.choose(
            along,
            unroll=copies_within(budgets.PLAIN_CODE, root.code_size, min(root.model.plain_copies, root.steps(along))),
        )
    totals = len(swept) * math.prod(map(extent, sharing)) * root.widest
    width = min(root.model.swept_row_bytes // size, int(root.model.l2_block_share * root.facts.target.l2) // totals)
    tile = root.plans[along].tile
    if not is_static(along) or extent(along) > root.model.unblocked_sweep_blocks * width:
        root.choose(along, blocks=(max(width // tile, 1) * tile,))
