"""Which reductions `block` can run outside some loops of their nest, and the loops that it then builds.

`for j: y[j] = f(sum_k x[k, j])` goes down the columns of `x`. Swept, it reads whole rows:
`for j: t[j] = 0`, then `for k: for j: t[j] += x[k, j]`, then `for j: y[j] = f(t[j])`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import i1, i8
from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import ZERO, Index, Var
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import extent_of, memory_of, read_in, slice_of, written_in
from lanewise.passes.core.levels import Level, levels_of, live_copies
from lanewise.passes.core.operands import Dependence
from lanewise.passes.core.pairwise_sums import accurate_plans
from lanewise.passes.core.sibling_reductions import most_accumulators, sibling_batches

PlansOf = Callable[[ops.BandOp], Mapping[Var, AxisPlan]]
Place = Sequence[Index]


def written_plans(op: ops.BandOp) -> dict[Var, AxisPlan]:
    return dict(zip(op.variables, op.plans))


def _outside(plans: Mapping[Var, AxisPlan]) -> list[str]:
    return [plan.sweep for plan in plans.values() if plan.sweep]


def obstacle_to_sweeping(op: ops.BandOp, plans_of: PlansOf) -> str | None:
    assert isinstance(op, ops.ReduceOp)
    loop, own = op.parent_op(), plans_of(op)
    if not isinstance(loop, ops.LoopOp) or isinstance(loop.parent_op(), ops.BandOp) or ops.has_effects(op):
        return "only a reduction that stands directly in an outermost loop nest, and writes nothing, can be swept"
    if len(_outside(own)) != 1 or any(axis.hi > 0 and not plan.sweep for axis, plan in own.items()):
        return "a swept reduction has one axis"
    if any(plan.lanes * plan.interleave > 1 for plan in own.values()):
        return "a swept axis cannot also be vectorized or interleaved"
    (outside,), names = _outside(own), [plan.name for plan in plans_of(loop).values()]
    if outside not in names:
        return f"the loops around it are {', '.join(map(repr, names))}"
    if any(plan.packs for plan in plans_of(loop).values()):
        return "its nest packs a block at a time"
    siblings = (each for each in loop.body.ops if isinstance(each, ops.ReduceOp))
    if any(name != outside for each in siblings for name in _outside(plans_of(each))):
        return "the sweeps of one nest stand outside the same loop"
    passed = list(plans_of(loop))[names.index(outside) :]
    if any(not extent.variables.isdisjoint(passed) for extent in op.extents):
        return "its length changes along the loops that it would pass"
    before = itertools.takewhile(lambda each: each is not op, loop.body.ops)
    sources, changed = slice_of(op.result, loop), {memory_of(buffer) for each in before for buffer in written_in(each)}
    if any(memory_of(buffer) in changed for source in sources for buffer in read_in(source)):
        return "it reads memory that its nest may have just written"
    earlier = (source for source in sources if isinstance(source, ops.ReduceOp))
    if not all(_outside(plans_of(each)) for each in earlier):
        return "it needs the result of a reduction that is not swept"
    return None


def swept_batches(loop: ops.LoopOp, axes_of: Dependence, copies: int) -> list[list[ops.ReduceOp]]:
    """In the order in which they run. Those of one batch share their loops, and so their loads."""
    marked = [op for op in loop.body.ops if isinstance(op, ops.ReduceOp) and any(plan.sweep for plan in op.plans)]
    if not marked or any(obstacle_to_sweeping(op, written_plans) for op in marked):
        return []

    def key(op: ops.Op) -> object:
        assert isinstance(op, ops.ReduceOp)
        return (op.extents, [replace(plan, name="") for plan in accurate_plans(op, axes_of)]) if op in marked else op

    kernel = loop.parent_op()
    while isinstance(kernel, ops.RangeOp):
        kernel = kernel.parent_op()
    most = 2 * most_accumulators(kernel.target) // copies if isinstance(kernel, ops.KernelOp) else 1
    batch_of = {op: batch for batch in sibling_batches(list(loop.body.ops), key, most) for op in batch}
    batches = (batch_of.get(op, [op]) for op in marked)
    return [[op for op in marked if op in batch] for op, batch in zip(marked, batches) if batch[0] is op]


@dataclass(frozen=True)
class Totals:
    """A reduction's results so far, one for each iteration that its sweep passes over."""

    b: Builder
    buffer: SSAValue
    op: ops.ReduceOp

    @staticmethod
    def allocate(b: Builder, op: ops.ReduceOp, shape: Sequence[Index]) -> Totals:
        layout = ArrayType.dense(types.dtype_of(i8 if op.result.type == i1 else op.result.type), shape)
        return Totals(b, b.alloc(Array("totals", layout)), op)

    def load(self, at: Place) -> SSAValue:
        layout, is_bool = ops.array_of(self.buffer).type, self.op.result.type == i1
        value = self.b.load(self.buffer, layout.offset(at), i8 if is_bool else self.op.result.type)
        return self.b.apply("cmpi.ne", value, 0) if is_bool else value

    def store(self, at: Place, value: SSAValue) -> None:
        value = self.b.apply("extui", value, to=i8) if value.type == i1 else value
        self.b.store(self.buffer, ops.array_of(self.buffer).type.offset(at), value)


@dataclass(frozen=True)
class Sweep:
    """`across` runs its argument for each place in `shape`. `add` takes one more term into a total."""

    b: Builder
    batch: Sequence[ops.ReduceOp]
    shape: Sequence[Index]
    across: Callable[[Callable[[Place], None]], None]
    add: Callable[[ops.ReduceOp, list[Index], SSAValue], SSAValue]

    def run(self, axes_of: Dependence, index: Callable[[Index], Index]) -> list[Totals]:
        first = self.batch[0]
        axis, plan = next((at, plan) for at, plan in enumerate(accurate_plans(first, axes_of)) if plan.sweep)
        extent = index(extent_of(first.variables[axis]))
        return self._totals(levels_of(axis, plan, extent), ZERO, plan.tile, live_copies(plan.tile, 1, extent))

    def _totals(self, levels: Sequence[Level], above: Index, tile: int, copies: int) -> list[Totals]:
        """Each block is summed apart, as it is without a sweep."""
        b, (level, *below) = self.b, levels
        totals = [Totals.allocate(b, op, self.shape) for op in self.batch]

        def update(new_values: Callable[[Place], Values]) -> None:
            def one(at: Place) -> None:
                for each, value in zip(totals, new_values(at)):
                    each.store(at, value)

            self.across(one)

        def block(step: Index, _: Values) -> None:
            pairs = list(zip(totals, self._totals(below, step, tile, copies)))
            update(lambda at: [b.apply(t.op.combiner, t.load(at), part.load(at)) for t, part in pairs])

        def rows(step: Index, _: Values) -> None:
            def row(copy: Index, carried: Values) -> Values:
                indices = [step * tile + copy if plan.sweep else ZERO for plan in self.batch[0].plans]
                return [self.add(op, indices, total) for op, total in zip(self.batch, carried)]

            name = f"{level.name}_copy"
            update(lambda at: b.iterate(name, 0, copies, row, [each.load(at) for each in totals], unroll=True))

        update(lambda _: [b.identity(op.combiner, op.result.type) for op in self.batch])
        b.iterate(level.name, *level.bounds(above), block if below else rows)
        return totals
