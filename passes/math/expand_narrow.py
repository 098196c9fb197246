"""Replaces the conversions of float16, bfloat16 and fp8 that the target lacks. What remains only moves their bits.

%y = arith.extf %x : bf16 to f32    ->    bitcast to i16, extui, shli by 16, bitcast to f32
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import f16, f32
from xdsl.ir import Attribute, Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.instructions import Effect, find
from lanewise.ir.target import Target
from lanewise.passes.core.editing import replace_each
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.math.expansions.narrow import is_native, narrow, widen
from lanewise.passes.math.expansions.value import Expr

_HALF_CASTS: dict[tuple[Attribute, Attribute], Effect] = {
    (f16, f32): Effect.WIDEN_F16,
    (f32, f16): Effect.NARROW_TO_F16,
}


def _instruction_for(op: Operation, target: Target) -> Effect | None:
    source, result = op.operands[0].type, op.results[0].type
    effect = _HALF_CASTS.get((types.element(source), types.element(result)))
    return effect if effect and types.lanes(result) and find(target, effect) else None


def needs_expansion(op: Operation, target: Target) -> bool:
    if function_of(op) not in ("extf", "truncf"):
        return False
    small, wide = sorted((types.element(value.type) for value in (*op.operands, *op.results)), key=types.bits)
    return small in types.NARROW_FLOATS and (bool(_instruction_for(op, target)) or not is_native(target, small, wide))


@dataclass(frozen=True)
class ExpandNarrow(KernelPass):
    name = "expand-narrow"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        def expand(b: Builder, op: Operation) -> SSAValue:
            x, to = Expr(b, target, op.operands[0]), types.element(op.results[0].type)
            if effect := _instruction_for(op, target):
                return x.instruction(effect, to=to).ssa
            return (widen if function_of(op) == "extf" else narrow)(x, to).ssa

        target = kernel.target
        replace_each(kernel, (op for op in walk(kernel) if needs_expansion(op, target)), expand)
