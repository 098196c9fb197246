"""Puts each statement that reads only constants inside a `lw.once`, so that later calls reuse what it wrote.

These go ahead of the other statements, since the runtime runs the kernel up to one of them to fill its scratch.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import operands_if
from lanewise.passes.core.analysis import constant_arrays, slice_of, within, written_in
from lanewise.passes.core.editing import Editor
from lanewise.passes.core.rebuild import KernelPass

_DECLARATIONS = ops.SizeOp | ops.ScalarOp | ops.ArgumentOp | ops.ResultOp


def _tested_sizes(condition: SSAValue) -> set[Operation | Block]:
    """A statement after a check of these may rely on it to stay inside an array."""
    tests = (part.owner for part in (condition, *operands_if(condition, "andi")))
    symbols = (symbol for test in tests if isinstance(test, ops.TestOp) for symbol in test.symbols)
    return {symbol.owner for symbol in symbols if isinstance(symbol.owner, ops.SizeOp)}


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
        rest = dict.fromkeys(itertools.dropwhile(lambda op: not written_in(op), body[required:]))
        early: set[Operation] = {op for op in rest if isinstance(op, _DECLARATIONS)}
        tested: set[Operation | Block] = set()
        for op in body:
            if isinstance(op, ops.CheckOp) and op in rest:
                tested |= _tested_sizes(op.condition)
            elif isinstance(op, ops.LoopOp) and (filled := written_in(op) & kept):
                if tested & (sources := _sources(op, kernel)):
                    break
                for buffer in filled:
                    buffer.owner.update(constant=True)  # type: ignore[union-attr]
                early |= {op, *sources}
        for op in (op for op in rest if op not in early):
            kernel.body.add_op(kernel.body.detach_op(op))
        for op in (op for op in body if op in early and isinstance(op, ops.LoopOp)):
            once = Editor(op).add(ops.OnceOp(Block()))
            once.body.add_op(kernel.body.detach_op(op))
