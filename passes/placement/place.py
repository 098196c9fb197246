"""Computes stages inside a loop of their consumers, whole, or at each use: as asked, or so as to stay in cache.

`loop i, j: s[i, j] = f(i, j)`, then `loop i, d: y[i, d] = sum_j s[i, j] * v[j, d]`, becomes a `lw.range` over strips
of `i`, each of which makes its own rows of `s` in scratch of that size, and then uses them.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Var
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import constant_arrays
from lanewise.passes.core.rebuild import KernelPass
from lanewise.passes.core.staging import statement_of
from lanewise.passes.placement.automatic import chosen_placements, left_whole, worth_inlining
from lanewise.passes.placement.groups import Misplaced, Statements, group_for, statement_of_axis
from lanewise.passes.placement.inlining import inlined, obstacle_to_inlining, reads_of
from lanewise.passes.placement.long_sums import copies_at, long_sums
from lanewise.passes.placement.regions import Tiling
from lanewise.passes.placement.storing import Storable, stored
from lanewise.passes.placement.strips import placed
from lanewise.passes.schedule import steps as make
from lanewise.passes.schedule.names import axis_names, following, listed, stage_names, unknown
from lanewise.passes.schedule.steps import PLACEMENTS, Schedule, Step


class _Steps:
    """Checks a user's `compute_at` steps, and turns those that name one axis into one tiling."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        self.kernel, self.constants = kernel, constant_arrays(kernel)
        self.axes = {name: axis for axis, name in axis_names(kernel).items()}
        self.stages = {name: buffer for buffer, name in stage_names(kernel).items()}

    def stage(self, step: Step) -> SSAValue:
        if (name := str(step.arguments[0])) not in self.stages:
            raise unknown("stage", "stages", name, self.stages)
        return self.stages[name]

    def _is_a_copy(self, step: Step) -> bool:
        """Whether it names an operand's packed copy, which `pack` will make inside the strips."""
        name, axis = map(str, step.arguments[:2])
        return name not in self.stages and axis in self.axes and name in copies_at(self.axes[axis])

    def inlinable(self, step: Step) -> SSAValue:
        stage = self.stage(step)
        if obstacle := obstacle_to_inlining(stage, self.constants):
            legal = (name for name, each in self.stages.items() if not obstacle_to_inlining(each, self.constants))
            raise InvalidValue(f"{obstacle}; the stages that can be inlined are {listed(legal)}")
        return stage

    def tilings(self, steps: Sequence[Step]) -> list[Tiling]:
        by_axis: dict[str, list[Step]] = {}
        for number, step in enumerate(steps):
            stage, axis, *sizes = step.arguments
            with following(self.kernel, step):
                if not self._is_a_copy(step):
                    self.stage(step)
                if axis not in self.axes:
                    raise unknown("axis", "axes", str(axis), self.axes)
                if not self._is_a_copy(step) and any(other.arguments[0] == stage for other in steps[:number]):
                    raise InvalidValue(f"an earlier step already places {stage!r}")
                if sizes and any(other.arguments[2:] not in ((), tuple(sizes)) for other in by_axis.get(str(axis), ())):
                    raise InvalidValue(f"an earlier step cuts {axis!r} into other sizes")
            by_axis.setdefault(str(axis), []).append(step)
        tilings: list[Tiling] = []
        taken: set[Operation] = set()
        for name, own in by_axis.items():
            with following(self.kernel, own[-1]):
                tilings.append(self._explained(own, self.axes[name]))
                members = tilings[-1].group.members
                between = _between(tilings[-1])
                if not taken.isdisjoint(between):
                    raise InvalidValue("another step places some of the same statements; give both the same axis")
                taken.update(members, between)
        return tilings

    def _explained(self, steps: Sequence[Step], axis: Var) -> Tiling:
        stages = [self.stage(step) for step in steps if not self._is_a_copy(step)]
        sizes = [int(size) for size in max((step.arguments[2:] for step in steps), key=len)] or [1]
        try:
            return _tiling(stages, axis, sizes, self.constants)
        except Misplaced as reason:
            subject, legal = listed(str(step.arguments[0]) for step in steps), legal_axes(self.kernel, stages)
            raise InvalidValue(f"{reason}; the axes at which {subject} can be computed are {listed(legal)}") from None


def _tiling(stages: Sequence[SSAValue], axis: Var, sizes: Sequence[int], constants: set[SSAValue]) -> Tiling:
    consumer = statement_of_axis(axis)
    assert consumer.parent is not None
    if ops.RangeOp.shares(consumer):
        raise Misplaced("threads already share a loop around that axis")
    return Tiling(group_for(Statements(consumer.parent, constants), stages, axis), sizes[-1], sizes[0] // sizes[-1])


def legal_axes(kernel: ops.KernelOp, stages: Sequence[SSAValue]) -> list[str]:
    """Those of the stages' readers at which `compute_at` is accepted."""
    constants, legal = constant_arrays(kernel), []
    readers = {statement_of(read) for stage in stages for read in reads_of(stage)}
    for axis, name in axis_names(kernel).items():
        if axis.hi > 0 and statement_of_axis(axis) in readers:
            with suppress(Misplaced):
                _tiling(stages, axis, [1], constants)
                legal.append(name)
    return legal


def _between(tiling: Tiling) -> list[Operation]:
    statements, members = tiling.group.statements, tiling.group.members
    return statements.ops[statements.number[members[0]] : statements.number[members[-1]] + 1]


def _rebuilt(kernel: ops.KernelOp, built: Builder) -> ops.KernelOp:
    return built.kernel(kernel.label, kernel.stage, kernel.target)


def _following(kernel: ops.KernelOp, schedule: Sequence[Step]) -> ops.KernelOp:
    """First the stages are made or dropped, and then those that are left are placed."""
    steps = {kind: [step for step in schedule if step.kind == kind] for kind in PLACEMENTS}
    if steps["store"]:
        storable = Storable(kernel)
        values = storable.products | storable.factors
        for step in steps["store"]:
            with following(kernel, step):
                if step.arguments[0] not in values:
                    raise unknown("value", "values that can be stored", str(step.arguments[0]), values)
        wanted = {step.arguments[0] for step in steps["store"]}
        kernel = _rebuilt(kernel, stored(kernel, {name: value for name, value in values.items() if name in wanted}))
    for step in steps["inline"]:
        with following(kernel, step):
            kernel = _rebuilt(kernel, inlined(kernel, _Steps(kernel).inlinable(step)))
    if steps["compute_at"]:
        kernel = _rebuilt(kernel, placed(kernel, _Steps(kernel).tilings(steps["compute_at"])))
    return kernel


def _choosing(traced: ops.KernelOp) -> tuple[ops.KernelOp, list[Step]]:
    """A nested contraction is stored only if it is small or stays in strips, so that memory never grows with it."""
    storable = Storable(traced)
    values = dict(storable.worth_storing())
    while True:
        kernel = _rebuilt(traced, stored(traced, values)) if values else traced
        chosen = chosen_placements(kernel, storable.products)
        large = (op.label for op in left_whole(kernel, chosen) if op.array.type.nbytes.hi > kernel.target.cached_bytes)
        if not (refused := storable.products.keys() & large):
            break
        values = {name: value for name, value in values.items() if name not in refused}
    steps = [make.store(name) for name in values]
    while len(steps) < budgets.MOST_PLACED_STAGES and (stage := worth_inlining(kernel, chosen)):
        steps.append(make.inline(stage_names(kernel)[stage]))
        kernel = _rebuilt(kernel, inlined(kernel, stage))
        chosen = chosen_placements(kernel, storable.products)
    sums = list(long_sums(kernel, {op for each in chosen for op in _between(each.tiling)}))
    if not chosen and not sums:
        return kernel, steps
    axes, stages = axis_names(kernel), stage_names(kernel)
    places = [(stages[stage], each.axis, each.tiling) for each in chosen for stage in each.stages]
    places += [each for each in sums if each.copy not in stages.values()]
    steps += [make.compute_at(name, axes[axis], *tiling.sizes) for name, axis, tiling in places]
    return _rebuilt(kernel, placed(kernel, list(dict.fromkeys(tiling for *_, tiling in places)))), steps


def place(module: ModuleOp, schedule: Sequence[Step] | None) -> list[Step]:
    """Follows the schedule's placement steps, or chooses some if there is no schedule. Returns those that it took."""
    old = ops.kernel_of(module)
    if schedule is None:
        new, steps = _choosing(old)
    else:
        new, steps = _following(old, schedule), [step for step in schedule if step.kind in PLACEMENTS]
    if new is not old:
        module.body.block.detach_op(old)
        module.body.block.add_op(new)
    new.update(stage=Place.name)
    return steps


@dataclass(frozen=True)
class Place(KernelPass):
    """`steps` is a schedule as it prints."""

    name = "place"
    steps: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        place(op, None if self.steps is None else Schedule.parse(self.steps))
