"""What each ufunc computes, as IR functions of nodes that already have its types. To add one, add a row to `UFUNCS`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import active
from lanewise.ir.errors import InvalidValue

# The name of an IR function, or a formula of the operands' type and nodes.
Rule = str | Callable[..., Node]


def op(function: str, *operands: Node | float) -> Node:
    """An IR function whose result, and any Python number among its operands, has the type of its last node."""
    graph = active()
    dtype = next(node.dtype for node in reversed(operands) if isinstance(node, Node))
    plain = float if kind(dtype) == "f" else int
    nodes = [node if isinstance(node, Node) else graph.constant(plain(node), dtype) for node in operands]
    return graph.apply(function, "bool" if function.startswith("cmp") else dtype, *nodes)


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
    return shortcuts[y.detail]() if y.kind == "constant" and y.detail in shortcuts else op("powf", x, y)


def _integer_power(x: Node, y: Node, sign: str) -> Node:
    graph, message = active(), "integers to negative integer powers are not allowed; convert the base with astype"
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


def _logaddexp(x: Node, y: Node) -> Node:
    # Equal infinities would give NaN for their distance.
    distance = op("select", op("cmpf.oeq", x, y), 0, op("absf", op("subf", x, y)))
    return op("addf", op("maximumf", x, y), op("log1p", op("exp", op("negf", distance))))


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
PREDICATES = (*COMPARISONS, *LOGICAL, np.isnan, np.isinf, np.isfinite)
_FLOAT_FUNCTIONS = ("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "tanh", "sin", "cos", "copysign")
BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
APPROXIMATE = (np.exp, np.exp2, np.expm1, np.log, np.log2, np.log1p, np.logaddexp, np.tanh, np.sin, np.cos)

# For each ufunc, a rule for each kind of operand: float, signed, unsigned and bool.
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
    **{getattr(np, name): {"f": name} for name in _FLOAT_FUNCTIONS},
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
