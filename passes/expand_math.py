"""Replaces the functions that LLVM would turn into calls or scalar code. `math/table.py` lists them.

%y = math.exp %x    ->    a clamp, a range reduction, a polynomial and a scaling
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import repeat

from xdsl.ir import Operation, SSAValue

from lanewise.ir import ops, types
from lanewise.ir.builder import Builder
from lanewise.ir.functions import function_of
from lanewise.ir.target import Target
from lanewise.passes.math.casts import lacks_long_casts
from lanewise.passes.math.rounding import lacks_rounding
from lanewise.passes.math.table import CASTS, EXPANSIONS
from lanewise.passes.math.value import Value, has_extrema
from lanewise.passes.rebuild import KernelPass, Rebuilder, walk


def needs_expansion(op: Operation, target: Target) -> bool:
    function = function_of(op)
    if function == "fma":
        return not target.has_fma
    if function in ("floor", "ceil", "trunc", "roundeven"):
        return lacks_rounding(target)
    if function in ("maximumf", "minimumf"):
        return not has_extrema(target, types.bits(op.results[0].type))
    if function in ("sitofp", "uitofp"):
        source = op.operands[0].type
        return types.bits(source) == 64 and lacks_long_casts(target, types.lanes(source))
    return function in EXPANSIONS or function in CASTS


class _Expander(Rebuilder):
    def visit_function(self, op: Operation) -> SSAValue:
        if not needs_expansion(op, self.target):
            return super().visit_function(op)
        function = function_of(op) or ""
        operands = [Value(self.b, self.target, operand) for operand in self.all_values(op.operands)]
        if function in CASTS:
            return CASTS[function](*operands, types.element(op.results[0].type)).ssa
        return EXPANSIONS[function](*operands).ssa


@dataclass(frozen=True)
class ExpandMath(KernelPass):
    name = "expand-math"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        found = any(map(needs_expansion, walk(kernel), repeat(kernel.target)))
        return _Expander(kernel).run() if found else None
