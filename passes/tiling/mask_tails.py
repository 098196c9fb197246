"""Peels the iterations in which a guard can fail, so that the hot loop carries none.

`for t < 7: x[16 * t + l] if 16 * t + l < 100` becomes `for t < 6: x[16 * t + l]`, then `x[96 + l] if l < 4`.
A clamped border such as `x[max(i - 1, 0)]` is peeled likewise, so that the hot loop's lanes are contiguous.
What guards remain become masks. Tiles shrink to the copies that still store something.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import Index, Var, maximum, minimum
from lanewise.ir.index.bounds import NEVER, always, decided, greatest, larger, least, smaller, solve, unclamped
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import nominal, unrolled_size
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.memory.vectors.lanes import itemsize


@dataclass(frozen=True)
class _Interior:
    """The iterations of a loop, from `start` to before `stop`, in which these guards all hold.

    However threads share the loop, these lie in `within`, those ahead of them in `before`, and those behind in `after`.
    """

    start: Index
    stop: Index
    guards: frozenset[Index]
    before: range
    within: range
    after: range


def _pinned(start: Index, stop: Index, possible: range) -> tuple[Index, Index]:
    """Bounds that show a part of a loop to be one known iteration, so that its guards become constants.

    Only whether it runs is left to the call.
    """
    if possible.stop != possible.start + 1 or (stop - start).static is not None:
        return start, stop
    return Index.of(possible.start), minimum(maximum(stop - start, 0), 1) + possible.start


def _unclamping(kernel: ops.KernelOp) -> dict[ops.Op, list[Index]]:
    """For each load whose lanes pass through a minimum or a maximum, the guards under which these change nothing."""
    loads = ((tile, load) for tile in walk(kernel, ops.TileOp) if tile.vector for load in walk(tile, ops.LoadOp))
    return {load: guards for tile, load in loads if (guards := unclamped(load.offset, tile.variables[0])[1])}


def _mostly_fails(guard: Index) -> bool:
    ends = (bound(guard, lambda variable: not is_uniform(variable.value)) for bound in (least, greatest))
    return sum(map(nominal, ends)) < 0


class _Peeler(Rebuilder):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.holding: frozenset[Index] = frozenset()
        self.borders, self.in_large_tail = 0, False
        # The copies of a tile share the loops inside it, so those must suit them all.
        self.lockstep = {op.variables[0] for op in walk(kernel, ops.TileOp)}
        self.unclamping = _unclamping(kernel)

    def visit_load(self, op: ops.LoadOp) -> SSAValue:
        offset = decided(op.offset, lambda _, __, guard: guard in self.holding) if op in self.unclamping else op.offset
        return self.b.load(self.values[op.buffer], self.index(offset), op.result.type, self.guards(op))

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        if self.holding and any(-1 - guard in self.holding for guard in op.guards):
            return (NEVER,)
        remaining = self.all_indices(guard for guard in op.guards if guard not in self.holding)
        return tuple(guard for guard in remaining if not always(guard))

    def _worst_case(self, guard: Index, axis: Var) -> tuple[int, Index] | None:
        """A slope and a rest such that the guard holds throughout an iteration if `slope * axis + rest >= 0`."""
        # A tile around the loop may have shrunk, and the copies that it lost do not count.
        for copy in sorted(self.lockstep & guard.variables, key=lambda variable: variable.serial):
            if copy.serial < axis.serial and (kept := self.indices[copy].hi) < copy.hi:
                guard = guard.substitute({copy: Var(copy.name, 0, kept).index})
        worst = least(guard, lambda variable: variable.serial > axis.serial or variable in self.lockstep)
        step = worst.step(axis)
        slope = step and step.static
        return (slope, self.index(worst - axis.index * slope)) if slope else None

    def _interior(self, op: ops.ForOp) -> _Interior | None:
        axis = op.variables[0]
        start, stop = first, end = self.all_indices(op.bounds)
        users = walk(op, ops.AccessOp | ops.TestOp)
        pending = dict.fromkeys(guard for user in users for guard in (*user.guards, *self.unclamping.get(user, ())))
        peeled, latest_start, earliest_stop = set(), first.lo, end.hi
        within = range(first.lo, end.hi)
        for guard in pending:
            line = self._worst_case(guard, axis) if axis in guard.variables and guard not in self.holding else None
            # Of the two sides of a seam, as in a periodic border, the longer is the interior.
            if line is None or (-1 - guard in pending and _mostly_fails(guard)):
                continue
            own_start, own_stop = solve(*line)
            lower, upper = larger(start, own_start or start), smaller(stop, own_stop or stop)
            if (upper - lower).hi > 0 and not always(lower - upper):
                start, stop = lower, upper
                peeled.add(guard)
                within = range(max(within.start, lower.lo), min(within.stop, upper.hi))
                latest_start = max(latest_start, own_start.hi) if own_start else latest_start
                earliest_stop = min(earliest_stop, own_stop.lo) if own_stop else earliest_stop
        if not peeled:
            return None
        start = first if start is first else smaller(start, end)
        stop = end if stop is end else larger(stop, start)
        before, after = range(first.lo, latest_start), range(earliest_stop, end.hi)
        return _Interior(start, stop, frozenset(peeled), before, within, after)

    def _ends_in_slow_mask(self, op: ops.ForOp) -> bool:
        """Whether peeling makes a mask constant that the target would otherwise need a long sequence to apply."""
        axis = op.variables[0]
        lanes = {tile.variables[0] for tile in walk(op, ops.TileOp) if tile.vector}
        return any(
            axis in guard.variables and guard.variables & lanes and guard.variables <= self.lockstep | {axis}
            for access in walk(op, ops.AccessOp)
            if not self.kernel.target.has_masked_moves(itemsize(access))
            for guard in access.guards
        )

    def visit_for(self, op: ops.ForOp) -> Values:
        too_large = self.borders and unrolled_size(op) << self.borders > budgets.MOST_NESTED_OPS
        is_deep = too_large or self.borders > budgets.MOST_NESTED_BORDERS
        keep = op.unroll or (is_deep and not self._ends_in_slow_mask(op))
        interior = None if keep else self._interior(op)
        if interior is None:
            return super().visit_for(op)
        first, end = self.all_indices(op.bounds)
        carried: Values = self.all_values(op.inputs)
        holding, borders, in_large_tail = self.holding, self.borders, self.in_large_tail

        def body(index: Index, values: Values) -> Values:
            return self.enter(op, [Index.of(index.lo) if index.lo == index.hi else index], values)

        # A window has two borders and few iterations in them, so they count double.
        is_tail = interior.start == first
        # The tail of a short loop is much of the work, so the outermost such tail does not count as a border.
        is_short = end.hi - first.lo <= self.target.model.short_loop_trips
        has_large_tail = is_tail and is_short and not (borders or in_large_tail or carried)
        weight = 0 if has_large_tail else 1 if is_tail else 2
        for start, stop, inside in (
            (*_pinned(first, interior.start, interior.before), False),
            (*_pinned(interior.start, interior.stop, interior.within), True),
            (*_pinned(interior.stop, end, interior.after), False),
        ):
            if start != stop:
                self.holding = holding | interior.guards if inside else holding
                self.borders = borders if inside else borders + weight
                self.in_large_tail = in_large_tail or (has_large_tail and not inside)
                # In a short border of a reduction, each copy's guards become constants and cost nothing.
                trips = (stop - start).static or 0
                unroll = not inside and bool(carried) and 0 < trips <= budgets.MOST_UNROLLED_BORDER_TRIPS
                carried = self.b.iterate(op.label, start, stop, body, carried, unroll)
        self.holding, self.borders, self.in_large_tail = holding, borders, in_large_tail
        return carried

    def visit_tile(self, op: ops.TileOp) -> Values:
        size = op.size
        if not op.vector and not op.combiner:
            stores = [store for store in walk(op, ops.StoreOp) if not op.is_ancestor(store.buffer.owner)]
            size = max((self._live_copies(op, store) for store in stores), default=1)
        return self.b.tile(op.label, size, lambda index: self.enter(op, [index]), op.vector, op.combiner)

    def _live_copies(self, op: ops.TileOp, store: ops.StoreOp) -> int:
        copy, live = op.variables[0], op.size
        for guard in store.guards:
            if copy in guard.variables and guard not in self.holding:
                best = greatest(guard, lambda variable: variable.serial > copy.serial)
                step = best.step(copy)
                if step is not None and (slope := step.static) and slope < 0:
                    live = min(live, self.index(best - copy.index * slope).hi // -slope + 1)
        return max(live, 1)


@dataclass(frozen=True)
class MaskTails(KernelPass):
    name = "mask-tails"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        peeler = _Peeler(kernel)
        guarded = any(op.guards for op in walk(kernel, ops.AccessOp | ops.TestOp))
        return peeler.run() if guarded or peeler.unclamping else None
