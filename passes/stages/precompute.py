"""Puts each statement that reads only constants inside a `lw.once`, so that later calls reuse what it wrote.

These go ahead of the other statements, since the runtime runs the kernel up to one of them to fill its scratch.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from lanewise.ir.dialect import ops
from lanewise.passes.core.analysis import constant_arrays, slice_of, within, written_in
from lanewise.passes.core.editing import Editor
from lanewise.passes.core.rebuild import KernelPass

_DECLARATIONS = ops.SizeOp | ops.ScalarOp | ops.ArgumentOp | ops.ResultOp


def _relies_on_a_check(statement: Operation, checks: list[ops.CheckOp], kernel: ops.KernelOp) -> bool:
    """Whether it may stay inside its arrays only because one of these has tested a size."""
    tested = {source for check in checks for source in slice_of(check.condition, kernel)}
    return any(isinstance(source, ops.SizeOp) for source in tested & _sources(statement, kernel))


def _sources(statement: Operation, kernel: ops.KernelOp) -> set[Operation]:
    operands = {operand for inner in within(statement) for operand in inner.operands}
    return {
        source for operand in operands if operand.owner.parent is kernel.body for source in slice_of(operand, kernel)
    }


@dataclass(frozen=True)
class Precompute(KernelPass):
    name = "precompute"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        kept = {buffer for buffer in constant_arrays(kernel) if not ops.array_of(buffer).constant}
        if not kept:
            return
        body = list(kernel.body.ops)
        required = max((at for at, op in enumerate(body) if isinstance(op, ops.RequireOp)), default=0)
        rest = list(itertools.dropwhile(lambda op: not written_in(op), body[required:]))
        early: set[Operation] = {op for op in rest if isinstance(op, _DECLARATIONS)}
        checks: list[ops.CheckOp] = []
        for op in body:
            if isinstance(op, ops.CheckOp) and op in rest:
                checks.append(op)
            elif isinstance(op, ops.LoopOp) and (filled := written_in(op) & kept):
                if _relies_on_a_check(op, checks, kernel):
                    break
                for buffer in filled:
                    buffer.owner.update(constant=True)  # type: ignore[union-attr]
                early |= {op, *_sources(op, kernel)}
        for op in (op for op in rest if op not in early):
            kernel.body.add_op(kernel.body.detach_op(op))
        for op in (op for op in body if op in early and isinstance(op, ops.LoopOp)):
            once = Editor(op).add(ops.OnceOp(Block()))
            once.body.add_op(kernel.body.detach_op(op))
