"""Puts the statements that read only constants inside `lw.once`, so that later calls reuse what they wrote."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block

from lanewise.ir.dialect import ops
from lanewise.passes.core.analysis import constant_arrays, written_in
from lanewise.passes.core.editing import Editor
from lanewise.passes.core.rebuild import KernelPass


@dataclass(frozen=True)
class Precompute(KernelPass):
    name = "precompute"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        kept = {buffer for buffer in constant_arrays(kernel) if not ops.array_of(buffer).constant}
        for op in list(kernel.body.ops) if kept else ():
            if isinstance(op, ops.AllocOp) and op.result in kept:
                op.update(constant=True)
            elif isinstance(op, ops.LoopOp) and written_in(op) & kept:
                once = Editor(op).add(ops.OnceOp(Block()))
                once.body.add_op(kernel.body.detach_op(op))
