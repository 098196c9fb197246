"""The functions of the language that NumPy lacks."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl.captures.messages import message_sink
from lanewise.dsl.graph.nodes import Node, reachable
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy import arithmetic
from lanewise.dsl.numpy.fma import multiply_add
from lanewise.dsl.numpy.shapes import several
from lanewise.dsl.tracing.operands import elementwise, indexed, integer
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import operand, strong
from lanewise.dsl.tracing.values import Axis, check_current, equated, listed, named_axis
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO


def axis(name: str, extent: Any) -> Any:
    """The axis called `name`, which runs from 0 to `extent - 1`."""
    sizes = active().sizes
    length = integer(extent, f"the extent of axis `{name}`")
    if not sizes.holds(length) or sizes.hint(length) >= 2**62:
        raise InvalidValue(f"axis `{name}` cannot have the extent {sizes.hint(length)}")
    return named_axis(name, length, "lw.axis")


def array(value: Any, *axes: Any) -> Any:
    """The whole array whose dimensions are `axes`, in order, and whose elements are `value`."""
    element = indexed(value, "lw.array")
    axes = several(axes[0] if len(axes) == 1 else axes)
    for each in axes:
        if not isinstance(each, Axis):
            raise InvalidType(f"lw.array takes a value and then its axes, as in lw.array(value, i, j), not {each!r}")
        check_current(each.graph)
    variables = [each.variable for each in axes]
    if len(set(variables)) < len(variables):
        raise InvalidValue(f"lw.array repeats an axis in {axes}")
    if missing := element.free.difference(variables):
        raise InvalidValue(f"the value also varies along {listed(missing)}; list that in lw.array or reduce over it")
    return Tensor.of_formula(strong(element.term), variables, tuple(each.name for each in axes))


@message_sink
def require(condition: Any, message: str) -> None:
    """Raises a ValueError with `message`, before anything is written, unless a test on scalars and extents holds."""
    graph = active()
    if not isinstance(message, str):
        raise InvalidType(f"the message of lw.require must be a string, not {message!r}")
    if isinstance(condition, int | float | np.generic):
        holds = bool(condition)
    else:
        value = indexed(condition, "lw.require")
        node = operand(value.term, "bool")
        if value.free or any(map(_reads_elements, reachable([node]))):
            raise InvalidType("lw.require tests scalars and extents, not the elements of an array")
        if node.kind == "constant":
            holds = bool(node.detail)
        elif (gap := equated(node)) is not None:
            holds = graph.sizes.agree(gap, ZERO, (message, InvalidValue))
        elif node.kind == "test":
            holds = all(graph.sizes.holds(guard, (message, InvalidValue)) for guard in node.detail)
        else:
            graph.check(node, message)
            return
    if not holds:
        raise InvalidValue(message)


def _reads_elements(node: Node) -> bool:
    return node.kind in ("reduce", "fold", "substitute") or (node.kind == "read" and bool(node.detail.indices))


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once where the target has the instruction."""
    active()
    return elementwise(multiply_add, a, b, c)


def erf(x: Any) -> Any:
    """The error function."""
    return _special("erf", x)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    return _special("sigmoid", x)


def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return _special("rsqrt", x)


def _special(function: str, x: Any) -> Any:
    active()
    return elementwise(partial(arithmetic.special, function), x)
