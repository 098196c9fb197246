"""Which sums can use a dot-product instruction, and why the others cannot. It expects the canonical form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from xdsl.dialects.builtin import bf16, f32, i8, i16, i32
from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import CASTS, function_of, operands_if
from lanewise.ir.index import Var
from lanewise.ir.instructions import DOTS, WIDE, Effect, has_instruction
from lanewise.passes.core.analysis import (
    bounding_axes,
    constant_arrays,
    dependence,
    enclosing_axes,
    extent_of,
    follows_data,
    guarded_term,
    is_contraction,
    is_private,
    nominal,
    slice_of,
    stride,
    volume,
)
from lanewise.passes.core.bit_fields import BitField, field_of
from lanewise.passes.core.operands import is_windowed, reuse_of

# Two products of an unsigned byte and a weight this small cannot leave 16 bits.
SMALL_WEIGHT = 64


class Miss(Enum):
    """Why a sum of products of narrow numbers does without the widest instruction for it."""

    NO_INSTRUCTION = auto()
    ONLY_PAIRS = auto()
    WIDE_OPERAND = auto()
    FLOAT_SUM = auto()
    WIDE_SUM = auto()
    MAY_WRAP = auto()
    COMPUTED_FACTOR = auto()
    IRREGULAR = auto()
    NO_CONTIGUOUS_AXIS = auto()


@dataclass(frozen=True)
class DotFactor:
    """A narrow `value`, widened, plus an optional `offset` that is the same for every term.

    If it has a `field`, only those bits of the value count, and they can pass for signed or for unsigned.
    """

    value: SSAValue
    signed: bool
    offset: SSAValue | None = None
    field: BitField | None = None

    def magnitude(self, as_signed: bool) -> int:
        """The largest that an instruction sees, if it takes the factor so."""
        if self.field:
            return self.field.largest
        bound = self.load.array.bound if self.load and self.signed and as_signed else None
        return 255 if not as_signed else 128 if bound is None else min(bound, 128)

    @property
    def load(self) -> ops.LoadOp | None:
        load = self.value.owner
        return load if isinstance(load, ops.LoadOp) and not follows_data(load) else None

    def loads_words(self, axis: Var, group: int) -> bool:
        load = self.load
        return (
            load is not None
            and load.offset.step(axis) == types.itemsize(load.result.type)
            and (extent_of(axis).lo >= group or extent_of(axis) % group == 0)
            and not is_private(load.buffer)
            and not any(axis in guard.variables for guard in load.guards)
            and not (self.field and axis in self.field.shift.variables)
        )


@dataclass(frozen=True)
class DotProduct:
    """`function` sums `group` products along `axis`, or just one if there is no axis.

    A byte that is not signed as the function takes it is shifted by 128.
    The sums of two products can be added up in 16 bits for `narrow_steps` steps.
    """

    factors: tuple[DotFactor, DotFactor]
    function: str
    group: int
    axis: Var | None
    narrow_steps: int = 0

    @property
    def miss(self) -> Miss | None:
        if self.axis is None:
            return Miss.NO_CONTIGUOUS_AXIS if all(factor.load for factor in self.factors) else Miss.COMPUTED_FACTOR
        return Miss.ONLY_PAIRS if self.function == "dot.s16" else None


def _narrow_steps(unsigned: DotFactor, signed: DotFactor) -> int:
    return (2**15 - 1) // max(2 * unsigned.magnitude(False) * signed.magnitude(True), 1)


class DotMatcher:
    def __init__(self, kernel: ops.KernelOp) -> None:
        self.target = kernel.target
        self.axes_of, self.constants = dependence(kernel), constant_arrays(kernel)

    def match(self, op: ops.ReduceOp) -> DotProduct | Miss | None:
        """None for a reduction that is no sum of products of narrow numbers."""
        guards, term = guarded_term(op)
        product = self._product_in(op, term) if op.combiner in ("addi", "addf") else None
        if product is None:
            return None
        values = operands_if(product, "muli", "mulf")
        found = self._of_bytes(op, values) if op.combiner == "addi" else self._of_floats(op, values)
        if not isinstance(found, DotProduct):
            return found
        if product is not term:
            return Miss.COMPUTED_FACTOR
        is_masked = any(guard.variables.isdisjoint(op.variables) for guard in guards)
        return Miss.IRREGULAR if is_masked or ops.has_effects(op) or bounding_axes(op) else found

    def _product_in(self, op: ops.ReduceOp, value: SSAValue) -> SSAValue | None:
        """The product of two factors that both change from term to term, under any casts and scales."""
        while parts := operands_if(value, "muli", "mulf", *CASTS):
            changing = [part for part in parts if not self.axes_of[part].isdisjoint(op.variables)]
            if len(changing) != 1:
                return value if changing else None
            (value,) = changing
        return None

    def _loaded_types(self, op: ops.ReduceOp) -> set[object]:
        return {load.result.type for load in slice_of(op.yielded[0], op) if isinstance(load, ops.LoadOp)}

    def _of_floats(self, op: ops.ReduceOp, values: tuple[SSAValue, ...]) -> DotProduct | Miss | None:
        narrow = [part for value in values for part in operands_if(value, "extf") if part.type == bf16]
        if len(narrow) < 2 or op.result.type != f32 or not is_contraction(op, self.axes_of):
            return Miss.FLOAT_SUM if self._loaded_types(op) == {i8} else None
        if not has_instruction(self.target, Effect.DOT_BF16):
            return Miss.NO_INSTRUCTION
        factors = DotFactor(narrow[0], False), DotFactor(narrow[1], False)
        axis = self._word_axis(op, factors, 2)
        return Miss.NO_CONTIGUOUS_AXIS if axis is None else self._widest(op, factors, "dot.bf16", axis)

    def _of_bytes(self, op: ops.ReduceOp, values: tuple[SSAValue, ...]) -> DotProduct | Miss | None:
        first, second = (self._byte(op, value) for value in values)
        if not (first and second and op.result.type == values[0].type == i32):
            return self._why_not_bytes(op)
        takes_like = has_instruction(self.target, Effect.DOT_S8S8)
        first = replace(first, signed=second.signed == takes_like) if first.field else first
        second = replace(second, signed=first.signed == takes_like) if second.field else second
        unsigned, signed = factors = sorted((first, second), key=partial(self._merit_as_unsigned, op), reverse=True)
        function = self._byte_function(unsigned, signed)
        if function is None:
            return Miss.NO_INSTRUCTION
        return self._widest(op, (unsigned, signed), function, self._word_axis(op, tuple(factors), DOTS[function].group))

    def _byte_function(self, unsigned: DotFactor, signed: DotFactor) -> str | None:
        has_mixed = has_instruction(self.target, Effect.DOT_U8S8)
        if has_instruction(self.target, Effect.DOT_S8S8) and (unsigned.signed == signed.signed or not has_mixed):
            # Of two that differ, the one that keeps its sign is summed for the correction.
            kept = max(unsigned, signed, key=lambda factor: (self._is_constant(factor), -self._elements(factor)))
            return "dot.s8s8" if kept.signed else "dot.u8u8"
        if has_mixed or not has_instruction(self.target, Effect.PAIR_SUM_S16):
            return "dot.u8s8" if has_mixed else None
        return "dot.u8s8.small" if _narrow_steps(unsigned, signed) else "dot.s16"

    def _widest(
        self, op: ops.ReduceOp, factors: tuple[DotFactor, DotFactor], function: str, axis: Var | None
    ) -> DotProduct:
        """A matrix instruction takes words of twice the width, and pays where a tile reuses both factors."""
        wide, model = DOTS.get(function + WIDE), self.target.model
        if axis and wide and has_instruction(self.target, wide.effect) and nominal(extent_of(axis)) > wide.group:
            # A constant is packed in the same words for any number of rows.
            reuses = [reuse_of(op, self.axes_of[each.value]) for each in factors if not self._is_constant(each)]
            function += WIDE * (min(reuses, default=0) >= model.reuse_to_copy)
        has_halves = function == "dot.u8s8.small" and has_instruction(self.target, Effect.PAIR_SUMS_U8S8)
        return DotProduct(factors, function, DOTS[function].group, axis, _narrow_steps(*factors) if has_halves else 0)

    def _why_not_bytes(self, op: ops.ReduceOp) -> Miss | None:
        loaded = self._loaded_types(op)
        if loaded != {i8}:
            return Miss.WIDE_OPERAND if loaded and loaded <= {i8, i16} else None
        if types.bits(op.result.type) > 32:
            return Miss.WIDE_SUM
        steps = (step for step in slice_of(op.yielded[0], op) if function_of(step) in ("addi", "subi", "muli"))
        return Miss.MAY_WRAP if any(step.results[0].type != i32 for step in steps) else Miss.COMPUTED_FACTOR

    def _byte(self, op: ops.ReduceOp, value: SSAValue) -> DotFactor | None:
        offset = None
        if (parts := operands_if(value, "addi")) and self.axes_of[parts[1]].isdisjoint(op.variables):
            value, offset = parts
        if (field := field_of(value)) and field.source.type == i8:
            return DotFactor(field.source, False, offset, field)
        narrow = operands_if(value, "extsi", "extui")
        is_byte = narrow and narrow[0].type == i8
        return DotFactor(narrow[0], function_of(value.owner) == "extsi", offset) if is_byte else None

    def _merit_as_unsigned(self, op: ops.ReduceOp, factor: DotFactor) -> tuple[bool, int, int]:
        """Of two alike, shift the one whose correction, a sum of the other, is precomputed or smaller.

        A constant's sums by group would add much to its size, so there it is shifted, unless that loses its bound.
        """
        is_bounded = factor.magnitude(True) <= SMALL_WEIGHT and not has_instruction(self.target, Effect.DOT_U8S8)
        is_grouped = isinstance(op.parent_op(), ops.ReduceOp)
        shifted = 0 if not self._is_constant(factor) else 1 if is_grouped and not is_bounded else -1
        sign = 1 if factor.signed else -1
        return not factor.signed, sign * shifted, sign * self._elements(factor)

    def _elements(self, factor: DotFactor) -> int:
        return volume(map(extent_of, self.axes_of[factor.value]))

    def _is_constant(self, factor: DotFactor) -> bool:
        return factor.load is not None and factor.load.buffer in self.constants

    def _gives_words(self, op: ops.ReduceOp, factor: DotFactor, axis: Var) -> bool:
        """Whether the factor's words along this axis are cheap: in memory already, or worth packing."""
        load, shared = factor.load, reuse_of(op, self.axes_of[factor.value]) >= self.target.model.reuse_to_copy
        if load is None or axis not in load.offset.variables:
            return False
        if load.offset.step(axis) == types.itemsize(load.result.type):
            others = (abs(stride(load.offset, other)) for other in enclosing_axes(op))
            return shared or not any(0 < step < 4 for step in others)
        windowed = is_windowed(load.buffer, self.axes_of[factor.value])
        return (shared or self._is_constant(factor)) and not windowed

    def _word_axis(self, op: ops.ReduceOp, factors: tuple[DotFactor, ...], group: int) -> Var | None:
        guarded = {axis for guard in guarded_term(op)[0] for axis in guard.variables}
        rows = [axis for axis in op.variables if axis not in guarded and axis.hi > 0]

        def merit(axis: Var) -> tuple[int, int]:
            contiguous = sum(f.loads_words(axis, group) and not self._is_constant(f) for f in factors)
            return contiguous * (axis.hi >= group - 1), nominal(extent_of(axis))

        return max((a for a in rows if all(self._gives_words(op, f, a) for f in factors)), key=merit, default=None)
