"""Sliding windows: which of their axes (taps) to unroll, and which of the axes that they slide along to tile."""

from __future__ import annotations

import itertools
import math

from lanewise.ir.dialect import types
from lanewise.ir.index import Var
from lanewise.passes.core import budgets
from lanewise.passes.schedule.automatic.nest import (
    AccessPattern,
    Nest,
    ceil,
    copies_within,
    extent,
    is_static,
)
from lanewise.passes.schedule.automatic.stencils import shares_pages, shifted_loads


def _taps(window: Nest) -> list[Var]:
    """Outermost first."""
    return [axis for axis in window.plans if axis in window.axes]


def _is_padded(window: Nest, tap: Var, axis: Var) -> bool:
    return any({axis, tap} <= guard.variables for load in window.accesses for guard in load.guards)


def _slides(window: Nest, tap: Var, axis: Var) -> bool:
    """Whether the windows of neighbours along `axis` overlap or are cut off along `tap`."""
    if any(axis in a.uneven and abs(a.strides[axis]) > a.size and tap not in a.uneven for a in window.body.accesses):
        return False  # Windows at uneven steps, as bins are, have no fixed overlap for a tile to share.
    strides = [(access.strides.get(tap), access.strides.get(axis)) for access in window.body.accesses]
    overlap = any(own and step and step % own == 0 and abs(step // own) < extent(tap) for own, step in strides)
    return overlap or _is_padded(window, tap, axis)


def _is_short(nest: Nest) -> bool:
    terms = math.prod(map(extent, nest.axes))
    return (
        all(map(is_static, nest.axes))
        and terms <= budgets.MOST_UNROLLED_TERMS
        and terms * nest.jammed_size <= budgets.PLAIN_CODE
    )


def unroll_whole(nest: Nest, vector: Var) -> None:
    """Fully unrolls a short reduction, and any axis that shifts lanes, since a shift's distance must be constant."""
    shifting = {axis for access in nest.body.accesses if vector in access.uneven for axis in access.uneven}
    terms = math.prod(map(extent, nest.axes))
    short = _is_short(nest) and not any(each.is_group for each in nest.walk())
    if nest.contracts and terms > 2:
        # With a broadcast operand to reuse, a loop around a register tile is as fast and far shorter.
        along = [access for access in nest.body.accesses if vector in access.axes]
        is_broadcast = len(along) < len(nest.body.accesses)
        short = short and not (is_broadcast and any(not access.axes.issuperset(nest.around) for access in along))
    for axis in nest.axes:
        shifts = axis in shifting and is_static(axis) and extent(axis) <= budgets.MOST_SHIFTED_TERMS
        if (short or shifts) and axis not in nest.facts.rigid:
            nest.choose(axis, unroll=extent(axis))


def overlap_windows(nest: Nest, vector: Var) -> int:
    """Tiles the axes along which unrolled windows slide, so that neighbours share loads. Gives the tile's size."""
    windows = [
        ({axis: plan.unroll for axis, plan in child.plans.items()}, access)
        for child in nest.children
        for access in child.body.accesses
    ]
    windows += [({}, access) for access in shifted_loads(nest)]
    model, sliding = nest.model, [axis for axis in nest.free_axes if axis is not vector][:2]
    sliding = [axis for axis in sliding if not any(shares_pages(nest, vector, axis, access) for _, access in windows)]

    def loads(copies: dict[Var, int]) -> float:
        return sum(access.distinct(copies | taps) for taps, access in windows) / math.prod(copies.values())

    def cycles(copies: dict[Var, int]) -> float:
        tails = sum(bool(nest.steps(axis) % count) for axis, count in copies.items())
        size = math.prod(copies.values())
        return loads(copies) * (1 + model.window_tail_penalty * tails + model.window_copy_penalty * size)

    # In a loop over the few vectors of a block, each would work out at run time which blocks its window reaches.
    crosses_blocks = is_static(vector) and any(vector in access.uneven for _, access in windows)
    vectors = nest.steps(vector) if crosses_blocks and nest.steps(vector) <= model.plain_copies else 1
    most = (
        min(nest.facts.target.registers // model.window_result_registers, budgets.WINDOW_TILE_CODE / nest.jammed_size)
        / vectors
    )
    sizes = itertools.product(*(range(1, min(nest.steps(axis), model.most_window_copies) + 1) for axis in sliding))
    best = min((dict(zip(sliding, each)) for each in sizes if math.prod(each) <= most), key=cycles, default={})
    if not windows or loads(best) > model.window_load_share * loads({}):
        return 1
    for axis, count in (best | {vector: vectors}).items():
        nest.choose(axis, unroll=count)
    return math.prod(best.values()) * vectors


def _window_rank(nest: Nest) -> int:
    """The fewest taps that a window has, or 0 unless the nest is a loop around windows alone."""

    def is_window(inner: Nest) -> bool:
        taps = _taps(inner)
        if not inner.reduces or inner.children or not all(is_static(tap) and tap in inner.free_axes for tap in taps):
            return False
        sliding = [{axis for axis in nest.axes if _slides(inner, tap, axis)} for tap in taps]
        # A window of broadcast values, as in a dense convolution, is the work of a register tile.
        broadcast = (access.axes for access in inner.body.accesses if nest.vector not in access.axes)
        return all(sliding) and not any(axes & along for axes in broadcast for along in sliding)

    if nest.reduces or not all(map(is_window, nest.children)):
        return 0
    return min((len(window.axes) for window in nest.children), default=0)


def loop_depths(nest: Nest) -> list[int]:
    """The numbers of outer taps that `slide` can keep as loops, with the rest short enough to unroll."""

    def fits(window: Nest, looped: int) -> bool:
        terms = math.prod(map(extent, _taps(window)[looped:]))
        return terms <= budgets.MOST_UNROLLED_TERMS and terms * window.jammed_size <= budgets.SLIDING_TILE_CODE

    return [looped for looped in range(1, _window_rank(nest)) if all(fits(each, looped) for each in nest.children)]


def slide(nest: Nest, looped: int) -> None:
    """Keeps loops over the outer `looped` taps, whose bounds then take their borders, and unrolls the other taps."""
    for window in nest.children:
        for tap in _taps(window)[looped:]:
            window.choose(tap, unroll=extent(tap))

    def sliding(taps: slice) -> set[Var]:
        pairs = [(window, tap) for window in nest.children for tap in _taps(window)[taps]]
        return {axis for axis in nest.axes if any(_slides(window, tap, axis) for window, tap in pairs)}

    rows, columns = sliding(slice(looped)), sliding(slice(looped, None))
    # Copies should share the window's loads or, failing that, its weights. Tiling the rows keeps their guards.
    accesses = [access for window in nest.children for access in window.body.accesses]
    unguarded = [axis for axis in nest.free_axes if axis not in rows]
    sharing_weights = [axis for axis in nest.free_axes if any(axis not in access.axes for access in accesses)]
    if ranked := [axis for axis in unguarded if axis in columns] or sharing_weights or unguarded:
        axis = ranked[0]
        steps, most = nest.steps(axis), copies_within(budgets.SLIDING_TILE_CODE, nest.jammed_size, nest.model.chains)
        nest.choose(axis, unroll=ceil(steps, ceil(steps, most)))


def window_cycles(nest: Nest) -> float:
    """The cost of one vector of results under the present plans, in loads."""
    copies = {axis: nest.plans[axis].unroll for axis in nest.axes}
    return sum(_tile_cycles(nest, window, copies) for window in nest.children) / math.prod(copies.values())


def _tile_cycles(nest: Nest, window: Nest, copies: dict[Var, int]) -> float:
    model, body = nest.model, window.body
    taps = {tap: window.plans[tap].tile for tap in _taps(window)}
    trips, terms = math.prod(map(window.steps, taps)), math.prod((*taps.values(), *copies.values()))

    def distinct(access: AccessPattern, unrolled: dict[Var, int]) -> int:
        """Copies of the vector axis are whole vectors apart, and so share nothing."""
        apart = math.prod(count for axis, count in copies.items() if axis is nest.vector and axis in access.axes)
        return apart * access.distinct({axis: n for axis, n in (copies | unrolled).items() if axis is not nest.vector})

    counts, operations, last = [distinct(access, taps) for access in body.accesses], terms, _taps(window)[-1]
    loads = sum(cycles * count for cycles, count in zip(window.access_cycles, counts))
    if len(body.accesses) == 1 and not types.is_float(window.term.type):
        # Overlapping windows share the partial result of each row. Measured on Zen 3, only integers gain by it.
        operations = distinct(body.accesses[0], taps | {last: 1}) * (taps[last] - 1) + terms // taps[last]
    elif (shared := max(counts)) > (registers := nest.facts.target.registers):
        loads += (terms - shared) * (1 - registers / shared)  # What does not fit the registers is loaded again.
    arithmetic = operations * sum(body.arithmetic.values())
    if trips > 1:  # The accumulators then carry a dependence from step to step.
        arithmetic = max(arithmetic, model.window_latency * math.prod(taps.values()))
    step = loads + model.window_arithmetic * arithmetic + terms * _guard_cycles(nest, window)
    return trips * (step + model.window_step * (trips > 1))


def _guard_cycles(nest: Nest, window: Nest) -> float:
    """The mean cost, for each term, of the guards that `mask-tails` leaves in the borders."""
    # A loop over a tap takes the border in its bounds, unless the copies of a tile need different bounds.
    padded = [
        axis
        for axis in nest.plans
        if axis in nest.axes and nest.steps(axis) > 1
        if any(
            _is_padded(window, tap, axis) and window.plans[tap].tile * nest.plans[axis].unroll > 1
            for tap in window.axes
        )
    ]
    borders = {axis: _border_tiles(nest, window, axis) for axis in padded if axis is not nest.vector}

    def share(tiles: dict[Var, int]) -> float:
        return 1 - math.prod(max(1 - count / nest.steps(axis), 0) for axis, count in tiles.items())

    # In the border of an outer axis, a large body is not peeled again along the inner ones.
    nested = share({axis: sum(ends) for axis, ends in borders.items() if axis is not padded[-1]})
    # The guards of a border of one tile become constants. Those of a longer one are tested at run time.
    tested = share({axis: sum(count for count in ends if count > 1) for axis, ends in borders.items()})
    return nest.model.nested_border_guard * nested + nest.model.long_border_guard * tested


def _border_tiles(nest: Nest, window: Nest, axis: Var) -> tuple[int, int]:
    """How many tiles at the start of the axis, and at its end, have a window that is cut off."""
    widest, cut = max(map(extent, window.axes)), {True: 0, False: 0}
    for guard in (guard for load in window.accesses for guard in load.guards):
        if (step := guard.step(axis)) is not None and (slope := step.static):
            cut[slope > 0] = max(cut[slope > 0], min(ceil(-guard.lo, abs(slope)), widest))
    copies = nest.plans[axis].unroll
    return ceil(cut[True], copies), nest.steps(axis) - (extent(axis) - cut[False]) // copies
