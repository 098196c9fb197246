"""The derivative of each function. To add one, add a row to `RULES`.

A row has a rule for each operand, or None where there is no gradient. A rule takes the cotangent `g` and, by name, any
of the operands `a`, `b` and `c` and the result `y`; a loop keeps only what is asked for. It gives the operand's
cotangent, or its factors with `g` first, so that a sum over them stays a contraction.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.gradients.cotangents import summed
from lanewise.dsl.graph.nodes import STOP, Node
from lanewise.dsl.language import rsqrt
from lanewise.dsl.numpy.reductions import chosen as where
from lanewise.dsl.tracing.terms import Term
from lanewise.dsl.tracing.values import Value

Rule = Callable[..., Any]
_ERF_SLOPE = 2 / math.sqrt(math.pi)


def as_value(node: Node) -> Value:
    return Value(Term(node, node.dtype))


def _same(g: Any) -> Any:
    return g


def square(g: Any, a: Any) -> Any:
    """Stands in for both rules of a product whose operands are one node."""
    return 2 * g, a


def _quotient(g: Any, b: Any) -> Any:
    """A divisor that many elements share is inverted once."""
    return g / b if g.term.node.free <= b.term.node.free else (g, 1 / b)


def _power_of_base(g: Any, a: Any, b: Any, y: Any) -> Any:
    exponent = b.term.number
    if exponent is None:
        return g, where(b == 0, 0, b * a ** (b - 1))
    return g, (y / a if exponent < 0 else a ** (exponent - 1) if exponent else 0), exponent


def _larger(g: Any, own: Any, other: Any) -> Any:
    return where(own < other, 0, where(own == other, 0.5 * g, g))


def _over_radius_squared(side: Any, other: Any) -> Any:
    radius = np.hypot(side, other)
    return where(radius == 0, 0, side / radius / radius)


_POWER = (_power_of_base, lambda g, a, b, y: (g, where((a == 0) & (b >= 0), 0, y * np.log(a))))

RULES: dict[str, tuple[Rule | None, ...]] = {
    "addf": (_same, _same),
    "subf": (_same, lambda g: (g, -1)),
    "negf": (lambda g: -g,),
    "mulf": (lambda g, b: (g, b), lambda g, a: (g, a)),
    "fma": (lambda g, b: (g, b), lambda g, a: (g, a), _same),
    "divf": (_quotient, lambda g, b, y: (g, y, -1 / b)),
    "modf": (_same, lambda g, a, b: (g, -(a // b))),
    "remf": (_same, lambda g, a, b, y: (g, np.rint((y - a) / b))),
    "absf": (lambda g, a: (g, np.sign(a)),),
    "copysign": (lambda g, a, b: (g, np.copysign(1, a) * np.copysign(1, b)), None),
    "maximumf": (lambda g, a, b: _larger(g, a, b), lambda g, a, b: _larger(g, b, a)),
    "minimumf": (lambda g, a, b: _larger(g, b, a), lambda g, a, b: _larger(g, a, b)),
    "sqrt": (lambda g, y: (g, 0.5 / y),),
    "rsqrt": (lambda g, y: (g, -0.5 * y * y * y),),
    "cbrt": (lambda g, y: (g, 1 / (3 * y * y)),),
    "hypot": (lambda g, a, y: (g, a / y), lambda g, b, y: (g, b / y)),
    "powf": _POWER,
    "powf.scalar": _POWER,
    "exp": (lambda g, y: (g, y),),
    "exp2": (lambda g, y: (g, y * math.log(2)),),
    "expm1": (lambda g, a: (g, np.exp(a)),),
    "log": (lambda g, a: g / a,),
    "log2": (lambda g, a: g / (a * math.log(2)),),
    "log10": (lambda g, a: g / (a * math.log(10)),),
    "log1p": (lambda g, a: g / (1 + a),),
    "sin": (lambda g, a: (g, np.cos(a)),),
    "cos": (lambda g, a: (g, -np.sin(a)),),
    "tan": (lambda g, y: (g, 1 + y * y),),
    "asin": (lambda g, a: (g, rsqrt((1 - a) * (1 + a))),),
    "acos": (lambda g, a: (g, -rsqrt((1 - a) * (1 + a))),),
    "atan": (lambda g, a: g / (1 + a * a),),
    "atan2": (
        lambda g, a, b: (g, _over_radius_squared(b, a)),
        lambda g, a, b: (g, _over_radius_squared(-a, b)),
    ),
    "sinh": (lambda g, a: (g, np.cosh(a)),),
    "cosh": (lambda g, a: (g, np.sinh(a)),),
    "tanh": (lambda g, y: (g, (1 - y) * (1 + y)),),
    "asinh": (lambda g, a: g / np.hypot(a, 1),),
    "acosh": (lambda g, a: (g, rsqrt(a - 1) * rsqrt(a + 1)),),
    "atanh": (lambda g, a: g / ((1 - a) * (1 + a)),),
    "erf": (lambda g, a: (g, _ERF_SLOPE * np.exp(-a * a)),),
    "erfc": (lambda g, a: (g, -_ERF_SLOPE * np.exp(-a * a)),),
    "sigmoid": (lambda g, y: (g, y * (1 - y)),),
    "logit": (lambda g, a: g / (a * (1 - a)),),
    **dict.fromkeys(("floor", "ceil", "trunc", "roundeven", "bitcast"), (None,)),
    "floordivf": (None, None),
    STOP: (None, _same),
}


def _extreme(g: Any, a: Any, y: Any, over: Callable[..., Any]) -> Any:
    return where(a == y, g / over((a == y).astype(a.dtype)), 0)


def _product_of_others(g: Any, a: Any, y: Any, over: Callable[..., Any]) -> Any:
    """With two zeros, each one's factor is the other, which only a second derivative can tell from a constant."""
    zeros = over((a == 0).astype(a.dtype))
    other_zeros = where(zeros == 1, 1, where(zeros == 2, over(where(a == 0, a, 0)) - a, 0))
    return g, where(a == 0, over(where(a == 0, 1, a), "mulf") * other_zeros, y / a)


# As above. `over` reduces along the same axes, by a sum unless it is told otherwise.
REDUCTIONS: dict[str, Rule] = {"addf": _same, "maximumf": _extreme, "minimumf": _extreme, "mulf": _product_of_others}


def reducer(axes: Any) -> Callable[..., Value]:
    return lambda value, combiner="addf": as_value(summed(value.term.node, axes, combiner))


def parameters(rule: Rule) -> tuple[str, ...]:
    """What a rule takes besides the cotangent."""
    return rule.__code__.co_varnames[1 : rule.__code__.co_argcount]
