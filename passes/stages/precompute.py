"""Puts the statements that read only constants inside `lw.once`, so that later calls reuse what they wrote."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.passes.core.analysis import constant_arrays, written_in
from lanewise.passes.core.rebuild import KernelPass, Rebuilder


class _Precomputer(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, kept: set[SSAValue]) -> None:
        super().__init__(kernel)
        self.kept = kept

    def visit_alloc(self, op: ops.AllocOp) -> SSAValue:
        layout = op.array.type.substitute(self.indices)
        return self.b.alloc(replace(op.array, type=layout, constant=op.array.constant or op.result in self.kept))

    def visit_loop(self, op: ops.LoopOp) -> None:
        copy = super().visit_loop
        if op.parent is self.kernel.body and written_in(op) & self.kept:
            self.b.once(lambda: copy(op))
        else:
            copy(op)


@dataclass(frozen=True)
class Precompute(KernelPass):
    name = "precompute"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        kept = {buffer for buffer in constant_arrays(kernel) if not ops.array_of(buffer).constant}
        return _Precomputer(kernel, kept).run() if kept else None
