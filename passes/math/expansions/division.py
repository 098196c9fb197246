"""Integer division as NumPy defines it. A divisor that a loop does not change becomes a multiply and a shift."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import f32, f64, i16, i32, i64
from xdsl.ir import SSAValue

from lanewise.ir.index import Index
from lanewise.ir.instructions import Effect, find
from lanewise.passes.math.expansions.casts import to_float, to_integer
from lanewise.passes.math.expansions.value import Expr, where, where_needed

_LOW_WORD = 2**32 - 1


def floor_divide(a: Expr, b: Expr, signed: bool) -> Expr:
    """Gives 0 for a divisor of 0."""
    divisor = None if b.known is None else int(b.known) if signed else int(b.known) % 2**b.width
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
        return a.apply("shrsi" if signed else "shrui", divisor.bit_length() - 1)
    if signed and divisor is not None and divisor > 0:
        sign = a.apply("shrsi", a.width - 1)
        return _quotient(a ^ sign, b) ^ sign
    if divisor is None and a.lanes * a.width >= 128 and (scalar := b.loop_invariant):
        return _by_invariant_signed(a, scalar) if signed else _by_invariant_unsigned(a, scalar)
    a = where(b.equals(0), 0, a)
    size = (abs(b) if signed else b).apply("maxui", 1) if divisor is None else b.constant(abs(divisor) or 1)
    if not signed:
        return _quotient(a, size)
    # With unlike signs the floor is ~((|a| - 1) / |b|). Read as unsigned, every magnitude is right.
    unlike = (((a ^ b) < 0) & a.differs(0)).resized(a.width, signed=True)
    return _quotient(abs(a) + unlike, size) ^ unlike


def modulo(a: Expr, b: Expr, signed: bool) -> Expr:
    """Has the sign of the divisor, and is 0 for a divisor of 0."""
    if b.known is not None and b.known > 0 and int(b.known).bit_count() == 1:
        return a & b.known - 1
    return (a - floor_divide(a, b, signed) * b) & b.differs(0).resized(b.width, signed=True)


def gcd(a: Expr, b: Expr) -> Expr:
    """Unsigned, by Euclid's algorithm. Fibonacci numbers take the most steps, 1.44 for each bit."""

    def step(_: Index, carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
        x, y = map(a.wrap, carried)
        return [each.ssa for each in where_needed(y.differs(0), lambda: [y, modulo(x, y, signed=False)], [x, y])]

    return a.wrap(a.b.iterate("step", 0, 3 * a.width // 2 + 2, step, (a.ssa, b.ssa))[0])


def _quotient(a: Expr, b: Expr) -> Expr:
    """Unsigned, and `b` is not 0. Vectors have no integer division, but LLVM multiplies for a short constant."""
    if not a.lanes or (b.known is not None and a.width < 64):
        return a.apply("divui", b)
    real = f32 if a.width < 32 else f64
    divisor = to_float(b, real, signed=False)
    if a.width < 64:
        return to_integer(to_float(a, real, signed=False) / divisor, a.width, signed=False)
    # Two estimates that are sure to be low leave a remainder under twice the divisor.
    inverse = (1 - 2.0**-50) / divisor
    quotient = a.constant(0)
    for _ in range(2):
        part = to_integer(to_float(a, f64, signed=False) * inverse, 64, signed=False)
        quotient, a = quotient + part, a - part * b
    return where(a.apply("cmpi.uge", b), quotient + 1, quotient)


def _by_invariant_unsigned(a: Expr, divisor: Expr) -> Expr:
    """The reciprocal is rounded up to one more bit than a word has, and an average adds that bit's share."""
    if a.width == 8:
        return _by_invariant_byte(a, divisor)
    size, is_zero = divisor.apply("maxui", 1), divisor.equals(0)
    length = _bit_length(size - 1)
    first_shift = length.apply("minui", 1)
    gap = (size.constant(1) << first_shift << length - first_shift) - size
    high = high_product(a, a.spread(_fraction(gap, size) + 1))
    # For a divisor of 0 the two shifts clear every bit.
    first, second = where(is_zero, 1, first_shift), where(is_zero, a.width - 1, length - first_shift)
    return (a - high >> first) + high >> second


def _by_invariant_signed(a: Expr, divisor: Expr) -> Expr:
    """With unlike signs the floor is `~((|a| - 1) / |divisor|)`. A magnitude leaves a bit spare for the rounding."""
    negative, size = divisor.apply("shrsi", a.width - 1), abs(divisor)
    is_low = (a < where(size.equals(0), -1 << a.width - 1, -negative)).resized(a.width, signed=True)
    magnitude = a + negative ^ is_low
    if a.width == 8:
        return _by_invariant_byte(magnitude, size) ^ is_low ^ negative
    shift = _bit_length(size >> 1)
    power = size.constant(1) << shift
    all_ones_or_zero = -size.apply("minui", 1)  # For a power of two, and for 0.
    rounded_down = where(size.apply("cmpi.ugt", power), _fraction(power, size.apply("maxui", 1)), all_ones_or_zero)
    return high_product(magnitude + 1, a.spread(rounded_down)) >> shift ^ is_low ^ negative


def _by_invariant_byte(a: Expr, divisor: Expr) -> Expr:
    """Sixteen bits of the reciprocal are enough with no shift. The even and the odd bytes each fill a vector."""
    wide = divisor.resized(16)
    reciprocal = where(wide.equals(0), 0, wide.constant(-1).apply("divui", wide.apply("maxui", 1)))
    pairs = a.bitcast(i16)
    even, odd = (high_product(part + 1, pairs.spread(reciprocal)) for part in (pairs & 255, pairs >> 8))
    return (even | odd << 8).bitcast(a.element)


def _bit_length(x: Expr) -> Expr:
    length = x.constant(0)
    for level in reversed(range(x.width.bit_length() - 1)):
        step = (x >> (1 << level)).differs(0).resized(x.width) << level
        x, length = x >> step, length + step
    return length + x


def _fraction(a: Expr, b: Expr) -> Expr:
    """The first word after the point of `a / b`, for unsigned scalars with `a < b`."""
    if a.width < 64:
        return (a.resized(64) << a.width).apply("divui", b.resized(64)).resized(a.width)
    # Long division in two digits. Once the divisor's top bit is set, its upper half overestimates each by 2 at most.
    shift = 64 - _bit_length(b)
    rest, b, quotient = a << shift, b << shift, a.constant(0)
    for _ in range(2):
        digit = rest.apply("divui", b >> 32)
        owed, left = digit * (b & _LOW_WORD), rest - digit * (b >> 32) << 32
        digit -= where(owed.apply("cmpi.ugt", left), (owed - left).apply("cmpi.ugt", b).resized(64) + 1, 0)
        rest, quotient = (rest << 32) - digit * b, quotient << 32 | digit
    return quotient


def high_product(a: Expr, b: Expr) -> Expr:
    """The upper word of an unsigned product."""
    fills_a_register = a.lanes * a.width >= 128
    if a.width == 16 and fills_a_register and find(a.target, Effect.HIGH_PRODUCTS_U16):
        return a.bitcast(i32).instruction(Effect.HIGH_PRODUCTS_U16, b.bitcast(i32)).bitcast(i16)
    if a.width == 32 and fills_a_register and a.target.supports("x86_64"):
        # `pmuludq` reads the even lanes, so this needs no shuffle between the halves of a register.
        (a_even, a_odd), (b_even, b_odd) = _halves(a.bitcast(i64)), _halves(b.bitcast(i64))
        return (a_even * b_even >> 32 | a_odd * b_odd & ~_LOW_WORD).bitcast(i32)
    if a.width < 64:
        return (a.resized(2 * a.width) * b.resized(2 * a.width) >> a.width).resized(a.width)
    (a_low, a_high), (b_low, b_high) = _halves(a), _halves(b)
    cross = a_low * b_high + (a_low * b_low >> 32)
    return a_high * b_high + (cross >> 32) + (a_high * b_low + (cross & _LOW_WORD) >> 32)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    """The second mask is free, and shows LLVM a narrow factor even when the shift has been hoisted out of a loop."""
    return x & _LOW_WORD, x >> 32 & _LOW_WORD
