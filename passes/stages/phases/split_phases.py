"""Splits loops by the phase of a stride, so that the taps which it zeroes are never run and the reads are affine.

    for h: y[h] = sum_{r < 3} where((h - r) % 2 == 0, x[(h - r) // 2] * w[r], 0)

becomes one loop for the even `h` and one for the odd:

    for i: y[2i] = sum_{t < 2} x[i - t] * w[2t]
    for i: y[2i + 1] = x[i] * w[1]

Consecutive phases with equally many taps stay one loop, with an axis over the phase. If the guard zeroes only one
factor of a float product, the other may be infinite, so `sum_r 0 * w[r]` over the dead taps is added. It is the same
for every `i`, and is lifted.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import ZERO, Index, Var, ceil_divide
from lanewise.ir.index.bounds import NEVER
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import enclosing_axes, extent_of
from lanewise.passes.core.empty_loops import EmptyLoops
from lanewise.passes.core.rebuild import KernelPass
from lanewise.passes.core.staging import Staging
from lanewise.passes.stages.phases.dead_taps import DeadTaps, dead_taps

_Band = tuple[list[AxisPlan], list[Index], Callable[[list[Index]], Any]]


@dataclass(frozen=True)
class _Run:
    """Consecutive phases of an axis, over which the loops keep their lengths and each first live tap moves evenly."""

    period: int
    phases: range

    def first_tap(self, dead: DeadTaps, phase: Index) -> Index | None:
        """`phase` counts from the first of the run."""
        first, second = (dead.live[at % len(dead.live)] for at in (self.phases[0], self.phases[:2][-1]))
        return None if first is None or second is None else phase * (second - first) + first


def _count(axis: Var, first: int, period: int) -> Index:
    return ceil_divide(extent_of(axis) - first, period)


def _runs(axis: Var, strides: Sequence[DeadTaps]) -> list[_Run]:
    period = math.lcm(*(len(dead.live) for dead in strides))

    def taps(phase: int) -> list[int | None]:
        return [dead.live[phase % len(dead.live)] for dead in strides]

    def lengths(phase: int) -> list[Index | bool]:
        counts = (
            first is not None and (dead.tap is None or _count(dead.tap, first, dead.period))
            for dead, first in zip(strides, taps(phase))
        )
        return [_count(axis, phase, period), *counts]

    def steps(phase: int) -> list[int]:
        return [(after or 0) - (before or 0) for before, after in zip(taps(phase - 1), taps(phase))]

    starts = [0]
    for phase in range(1, period):
        if lengths(phase) != lengths(phase - 1) or steps(phase) != steps(starts[-1] + 1):
            starts.append(phase)
    return [_Run(period, range(*ends)) for ends in itertools.pairwise([*starts, period]) if ends[0] <= axis.hi]


class _Splitter(Staging):
    def __init__(self, kernel: ops.KernelOp, found: Sequence[DeadTaps]) -> None:
        super().__init__(kernel)
        self.empty_loops = EmptyLoops(kernel)
        self.runs: dict[Var, list[_Run]] = {}
        for axis in dict.fromkeys(dead.axis for dead in found):
            strides = [dead for dead in found if dead.axis is axis]
            if math.lcm(*(len(dead.live) for dead in strides)) <= budgets.LONGEST_PERIOD:
                runs = _runs(axis, strides)
                if len(runs) * self._copies(strides[0].op) <= budgets.MOST_PHASE_COPIES:
                    self.runs[axis] = runs
        # A tap that is itself split by phase, for a reduction inside its own, runs whole.
        self.dead = [dead for dead in found if dead.axis in self.runs and dead.tap not in self.runs]
        self.current: dict[Var, tuple[_Run, Index]] = {}  # The run that is being built, and the phase within it.

    def _copies(self, op: ops.BandOp) -> int:
        parent = op.parent_op()
        own = math.prod(len(self.runs[axis]) for axis in op.variables if axis in self.runs)
        return own * (self._copies(parent) if isinstance(parent, ops.BandOp) else 1)

    def _pieces(self, op: ops.BandOp) -> Iterator[dict[Var, _Run]]:
        split = [axis for axis in op.variables if axis in self.runs]
        return (dict(zip(split, runs)) for runs in itertools.product(*(self.runs[axis] for axis in split)))

    def _band(self, op: ops.BandOp, runs: dict[Var, _Run], taps: dict[Var, tuple[Index, int]]) -> _Band:
        """The plans, the extents and the body of one piece. `taps` gives the first live one and their period."""
        plans: list[AxisPlan] = []
        extents: list[Index] = []
        for axis, plan, extent in zip(op.variables, op.plans, op.extents):
            if run := runs.get(axis):
                plans.append(replace(plan, name=f"{plan.name}/{run.period}"))
                extents.append(self.index(_count(axis, run.phases[0], run.period)))
                if len(run.phases) > 1:
                    plans.append(AxisPlan(f"{plan.name}%{run.period}"))
                    extents.append(Index.of(len(run.phases)))
            elif axis in taps:
                first, period = taps[axis]
                plans.append(plan)
                extents.append(self.index(_count(axis, first.lo, period)))
            else:
                plans.append(plan)
                extents.append(self.index(extent))

        def body(indices: list[Index]) -> SSAValue | None:
            given, old = iter(indices), []
            for axis in op.variables:
                index = next(given)
                if run := runs.get(axis):
                    phase = next(given) if len(run.phases) > 1 else ZERO
                    self.current[axis] = run, phase
                    index = index * run.period + phase + run.phases[0]
                elif axis in taps:
                    index = index * taps[axis][1] + taps[axis][0]
                old.append(index)
            return next(iter(self.enter(op, old)), None)

        return plans, extents, body

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        """What a read owes to a loop not being empty is harder to prove once that loop is split."""
        if not isinstance(op, ops.ReadOp) or self.runs.keys().isdisjoint(enclosing_axes(op)):
            return super().guards(op)
        return (*super().guards(op), *self.all_indices(self.empty_loops.guards(op)))

    def visit_loop(self, op: ops.LoopOp) -> None:
        for runs in self._pieces(op):
            self.b.loop(*self._band(op, runs, {}))

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        firsts = {dead: self._first_tap(dead) for dead in self.dead if dead.op is op}
        taps = {dead.tap: (at, dead.period) for dead, at in firsts.items() if dead.tap and at is not None}
        parts = [self._zero_products(op, firsts)] if any(dead.weight for dead in firsts) else []
        for runs in self._pieces(op) if None not in firsts.values() else ():
            parts.append(self.b.reduce(op.combiner, *self._band(op, runs, taps)))
        return reduce(partial(self.b.apply, op.combiner), parts or [self.b.identity(op.combiner, op.result.type)])

    def _first_tap(self, dead: DeadTaps) -> Index | None:
        run, phase = self.current[dead.axis]
        return run.first_tap(dead, phase)

    def _zero_products(self, op: ops.ReduceOp, firsts: dict[DeadTaps, Index | None]) -> SSAValue:
        """Zero, or NaN if a dead tap's weight is not finite."""
        (weight,) = {dead.weight for dead in firsts if dead.weight}

        def term(indices: list[Index]) -> SSAValue:
            at = dict(zip(op.variables, indices))
            live = [
                NEVER if first is None else -((at[dead.tap] - first) % dead.period) if dead.tap else ZERO
                for dead, first in firsts.items()
            ]
            product = self.b.apply("mulf", 0, self.recompute(weight, at, op))
            return self.b.apply("select", self.b.test(live), 0, product)

        return self.b.reduce("addf", op.plans, self.all_indices(op.extents), term)


@dataclass(frozen=True)
class SplitPhases(KernelPass):
    name = "split-phases"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        splitter = _Splitter(kernel, found) if (found := dead_taps(kernel)) else None
        return splitter.run() if splitter and splitter.dead else None
