"""Carries out the plans: each loop nest and reduction becomes threads, sequential loops and tiles.

`loop i < 100 {lanes = 16, unroll = 2}` becomes `for t < 4: tile u < 2: tile l < 16 vector` with
`i = 32 * t + 16 * u + l`, and the guard `i < 100` on every access. A reduction's tiles stand outside its
loops, so each lane and each interleaved copy has its own accumulator until the end.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import operands_if
from lanewise.ir.index import ZERO, Index, Var, ceil_divide, maximum, minimum, product
from lanewise.ir.index.bounds import always, larger, smaller, solve
from lanewise.passes.core.analysis import dependence, guarded_term, nominal, slice_of
from lanewise.passes.core.costs import work
from lanewise.passes.core.edges import EdgeGuarding
from lanewise.passes.core.levels import Level, levels_of, live_copies
from lanewise.passes.core.pairwise_sums import accurate_plans
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.sweeps import Place, Sweep, Totals, swept_batches

# Takes a reduction's indices and its total so far, and gives the new total.
_Add = Callable[[list[Index], SSAValue], SSAValue]
# Builds one iteration of a nest, given the step of each axis and the place within the tile.
_Visit = Callable[[list[Index], Index], object]


class _Blocker(EdgeGuarding):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of = dependence(kernel)
        bands = walk(kernel, ops.BandOp)
        self.tiled = {axis for op in bands for axis, plan in zip(op.variables, op.plans) if plan.tile > 1}
        self.lanes = {a: plan.lanes for op in walk(kernel, ops.BandOp) for a, plan in zip(op.variables, op.plans)}
        self.in_bounds: set[Index] = set()
        self.swept: dict[ops.ReduceOp, Totals] = {}
        self.place: Place = ()  # Of this iteration's results among the totals.

    def _edges(self, op: ops.BandOp, indices: Sequence[Index]) -> dict[Var, Index]:
        axes = zip(op.variables, op.plans, self.all_indices(op.extents), indices)
        return {axis: extent - 1 - at for axis, plan, extent, at in axes if extent % plan.tile != 0}

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        if self.edges and isinstance(op, ops.LoadOp) and isinstance(op.buffer.owner, ops.AllocOp):
            # Scratch that is padded to whole tiles needs no mask.
            layout, offset = ops.array_of(self.values[op.buffer]).type, self.index(op.offset)
            if not op.guards and always(offset) and always(layout.nbytes - types.itemsize(op.result.type) - offset):
                return ()
            if not op.guards and (rounded := self._edges_by_vectors(op)):
                return rounded
        own = self.all_indices(guard for guard in op.guards if guard not in self.in_bounds)
        return (*own, *self.edges_of(op).values()) if isinstance(op, ops.AccessOp) else own

    def _edges_by_vectors(self, op: ops.LoadOp) -> tuple[Index, ...]:
        """For scratch that is padded to whole vectors, guards that all lanes pass or fail together."""
        edges = self.edges_of(op)
        vector = next((axis for axis in edges if self.lanes[axis] > 1), None)
        if vector is None:
            return ()
        vectors, lanes = ceil_divide(vector.last + 1, self.lanes[vector]), self.lanes[vector]
        offset = op.offset.substitute({vector: Var.ranging(vector.name, 0, vectors * lanes).index})
        if not always(offset) or not always(op.array.type.nbytes - types.itemsize(op.result.type) - offset):
            return ()
        return tuple((edges | {vector: self.index(vectors) - 1 - self.indices[vector] // lanes}).values())

    def visit_loop(self, op: ops.LoopOp) -> None:
        extents = self.all_indices(op.extents)
        per_axis = [levels_of(axis, plan, extent) for axis, (plan, extent) in enumerate(zip(op.plans, extents))]
        depth = max(map(len, per_axis), default=0)
        levels = [each[-above] for above in range(depth, 0, -1) for each in per_axis if len(each) >= above]
        flagged = [at + 1 for at, level in enumerate(levels) if op.plans[level.axis].parallel]
        shared = [level.most_trips for level in levels[: max(flagged, default=0)]]

        batches = swept_batches(op, self.axes_of, math.prod(plan.unroll for plan in op.plans))
        outside = next((plan.sweep for batch in batches for plan in batch[0].plans if plan.sweep), None)
        swept_at = [plan.name for plan in op.plans].index(outside) - len(extents) + len(levels) if outside else None

        def descend(at: int, steps: list[Index], window: tuple[Index, Index] | None, visit: _Visit) -> None:
            if at == len(levels):
                return self._tiles(op, steps, visit)
            level = levels[at]
            origin, stop = level.bounds(steps[level.axis])
            start, below = origin, product(shared[at + 1 :])
            if window and at < len(shared):
                # The thread's range of the flattened loops, cut down to this one.
                start = origin + maximum(window[0], 0) // below
                stop = minimum(stop, origin + ceil_divide(window[1], below))

            def loop(visit: _Visit) -> None:
                def body(step: Index, _: Values) -> None:
                    done = (step - origin) * below
                    rest = (window[0] - done, window[1] - done) if window and at + 1 < len(shared) else None
                    descend(at + 1, [*steps[: level.axis], step, *steps[level.axis + 1 :]], rest, visit)

                self.b.iterate(level.name, start, stop, body)

            if at == swept_at:
                self.indices.update((axis, step * plan.tile) for axis, step, plan in zip(op.variables, steps, op.plans))
                self._sweep(op, batches, {each: each.bounds(steps[each.axis])[0] for each in levels[at:]}, loop)
            else:
                loop(visit)

        def whole(window: tuple[Index, Index] | None) -> None:
            descend(0, [ZERO] * len(extents), window, lambda *_: self.visit_body(op.body))

        if (total := product(shared)).hi > 1 and not ops.RangeOp.shares(op):
            self.b.parallel(total, self.index(work(op, self.target.model)), lambda begin, end: whole((begin, end)))
        else:
            whole(None)

    def visit_range(self, op: ops.RangeOp) -> Values:
        start, stop = self.all_indices(op.bounds)
        if not op.parallel:
            return self._unrolled_steps(op, start, stop) if self._is_mostly_overhead(op) else super().visit_range(op)

        def share(begin: Index, end: Index) -> None:
            self.b.steps(op.label, start + begin, start + end, lambda at, _: self.enter(op, [at]))

        self.b.parallel(maximum(stop - start, 0), self.index(work(op, self.target.model)), share)
        return ()

    def _is_mostly_overhead(self, op: ops.RangeOp) -> bool:
        """As the loop of a histogram is. One that carries a value waits for that instead."""
        model, body = self.target.model, list(op.body.ops)
        is_plain = not op.results and not any(each.regions or isinstance(each, ops.AllocOp) for each in body)
        return is_plain and len(body) <= model.tiny_step_ops and nominal(op.stop - op.start) >= model.unrolled_steps

    def _unrolled_steps(self, op: ops.RangeOp, start: Index, stop: Index) -> Values:
        copies = self.target.model.plain_copies
        rounds = maximum(stop - start, 0) // copies

        def one_round(number: Index, _: Values) -> None:
            for copy in range(copies):
                self.enter(op, [start + number * copies + copy])

        self.b.steps(op.label, ZERO, rounds, one_round)
        return self.b.steps(op.label, start + rounds * copies, stop, lambda at, _: self.enter(op, [at]))

    def _sweep(
        self,
        op: ops.LoopOp,
        batches: list[list[ops.ReduceOp]],
        origins: dict[Level, Index],
        loop: Callable[[_Visit], None],
    ) -> None:
        """Runs `loop`, over these levels, for every step of each batch and once more for the rest of the body."""
        shape = [*(level.most_trips for level in origins), Index.of(math.prod(plan.tile for plan in op.plans))]

        def across(sources: Sequence[Operation], then: Callable[[Place], object]) -> None:
            def visit(steps: list[Index], within_tile: Index) -> None:
                self.place = [*(steps[level.axis] - origin for level, origin in origins.items()), within_tile]
                for source in sources:
                    self.visit(source)
                then(self.place)

            loop(visit)

        for batch in batches:
            needed = {source for each in batch for source in slice_of(each.result, op)[:-1]}
            sources = [source for source in op.body.ops if source in needed]
            self.b.location = batch[0].location
            sweep = Sweep(self.b, batch, shape, partial(across, sources), self._accumulate)
            self.swept.update(zip(batch, sweep.run(self.axes_of, self.index)))
        across((), lambda _: self.visit_body(op.body))

    def _tiles(self, op: ops.LoopOp, steps: list[Index], visit: _Visit) -> None:
        axes = list(enumerate(zip(op.plans, self.all_indices(op.extents))))
        corner = [step * plan.tile for step, plan in zip(steps, op.plans)]
        # The copies along the vector axis come last, so that neighbours in the code are neighbours in memory.
        axes.sort(key=lambda axis: axis[1][0].lanes > 1)
        if all(plan.lanes == 1 for plan in op.plans):  # The operands of the innermost copies all stay in registers.
            axes.sort(key=lambda axis: -axis[1][0].unroll)
        tiles = [(at, live_copies(plan.unroll, plan.lanes, extent), plan.lanes, False) for at, (plan, extent) in axes]
        tiles += [(at, plan.lanes, 1, True) for at, (plan, _) in axes]

        def body(indices: list[Index]) -> Values:
            within_tile = ZERO
            for at, (plan, _) in axes:
                within_tile = within_tile * plan.tile + indices[at] - corner[at]
            self.indices.update(zip(op.variables, indices))
            with self.overrunning(self._edges(op, indices)):
                visit(steps, within_tile)
            return ()

        self._nest(op, tiles, corner, body)

    def _nest(
        self,
        op: ops.BandOp,
        tiles: Sequence[tuple[int, int, int, bool]],
        indices: list[Index],
        body: Callable[[list[Index]], Values],
    ) -> Values:
        """Nested tiles, each given as its axis, size, spacing and whether it is the vector."""
        if not tiles:
            return body(indices)
        (axis, size, spacing, vector), rest = tiles[0], tiles[1:]

        def inner(copy: Index) -> Values:
            return self._nest(op, rest, [*indices[:axis], indices[axis] + copy * spacing, *indices[axis + 1 :]], body)

        name = f"{op.plans[axis].name}_{'lane' if vector else 'copy'}"
        return self.b.tile(name, size, inner, vector, op.combiner)

    def visit_recur(self, op: ops.RecurOp) -> Values:
        """The steps that fill no tile follow the loop, so that none needs a guard."""
        (plan,), extent = op.plans, self.index(op.extents[0])
        whole = larger(extent, ZERO) // plan.unroll

        def step(start: Index, copy: Index, carried: Values) -> Values:
            return self.enter(op, [start + copy], carried)

        def tile(at: Index, carried: Values) -> Values:
            copy = partial(step, at * plan.unroll)
            return self.b.iterate(f"{plan.name}_copy", 0, plan.unroll, copy, carried, unroll=True)

        carried = self.b.iterate(plan.name, 0, whole, tile, self.all_values(op.initial))
        rest = larger(extent, ZERO) % plan.unroll
        return self.b.iterate(plan.name, 0, rest, partial(step, whole * plan.unroll), carried, unroll=not rest.terms)

    def _initial(self, op: ops.ReduceOp) -> SSAValue | None:
        """An integer that is added to the sum and can be computed before it: the accumulator can start there."""
        use = op.result.first_use
        if use is None or not op.result.has_one_use() or op.combiner != "addi" or op in self.swept:
            return None
        if any(plan.lanes * plan.interleave > 1 for plan in op.plans) or use.operation.parent is not op.parent:
            return None
        others = [value for result in use.operation.results for value in operands_if(result, "addi")]
        other = next((value for value in others if value is not op.result), None)
        if other is None or isinstance(other.owner, ops.ReduceOp):
            return None
        # Waiting for another reduction would keep `join-loops` from running the two together.
        needed = _beside(op, other)
        is_late = any(op.is_before_in_block(source) for source in needed)
        is_fixed = any(each.regions or (isinstance(each, ops.AccessOp) and each.array.written) for each in needed)
        return None if is_late and is_fixed else other

    def visit_function(self, op: Operation) -> SSAValue:
        for operand in op.operands:
            if isinstance(operand.owner, ops.ReduceOp) and self._initial(operand.owner):
                return self.values[operand]
        return super().visit_function(op)

    def _bounds_loop(self, op: ops.ReduceOp, guard: Index, axis: int) -> bool:
        """Whether the terms outside a guard can be left out by the bounds of the loop over that axis."""
        step, deeper = guard.step(op.variables[axis]), op.variables[axis + 1 :]
        shared = self.tiled.isdisjoint(guard.variables) and guard.variables.isdisjoint(deeper)
        return bool(step and step.static) and shared and not ops.has_effects(op)

    def _accumulate(self, op: ops.ReduceOp, indices: list[Index], total: SSAValue, is_whole: bool = False) -> SSAValue:
        edges, (guards, term) = self._edges(op, indices), guarded_term(op)
        if is_whole:
            edges.pop(op.variables[-1], None)
        with self.overrunning(edges):
            self.enter(op, indices)
            counts = self.b.test(self.all_indices(guard for guard in guards if guard not in self.in_bounds))
            counts = self.b.apply("andi", counts, self.inside_edges(op))
            more = self.b.accumulate(op.combiner, total, self.values[term])
            return self.b.apply("select", counts, more, total)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        if op in self.swept:
            return self.swept[op].load(self.place)
        combiner, extents = op.combiner, self.all_indices(op.extents)
        axes = list(enumerate(zip(accurate_plans(op, self.axes_of), extents)))
        identity, initial = self.b.identity(combiner, op.result.type), self._initial(op)
        guards, accumulate = guarded_term(op)[0], partial(self._accumulate, op)

        def from_axis(axis: int, indices: list[Index], total: SSAValue) -> SSAValue:
            if axis == len(axes):
                return accumulate(indices, total)
            plan, extent = axes[axis][1]
            levels, is_last = levels_of(axis, plan, extent), axis + 1 == len(axes)
            if len(levels) == 1 or not is_last or guards:
                return descend(levels, indices, ZERO, total, partial(from_axis, axis + 1))
            # What fills no block gets a loop of its own. That is all that a short row runs, and only it has a tail.
            group = levels[-1].group or 1
            whole = extent // (group * plan.tile) * group
            blocks = levels_of(axis, plan, whole * plan.tile)
            total = descend(blocks, indices, ZERO, total, partial(accumulate, is_whole=True))
            rest = steps(axis, indices, whole, levels[-1].trips, identity, partial(from_axis, axis + 1))
            return total if rest is identity else self.b.apply(combiner, total, rest)

        def descend(levels: list[Level], indices: list[Index], above: Index, total: SSAValue, add: _Add) -> SSAValue:
            level, *below = levels

            def block(step: Index, carried: Values) -> Values:
                return [self.b.apply(combiner, carried[0], descend(below, indices, step, identity, add))]

            if below:
                return self.b.iterate(level.name, *level.bounds(above), block, [total])[0]
            return steps(level.axis, indices, *level.bounds(above), total, add)

        def steps(axis: int, indices: list[Index], start: Index, stop: Index, total: SSAValue, add: _Add) -> SSAValue:
            plan = op.plans[axis]
            spacing = plan.lanes * plan.interleave

            def tile(step: Index, carried: Values) -> Values:
                def copy(number: Index, carried: Values) -> Values:
                    moved = indices[axis] + step * plan.tile + number * spacing
                    return [add([*indices[:axis], moved, *indices[axis + 1 :]], carried[0])]

                copies = live_copies(plan.unroll, spacing, extents[axis])
                return self.b.iterate(f"{plan.name}_copy", 0, copies, copy, carried, unroll=True)

            narrowing = [guard for guard in guards if self._bounds_loop(op, guard, axis)]
            for guard in narrowing:
                rest = guard.substitute(self.indices | dict(zip(op.variables, indices)))
                lower, upper = solve(nominal(guard.step(op.variables[axis]) or ZERO), rest)
                start, stop = larger(start, lower or start), smaller(stop, upper or stop)
            self.in_bounds.update(narrowing)
            (total,) = self.b.iterate(plan.name, start, stop, tile, [total])
            self.in_bounds.difference_update(narrowing)
            return total

        tiles = [(at, plan.lanes, 1, True) for at, (plan, _) in axes]
        tiles += [
            (at, live_copies(plan.interleave, plan.lanes, extent), plan.lanes, False) for at, (plan, extent) in axes
        ]
        if initial:
            location = self.b.location
            for source in filter(op.is_before_in_block, _beside(op, initial)):
                self.visit(source)
            self.b.location = location
        start = self.values[initial] if initial else identity
        return self._nest(op, tiles, [ZERO] * len(axes), lambda indices: [from_axis(0, indices, start)])[0]


def _beside(op: Operation, value: SSAValue) -> list[Operation]:
    """The ops in the body that holds `op` that compute `value`, operands first."""
    scope = op.parent_op()
    assert scope is not None
    return [source for source in slice_of(value, scope) if source.parent is op.parent]


@dataclass(frozen=True)
class Block(KernelPass):
    name = "block"

    def rewrite(self, kernel: ops.KernelOp) -> Builder:
        return _Blocker(kernel).run()
