"""Chooses how many copies of each axis run together: transposes, windows, register tiles and plain unrolling."""

from __future__ import annotations

import math
from functools import partial

from lanewise.ir.dialect import ops
from lanewise.ir.index import Var
from lanewise.ir.machine_model import LINE, PAGE
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import slice_of
from lanewise.passes.core.operands import field_axes
from lanewise.passes.core.rebuild import walk
from lanewise.passes.core.sibling_reductions import most_accumulators, sibling_batches
from lanewise.passes.schedule.automatic.nest import (
    Nest,
    copies_within,
    extent,
    is_static,
)
from lanewise.passes.schedule.automatic.registers import choose_register_tile
from lanewise.passes.schedule.automatic.vectors import crossing_axis
from lanewise.passes.schedule.automatic.windows import loop_depths, overlap_windows, slide, unroll_whole, window_cycles


def choose_tiles(root: Nest) -> None:
    for nest in root.walk():
        if (vector := nest.vector) is None:
            continue
        if not _transpose(nest, vector):
            sliding = (partial(slide, nest, looped) for looped in loop_depths(nest))
            nest.take_cheapest([partial(_tile, nest, vector), *sliding], window_cycles)
    for nest in root.walk():
        _share_accumulators(nest)
        if nest.vector is None and not nest.reduces and not any(outer.vector for outer in nest.ancestors()):
            if nest.recurs and not nest.children:
                _overlap_steps(nest)
            elif _waits_for_an_index(nest):
                _overlap_rows(nest)
            else:
                _jam_rows(nest)


def _tile(nest: Nest, vector: Var) -> None:
    """Each inner reduction is either unrolled whole or left as loops."""
    for inner in nest.walk():
        if inner.reduces and inner is not nest:
            unroll_whole(inner, vector)
            _unroll_fields(inner)
        elif inner.recurs and inner is not nest and _divides_its_axis(inner):
            unroll_whole(inner, vector)
    looping = [inner for inner in nest.walk() if inner is not nest and inner.reduces and _loops(inner)]
    if nest.reduces:
        _interleave(nest, vector)
    elif looping:
        choose_register_tile(nest, max(looping, key=lambda inner: inner.iterations * inner.body.cycles), vector)
    elif overlap_windows(nest, vector) < nest.model.plain_copies:
        _unroll_plain(nest)


def _divides_its_axis(nest: Nest) -> bool:
    """As a fold over the taps of a window does. Unrolled, its places and its borders are constants."""
    return not nest.children and any(not access.uneven.isdisjoint(nest.axes) for access in nest.body.accesses)


def _unroll_fields(nest: Nest) -> None:
    """A short axis that picks among the bits of one load goes innermost, whole: its shifts are then constants."""
    picking = field_axes(nest.op, nest.facts.axes_of)
    sharing = [access.axes for access in nest.accesses.values() if not access.axes.isdisjoint(nest.axes)]
    for axis in nest.free_axes:
        if axis in picking and nest.plans[axis].lanes == 1 and any(axis not in axes for axes in sharing):
            nest.choose(axis, unroll=extent(axis))
            nest.plans[axis] = nest.plans.pop(axis)


def _loops(nest: Nest) -> bool:
    return any(nest.steps(axis) > 1 for axis in nest.axes)


def _transpose(nest: Nest, vector: Var) -> bool:
    lanes = min(nest.plans[vector].lanes, nest.model.transposed_copies)
    for inner in sorted(nest.walk(), key=lambda inner: -inner.iterations):
        for access in inner.body.accesses:
            crossing = crossing_axis(access, vector, inner)
            if (
                crossing
                and crossing is not vector
                and nest.jammed_size * min(lanes, extent(crossing)) < budgets.TILE_CODE
            ):
                inner.choose(crossing, unroll=min(lanes, crossing.hi + 1))
                # A tile of small elements reads only part of each cache line, so its loop goes innermost.
                if crossing in nest.plans and access.size < nest.model.wide_transposed_bytes:
                    nest.plans[crossing] = nest.plans.pop(crossing)
                _transpose_other_sweeps(nest, vector, lanes)
                return crossing.hi >= nest.model.plain_copies
    return False


def _transpose_other_sweeps(nest: Nest, vector: Var, lanes: int) -> None:
    """Unrolls each other loop along the rows too, so that its loads become a transpose rather than gathers."""
    for inner in nest.children:
        crossings = (crossing_axis(access, vector, inner) for access in inner.body.accesses)
        if axis := next((axis for axis in crossings if axis in inner.free_axes), None):
            copies = min(lanes, axis.hi + 1)
            if nest.jammed_size + inner.jammed_size * (copies - 1) < budgets.TILE_CODE:
                inner.choose(axis, unroll=copies)


def _streams(nest: Nest) -> int:
    """The rows, a page or more apart, that an unrolled reduction reads. Many are fetched best a line at a time."""
    apart = ([axis for axis in nest.axes if abs(a.strides.get(axis, 0)) >= PAGE] for a in nest.body.accesses)
    return sum(math.prod(nest.plans[axis].unroll for axis in axes) for axes in apart if axes)


def _unroll_plain(nest: Nest) -> None:
    if not (free := nest.free_axes):
        return
    if any(_streams(child) >= nest.model.saturating_streams for child in nest.children):
        return
    for axis in free[1:]:
        # An outer loop that steps within a cache line would come back to every line.
        step = min((abs(a.strides[axis]) for a in nest.body.accesses if a.strides.get(axis)), default=LINE)
        if step * nest.plans[axis].lanes < LINE:
            most = min(LINE // (step * nest.plans[axis].lanes), nest.model.plain_copies, nest.steps(axis))
            nest.choose(axis, unroll=copies_within(budgets.PLAIN_CODE, nest.jammed_size, most))
    axis, size = free[0], nest.jammed_size
    steps = nest.steps(axis)
    if is_static(axis) and steps <= nest.model.short_row_tiles and steps * size <= budgets.WHOLE_ROW_CODE:
        nest.choose(axis, unroll=steps)
    else:
        nest.choose(axis, unroll=copies_within(budgets.PLAIN_CODE, size, min(nest.model.plain_copies, steps)))


def _suits_a_tile_of_rows(rows: Nest, product: Nest) -> bool:
    """Not if most of its long sums are plain: it would jam them too, and has not counted their accumulators."""
    sums = (each for each in rows.children if each.reduces and each.vector and each.iterations >= product.iterations)
    is_mostly_products = 2 * sum(each.contracts for each in rows.children) > len(list(sums))
    return not rows.reduces and bool(rows.free_axes) and is_mostly_products


def _interleave(nest: Nest, vector: Var) -> None:
    model, steps, size = nest.model, nest.steps(vector), nest.jammed_size
    if nest.contracts and steps > 1 and nest.parent and _suits_a_tile_of_rows(nest.parent, nest):
        choose_register_tile(nest.parent, nest, vector)
        copies = math.prod(plan.unroll for plan in nest.parent.plans.values())
        nest.choose(vector, interleave=copies_within(model.chains, copies, max(steps // model.terms_per_chain, 1)))
    elif is_static(vector) and steps <= model.short_row_tiles and steps * size <= budgets.WHOLE_ROW_CODE:
        rounds = math.prod(nest.steps(axis) for axis in nest.axes if axis is not vector)
        nest.choose(vector, **{"interleave" if rounds > 1 else "unroll": steps})
    else:
        is_latency_bound = steps >= model.long_row_tiles and size <= model.cheap_term_size and is_static(vector)
        most = model.chains if is_latency_bound else model.plain_copies
        if not is_static(vector) and any(vector in access.lookups for access in nest.body.accesses):
            most = min(max(model.gathered_tile_lanes // nest.plans[vector].lanes, 1), 2)
        nest.choose(vector, interleave=copies_within(budgets.PLAIN_CODE, size, min(most, steps)))


def _share_accumulators(nest: Nest) -> None:
    """Sums along one long row get equally many, so that `join-loops` can give them one loop."""
    rows = {each.op: each for each in nest.children if each.reduces and each.vector and not each.children}
    most = most_accumulators(nest.facts.target)
    if len(rows) < 2 or any(plan.tile > 1 for plan in nest.plans.values()):
        return
    for batch in sibling_batches(list(nest.op.body.ops), lambda op: (op.extents, op.combiner), most):
        vectors = {rows[op]: vector for op in batch if op in rows and (vector := rows[op].vector)}
        if len(vectors) == len(batch) and all(row.steps(vector) > 1 for row, vector in vectors.items()):
            own = (row.plans[vector].interleave for row, vector in vectors.items())
            copies = copies_within(most, len(batch), max(own))
            for row, vector in vectors.items():
                row.choose(vector, interleave=copies)


def _overlap_steps(nest: Nest) -> None:
    """Scalar recurrences run a few rows together, so that one's latency hides another's, and a few steps at a time."""
    most, parent = nest.model.plain_copies, nest.parent
    if parent and not parent.reduces and not parent.recurs and (free := parent.free_axes) and nest.op.results:
        copies = copies_within(budgets.PLAIN_CODE, parent.jammed_size, min(most, parent.steps(free[0])))
        nest.choose(free[0], unroll=copies)
    for axis in nest.free_axes:
        nest.choose(axis, unroll=copies_within(budgets.PLAIN_CODE, nest.jammed_size, min(most, nest.steps(axis))))


def _waits_for_an_index(nest: Nest) -> bool:
    """Whether some loads of an iteration cannot start until one of its reductions has ended."""
    sources = (source for clamp in walk(nest.op, ops.ClampOp) for source in slice_of(clamp.value, nest.op))
    return any(isinstance(source, ops.ReduceOp) and source.parent is nest.op.body for source in sources)


def _overlap_rows(nest: Nest) -> None:
    """The rows take the place of the interleaved accumulators, so that they wait together."""
    model, free = nest.model, nest.free_axes
    if not free or nest.steps(free[0]) < model.jammed_axis_tiles:
        return
    for inner in nest.walk():
        if inner.vector:
            inner.choose(inner.vector, interleave=1)
    nest.choose(free[0], unroll=copies_within(budgets.TILE_CODE, nest.code_size, model.plain_copies))


def _jam_rows(nest: Nest) -> None:
    """Unrolls and jams short rows, to overlap the latency of their horizontal reductions."""
    rows = [child for child in nest.children if child.vector]
    if not rows or len(nest.children) > len(rows) or any(plan.unroll > 1 for plan in nest.plans.values()):
        return
    longest = max(math.prod(map(extent, row.axes)) // row.plans[row.vector].lanes for row in rows if row.vector)
    model, free = nest.model, nest.free_axes
    if longest <= 2 * model.short_row_tiles and free and nest.steps(free[0]) >= model.jammed_axis_tiles:
        nest.choose(free[0], unroll=copies_within(budgets.JAMMED_ROWS_CODE, nest.code_size, model.plain_copies))
