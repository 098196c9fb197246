"""Merges statements that reduce the same large array in the same way, so that `join-loops` can read it once.

`for p, j: s[p, j] = sum_k x[p, k, j]`, and later `for p, j: t[p, j] = sum_k x[p, k, j] * y[p, k, j]`, become one loop
with both sums. Such are the parts that `split-reductions` leaves.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, Var
from lanewise.passes.core.analysis import (
    constant_arrays,
    dependence,
    is_contraction,
    memory_of,
    nominal,
    read_in,
    within,
    written_in,
)
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.core.sibling_reductions import most_accumulators

_STAND_INS = [Var(f"axis{at}").index for at in range(32)]


class _Batch:
    """Loops that can all run where the first stands. `touched` and `changed` are the arrays used since then."""

    def __init__(self, sweeps: set[Hashable]) -> None:
        self.sweeps, self.members = sweeps, list[ops.LoopOp]()
        self.late, self.touched, self.changed = set[SSAValue](), set[SSAValue](), set[SSAValue]()

    def admits(self, loop: ops.LoopOp) -> bool:
        read = read_in(loop)
        may_overlap = any(isinstance(each.owner, ops.ArgumentOp) and not each.owner.unaliased for each in read)
        if may_overlap and any(isinstance(each.owner, ops.ArgumentOp) for each in self.changed):
            return False
        is_ready = self.late.isdisjoint(operand for op in within(loop) for operand in op.operands)
        return is_ready and self.changed.isdisjoint(read) and self.touched.isdisjoint(written_in(loop))


def _sweeps(loop: Operation, least_bytes: int) -> Iterator[Hashable]:
    """How a statement of plain reductions into scratch goes through each large array."""
    if not isinstance(loop, ops.LoopOp) or any(walk(loop, ops.CheckOp)):
        return
    inner = [op for op in walk(loop) if op.regions]
    reductions = [op for op in inner if isinstance(op, ops.ReduceOp) and op.parent is loop.body]
    if reductions == inner and all(isinstance(each.owner, ops.AllocOp) for each in written_in(loop)):
        for op in reductions:
            axes = dict(zip((*loop.variables, *op.variables), _STAND_INS))
            extents = tuple(each.substitute(axes) for each in (*loop.extents, *op.extents))
            for load in (each for each in walk(op, ops.LoadOp) if nominal(each.array.type.nbytes) > least_bytes):
                yield len(loop.variables), extents, memory_of(load.buffer), load.offset.substitute(axes)


def _batches(body: Block, kernel: ops.KernelOp) -> list[list[ops.LoopOp]]:
    sweeps = {op: found for op in body.ops if (found := set(_sweeps(op, kernel.target.l2)))}
    if len(sweeps) < 2:
        return []
    axes_of, constants, batches = dependence(kernel), constant_arrays(kernel), list[_Batch]()
    most = most_accumulators(kernel.target) // 2
    for op in body.ops:
        read, written = read_in(op), written_in(op)
        is_plain = op in sweeps and not any(is_contraction(each, axes_of) for each in walk(op, ops.ReduceOp))
        if isinstance(op, ops.LoopOp) and is_plain and written.isdisjoint(constants):
            alike = (each for each in batches if each.sweeps & sweeps[op] and len(each.members) < most)
            if (batch := next((each for each in alike if each.admits(op)), None)) is None:
                batches.append(batch := _Batch(sweeps[op]))
            batch.members.append(op)
        for each in batches:
            each.late.update(() if isinstance(op, arith.ConstantOp | ops.AllocOp) else op.results)
            each.touched |= read | written
            each.changed |= written
    return [batch.members for batch in batches if batch.members[1:]]


class _Joiner(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, batches: list[list[ops.LoopOp]]) -> None:
        super().__init__(kernel)
        self.batch_of = {loop: batch for batch in batches for loop in batch}

    def visit_alloc(self, op: ops.AllocOp) -> SSAValue | None:
        return self.values.get(op.result) or super().visit_alloc(op)

    def visit_loop(self, op: ops.LoopOp) -> None:
        def body(axes: list[Index]) -> None:
            for loop in self.batch_of[op]:
                self.enter(loop, axes)

        if op not in self.batch_of:
            super().visit_loop(op)
        elif op is self.batch_of[op][0]:
            for operand in (each for loop in self.batch_of[op] for inner in walk(loop) for each in inner.operands):
                if isinstance(operand.owner, arith.ConstantOp | ops.AllocOp) and operand.owner.parent is op.parent:
                    self.visit(operand.owner)
            self.b.location = op.location
            self.b.loop(op.plans, self.all_indices(op.extents), body)


@dataclass(frozen=True)
class JoinStatements(KernelPass):
    name = "join-statements"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        batches = [batch for body in ops.statement_bodies(kernel) for batch in _batches(body, kernel)]
        return _Joiner(kernel, batches).run() if batches else None
