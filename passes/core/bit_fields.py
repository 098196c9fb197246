"""Integers that are some of the bits of a stored one, however the shift, the mask and the casts are spelled."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import ZERO, Index

_CASTS = ("extsi", "extui", "trunci")
_SHIFTS = ("shrui", "shr.u", "shrsi", "shr.s")


class BitField(NamedTuple):
    """The unsigned number in `bits` bits of `source`, from bit `shift` up. It has fewer bits than a byte."""

    source: SSAValue
    shift: Index
    bits: int

    @property
    def largest(self) -> int:
        return (1 << self.bits) - 1


def extracted(b: Builder, value: SSAValue, shift: Index, mask: int) -> SSAValue:
    return b.apply("andi", b.apply("shrui", value, b.index(shift, value.type)), mask)


def field_of(value: SSAValue) -> BitField | None:
    value = _uncast(value)
    if parts := operands_if(value, "select"):
        return _chosen(*parts)
    if parts := operands_if(value, "andi"):
        mask = constant_of(parts[1])
        if not isinstance(mask, int) or not 0 < mask < 128 or mask & mask + 1:
            return None
        bits, value = mask.bit_length(), _uncast(parts[0])
        shifted = operands_if(value, *_SHIFTS)
        source, shift = (shifted[0], _count(shifted[1])) if shifted else (value, ZERO)
    elif (shifted := operands_if(value, *_SHIFTS)) and isinstance(count := constant_of(shifted[1]), int):
        # With no mask, the shift must bring in zeros.
        source, shift, widened = shifted[0], Index.of(count), operands_if(shifted[0], "extui")
        if not widened and function_of(value.owner) not in ("shrui", "shr.u"):
            return None
        bits = types.bits((widened or shifted)[0].type) - count
    else:
        return None
    # Each cast on the way keeps the bits of the narrowest type.
    width = types.bits(source.type)
    while parts := operands_if(source, *_CASTS):
        (source,) = parts
        width = min(width, types.bits(source.type))
    is_inside = shift is not None and shift.lo >= 0 and 0 < bits < 8 and shift.hi + bits <= width
    is_stored = isinstance(source.owner, ops.ReadOp | ops.LoadOp)
    return BitField(source, shift, bits) if shift is not None and is_inside and is_stored else None


def _chosen(condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> BitField | None:
    """One of two fields of the same number, by an index that is 0 or 1."""
    guards = condition.owner.guards if isinstance(condition.owner, ops.TestOp) else ()
    if [(guard.lo, guard.hi) for guard in guards] != [(-1, 0)] or any(
        operands_if(_uncast(v), "select") for v in (if_true, if_false)
    ):
        return None
    first, second = field_of(if_true), field_of(if_false)
    if (
        not first
        or not second
        or first._replace(shift=second.shift) != second
        or first.shift.terms
        or second.shift.terms
    ):
        return None
    return first._replace(shift=first.shift + (first.shift - second.shift) * guards[0])


def _uncast(value: SSAValue) -> SSAValue:
    """No cast between whole numbers changes their seven lowest bits."""
    while (parts := operands_if(value, *_CASTS)) and min(types.bits(parts[0].type), types.bits(value.type)) >= 8:
        (value,) = parts
    return value


def _count(value: SSAValue) -> Index | None:
    value = _uncast(value)
    if isinstance(number := constant_of(value), int):
        return Index.of(number)
    return value.owner.index if isinstance(value.owner, ops.IndexOp) else None
