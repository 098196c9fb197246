"""Replaces the functions that LLVM would turn into calls or scalar code. `expansions/table.py` lists them.

%y = math.exp %x    ->    a clamp, a range reduction, a polynomial and a scaling
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.target import Target
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import copies_of, unrolled_size
from lanewise.passes.core.editing import Editor, replace_each
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.size_limit import check_size
from lanewise.passes.math.expansions.casts import lacks_long_casts
from lanewise.passes.math.expansions.table import CASTS, EXPANSIONS
from lanewise.passes.math.expansions.value import Expr


def needs_expansion(op: Operation, target: Target) -> bool:
    function = function_of(op)
    if function == "fma":
        return not target.has_fma
    if function in ("floor", "ceil", "trunc", "roundeven"):
        return not target.has_rounding
    if function in ("maximumf", "minimumf"):
        return not target.has_extrema(types.bits(op.results[0].type))
    if function in ("sitofp", "uitofp"):
        source = op.operands[0].type
        return types.bits(source) == 64 and lacks_long_casts(target, types.lanes(source))
    return function in EXPANSIONS or function in CASTS


def _expand(op: Operation, operands: Sequence[Expr]) -> SSAValue:
    function = function_of(op) or ""
    if function in CASTS:
        return CASTS[function](*operands, types.element(op.results[0].type)).ssa
    return EXPANSIONS[function](*operands).ssa


def _expanded_size(op: Operation, target: Target) -> int:
    """The operations of one expansion, less the constants that it shares with others."""
    b, inputs = Builder(), Block(arg_types=op.operand_types).args
    known = map(constant_of, op.operands)
    values = [value if number is None else b.constant(number, value.type) for value, number in zip(inputs, known)]
    _expand(op, [Expr(b, target, value) for value in values])
    return sum(unrolled_size(each) for each in b.block.ops if not each.results or constant_of(each.results[0]) is None)


def _refuse_if_too_large(kernel: ops.KernelOp, expanded: Sequence[Operation]) -> None:
    """Building the code only to count it would take most of a minute."""
    sizes: dict[Hashable, int] = {}
    total = 0
    for op in expanded if len(expanded) > budgets.UNCOUNTED_FUNCTIONS else ():
        key = function_of(op), op.results[0].type, *map(constant_of, op.operands)
        if key not in sizes:
            sizes[key] = _expanded_size(op, kernel.target)
        total += sizes[key] * copies_of(op)
        check_size(kernel, total)


def _invariant(value: SSAValue, user: Operation, target: Target, known: dict[SSAValue, Expr]) -> Expr | None:
    """The scalar that `value` broadcasts, if it is from an outer body. It builds before the first loop to use it."""
    scalar = next(iter(operands_if(value, "broadcast")), None)
    if scalar is None or constant_of(scalar) is not None:
        return None
    block = scalar.owner if isinstance(scalar.owner, Block) else scalar.owner.parent
    if scalar not in known and block and (loop := block.find_ancestor_op_in_block(user)) and loop is not user:
        known[scalar] = Expr(Editor(loop), target, scalar)
    return known.get(scalar)


@dataclass(frozen=True)
class ExpandMath(KernelPass):
    name = "expand-math"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        target = kernel.target
        expanded = [op for op in walk(kernel) if needs_expansion(op, target)]
        _refuse_if_too_large(kernel, expanded)
        invariants: dict[SSAValue, Expr] = {}

        def expand(b: Editor, op: Operation) -> SSAValue:
            operands = [Expr(b, target, each, _invariant(each, op, target, invariants)) for each in op.operands]
            return _expand(op, operands)

        replace_each(kernel, expanded, expand)
