"""NumPy's elementwise functions and reductions, on terms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.dsl.dtypes import DTYPES, NARROW_FLOATS, common_type, computed_as, integer_range, kind, ufunc_types
from lanewise.dsl.graph.nodes import Node, Reduce
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import AxisVar, axes_in, stepped_in
from lanewise.dsl.numpy.subscripts.positions import check_exponent
from lanewise.dsl.numpy.ufuncs import BITWISE, COMPARISONS, LOGICAL, SPLITTING, op, rule_for, run
from lanewise.dsl.tracing.terms import Term, fits, holds_index, literal, narrowed, operand, stored, zero
from lanewise.ir.arrays import NIBBLES
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import LARGEST, Index, product
from lanewise.ir.index.bounds import larger, smaller


def _run(ufunc: np.ufunc, dtype: str, *nodes: Node) -> Node:
    return run(rule_for(ufunc, dtype), *nodes)


def call(ufunc: np.ufunc, *terms: Term) -> Term:
    if ufunc in COMPARISONS and all(kind(term.dtype) != "f" for term in terms):
        return Term(_compare_integers(ufunc, *terms), "bool")
    if ufunc in LOGICAL:
        return Term(_run(ufunc, "bool", *(operand(term, "bool") for term in terms)), "bool")
    *taken, given = ufunc_types(ufunc, tuple(term.typing for term in terms))
    nodes = list(map(operand, terms, taken))
    if kind(given) in "iu" and (index := _affine(ufunc, terms)) is not None and holds_index(given, index):
        return Term(active().index(index, given), given)
    if ufunc is np.power and kind(given) == "i" and not nodes[1].invariant:
        check_exponent(nodes[1])
    return Term(_run(ufunc, taken[0], *nodes), given)


def split(ufunc: np.ufunc, part: int, term: Term) -> Term:
    """One of the two results of `modf` or `frexp`."""
    taken, *given = ufunc_types(ufunc, (term.typing,))
    return Term(SPLITTING[ufunc](operand(term, taken))[part], given[part])


def operate(ufunc: np.ufunc, *terms: Term) -> Term:
    """An operator. On weak values alone it gives another, which wraps at 64 bits; `python_numbers` adds the checks."""
    if not all(term.weak for term in terms):
        return call(ufunc, *terms)
    if ufunc not in BITWISE:
        terms = tuple(map(as_number, terms))
    if any(term.dtype == "uint64" for term in terms):  # An argument beyond int64 keeps its own type.
        terms = tuple(term._replace(weak=term.dtype != "uint64") for term in terms)
    if ufunc is np.power and (terms[1].number or 0) < 0:
        terms = (terms[0], literal(float(terms[1].number or 0)))
    return call(ufunc, *terms)._replace(weak=True)


def as_number(scalar: Term) -> Term:
    """Python's arithmetic takes a bool as an int."""
    return Term(operand(scalar, "int64"), "int64", True) if scalar.dtype == "bool" else scalar


def _affine(ufunc: np.ufunc, terms: Sequence[Term]) -> Index | None:
    """The result as an index, if it is one."""
    indices = [index for term in terms if (index := term.affine) is not None]
    if len(indices) < len(terms):
        return None
    sizes, a, b = active().sizes, indices[0], indices[1] if indices[1:] else None
    result = None
    if b is None:
        result = -a if ufunc is np.negative else a if ufunc is np.positive else None
    elif ufunc in (np.add, np.subtract):
        result = a + b if ufunc is np.add else a - b
    elif ufunc is np.multiply:
        result = None if axes_in(a) and axes_in(b) else a * b
        if result is not None and stepped_in([result]) and not sizes.confine(result, LARGEST - 1):
            result = None
    elif ufunc in (np.minimum, np.maximum):
        result = smaller(a, b) if ufunc is np.minimum else larger(a, b)
    elif ufunc is np.bitwise_and and b.static is not None and b.static > 0 and b.static & (b.static + 1) == 0:
        result = a % (b.static + 1)
    elif ufunc is np.right_shift and b.static is not None and 0 <= b.static < 32:
        result = a // 2**b.static
    elif ufunc in (np.floor_divide, np.remainder) and b.variables <= sizes.hints.keys() and sizes.holds(b - 1):
        if b.terms and not a.variables <= sizes.hints.keys():
            b = Index.of(sizes.fix(b))  # Dividing an axis by a run-time size would turn every access into a gather.
        result = a // b if ufunc is np.floor_divide else a % b
    if result is None or any(abs(number) > 2**48 for number in (result.constant, *result.terms.values())):
        return None
    return result


def _compare_integers(ufunc: np.ufunc, a: Term, b: Term) -> Node:
    """As in NumPy, the answer is that of the true values, whatever their types."""
    graph, relation = active(), COMPARISONS[ufunc]
    if a.affine is not None and b.affine is not None and abs((a.affine - b.affine).constant) < 2**48:
        gap = a.affine - b.affine
        guards = {"lt": (-gap - 1,), "le": (-gap,), "gt": (gap - 1,), "ge": (gap,)}.get(relation, (gap, -gap))
        return op("xori", graph.test(guards), 1) if relation == "ne" else graph.test(guards)
    for scalar, other, flip in ((b, a, 1), (a, b, -1)):
        if not scalar.weak or scalar.dtype == "bool" or other.dtype == "bool":
            continue
        low, high = integer_range(other.dtype)
        if (number := scalar.number) is not None:
            if not low <= number <= high:
                return graph.constant(int(ufunc(*(0, 1 if number > 0 else -1)[::flip])), "bool")
            return _run(ufunc, other.dtype, *(operand(other, other.dtype), operand(scalar, other.dtype))[::flip])
        if scalar.is_python_scalar and not other.weak:
            cast = operand(scalar._replace(weak=False), other.dtype)
            inside = _run(ufunc, other.dtype, *(other.node, cast)[::flip])
            outside = _run(ufunc, scalar.dtype, *(zero(scalar.dtype), scalar.node)[::flip])
            return op("select", fits(scalar, other.dtype), inside, outside)
    left, right, _ = ufunc_types(ufunc, ((a.dtype, False), (b.dtype, False)))
    x, y = operand(a, left), operand(b, right)
    if left == right:
        return _run(ufunc, left, x, y)
    signed, when_negative = (x, ufunc(-1, 0)) if left == "int64" else (y, ufunc(0, -1))
    return op("select", op("cmpi.slt", signed, 0), int(when_negative), _run(ufunc, "uint64", x, y))


def special(function: str, term: Term) -> Term:
    """`erf`, `sigmoid` or `rsqrt`. Each is typed like `np.exp`, but leaves a Python scalar weak."""
    dtype = ufunc_types(np.exp, (term.typing,))[0]
    dtype = "float64" if term.weak else dtype
    return Term(op(function, operand(term, dtype)), dtype, term.weak)


def astype(term: Term, dtype: str) -> Term:
    if term.number is not None and dtype in NARROW_FLOATS:
        with np.errstate(all="ignore"):
            return literal(np.float64(operand(term, "float64").detail).astype(DTYPES[dtype]), dtype)
    return Term(stored(term._replace(weak=False) if term.number is None else term, dtype), dtype)


def converted(term: Term, dtype: str) -> Term:
    """As `astype`, but a Python scalar is converted as NumPy converts an operand: an integer must fit."""
    if term.weak and dtype not in NARROW_FLOATS:
        return Term(operand(term, dtype), dtype)
    return narrowed(term, dtype) if term.is_python_scalar else astype(term, dtype)


def where(condition: Term, a: Term, b: Term) -> Term:
    dtype = common_type((a.typing, b.typing))
    if dtype in NARROW_FLOATS:  # np.where makes a Python scalar an array first, and so rounds it only once.
        a, b = (astype(term, dtype) if term.dtype == "float64" and term.is_python_scalar else term for term in (a, b))
    return Term(op("select", operand(condition, "bool"), operand(a, dtype), operand(b, dtype)), dtype)


def clip(x: Term, low: Term | None, high: Term | None) -> Term:
    x = x._replace(weak=False)
    dtype = common_type(tuple(term.typing for term in (x, low, high) if term))
    if low and high and dtype != "float16":
        dtype = computed_as(dtype)  # ml_dtypes has no loop for this, so NumPy gives float32.
    node = operand(x, dtype)
    for ufunc, limit in ((np.maximum, low), (np.minimum, high)):
        if limit is None:
            continue
        if limit.weak and kind(limit.dtype) in "iu" and kind(x.dtype) in "iu":
            # A limit beyond the type's own clips nothing.
            own = integer_range(dtype)[ufunc is np.minimum]
            if limit.number is not None:
                limit = literal((max if ufunc is np.maximum else min)(limit.number, own))
            elif own < 2**63 and limit.dtype == "int64":
                limit = call(ufunc, limit, literal(own))._replace(weak=True)
        if kind(dtype) in "iu":
            node = call(ufunc, Term(node, dtype), Term(operand(limit, dtype), dtype)).node
        else:
            node = _run(ufunc, dtype, node, operand(limit, dtype))
    return Term(node, dtype)


def average(total: Term, count: Term) -> Term:
    """Unlike a Python scalar, the count is not rounded to a narrow float."""
    if total.dtype not in NARROW_FLOATS:
        return call(np.divide, total, count)
    return Term(op("divf", operand(total, "float32"), operand(count, "float32")), total.dtype)


COMBINING: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
COMBINING |= {"any": np.logical_or, "all": np.logical_and}
COMBINING |= {ufunc.__name__: ufunc for ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor)}


def accumulated_as(name: str, dtype: str) -> str:
    if name in ("any", "all"):
        return "bool"
    widened = {"b": "int64", "i": "int64", "u": "uint64"} if name in ("sum", "prod") else {}
    return widened.get(kind(dtype), dtype)


def identity(name: str, dtype: str) -> Node:
    """What a reduction of no elements gives."""
    if name in ("max", "min") and dtype != "bool":
        extremes = (-np.inf, np.inf) if kind(dtype) == "f" else integer_range(dtype)
        return literal(extremes[name == "min"], dtype).node
    return literal(-1 if name == "bitwise_and" and dtype != "bool" else name in _FROM_ONE, dtype).node


_FROM_ONE = ("prod", "all", "min", "bitwise_and")


def reduce(
    name: str, term: Term, axes: Sequence[AxisVar], labels: Sequence[str], dtype: str | None, may_be_empty: bool = False
) -> Term:
    """`name` is that of a NumPy method."""
    graph = active()
    extents = [axis.extent for axis in axes]
    if dtype is not None and dtype != term.dtype:
        term = astype(term, dtype)
    if term.dtype in NIBBLES and name not in ("any", "all"):
        dtype = term.dtype  # NumPy would compute in it, which is refused.
    if name == "mean":
        dtype = dtype or (term.dtype if kind(term.dtype) == "f" else "float64")
        total = reduce("sum", Term(operand(term, dtype), dtype), axes, labels, dtype)
        mean = average(total, Term(graph.index(product(extents)), "int64", True))
        return mean if mean.dtype == dtype else astype(mean, dtype)
    dtype = dtype or accumulated_as(name, term.dtype)
    if name in ("max", "min") and not may_be_empty:
        for label, extent in zip(labels, extents):
            message = f"cannot take the {name} over axis `{label}`, which is empty"
            if not graph.sizes.holds(extent - 1, (message, InvalidValue)):
                raise InvalidValue(message)
    graph.sizes.label(labels, extents)
    body, combiner = operand(term, dtype), rule_for(COMBINING[name], dtype)
    assert isinstance(combiner, str)
    if any(extent == 0 for extent in extents):
        return Term(identity(name, dtype), dtype)
    if not axes:
        return Term(body, dtype)
    return Term(graph.node("reduce", body.dtype, Reduce(combiner, tuple(axes), tuple(labels)), body), dtype)
