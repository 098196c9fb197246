"""Chooses how many copies of each axis run together: transposes, windows, register tiles and plain unrolling."""

from __future__ import annotations

import itertools
import math

from lanewise.ir.index import Var
from lanewise.passes.core.costs import LINE, MANY_STREAMS, PAGE
from lanewise.passes.schedule.automatic.nest import (
    CHAINS,
    PLAIN_CODE,
    TILE_CODE,
    Nest,
    ceil,
    copies_within,
    extent,
    is_static,
)
from lanewise.passes.schedule.automatic.registers import choose_register_tile
from lanewise.passes.schedule.automatic.vectors import TRANSPOSED_COPIES, crossing_axis

_SHORT_REDUCTION = 27
_LONGEST_SHIFTED_WINDOW = 512
_SHORT_ROW = 8
_ENOUGH_COPIES = 4
_TINY_WINDOW, _LONGEST_WINDOW_ROW, _FEW_ROWS = 9, 7, 24
_INTEGER_EXTREMA = ("maxsi", "minsi", "maxui", "minui")


def choose_tiles(root: Nest) -> None:
    for nest in root.walk():
        if (vector := nest.vector) is None:
            continue
        if _transpose(nest, vector) or _slide_along_rows(nest, vector):
            continue
        for inner in nest.walk():
            if inner.reduces and inner is not nest:
                _unroll_window(inner, vector)
        looping = [inner for inner in nest.walk() if inner is not nest and inner.reduces and _loops(inner)]
        if nest.reduces:
            _interleave(nest, vector)
        elif looping:
            choose_register_tile(nest, max(looping, key=lambda inner: inner.iterations * inner.body.cycles), vector)
        elif _overlap_windows(nest, vector) < _ENOUGH_COPIES:
            _unroll_plain(nest)
    for nest in root.walk():
        if nest.vector is None and not nest.reduces and not any(outer.vector for outer in nest.ancestors()):
            _jam_rows(nest)


def _loops(nest: Nest) -> bool:
    return any(nest.steps(axis) > 1 for axis in nest.axes)


def _transpose(nest: Nest, vector: Var) -> bool:
    lanes = min(nest.plans[vector].lanes, TRANSPOSED_COPIES)
    for inner in sorted(nest.walk(), key=lambda inner: -inner.iterations):
        for access in inner.body.accesses:
            crossing = crossing_axis(access, vector, inner)
            if crossing and crossing is not vector and nest.jammed_size * min(lanes, extent(crossing)) < TILE_CODE:
                inner.choose(crossing, unroll=min(lanes, crossing.hi + 1))
                if crossing in nest.plans and access.size < 4:
                    nest.plans[crossing] = nest.plans.pop(crossing)  # Its tile reads only part of each cache line.
                _transpose_other_sweeps(nest, vector, lanes)
                return crossing.hi >= 4
    return False


def _transpose_other_sweeps(nest: Nest, vector: Var, lanes: int) -> None:
    """With the lanes across short rows, each loop along a row needs its own copies, or it would gather."""
    for inner in nest.children:
        crossings = (crossing_axis(access, vector, inner) for access in inner.body.accesses)
        if axis := next((axis for axis in crossings if axis in inner.free_axes), None):
            copies = min(lanes, axis.hi + 1)
            if nest.jammed_size + inner.jammed_size * (copies - 1) < TILE_CODE:
                inner.choose(axis, unroll=copies)


def _slide_along_rows(nest: Nest, vector: Var) -> bool:
    """A padded window of two axes keeps a loop over its rows, whose bounds then take the top and bottom borders.

    Unrolled both ways it would need a copy for each corner and edge, and most of those would keep their guards.
    """
    if nest.reduces or len(nest.children) != 1 or (window := nest.children[0]).children or not window.reduces:
        return False
    taps = [axis for axis in window.plans if axis in window.free_axes and is_static(axis)]
    guards = [guard.variables for load in window.accesses for guard in load.guards if guard.variables & {*taps}]
    sliding = [[axis for axis in nest.free_axes if any({axis, tap} <= each for each in guards)] for tap in taps]
    if len(window.axes) != 2 or [len(axes) for axes in sliding] != [1, 1] or any(vector in each for each in guards):
        return False
    (rows,), (columns,) = sliding
    if extent(taps[1]) > _LONGEST_WINDOW_ROW or _is_best_tiled_both_ways(window, rows, columns, nest.steps(vector)):
        return False
    window.choose(taps[1], unroll=extent(taps[1]))
    steps, most = nest.steps(columns), copies_within(TILE_CODE / 2, nest.jammed_size, CHAINS)
    nest.choose(columns, unroll=ceil(steps, ceil(steps, most)))
    return True


def _is_best_tiled_both_ways(window: Nest, rows: Var, columns: Var, vectors: int) -> bool:
    """Such a tile shares more loads, and the results of the window's rows, but its tails keep their guards."""
    if math.prod(map(extent, window.axes)) <= _TINY_WINDOW:
        return True
    if not _is_short(window):
        return False
    is_mostly_inside = extent(rows) > _FEW_ROWS
    if window.op.combiner in _INTEGER_EXTREMA:  # So cheap that only the loads count.
        return is_mostly_inside or extent(rows) % 2 == extent(columns) % 2 == 0
    return is_mostly_inside and vectors > 1


def _is_short(nest: Nest) -> bool:
    terms = math.prod(map(extent, nest.axes))
    return all(map(is_static, nest.axes)) and terms <= _SHORT_REDUCTION and terms * nest.jammed_size <= PLAIN_CODE


def _unroll_window(nest: Nest, vector: Var) -> None:
    """A short reduction has no loop. Nor has one that shifts lanes, since each shift is its own instruction."""
    shifting = {axis for access in nest.body.accesses if vector in access.uneven for axis in access.uneven}
    terms = math.prod(map(extent, nest.axes))
    short = _is_short(nest)
    if nest.contracts and terms > 2:
        # Where a value serves several results, a loop over a register tile is as fast and far shorter.
        along = [access for access in nest.body.accesses if vector in access.axes]
        is_broadcast = len(along) < len(nest.body.accesses)
        short = short and not (is_broadcast and any(not access.axes.issuperset(nest.around) for access in along))
    for axis in nest.axes:
        shifts = axis in shifting and is_static(axis) and extent(axis) <= _LONGEST_SHIFTED_WINDOW
        if (short or shifts) and axis not in nest.facts.rigid:
            nest.choose(axis, unroll=extent(axis))


def _overlap_windows(nest: Nest, vector: Var) -> int:
    """Tiles the axes along which unrolled windows slide, so that neighbours share loads. Gives the tile's size."""
    windows = [
        ({axis: plan.unroll for axis, plan in child.plans.items()}, access)
        for child in nest.children
        for access in child.body.accesses
    ]
    sliding = [axis for axis in nest.free_axes if axis is not vector][:2]

    def loads(copies: dict[Var, int]) -> float:
        return sum(access.distinct(copies | taps) for taps, access in windows) / math.prod(copies.values())

    def cycles(copies: dict[Var, int]) -> float:
        tails = sum(bool(nest.steps(axis) % count) for axis, count in copies.items())
        return loads(copies) * (1 + 0.05 * tails + 0.01 * math.prod(copies.values()))

    # In a loop over the few vectors of a block, each would work out at run time which blocks its window reaches.
    crosses_blocks = is_static(vector) and any(vector in access.uneven for _, access in windows)
    vectors = nest.steps(vector) if crosses_blocks and nest.steps(vector) <= _ENOUGH_COPIES else 1
    most = min(nest.facts.target.registers // 4, 2 * PLAIN_CODE / nest.jammed_size) / vectors
    sizes = itertools.product(*(range(1, min(nest.steps(axis), 8) + 1) for axis in sliding))
    best = min((dict(zip(sliding, each)) for each in sizes if math.prod(each) <= most), key=cycles, default={})
    if not windows or loads(best) > 0.8 * loads({}):
        return 1
    for axis, count in (best | {vector: vectors}).items():
        nest.choose(axis, unroll=count)
    return math.prod(best.values()) * vectors


def _streams(nest: Nest) -> int:
    """The rows, a page or more apart, that an unrolled reduction reads. Many are fetched best a line at a time."""
    apart = ([axis for axis in nest.axes if abs(a.strides.get(axis, 0)) >= PAGE] for a in nest.body.accesses)
    return sum(math.prod(nest.plans[axis].unroll for axis in axes) for axes in apart if axes)


def _unroll_plain(nest: Nest) -> None:
    if not (free := nest.free_axes):
        return
    if any(_streams(child) >= MANY_STREAMS for child in nest.children):
        return
    for axis in free[1:]:
        # An outer loop that steps within a cache line would come back to every line.
        step = min((abs(a.strides[axis]) for a in nest.body.accesses if a.strides.get(axis)), default=LINE)
        if step * nest.plans[axis].lanes < LINE:
            copies = LINE // (step * nest.plans[axis].lanes)
            nest.choose(axis, unroll=copies_within(PLAIN_CODE, nest.jammed_size, min(copies, 4, nest.steps(axis))))
    axis, size = free[0], nest.jammed_size
    steps = nest.steps(axis)
    if is_static(axis) and steps <= _SHORT_ROW and steps * size <= 1.5 * PLAIN_CODE:
        nest.choose(axis, unroll=steps)
    else:
        nest.choose(axis, unroll=copies_within(PLAIN_CODE, size, min(4, steps)))


def _interleave(nest: Nest, vector: Var) -> None:
    steps, size = nest.steps(vector), nest.jammed_size
    if nest.contracts and steps > 1 and nest.parent and not nest.parent.reduces and nest.parent.free_axes:
        choose_register_tile(nest.parent, nest, vector)
        copies = math.prod(plan.unroll for plan in nest.parent.plans.values())
        nest.choose(vector, interleave=copies_within(CHAINS, copies, max(steps // 4, 1)))
    elif is_static(vector) and steps <= _SHORT_ROW and steps * size <= 1.5 * PLAIN_CODE:
        rounds = math.prod(nest.steps(axis) for axis in nest.axes if axis is not vector)
        nest.choose(vector, **{"interleave" if rounds > 1 else "unroll": steps})
    else:
        most = CHAINS if steps >= 128 and size <= 4 and is_static(vector) else 4
        nest.choose(vector, interleave=copies_within(PLAIN_CODE, size, min(most, steps)))


def _jam_rows(nest: Nest) -> None:
    """Short rows that each end in a sum across lanes wait on latency, unless several run together."""
    rows = [child for child in nest.children if child.vector]
    if not rows or len(nest.children) > len(rows) or any(plan.unroll > 1 for plan in nest.plans.values()):
        return
    longest = max(math.prod(map(extent, row.axes)) // row.plans[row.vector].lanes for row in rows if row.vector)
    if longest <= 2 * _SHORT_ROW and (free := nest.free_axes) and nest.steps(free[0]) >= 16:
        nest.choose(free[0], unroll=copies_within(4 * PLAIN_CODE, nest.code_size, 4))
