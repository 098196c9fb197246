"""Takes the checks out of a `lw.range` whose steps are otherwise independent.

`range i: check f(i); y[i] = g(i)` becomes three loops:

    range i: passed[i] = f(i)               the trial, which writes nothing that the caller can see
    range i < first: y[i] = g(i)            `first` is the first step that did not pass, or the end
    range i >= first: check f(i); y[i] = g(i)

The first two are independent, and the last runs only to raise. So the error, and what is written before it, are those
of the steps in order. The trial keeps the reductions that the writes need too, and may doubt a step that would pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from xdsl.dialects.builtin import i1, i8, i32, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import operands_if
from lanewise.ir.index import ZERO, Index, maximum, minimum
from lanewise.ir.index.bounds import always, decided, fits, larger, smaller, solve
from lanewise.ir.index.proofs import follows
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.ir.verify.safety import divisors, required_facts
from lanewise.passes.core.analysis import nominal_extent, written_in
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.memory.lookups.clamps import unwrapped
from lanewise.passes.ranges.independence import Independence, carries_nothing, is_inside
from lanewise.passes.ranges.shared_checks import SharedCheck, shared_checks

_REMAINDER = " (checked)"  # Ends the label of the last loop.


def is_remainder(op: Operation | None) -> bool:
    """Whether it is the last of the three loops, which usually has no steps."""
    return isinstance(op, ops.RangeOp) and op.label.endswith(_REMAINDER)


class _Split(NamedTuple):
    """The first two loops run at most `steps` steps. In those the `holding` guards hold."""

    steps: Index
    holding: frozenset[Index]
    trial: set[Operation]
    writing: set[Operation]
    kept: list[Operation]
    sums: dict[ops.ReduceOp, list[SharedCheck]]


def _needed(roots: Iterable[Operation], loop: ops.RangeOp, given: Collection[Operation] = ()) -> set[Operation]:
    """The ops of a step that the roots need, through values and through the step's own scratch."""
    found: set[Operation] = set()
    pending: list[Operation | None] = list(roots)
    while pending:
        op = pending.pop()
        if op is None or op in found or op is loop or not loop.is_ancestor(op):
            continue
        found.add(op)
        if op in given:
            continue
        pending += (op.parent_op(), *(_definition(operand) for operand in op.operands))
        if op.regions and op.results:
            pending.append(op.regions[0].block.last_op)
        if isinstance(op, ops.ReadOp) and is_inside(op.buffer, loop):
            pending += (use.operation for use in op.buffer.uses if isinstance(use.operation, ops.WriteOp))
    return found


def _definition(value: SSAValue) -> Operation | None:
    return value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()


def _settled(index: Index, holding: Collection[Index]) -> Index:
    return decided(index, lambda _, __, guard: guard in holding) if holding else index


def _ends(loop: ops.RangeOp, writes: Sequence[ops.WriteOp]) -> dict[Index, Index]:
    """A checked `y[i]` is `y[min(i, n - 1)]`. Gives each guard up to which such a minimum is idle, and that step."""
    (step,), found = loop.variables, {}

    def is_idle(side: Index, other: Index, guard: Index) -> bool:
        slope = guard.step(step)
        if slope is None or (slope.static or 0) >= 0 or step in other.variables:
            return False
        rest = guard - step.index * slope
        if not any(is_inside(variable.value, loop) for variable in rest.variables):
            found[guard] = solve(slope.constant, rest)[1] or ZERO
        return guard in found

    for index in (index for write in writes for index in write.position):
        decided(index, is_idle)
    return found


def _longest_dimension(accesses: Iterable[ops.AccessOp], loop: ops.RangeOp) -> Index:
    shapes = (op.array.type.shape for op in accesses if not is_inside(op.buffer, loop))
    return reduce(larger, dict.fromkeys(extent for shape in shapes for extent in shape), ZERO)


def _split(loop: ops.RangeOp, independence: Independence, required: list[Index]) -> _Split | None:
    checks, count = list(walk(loop, ops.CheckOp)), loop.stop - loop.start
    if not checks or nominal_extent(count) < independence.kernel.target.model.fewest_tasks or not carries_nothing(loop):
        return None
    writes = [op for op in walk(loop, ops.WriteOp) if independence.is_shared(op.buffer, loop)]
    ends = _ends(loop, writes)
    if not independence.holds_with(loop, lambda index: _settled(index, ends)) or not independence.pays(loop):
        return None
    indices = (index for op in walk(loop, ops.Op) for index in op.expressions)
    if not all(follows(divisor - 1, required) for index in indices for divisor in divisors(index)):
        return None
    independence.privatize(loop)
    sums, changed = shared_checks(loop, written_in(loop)), {write.buffer for write in writes}
    sums = {op: shared for op, shared in sums.items() if not _reads(_needed([op], loop), changed)}
    trial = _needed([*checks, *sums], loop)
    if _reads(trial, changed):
        return None
    given = [op for op in loop.body.ops if op in trial and op.regions and op.results and not written_in(op)]
    writing = _needed(writes, loop, given)
    # The steps write different elements, so a count past every dimension has only guarded writes or a failing check.
    count = reduce(smaller, [*(end - loop.start for end in ends.values()), _longest_dimension(writes, loop)], count)
    return _Split(larger(count, ZERO), frozenset(ends), trial, writing, [op for op in given if op in writing], sums)


def _reads(operations: Iterable[Operation], buffers: set[SSAValue]) -> bool:
    return any(isinstance(op, ops.ReadOp) and op.buffer in buffers for op in operations)


class _Unchecked(Rebuilder):
    """Builds some of the ops of a step, without its checks. An access that relied on one gets guards."""

    def __init__(self, outer: _Splitter, loop: ops.RangeOp, split: _Split, wanted: set[Operation]) -> None:
        super().__init__(outer.kernel)
        self.b, self.values, self.indices = outer.b, dict(outer.values), dict(outer.indices)
        self.loop, self.split, self.wanted, self.required = loop, split, wanted, outer.all_indices(outer.required)

    def step(self, loop: ops.RangeOp, index: Index) -> None:
        """For a range that carries nothing."""
        self.indices[loop.variables[0]] = index
        self.values.update(zip(loop.body.args[1:], self.all_values(loop.initial)))
        for op in loop.body.ops:
            if not isinstance(op, ops.YieldOp):
                self.visit(op)

    def visit(self, op: Operation) -> None:
        if op in self.wanted:
            super().visit(op)

    def index(self, old: Index) -> Index:
        return super().index(_settled(old, self.split.holding))

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        own = super().guards(op)
        dimensions = zip(op.position, op.array.type.shape) if isinstance(op, ops.AccessOp) else ()
        bounds = self.all_indices(bound for index, extent in dimensions for bound in (index, extent - 1 - index))
        return (*own, *(bound for bound in bounds if not follows(bound, [*own, *self.required])))


class _Trial(_Unchecked):
    """`passed` says whether the checks so far are sure to hold."""

    def __init__(self, outer: _Splitter, loop: ops.RangeOp, split: _Split) -> None:
        super().__init__(outer, loop, split, split.trial)
        self.passed = self.b.constant(1, i1)
        self.taken_over = {shared.check for each in split.sums.values() for shared in each}
        self.confined: dict[SSAValue, SSAValue] = {}  # What may stand for an index in a term that is otherwise NaN.

    def _demand(self, condition: SSAValue) -> None:
        self.passed = self.b.apply("andi", self.passed, condition)

    def visit_check(self, op: ops.CheckOp) -> None:
        if op not in self.taken_over:
            self._demand(self.values[op.condition])

    def visit_range(self, op: ops.RangeOp) -> Values:
        start, count, initial = self.index(op.start), self._bounded(op), self.all_values(op.initial)
        before, inside = self.passed, [inner for inner in walk(op) if inner in self.wanted]

        def checks_alone(at: list[Index]) -> SSAValue:
            self.passed = self.b.constant(1, i1)
            self.step(op, start + at[0])
            return self.passed

        def body(at: Index, carried: Values) -> Values:
            self.passed = carried[-1]
            return [*self.enter(op, [at], carried[:-1]), self.passed]

        if not any(isinstance(inner, ops.CheckOp) for inner in inside):
            return self.b.steps(op.label, start, start + count, lambda at, held: self.enter(op, [at], held), initial)
        if carries_nothing(op) and not any(isinstance(inner, ops.RangeOp | ops.WriteOp) for inner in inside):
            passed = self.b.reduce("andi", [AxisPlan(op.label)], [larger(count, ZERO)], checks_alone)
            self.passed = self.b.apply("andi", before, passed)
            return initial
        *results, self.passed = self.b.steps(op.label, start, start + count, body, [*initial, before])
        return results

    def _bounded(self, op: ops.RangeOp) -> Index:
        """Its count. One from data that is past every dimension may be one that a check would have cut short."""
        count, most = op.stop - op.start, self.index(_longest_dimension(walk(self.loop, ops.AccessOp), self.loop))
        is_from_data = any(isinstance(variable.value.owner, ops.ClampOp) for variable in count.variables)
        if not is_from_data or always(most - self.index(count)):
            return self.index(count)
        self._demand(is_usual := self.b.test([most - self.index(count)]))
        return self.b.clamp(self.b.apply("select", is_usual, self.b.index(self.index(count)), 0), ZERO, most)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        if op not in self.split.sums:
            return super().visit_reduce(op)
        b, checks = self.b, self.split.sums[op]

        def body(axes: list[Index]) -> SSAValue:
            is_usual = reduce(lambda a, c: b.apply("andi", a, c), [self._confine(each, axes) for each in checks])
            (term,) = self.enter(op, axes)
            self.confined.clear()
            # A product stays one, so that it still fuses with the sum.
            *others, last = operands_if(term, "mulf") or (term,)
            poisoned = b.apply("select", is_usual, last, math.nan)
            return b.apply("mulf", *others, poisoned) if others else poisoned

        total = b.reduce(op.combiner, op.plans, self.all_indices(op.extents), body)
        for each in checks:
            excess = (own - scanned for own, scanned in zip(op.extents, each.scan.extents))
            self._demand(b.test(self.all_indices((each.limit - 1, *excess))))
        self._demand(b.apply("cmpf.oeq", total, total))
        return total

    def _confine(self, shared: SharedCheck, axes: list[Index]) -> SSAValue:
        """Whether the index of this term is from 0 to its limit."""
        self.enter(shared.scan, axes)
        index = self.values[shared.value]
        last = minimum(maximum(self.index(shared.limit) - 1, 0), 2 ** (types.bits(index.type) - 1) - 1)
        self.confined[index] = self.b.apply("minui", index, self.b.index(last, index.type))
        return self.b.apply("cmpi.eq", self.confined[index], index)

    def visit_clamp(self, op: ops.ClampOp) -> None:
        usual = self.values[unwrapped(op)]
        confined = self.confined.get((operands_if(usual, "extsi") or (usual,))[0])
        if confined is None or types.bits(confined.type) < 32:
            return super().visit_clamp(op)
        self.indices[op.variables[0]] = self.b.clamp(confined, self.index(op.first), self.index(op.last))


class _Writing(_Unchecked):
    def __init__(
        self, outer: _Splitter, loop: ops.RangeOp, split: _Split, fetch: Callable[[SSAValue], SSAValue]
    ) -> None:
        super().__init__(outer, loop, split, split.writing)
        self.fetch = fetch

    def visit(self, op: Operation) -> None:
        if op in self.split.kept:
            self.values.update((result, self.fetch(result)) for result in op.results)
        else:
            super().visit(op)


class _Splitter(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, splits: dict[ops.RangeOp, _Split], required: list[Index]) -> None:
        super().__init__(kernel)
        self.splits, self.required = splits, required

    def visit_range(self, op: ops.RangeOp) -> Values:
        if op not in self.splits:
            return super().visit_range(op)
        b, split, (start, stop) = self.b, self.splits[op], self.all_indices(op.bounds)
        count = self.index(split.steps)
        passed = self._for_each_step("passed", i1, count)
        kept: dict[SSAValue, SSAValue] = {
            result: self._for_each_step("kept", result.type, count) for each in split.kept for result in each.results
        }

        def try_step(at: Index, _: Values) -> None:
            trial = _Trial(self, op, split)
            trial.step(op, start + at)
            for array, value in ((passed, trial.passed), *((kept[old], trial.values[old]) for old in kept)):
                b.write(array, [at], b.apply("extui", value, to=i8) if value.type == i1 else value)

        def fetch(array: SSAValue, at: Index, value_type: Attribute) -> SSAValue:
            return b.apply("cmpi.ne", b.read(array, [at]), 0) if value_type == i1 else b.read(array, [at])

        def own_unless_passed(at: list[Index]) -> SSAValue:
            number = i32 if fits(count, 32) else i64
            return b.apply("select", fetch(passed, at[0], i1), b.index(count, number), b.index(at[0], number))

        def write_step(at: Index, _: Values) -> None:
            _Writing(self, op, split, lambda old: fetch(kept[old], at, old.type)).step(op, start + at)

        b.steps(op.label, ZERO, count, try_step)
        first = b.clamp(b.reduce("minsi", [AxisPlan(op.label)], [count], own_unless_passed), ZERO, count)
        b.steps(op.label, ZERO, first, write_step)
        initial = self.all_values(op.initial)
        return b.steps(op.label + _REMAINDER, start + first, stop, lambda at, held: self.enter(op, [at], held), initial)

    def _for_each_step(self, name: str, value_type: Attribute, count: Index) -> SSAValue:
        return self.b.alloc(
            Array(name, ArrayType.dense(types.dtype_of(i8 if value_type == i1 else value_type), [count]))
        )


def _outermost(body: Block, independence: Independence, required: list[Index]) -> Iterator[tuple[ops.RangeOp, _Split]]:
    for op in list(body.ops):
        if isinstance(op, ops.RangeOp):
            split = _split(op, independence, required)
            yield from [(op, split)] if split else _outermost(op.body, independence, required)


@dataclass(frozen=True)
class SplitChecks(KernelPass):
    name = "split-checks"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        required = required_facts(kernel)
        splits = dict(_outermost(kernel.body, Independence(kernel), required))
        return _Splitter(kernel, splits, required).run() if splits else None
