"""Writes a schedule into the IR, as a plan on each axis: the user's steps, or the automatic scheduler's."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index, Var
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import (
    dependence,
    enclosing_axes,
    rigid_axes,
    within,
)
from lanewise.passes.core.operands import operands_of, packable_by_blocks
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.core.sweeps import obstacle_to_sweeping
from lanewise.passes.schedule import steps
from lanewise.passes.schedule.automatic.decisions import Plans, plan_statements
from lanewise.passes.schedule.names import axis_names, following, listed, run_once, statements_in, unknown
from lanewise.passes.schedule.steps import Schedule, Step

_MOST_LANES, _MOST_COPIES = 64, 1024


class Replanner(Rebuilder):
    """Gives the listed loops and reductions these plans, with their axes in this order."""

    def __init__(self, kernel: ops.KernelOp, plans: Plans) -> None:
        super().__init__(kernel)
        self.plans = plans

    def _band(self, op: ops.BandOp) -> tuple[list[Var], list[AxisPlan], list[Index]]:
        plans = self.plans.get(op) or dict(zip(op.variables, op.plans))
        extents = dict(zip(op.variables, self.all_indices(op.extents)))
        return list(plans), list(plans.values()), [extents[axis] for axis in plans]

    def _enter(self, op: ops.BandOp, order: list[Var], indices: list[Index]) -> Sequence[SSAValue]:
        return self.enter(op, [indices[order.index(axis)] for axis in op.variables])

    def visit_loop(self, op: ops.LoopOp) -> None:
        order, plans, extents = self._band(op)

        def body(indices: list[Index]) -> None:
            self._enter(op, order, indices)

        self.b.loop(plans, extents, body)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        order, plans, extents = self._band(op)
        return self.b.reduce(op.combiner, plans, extents, lambda at: self._enter(op, order, at)[0])

    def visit_recur(self, op: ops.RecurOp) -> Sequence[SSAValue]:
        _, (plan,), (extent,) = self._band(op)
        return self.b.recur(plan, extent, lambda at, held: self.enter(op, [at], held), self.all_values(op.initial))


def _scheduled(kernel: ops.KernelOp) -> list[ops.BandOp]:
    once = run_once(kernel)
    return [op for statement in statements_in(kernel) if statement not in once for op in within(statement, ops.BandOp)]


class _Steps:
    """Checks a user's steps, one at a time, and turns them into plans."""

    def __init__(self, kernel: ops.KernelOp, names: dict[Var, str]) -> None:
        self.kernel, self.bounding = kernel, rigid_axes(kernel)
        self.band = {axis: op for op in _scheduled(kernel) for axis in op.variables}
        self.plans: Plans = {op: {axis: AxisPlan(names[axis]) for axis in op.variables} for op in _scheduled(kernel)}
        self.names = names = {axis: name for axis, name in names.items() if axis in self.band}
        # The parts of a merged axis stand for it, so one schedule serves layouts that merge and those that do not.
        self.axes = {part: axis for axis, name in reversed(names.items()) for part in name.split("*")}
        self.axes |= {name: axis for axis, name in names.items()}

    def follow(self, schedule: Schedule) -> Plans:
        seen = set()
        for step in schedule:
            subject = step.kind, tuple(argument for argument in step.arguments if isinstance(argument, str))
            with following(self.kernel, step):
                if subject in seen:
                    raise InvalidValue("an earlier step already does this")
                seen.add(subject)
                getattr(self, step.kind)(*step.arguments)
        # Whether a sweep is legal depends on the other steps.
        for step in (step for step in schedule if step.kind == "sweep"):
            with following(self.kernel, step):
                if obstacle := obstacle_to_sweeping(self._reduction(str(step.arguments[0])), self.plans.__getitem__):
                    raise InvalidValue(obstacle)
        return self.plans

    def _axis(self, name: str) -> Var:
        if name in self.axes:
            return self.axes[name]
        merged = {self.axes.get(part) for part in name.split("*")}
        if len(merged) > 1 or (axis := merged.pop()) is None:
            raise unknown("axis", "axes", name, self.names.values())
        return axis

    def _listed(self, axes: Iterable[Var]) -> str:
        return listed(self.names[axis] for axis in axes)

    def _set(self, axis: Var, **changes: Any) -> None:
        if isinstance(self.band[axis], ops.RecurOp) and list(changes) != ["unroll"]:
            raise InvalidValue(f"{self.names[axis]!r} runs in order, so it can only be unrolled")
        plans = self.plans[self.band[axis]]
        plans[axis] = replace(plans[axis], **changes)

    def _tile(self, name: str, field: str, count: int, most: int) -> None:
        axis = self._axis(name)
        if count > most:
            raise InvalidValue(f"the limit is {most}")
        if axis in self.bounding and count > 1:
            raise InvalidValue(
                "its iterations hold loops of different lengths or guards on data, so they cannot run in lockstep"
            )
        self._set(axis, **{field: count})

    def vectorize(self, name: str, lanes: int) -> None:
        axis = self._axis(name)
        if lanes & lanes - 1:
            raise InvalidValue(f"the lanes must be a power of two up to {_MOST_LANES}")
        band = self.band[axis]
        inside = [other for op in walk(band, ops.BandOp) for other in op.variables]
        for other in (*enclosing_axes(band), *band.variables, *inside):
            if other is not axis and lanes > 1 and self.plans[self.band[other]][other].lanes > 1:
                raise InvalidValue(f"{self.names[other]!r} is already the vector axis of this nest, and there is one")
        self._tile(name, "lanes", lanes, _MOST_LANES)

    def unroll(self, name: str, copies: int) -> None:
        self._tile(name, "unroll", copies, _MOST_COPIES)

    def interleave(self, name: str, accumulators: int) -> None:
        self._reduction(name)
        self._tile(name, "interleave", accumulators, _MOST_COPIES)

    def _reduction(self, name: str) -> ops.ReduceOp:
        band = self.band[self._axis(name)]
        if not isinstance(band, ops.ReduceOp):
            reduced = [axis for axis, op in self.band.items() if isinstance(op, ops.ReduceOp)]
            raise InvalidValue(f"{name!r} is not reduced; the reduced axes are {self._listed(reduced)}")
        return band

    def block(self, name: str, *sizes: int) -> None:
        if len(sizes) > 4 or any(outer <= inner for outer, inner in itertools.pairwise(sizes)):
            raise InvalidValue("give at most four sizes, from the largest to the smallest")
        self._set(self._axis(name), blocks=sizes)

    def reorder(self, *names: str) -> None:
        axes = list(dict.fromkeys(map(self._axis, names)))
        band = self.band[axes[0]]
        if len(set(names)) < len(names):
            raise InvalidValue("it names an axis twice")
        if any(self.band[axis] is not band for axis in axes):
            raise InvalidValue(f"they are in different nests; that of {names[0]!r} has {self._listed(band.variables)}")
        plans, moved = self.plans[band], iter(axes)
        self.plans[band] = {axis: plans[axis] for axis in (next(moved) if a in axes else a for a in plans)}

    def parallel(self, name: str) -> None:
        axis = self._axis(name)
        legal = [a for a, op in self.band.items() if isinstance(op, ops.LoopOp) and ops.is_statement(op)]
        if axis not in legal:
            why = "is reduced" if isinstance(self.band[axis], ops.ReduceOp) else "runs inside another loop"
            raise InvalidValue(f"{name!r} {why}; the axes that threads can share are {self._listed(legal)}")
        self._set(axis, parallel=True)

    def sweep(self, name: str, outside: str) -> None:
        if self.plans[self._reduction(name)][self._axis(name)].sweep:
            raise InvalidValue(f"an earlier step already sweeps {name!r}")
        self._set(self._axis(name), sweep=self.names[self._axis(outside)])

    def pack(self, array: str, name: str) -> None:
        axis, axes_of, model = self._axis(name), dependence(self.kernel), self.kernel.target.model
        band = self.band[axis]
        if isinstance(band, ops.ReduceOp):
            legal = sorted({operand.name for operand in operands_of(band, axes_of, model) if operand.can_pack})
        elif isinstance(band, ops.LoopOp) and ops.is_statement(band):
            legal = sorted({operand.name for _, operand in packable_by_blocks(band, axes_of, model)})
        else:
            raise InvalidValue(f"{name!r} is neither reduced nor in an outermost loop nest")
        if array not in legal:
            raise InvalidValue(
                f"{array!r} is not read there, is written there, or is read through a window that cannot be packed; "
                f"the arrays that it can pack are {', '.join(map(repr, legal)) or 'none'}"
            )
        self._set(axis, packs=(*self.plans[band][axis].packs, array))


def steps_of_plan(plan: AxisPlan) -> list[Step]:
    counts = (steps.vectorize, plan.lanes), (steps.unroll, plan.unroll), (steps.interleave, plan.interleave)
    found = [step(plan.name, count) for step, count in counts if count > 1]
    found += [steps.block(plan.name, *plan.blocks)] if plan.blocks else []
    found += [steps.parallel(plan.name)] * plan.parallel
    found += [steps.sweep(plan.name, plan.sweep)] if plan.sweep else []
    return found + [steps.pack(array, plan.name) for array in plan.packs]


def steps_of(kernel: ops.KernelOp) -> Schedule:
    """The schedule that the plans of a kernel spell."""
    found: list[Step] = []
    for op in _scheduled(kernel):
        if len(moving := [plan.name for plan, axis in zip(op.plans, op.variables) if axis.hi > 0]) > 1:
            found.append(steps.reorder(*moving))
        for plan in op.plans:
            found += steps_of_plan(plan)
    return Schedule(found)


@dataclass(frozen=True)
class ApplySchedule(KernelPass):
    """`steps` is a schedule as it prints."""

    name = "schedule"
    steps: str | None = None

    def rewrite(self, kernel: ops.KernelOp) -> Builder:
        names = axis_names(kernel)
        own = None if self.steps is None else Schedule.parse(self.steps).for_nests()
        plans = plan_statements(kernel, statements_in(kernel) if own is None else run_once(kernel), names)
        if own is not None:
            plans |= _Steps(kernel, names).follow(own)
        return Replanner(kernel, plans).run()
