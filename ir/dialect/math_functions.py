"""The functions that are approximated, and what every function costs. Each layer's tables derive from these."""

from __future__ import annotations

from typing import NamedTuple


class MathFunction(NamedTuple):
    """`cycles` is a rough figure for one vector. `ufunc` is NumPy's name for the function, if it has one."""

    cycles: int
    ufunc: str | None = None
    arity: int = 1


# Each takes and gives float32 or float64, within 4 ULP. Its last bits may depend on the target and the vector's length.
APPROXIMATE = {
    "exp": MathFunction(14, "exp"),
    "exp2": MathFunction(14, "exp2"),
    "expm1": MathFunction(14, "expm1"),
    "log": MathFunction(14, "log"),
    "log2": MathFunction(14, "log2"),
    "log10": MathFunction(14, "log10"),
    "log1p": MathFunction(14, "log1p"),
    "sin": MathFunction(14, "sin"),
    "cos": MathFunction(14, "cos"),
    "tan": MathFunction(14, "tan"),
    "asin": MathFunction(14, "arcsin"),
    "acos": MathFunction(14, "arccos"),
    "atan": MathFunction(14, "arctan"),
    "atan2": MathFunction(14, "arctan2", arity=2),
    "sinh": MathFunction(14, "sinh"),
    "cosh": MathFunction(14, "cosh"),
    "tanh": MathFunction(14, "tanh"),
    "asinh": MathFunction(30, "arcsinh"),
    "acosh": MathFunction(30, "arccosh"),
    "atanh": MathFunction(30, "arctanh"),
    "erf": MathFunction(14),
    "erfc": MathFunction(30),
    "sigmoid": MathFunction(14),
    "logit": MathFunction(30),
    "rsqrt": MathFunction(6),
    "cbrt": MathFunction(20, "cbrt"),
    "hypot": MathFunction(8, "hypot", arity=2),
    "powf": MathFunction(50, arity=2),
    "powf.scalar": MathFunction(14, arity=2),  # NumPy's power by a scalar: 0.5 is the square root, even of -0.
}

# The functions that are too dear to compute twice, with their cycles.
DEAR = {
    **{name: function.cycles for name, function in APPROXIMATE.items()},
    "exp.nonpositive": APPROXIMATE["exp"].cycles,
    **dict.fromkeys(("divf", "sqrt"), 6),
    **dict.fromkeys(("floordiv.s", "floordiv.u", "mod.s", "mod.u", "divsi", "divui", "remsi", "remui"), 30),
    **dict.fromkeys(("floordivf", "modf", "remf"), 50),
    **dict.fromkeys(("ipow.s", "ipow.u"), 14),
    "gcd.u": 500,
}
