"""What each ufunc computes, as IR functions of nodes that already have its types. To add one, add a row to `UFUNCS`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES, NARROW_FLOATS, kind
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import active
from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.dialect.math_functions import APPROXIMATE
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.signature import NEGATIVE_POWER

# The name of an IR function, or a formula of the operands' type and nodes.
Rule = str | Callable[..., Node]


def op(function: str, *operands: Node | float) -> Node:
    """An IR function whose result, and any Python number among its operands, has the type of its last node."""
    graph = active()
    dtype = next(node.dtype for node in reversed(operands) if isinstance(node, Node))
    plain = float if kind(dtype) == "f" else int
    nodes = [node if isinstance(node, Node) else graph.constant(plain(node), dtype) for node in operands]
    return graph.apply(function, "bool" if function.startswith("cmp") else dtype, *nodes)


def run(rule: Rule, *operands: Node) -> Node:
    return op(rule, *operands) if isinstance(rule, str) else rule(*operands)


def _same(x: Node) -> Node:
    return x


def _always(answer: bool) -> Rule:
    return lambda x: active().constant(int(answer), "bool")


def _float_power(x: Node, y: Node) -> Node:
    # These are the exponents that NumPy, too, hands to another function.
    shortcuts: dict[Any, Callable[[], Node]] = {
        -1: lambda: op("divf", 1, x),
        0.5: lambda: op("sqrt", x),
        1: lambda: x,
        2: lambda: op("mulf", x, x),
    }
    if y.kind == "constant":
        return shortcuts[y.detail]() if y.detail in shortcuts else op("powf", x, y)
    return op("powf.scalar" if x.free and not y.free else "powf", x, y)


def _c_power(x: Node, y: Node) -> Node:
    """Unlike a square root, C's `pow` takes -0 to 0 and -inf to inf."""
    if y.kind == "constant" and y.detail == 0.5:
        return op("absf", op("select", op("cmpf.oeq", x, -math.inf), x, op("sqrt", x)))
    return op("powf", x, y)


def _integer_power(x: Node, y: Node, sign: str) -> Node:
    graph, message = active(), NEGATIVE_POWER.message
    if y.kind != "constant":
        if y.invariant and sign == "s":
            graph.check(op("cmpi.sge", y, 0), message)
        return op(f"ipow.{sign}", x, y)
    if y.detail < 0:
        raise InvalidValue(message)
    result = x if y.detail else graph.constant(1, x.dtype)
    for bit in f"{y.detail:b}"[1:]:
        result = op("muli", result, result)
        result = op("muli", result, x) if bit == "1" else result
    return result


def _float_sign(x: Node) -> Node:
    unit = op("copysign", 1, x)
    return op("select", op("cmpf.one", x, 0), unit, op("absf", x))


def _integer_reciprocal(x: Node) -> Node:
    return op("select", op("cmpi.ule", op("addi", x, 1), 2), x, 0)


def _ignoring_nan(function: str) -> Rule:
    def rule(x: Node, y: Node) -> Node:
        result = op("select", op("cmpf.uno", y, y), x, op(function, x, y))
        return op("select", op("cmpf.uno", x, x), y, result)

    return rule


def _logaddexp(x: Node, y: Node, exponential: str = "exp", unit: float = 1.0) -> Node:
    # Equal infinities would give NaN for their distance.
    distance = op("select", op("cmpf.oeq", x, y), 0, op("absf", op("subf", x, y)))
    excess = op("log1p", op(exponential, op("negf", distance)))
    return op("addf", op("maximumf", x, y), excess if unit == 1 else op("mulf", excess, unit))


def _scaling(ufunc: np.ufunc) -> Rule:
    """NumPy works out the factor in the operand's own precision."""
    return lambda x: op("mulf", x, float(ufunc(DTYPES[x.dtype].type(1))))


def _signbit(x: Node) -> Node:
    return op("cmpf.olt", op("copysign", 1, x), 0)


def _heaviside(x: Node, at_zero: Node) -> Node:
    step = op("select", op("cmpf.ogt", x, 0), 1, op("select", op("cmpf.olt", x, 0), 0, x))
    return op("select", op("cmpf.oeq", x, 0), at_zero, step)


def _in_type(dtype: str, x: Node) -> Node:
    """A narrow float's arithmetic is done in float32, which this rounds."""
    return active().apply("extf", "float32", active().apply("truncf", dtype, x)) if dtype in NARROW_FLOATS else x


def _neighbour(dtype: str, x: Node, is_inward: Node) -> Node:
    """The magnitudes of floats are ordered as their bits are."""
    graph, narrow = active(), dtype in NARROW_FLOATS
    bits = graph.apply("bitcast", f"int{8 * ITEMSIZE[dtype]}", graph.apply("truncf", dtype, x) if narrow else x)
    moved = graph.apply("bitcast", dtype, op("select", is_inward, op("subi", bits, 1), op("addi", bits, 1)))
    return graph.apply("extf", "float32", moved) if narrow else moved


def _nextafter(dtype: str, x: Node, y: Node) -> Node:
    x, y = _in_type(dtype, x), _in_type(dtype, y)
    start = op("select", op("cmpf.oeq", x, 0), op("copysign", 0, y), x)
    is_inward = op("xori", op("cmpf.olt", y, x), _signbit(start))
    # Of two equal zeros, only NumPy's float16 keeps the first.
    unmoved = op("select", op("cmpf.uno", x, y), math.nan, x if dtype == "float16" else y)
    return active().stop_gradient(op("select", op("cmpf.one", x, y), _neighbour(dtype, start, is_inward), unmoved), x)


def _ldexp(x: Node, count: Node) -> Node:
    """Three factors span the whole range. The largest comes last, so that only it can round."""
    graph, info, bits_type = active(), np.finfo(x.dtype), f"int{8 * ITEMSIZE[x.dtype]}"

    def clamped(whole: Node, limit: int) -> Node:
        return op("maxsi", op("minsi", whole, limit), -limit)

    count, factors = clamped(count, -3 * info.minexp), []
    if count.dtype != bits_type:
        count = graph.apply("extsi" if bits_type == "int64" else "trunci", bits_type, count)
    for _ in range(3):
        part = clamped(count, -info.minexp)
        factors.append(graph.apply("bitcast", x.dtype, op("muli", op("addi", part, 1 - info.minexp), 1 << info.nmant)))
        count = op("subi", count, part)
    for factor in reversed(factors):
        x = op("mulf", x, factor)
    return x


def _spacing(dtype: str, x: Node) -> Node:
    """The step away from zero. But NumPy's own zeros step upwards, as do all its float16."""
    x = _in_type(dtype, x)
    start = op("addf", x, 0) if dtype in ("float16", "float32", "float64") else x
    is_inward = op("cmpf.olt", x, 0) if dtype == "float16" else active().constant(0, "bool")
    step = op("subf", _neighbour(dtype, start, is_inward), x)
    return op("select", op("cmpf.olt", op("absf", x), math.inf), step, math.nan)


def _fractional_part(x: Node) -> Node:
    return op("copysign", op("select", op("cmpf.oeq", op("absf", x), math.inf), 0, op("subf", x, op("trunc", x))), x)


def _frexp(x: Node) -> tuple[Node, Node]:
    graph, info, bits_type = active(), np.finfo(x.dtype), f"int{8 * ITEMSIZE[x.dtype]}"
    is_subnormal = op("cmpf.olt", op("absf", x), float(info.tiny))
    bits = graph.apply("bitcast", bits_type, op("select", is_subnormal, op("mulf", x, 2.0**info.nmant), x))
    field = op("andi", bits, 2 * info.maxexp - 1 << info.nmant)
    significand = graph.apply("bitcast", x.dtype, op("ori", op("xori", bits, field), -info.minexp << info.nmant))
    exponent = op("addi", op("shr.u", field, info.nmant), info.minexp)
    exponent = op("select", is_subnormal, op("subi", exponent, info.nmant), exponent)
    exponent = exponent if bits_type == "int32" else graph.apply("trunci", "int32", exponent)
    significand = graph.stop_gradient(significand, _ldexp(x, op("subi", 0, exponent)))
    is_ordinary = op("andi", op("cmpf.one", x, 0), op("cmpf.olt", op("absf", x), math.inf))
    return op("select", is_ordinary, significand, x), op("select", is_ordinary, exponent, 0)


def _signed_fmod(x: Node, y: Node) -> Node:
    size = op("mod.u", op("absi", x), op("absi", y))
    return op("select", op("cmpi.slt", x, 0), op("subi", 0, size), size)


def _lcm(x: Node, y: Node) -> Node:
    return op("muli", op("floordiv.u", x, op("gcd.u", x, y)), y)


def _of_magnitudes(rule: Rule) -> Rule:
    return lambda *nodes: run(rule, *(op("absi", node) for node in nodes))


def _bit_count(x: Node) -> Node:
    """Adds neighbouring fields of 1, 2 and 4 bits, and then the bytes."""
    size = ITEMSIZE[x.dtype]
    for shift, byte in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        mask = int.from_bytes(bytes([byte] * size))
        x = op("addi", op("andi", x, mask), op("andi", op("shr.u", x, shift), mask))
    for shift in (8, 16, 32)[: size.bit_length() - 1]:
        x = op("addi", x, op("shr.u", x, shift))
    return active().apply("trunci", "uint8", x) if size > 1 else x


def _comparison(relation: str) -> dict[str, Rule]:
    if relation in ("eq", "ne"):
        return {"f": "cmpf.oeq" if relation == "eq" else "cmpf.une", "iub": f"cmpi.{relation}"}
    return {"f": f"cmpf.o{relation}", "i": f"cmpi.s{relation}", "ub": f"cmpi.u{relation}"}


COMPARISONS: dict[Any, str] = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}
LOGICAL = (np.logical_and, np.logical_or, np.logical_xor, np.logical_not)
PREDICATES = (*COMPARISONS, *LOGICAL, np.isnan, np.isinf, np.isfinite, np.signbit)
BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
_MATH = {getattr(np, function.ufunc): name for name, function in APPROXIMATE.items() if function.ufunc}
# By name, since SciPy is not ours to import.
_SCIPY = {"erf": "erf", "erfc": "erfc", "expit": "sigmoid", "logit": "logit"}

# For each ufunc, a rule for each kind of operand: float, signed, unsigned and bool. Or else for each type.
UFUNCS: dict[Any, dict[str, Rule]] = {
    np.add: {"f": "addf", "iu": "addi", "b": "ori"},
    np.subtract: {"f": "subf", "iu": "subi"},
    np.multiply: {"f": "mulf", "iu": "muli", "b": "andi"},
    np.divide: {"f": "divf"},
    np.floor_divide: {"f": "floordivf", "i": "floordiv.s", "u": "floordiv.u"},
    np.remainder: {"f": "modf", "i": "mod.s", "u": "mod.u"},
    np.power: {
        "f": _float_power,
        "i": lambda x, y: _integer_power(x, y, "s"),
        "u": lambda x, y: _integer_power(x, y, "u"),
    },
    np.negative: {"f": "negf", "iu": lambda x: op("subi", 0, x)},
    np.positive: {"fiub": _same},
    np.absolute: {"f": "absf", "i": "absi", "ub": _same},
    np.fabs: {"f": "absf"},
    np.sign: {
        "f": _float_sign,
        "i": lambda x: op("maxsi", op("minsi", x, 1), -1),
        "u": lambda x: op("minui", x, 1),
    },
    np.square: {"f": lambda x: op("mulf", x, x), "iu": lambda x: op("muli", x, x)},
    np.reciprocal: {
        "f": lambda x: op("divf", 1, x),
        "i": _integer_reciprocal,
        "u": lambda x: op("select", op("cmpi.eq", x, 1), x, 0),
    },
    np.maximum: {"f": "maximumf", "i": "maxsi", "u": "maxui", "b": "ori"},
    np.minimum: {"f": "minimumf", "i": "minsi", "u": "minui", "b": "andi"},
    np.fmax: {"f": _ignoring_nan("maximumf"), "i": "maxsi", "u": "maxui", "b": "ori"},
    np.fmin: {"f": _ignoring_nan("minimumf"), "i": "minsi", "u": "minui", "b": "andi"},
    **{ufunc: {"f": name} for ufunc, name in _MATH.items()},
    np.sqrt: {"f": "sqrt"},
    np.copysign: {"f": "copysign"},
    np.conjugate: {"fiu": _same},
    np.float_power: {"f": _c_power},
    np.fmod: {"f": "remf", "i": _signed_fmod, "u": "mod.u"},
    np.gcd: {"i": _of_magnitudes("gcd.u"), "u": "gcd.u"},
    np.lcm: {"i": _of_magnitudes(_lcm), "u": _lcm},
    np.bitwise_count: {"i": _of_magnitudes(_bit_count), "u": _bit_count},
    **{ufunc: {"f": _scaling(ufunc)} for ufunc in (np.deg2rad, np.radians, np.rad2deg, np.degrees)},
    np.signbit: {"f": _signbit},
    np.heaviside: {"f": _heaviside},
    np.ldexp: {"f": _ldexp},
    np.nextafter: {dtype: partial(_nextafter, dtype) for dtype in DTYPES if kind(dtype) == "f"},
    np.spacing: {dtype: partial(_spacing, dtype) for dtype in DTYPES if kind(dtype) == "f"},
    np.logaddexp2: {"f": partial(_logaddexp, exponential="exp2", unit=1 / math.log(2))},
    np.logaddexp: {"f": _logaddexp},
    **{getattr(np, name): {"f": name, "iub": _same} for name in ("floor", "ceil", "trunc")},
    np.rint: {"f": "roundeven"},
    np.isnan: {"f": lambda x: op("cmpf.uno", x, x), "iub": _always(False)},
    np.isinf: {"f": lambda x: op("cmpf.oeq", op("absf", x), math.inf), "iub": _always(False)},
    np.isfinite: {"f": lambda x: op("cmpf.olt", op("absf", x), math.inf), "iub": _always(True)},
    np.bitwise_and: {"iub": "andi"},
    np.bitwise_or: {"iub": "ori"},
    np.bitwise_xor: {"iub": "xori"},
    np.invert: {"iub": lambda x: op("xori", x, 1 if x.dtype == "bool" else -1)},
    np.left_shift: {"iu": "shl.any"},
    np.right_shift: {"i": "shr.s", "u": "shr.u"},
    np.logical_and: {"b": "andi"},
    np.logical_or: {"b": "ori"},
    np.logical_xor: {"b": "xori"},
    np.logical_not: {"b": lambda x: op("xori", x, 1)},
    **{ufunc: _comparison(relation) for ufunc, relation in COMPARISONS.items()},
}
# The ufuncs that take one float apart into two results.
SPLITTING: dict[Any, Callable[[Node], tuple[Node, Node]]] = {
    np.modf: lambda x: (_fractional_part(x), op("trunc", x)),
    np.frexp: _frexp,
}


def rules_of(ufunc: np.ufunc) -> dict[str, Rule]:
    """Empty for a ufunc that a kernel cannot compute."""
    name = ufunc.__name__
    if name in _SCIPY and getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return {"f": _SCIPY[name]}
    return UFUNCS.get(ufunc, {})


def rule_for(ufunc: np.ufunc, dtype: str) -> Rule:
    for key, rule in rules_of(ufunc).items():
        if key == dtype if key in DTYPES else kind(dtype) in key:
            return rule
    raise InvalidType(f"np.{ufunc.__name__} is not supported for {dtype} in a kernel")


def is_approximate(ufunc: np.ufunc) -> bool:
    """Whether a kernel's last bits may differ from NumPy's, the power apart."""
    return ufunc in (np.logaddexp, np.logaddexp2, np.float_power) or rules_of(ufunc).get("f") in APPROXIMATE
