"""Splits off the iterations in which a condition on axes fails in every lane and copy, and folds it there.

`for t < 8 carry s: s += x[16 * t + l] if 16 * t + l <= i` becomes `for t < i // 16 + 1`, since the other iterations
leave `s` as it is. So it goes with an assignment that would store what is there. Elsewhere the outer parts keep only
their cheap work: the tiles above the diagonal of `tril(a @ b)` store zeros. The middle part keeps the condition, for
`mask-tails` to peel. Nothing is reordered, so the results keep their bits.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.builder import Builder, Values, erase_unused
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.definitions.loops import new_body
from lanewise.ir.index import Index, Var
from lanewise.ir.index.bounds import NEVER, larger, smaller, solve
from lanewise.ir.machine_model import MachineModel
from lanewise.passes.core.costs import arithmetic_cycles
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.tiling.supports import Condition, Support, support_of


def _cost(block: Block, varying: set[SSAValue], model: MachineModel) -> float:
    """Rough cycles of the ops that follow the block's arguments. The others will be hoisted."""
    total = 0.0
    varying.update(block.args)
    for op in block.ops:
        if op.regions:
            trips = model.nested_loop_trips if isinstance(op, ops.ForOp) and not op.unroll else 1
            total += trips * _cost(op.regions[0].block, varying, model)
        elif varying.isdisjoint(op.operands):
            continue
        else:
            total += 1 if isinstance(op, ops.AccessOp | ops.TestOp) else arithmetic_cycles(op, model)
        varying.update(op.results)
    return total


class _Narrower(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, supports: dict[ops.ForOp, Support]) -> None:
        super().__init__(kernel)
        self.supports = supports
        self.failing: Condition | None = None

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        return (NEVER,) if self.failing and self.failing.guards.issubset(op.guards) else super().guards(op)

    def visit_function(self, op: Operation) -> SSAValue:
        return self.b.test([NEVER]) if self.failing and op is self.failing.comparison else super().visit_function(op)

    def _outside(self, op: ops.ForOp, index: Index, carried: Values) -> Values:
        self.failing = self.supports[op].condition
        yielded = self.enter(op, [index], carried)
        self.failing = None
        return yielded

    def _pays(self, op: ops.ForOp) -> bool:
        """Builds the body as it would be outside, to see what is left of it."""
        trial = new_body(1, op.initial)
        start, stop = self.all_indices(op.bounds)
        variable = Var.ranging(op.label, start, stop, trial.args[0])
        with self.b.inside(trial):
            if yielded := self._outside(op, variable.index, trial.args[1:]):
                self.b.add(ops.YieldOp(yielded))
        erase_unused(trial)
        left, whole = (_cost(body, set(), self.target.model) for body in (trial, op.body))
        trial.drop_all_references()
        return left <= self.target.model.most_narrowed_cost * whole

    def visit_for(self, op: ops.ForOp) -> Values:
        if op not in self.supports or self.failing or not self._pays(op):
            return super().visit_for(op)
        axis, limit = op.variables[0], self.supports[op].condition.limit
        if limit:
            self.indices[limit] = self.b.clamp(self.values[limit.value], *self.all_indices((limit.first, limit.last)))
        start, stop = first, end = self.all_indices(op.bounds)
        for bound in self.supports[op].bounds:
            slope = bound.terms[axis]
            lower, upper = solve(slope, self.index(bound - axis.index * slope))
            start, stop = larger(start, lower or start), smaller(stop, upper or stop)
        start = first if start is first else smaller(start, end)
        stop = end if stop is end else larger(stop, start)

        def outside(start: Index, stop: Index, carried: Values) -> Values:
            return self.b.iterate(op.label, start, stop, lambda at, values: self._outside(op, at, values), carried)

        carried = outside(first, start, self.all_values(op.inputs))
        carried = self.b.iterate(op.label, start, stop, lambda at, values: self.enter(op, [at], values), carried)
        return outside(stop, end, carried)


@dataclass(frozen=True)
class NarrowLoops(KernelPass):
    name = "narrow-loops"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        lockstep = {op.variables[0] for op in walk(kernel, ops.TileOp)}
        loops = (op for op in walk(kernel, ops.ForOp) if not op.unroll)
        supports = {op: support for op in loops if (support := support_of(op, lockstep, kernel.target.model))}
        return _Narrower(kernel, supports).run() if supports else None
