"""Arithmetic that builds IR, so that an expansion reads as its formula. Python numbers take their neighbour's type."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.dialect.functions import constant_of, operands_if
from lanewise.ir.instructions import Effect, find
from lanewise.ir.target import Target


class Format(NamedTuple):
    """The fields of a binary floating-point type."""

    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which the low bits of the sum then hold."""
        return 1.5 * 2.0**self.fraction_bits


FORMATS = {32: Format(23, 127), 64: Format(52, 1023)}


class Expr:
    """A scalar or a vector. The operators read integers as signed; `>>` shifts zeros in.

    `loop_invariant` is the scalar that fills the lanes, if that is from outside the loop. Its arithmetic stays there.
    """

    __slots__ = ("b", "loop_invariant", "ssa", "target")

    def __init__(self, b: Builder, target: Target, ssa: SSAValue, loop_invariant: Expr | None = None) -> None:
        self.b, self.target, self.ssa, self.loop_invariant = b, target, ssa, loop_invariant

    @property
    def element(self) -> Attribute:
        return types.element(self.ssa.type)

    @property
    def lanes(self) -> int:
        return types.lanes(self.ssa.type)

    @property
    def width(self) -> int:
        return types.bits(self.ssa.type)

    @property
    def format(self) -> Format:
        return FORMATS[self.width]

    @property
    def known(self) -> int | float | None:
        """The value of a constant."""
        return constant_of(self.ssa)

    def wrap(self, ssa: SSAValue) -> Expr:
        return Expr(self.b, self.target, ssa)

    def constant(self, number: float) -> Expr:
        return self.wrap(self.b.constant(number, self.ssa.type))

    def like(self, operand: Operand) -> Expr:
        return operand if isinstance(operand, Expr) else self.constant(operand)

    @property
    def unbroadcast(self) -> Expr:
        """The scalar that fills every lane, if there is one, or else the value itself."""
        return next(iter(self.made_by("broadcast")), self)

    def spread(self, other: Expr) -> Expr:
        """`other` with as many lanes as this."""
        return self.wrap(self.b.broadcast(other.ssa, self.lanes))

    def made_by(self, *functions: str) -> list[Expr]:
        """The operands, if one of these functions computed the value."""
        return [self.wrap(operand) for operand in operands_if(self.ssa, *functions)]

    def apply(self, function: str, *others: Operand, to: Attribute | None = None) -> Expr:
        operands: list[Any] = [other.ssa if isinstance(other, Expr) else other for other in others]
        return self.wrap(self.b.apply(function, self.ssa, *operands, to=to))

    def bitcast(self, element: Attribute) -> Expr:
        """The same bits, in as many lanes of `element` as they fill."""
        if types.bits(element) == self.width:
            return self.apply("bitcast", to=element)
        lanes = self.lanes * self.width // types.bits(element)
        return self.wrap(self.b.raw("bitcast", (self.ssa,), types.vector(element, lanes)))

    @property
    def bits(self) -> Expr:
        return self.bitcast(types.INTEGER[self.width])

    @property
    def as_float(self) -> Expr:
        return self.bitcast(types.STORAGE[f"float{self.width}"])

    def resized(self, width: int, signed: bool = False) -> Expr:
        if width == self.width:
            return self
        function = "trunci" if width < self.width else "extsi" if signed else "extui"
        return self.apply(function, to=types.INTEGER[width])

    def has(self, *effects: Effect) -> bool:
        """Whether the target has instructions with all these effects, for vectors like this one."""
        return self.width == 32 and self.lanes > 0 and all(find(self.target, effect) for effect in effects)

    def instruction(self, effect: Effect, *others: Expr, to: Attribute | None = None) -> Expr:
        """The target's instruction on a vector of any length, padded or cut to a length that it takes."""
        name, lengths = self._forms(effect)
        length = next((each for each in lengths if each >= self.lanes), lengths[-1])
        result_type = types.vector(to or self.element, length)
        return self._joined([self.b.raw(name, piece, result_type) for piece in self._cut(length, others)])

    def lookup(self, table: Sequence[float]) -> Expr:
        """The entries of a table of 32 float32 that the low five bits choose. Needs `Effect.LOOKUP`."""
        name, half = self._forms(Effect.LOOKUP)[0], len(table) // 2
        low, high = self.b.table(table[:half], f32), self.b.table(table[half:], f32)
        return self._joined([self.b.raw(name, (low, index, high), low.type) for (index,) in self.bits._cut(half, ())])

    def _forms(self, effect: Effect) -> tuple[str, list[int]]:
        row = find(self.target, effect)
        assert row is not None
        return row.name, row.lengths(self.target)

    def _cut(self, length: int, others: Sequence[Expr]) -> list[list[SSAValue]]:
        masks = [[(start + i) % self.lanes for i in range(length)] for start in range(0, self.lanes, length)]
        return [[self.b.shuffle(value.ssa, value.ssa, mask) for value in (self, *others)] for mask in masks]

    def _joined(self, pieces: list[SSAValue]) -> Expr:
        while len(pieces) > 1:
            both = range(2 * types.lanes(pieces[0].type))
            pieces = [self.b.shuffle(low, high, both) for low, high in zip(pieces[::2], pieces[1::2])]
        return self.wrap(self.b.shuffle(pieces[0], pieces[0], range(self.lanes)))

    def _either(self, on_floats: str, on_integers: str, *others: Operand) -> Expr:
        return self.apply(on_floats if types.is_float(self.ssa.type) else on_integers, *others)

    def __add__(self, other: Operand) -> Expr:
        return self._either("addf", "addi", other)

    def __sub__(self, other: Operand) -> Expr:
        return self._either("subf", "subi", other)

    def __rsub__(self, other: float) -> Expr:
        return self.constant(other) - self

    def __mul__(self, other: Operand) -> Expr:
        return self._either("mulf", "muli", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Operand) -> Expr:
        return self.apply("divf", other)

    def __rtruediv__(self, other: float) -> Expr:
        return self.constant(other) / self

    def __neg__(self) -> Expr:
        return self.apply("negf") if types.is_float(self.ssa.type) else 0 - self

    def __abs__(self) -> Expr:
        return self._either("absf", "absi")

    def __and__(self, other: Operand) -> Expr:
        return self.apply("andi", other)

    def __or__(self, other: Operand) -> Expr:
        return self.apply("ori", other)

    def __xor__(self, other: Operand) -> Expr:
        return self.apply("xori", other)

    def __invert__(self) -> Expr:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Expr:
        return self.apply("shli", other)

    def __rshift__(self, other: Operand) -> Expr:
        return self.apply("shrui", other)

    def __lt__(self, other: Operand) -> Expr:
        return self._either("cmpf.olt", "cmpi.slt", other)

    def __gt__(self, other: Operand) -> Expr:
        return self._either("cmpf.ogt", "cmpi.sgt", other)

    def __ge__(self, other: Operand) -> Expr:
        return self._either("cmpf.oge", "cmpi.sge", other)

    def equals(self, other: Operand) -> Expr:
        return self._either("cmpf.oeq", "cmpi.eq", other)

    def differs(self, other: Operand) -> Expr:
        return self._either("cmpf.une", "cmpi.ne", other)

    @property
    def is_nan(self) -> Expr:
        return self.apply("cmpf.uno", self)

    def at_least(self, bound: Operand) -> Expr:
        """Keeps a NaN in `self`. In this operand order it is one `maxps`."""
        if self._is_plain_bound(bound):
            return self.apply("maximumf", bound)
        return where(self.like(bound) > self, bound, self)

    def at_most(self, bound: Operand) -> Expr:
        """Keeps a NaN in `self`. In this operand order it is one `minps`."""
        if self._is_plain_bound(bound):
            return self.apply("minimumf", bound)
        return where(self.like(bound) < self, bound, self)

    def _is_plain_bound(self, bound: Operand) -> bool:
        """Only an `Expr` can be NaN, which a bound must not pass on."""
        return not isinstance(bound, Expr) and self.target.has_extrema(self.width)


Operand = Expr | float


def where(condition: Expr, chosen: Operand, otherwise: Operand) -> Expr:
    """At least one of the two choices is an `Expr`."""
    return condition.apply("select", chosen, otherwise)


def where_needed(
    condition: Expr,
    chosen: Callable[[], Sequence[Expr]],
    otherwise: Sequence[Expr],
    rare: bool = False,
    key: Hashable = None,
) -> list[Expr]:
    """As `where` on several values, but `chosen` runs only if some lane needs it. See `Builder.where`."""
    values = [value.ssa for value in otherwise]
    results = condition.b.where(condition.ssa, lambda: [value.ssa for value in chosen()], values, rare, key)
    return list(map(condition.wrap, results))


def fma(a: Expr, b: Operand, c: Operand) -> Expr:
    """`a * b + c`, rounded once where the target can and otherwise twice."""
    return a.apply("fma", b, c) if a.target.has_fma else a * b + c


def polynomial(x: Expr, coefficients: Sequence[Operand]) -> Expr:
    """By Horner's rule. The constant term comes first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(x, total, coefficient)
    return x.like(total)


def odd_polynomial(x: Expr, coefficients: Sequence[float], square: Expr | None = None) -> Expr:
    """`x + x³ P(x²)`, whose leading term is exact."""
    square = x * x if square is None else square
    return fma(x * square, polynomial(square, coefficients), x)
