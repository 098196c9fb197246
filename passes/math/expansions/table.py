"""Every function that `expand-math` replaces, with its expansion.

An expansion takes the operands as `Expr`s, scalars or vectors of any length, and builds only what the emitter
translates directly. Those in `CASTS` also take the element type of the result.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise.passes.math.expansions import casts, division, dots, extrema, integers, remainder, rounding, value
from lanewise.passes.math.expansions.elementary import (
    error_function,
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    roots,
    trigonometric,
)

Expansion = Callable[..., value.Expr]

EXPANSIONS: dict[str, Expansion] = {
    "exp": exponential.exp,
    "exp.nonpositive": exponential.exp_of_nonpositive,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "atan2": inverse_trigonometric.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "sigmoid": hyperbolic.sigmoid,
    "logit": hyperbolic.logit,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
    "cbrt": roots.cbrt,
    "hypot": roots.hypot,
    "rsqrt": power.rsqrt,
    "powf": power.powf,
    "powf.scalar": power.power_by_scalar,
    "maximumf": extrema.maximumf,
    "minimumf": extrema.minimumf,
    "floordivf": remainder.floordivf,
    "modf": remainder.modf,
    "remf": remainder.fmod,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "trunc": rounding.trunc,
    "roundeven": rounding.roundeven,
    "fma": value.fma,
    "floordiv.s": partial(division.floor_divide, signed=True),
    "floordiv.u": partial(division.floor_divide, signed=False),
    "mod.s": partial(division.modulo, signed=True),
    "mod.u": partial(division.modulo, signed=False),
    "gcd.u": division.gcd,
    "ipow.s": partial(integers.integer_power, signed=True),
    "ipow.u": partial(integers.integer_power, signed=False),
    "shl.any": integers.shift_left,
    "shr.s": integers.shift_right_signed,
    "shr.u": integers.shift_right_unsigned,
    "dot.u8s8": dots.dot_u8s8,
    "dot.u8s8.small": dots.dot_u8s8_small,
    "dot.s8s8": partial(dots.dot_of_like_bytes, signed=True),
    "dot.u8u8": partial(dots.dot_of_like_bytes, signed=False),
    "dot.u8s8.halves": dots.dot_u8s8_halves,
    "addi.halves": dots.add_halves,
    "halves.s": partial(dots.halves, signed=True),
    "halves.u": partial(dots.halves, signed=False),
    "dot.s16": dots.dot_s16,
    "dot.bf16": dots.dot_bf16,
}

CASTS: dict[str, Expansion] = {
    "fptosi.sat": partial(casts.saturate, signed=True),
    "fptoui.sat": partial(casts.saturate, signed=False),
    "sitofp": partial(casts.to_float, signed=True),
    "uitofp": partial(casts.to_float, signed=False),
}
