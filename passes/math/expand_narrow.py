"""Replaces the conversions of float16, bfloat16 and fp8 that the target lacks. What remains only moves their bits.

%y = arith.extf %x : bf16 to f32    ->    bitcast to i16, extui, shli by 16, bitcast to f32
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.target import Target
from lanewise.passes.core.editing import replace_each
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.math.expansions.narrow import is_native, narrow, widen
from lanewise.passes.math.expansions.value import Expr


def needs_expansion(op: Operation, target: Target) -> bool:
    if function_of(op) not in ("extf", "truncf"):
        return False
    small, wide = sorted((types.element(value.type) for value in (*op.operands, *op.results)), key=types.bits)
    return small in types.NARROW_FLOATS and not is_native(target, small, wide)


@dataclass(frozen=True)
class ExpandNarrow(KernelPass):
    name = "expand-narrow"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        def expand(b: Builder, op: Operation) -> SSAValue:
            convert = widen if function_of(op) == "extf" else narrow
            return convert(Expr(b, target, op.operands[0]), types.element(op.results[0].type)).ssa

        target = kernel.target
        replace_each(kernel, (op for op in walk(kernel) if needs_expansion(op, target)), expand)
