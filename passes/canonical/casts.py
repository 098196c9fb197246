"""Each integer takes one cast, and a sum of products of bytes is computed in 32 bits wherever that is exact."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import i8, i16, i32, i64
from xdsl.ir import Attribute, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.passes.canonical.ranges import Interval, signed_range, unwrapped_range
from lanewise.passes.canonical.rule import WIDENING, WRAPPING, Rule, RuleBuilder, is_summed, rank
from lanewise.passes.core import budgets
from lanewise.passes.core.bit_fields import extracted, field_of
from lanewise.passes.core.rebuild import walk


class JoinCasts(Rule):
    """A cast of a cast is one cast or none, unless it widens what was narrowed or zero-extends a sign."""

    roots = (*WIDENING, "trunci")

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        outer, inner, to = function_of(op), function_of(op.operands[0].owner), op.result.type
        if inner not in self.roots or (outer != "trunci" and inner not in (outer, "extui")):
            return None
        source = op.operands[0].owner.operands[0]
        if source.type == to:
            return source
        return b.apply(str(inner) if types.bits(source.type) < types.bits(to) else "trunci", source, to=to)


class NarrowOperands(Rule):
    """The low bits of a sum or a product need only those of its operands, so widened operands stay narrower."""

    roots = ("trunci",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        wide, to = op.operands[0], op.result.type
        # Vectors of bytes have no multiply.
        if types.bits(to) < 16 or not _is_arithmetic(wide) or not _narrows_freely(wide, to, rank(wide)):
            return None
        if isinstance(wide.owner, ops.ReduceOp):
            return _narrow_sum(wide.owner, to, b)
        operands = [b.apply("trunci", x, to=to) if x.type == wide.type else x for x in wide.owner.operands]
        return b.apply(str(function_of(wide.owner)), *operands)


class NarrowQuotient(Rule):
    """`uint16(x // 9)` is `uint16(x) // 9`, and likewise for a shift, if the narrow type holds `x`."""

    roots = ("trunci",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        wide, to = op.operands[0], op.result.type
        parts = operands_if(wide, "floordiv.s", "floordiv.u", "shr.s", "shr.u")
        by = constant_of(parts[1]) if parts and wide.has_one_use() and types.bits(to) >= 16 else None
        if by is None or not 0 < by < 2 ** (types.bits(to) - 1):
            return None
        function, _, sign = str(function_of(wide.owner)).partition(".")
        dividend = signed_range(parts[0])
        if dividend.fits(to, signed=False):
            sign = "u"
        elif sign == "u" or not dividend.fits(to):
            return None
        return b.apply(f"{function}.{sign}", b.apply("trunci", parts[0], to=to), by)


class NarrowSum(Rule):
    """A 64-bit sum, NumPy's default, is a widened 32-bit one if its terms are too few and too small to overflow."""

    roots = ("reduce",)

    def rewrite(self, op: ops.ReduceOp, b: RuleBuilder) -> SSAValue | None:
        if op.combiner != "addi" or op.result.type != i64 or not unwrapped_range(op.result).fits(i32):
            return None
        if not _narrows_freely(op.yielded[0], i32, rank(op.result) + 1):
            return None
        return b.apply("extsi", _narrow_sum(op, i32, b), to=i64)


def _narrow_sum(op: ops.ReduceOp, to: Attribute, b: RuleBuilder) -> SSAValue:
    return b.reduce_again([op], op.yielded[0], lambda term: b.apply("trunci", term, to=to))


def _is_arithmetic(value: SSAValue) -> bool:
    op = value.owner
    is_sum = isinstance(op, ops.ReduceOp) and op.combiner == "addi" and not ops.has_effects(op)
    return (is_sum or function_of(op) in (*WRAPPING, "select")) and len({use.operation for use in value.uses}) == 1


def _narrows_freely(value: SSAValue, to: Attribute, level: int, depth: int = budgets.RANGE_DEPTH) -> bool:
    """Whether computing the value in the type `to` adds no cast to the loop of rank `level`."""
    op: Any = value.owner
    if types.bits(value.type) <= types.bits(to) or rank(value) < level:
        return True
    if function_of(op) in WIDENING:
        return types.bits(op.operands[0].type) <= types.bits(to)
    if not depth or not _is_arithmetic(value):
        return False
    if isinstance(op, ops.ReduceOp):
        # Dot products give 32 bits, so a sum of products gains nothing from fewer.
        multiplies = any(function_of(inner) == "muli" for inner in walk(op))
        return (to == i32 or not multiplies) and _narrows_freely(op.yielded[0], to, level + 1, depth - 1)
    return all(_narrows_freely(operand, to, level, depth - 1) for operand in set(op.operands))


class WidenByteArithmetic(Rule):
    """In a sum, `int32(int16(a) - 128)` is `int32(a) - 128`, if the narrow arithmetic cannot wrap.

    Elsewhere narrow arithmetic is left alone, since it has twice the lanes.
    """

    roots = WIDENING

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        narrow, function = op.operands[0], function_of(op.operands[0].owner)
        if (narrow.type, op.result.type) != (i16, i32) or function not in WRAPPING or not is_summed(op.result):
            return None
        is_exact = unwrapped_range(narrow).fits(i16, signed=function_of(op) == "extsi")
        if not is_exact or not _is_byte_product(narrow, rank(narrow)):
            return None
        return b.apply(str(function), *(b.apply("extsi", operand, to=i32) for operand in narrow.owner.operands))


def _is_byte_product(value: SSAValue, level: int, depth: int = 4) -> bool:
    """Whether it multiplies bytes and invariants, and adds only invariants to them."""
    if rank(value) < level or any(source.type == i8 for source in operands_if(value, *WIDENING)):
        return True
    parts = operands_if(value, *WRAPPING) if depth else ()
    if not parts or (function_of(value.owner) != "muli" and min(map(rank, parts)) >= level):
        return False
    return all(_is_byte_product(part, level, depth - 1) for part in parts)


class WidenFlippedByte(Rule):
    """In a sum, `int32(int8(a ^ 128))` of an unsigned byte is `int32(a) - 128`, and likewise the other way."""

    roots = WIDENING

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        parts = operands_if(op.operands[0], "xori", "addi")
        if not parts or parts[0].type != i8 or constant_of(parts[1]) != -128 or not is_summed(op.result):
            return None
        other, offset = ("extui", -128) if function_of(op) == "extsi" else ("extsi", 128)
        return b.apply("addi", b.apply(other, parts[0], to=op.result.type), offset)


class WidenBitField(Rule):
    """`float32(int8((w >> s) & 15) - 8)` is `float32(((int32(w) >> s) & 15) - 8)`, and so for a wide integer.

    The fields of one stored number then share its widening, and the offset stands where a sum can take it out.
    """

    roots = (*WIDENING, "sitofp", "uitofp")

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        narrow, to, signed = op.operands[0], op.result.type, function_of(op) in ("extsi", "sitofp")
        parts = operands_if(narrow, "addi")
        offset = constant_of(parts[1]) if parts else 0
        if types.bits(narrow.type) >= 32 or types.bits(to) < 32 or not isinstance(offset, int):
            return None
        field = field_of(parts[0] if parts else narrow)
        if not field or types.bits(field.source.type) >= 32:
            return None
        if not Interval(offset, offset + field.largest).fits(narrow.type, signed):
            return None
        wide = extracted(b, b.apply("extui", field.source, to=i32), field.shift, field.largest)
        wide = b.apply("addi", wide, offset)
        return wide if to == i32 else b.apply("sitofp" if types.is_float(to) else "extsi", wide, to=to)
