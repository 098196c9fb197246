"""Every function that `expand-math` replaces, with its expansion.

An expansion takes the operands as `Expr`s, scalars or vectors of any length, and builds only what the emitter
translates directly. Those in `CASTS` also take the element type of the result.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise.passes.math.expansions import (
    casts,
    dots,
    error_function,
    exponential,
    extrema,
    integers,
    logarithm,
    power,
    remainder,
    rounding,
    trigonometric,
    value,
)

Expansion = Callable[..., value.Expr]

EXPANSIONS: dict[str, Expansion] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "erf": error_function.erf,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "rsqrt": power.rsqrt,
    "powf": power.powf,
    "maximumf": extrema.maximumf,
    "minimumf": extrema.minimumf,
    "floordivf": remainder.floordivf,
    "modf": remainder.modf,
    "floor": rounding.floor,
    "ceil": rounding.ceil,
    "trunc": rounding.trunc,
    "roundeven": rounding.roundeven,
    "fma": value.fma,
    "floordiv.s": partial(integers.floor_divide, signed=True),
    "floordiv.u": partial(integers.floor_divide, signed=False),
    "mod.s": partial(integers.modulo, signed=True),
    "mod.u": partial(integers.modulo, signed=False),
    "ipow.s": partial(integers.integer_power, signed=True),
    "ipow.u": partial(integers.integer_power, signed=False),
    "shl.any": integers.shift_left,
    "shr.s": integers.shift_right_signed,
    "shr.u": integers.shift_right_unsigned,
    "dot.u8s8": dots.dot_u8s8,
    "dot.u8s8.small": dots.dot_u8s8_small,
    "dot.s16": dots.dot_s16,
    "dot.bf16": dots.dot_bf16,
}

CASTS: dict[str, Expansion] = {
    "fptosi.sat": partial(casts.saturate, signed=True),
    "fptoui.sat": partial(casts.saturate, signed=False),
    "sitofp": partial(casts.to_float, signed=True),
    "uitofp": partial(casts.to_float, signed=False),
}
