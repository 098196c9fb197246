"""Fuses a reduction's term into its accumulator: a product into an FMA, and a dot product into its own total.

No other multiply is fused with an add, so elementwise arithmetic keeps NumPy's bits.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.instructions import DOTS
from lanewise.ir.target import Target
from lanewise.passes.core.editing import replace_each
from lanewise.passes.core.rebuild import KernelPass, walk


def _fused(b: Builder, op: Operation, target: Target) -> SSAValue | None:
    for side in (1, 0):
        term, other = op.operands[side], op.operands[1 - side]
        if not term.has_one_use():
            continue
        if (dot := operands_if(term, *DOTS)) and constant_of(dot[0]) == 0:
            return b.apply(str(function_of(term.owner)), other, *dot[1:], to=types.element(other.type))
        if (factors := operands_if(term, "mulf")) and target.has_fma:
            return b.apply("fma", *factors, other)
    return b.apply("addf", *op.operands) if function_of(op) == "addf.contract" else None


@dataclass(frozen=True)
class SelectFma(KernelPass):
    name = "select-fma"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        adds = (op for op in walk(kernel) if function_of(op) in ("addf.contract", "addi"))
        replace_each(kernel, adds, partial(_fused, target=kernel.target))
