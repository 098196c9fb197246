"""Fuses a reduction's term into its accumulator: a product into an FMA, and a dot product into its own total.

No other multiply is fused with an add, so elementwise arithmetic keeps NumPy's bits.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk

_DOTS = ("dot.u8s8", "dot.u8s8.small", "dot.s16", "dot.bf16")


class _Selector(Rebuilder):
    def visit_function(self, op: Operation) -> SSAValue:
        function = function_of(op)
        for side in (1, 0) if function in ("addf.contract", "addi") else ():
            term, other = op.operands[side], self.values[op.operands[1 - side]]
            if not term.has_one_use():
                continue
            if (dot := operands_if(term, *_DOTS)) and constant_of(dot[0]) == 0:
                return self.b.apply(
                    str(function_of(term.owner)), other, *self.all_values(dot[1:]), to=types.element(other.type)
                )
            if (factors := operands_if(term, "mulf")) and self.target.has_fma:
                return self.b.apply("fma", *self.all_values(factors), other)
        if function == "addf.contract":
            return self.b.apply("addf", *self.all_values(op.operands))
        return super().visit_function(op)


@dataclass(frozen=True)
class SelectFma(KernelPass):
    name = "select-fma"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        found = any(function_of(op) in ("addf.contract", *_DOTS) for op in walk(kernel))
        return _Selector(kernel).run() if found else None
