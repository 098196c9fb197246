"""`lw.fold`: a reduction by the user's own function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.dsl.dtypes import common_type, computed_as
from lanewise.dsl.graph.nodes import Combiner, Fold, Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.numpy import reductions
from lanewise.dsl.numpy.shapes import dimension_numbers, scalar_if_empty
from lanewise.dsl.tracing.operands import check_broadcasts_to, common_shape, indexed, traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.dsl.tracing.values import LoneAxis, Value, listed
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ONE

# Gives the term of something that has one value for each result.
_PerResult = Callable[[Any, str], Term]


def fold(combine: Callable[[Any, Any], Any], values: Any, axis: Any, initial: Any, *, commutative: bool = False) -> Any:
    """`combine(...combine(combine(initial, v[0]), v[1])..., v[-1])` along `axis`, or along all axes if it is None.

    `values` is a tuple of arrays that broadcast together, or one array; `initial` and the results are alike.
    `combine` must be associative, since the terms are grouped for lanes and threads. They stay in order unless
    `commutative` says that they need not, which is faster along rows.
    """
    active()
    if not callable(combine):
        raise InvalidType("lw.fold takes a function first, as in lw.fold(combine, values, axis, initial)")
    is_tuple = _is_tuple(values)
    given = [traced(each) for each in (values if is_tuple else [values])]
    if not given:
        raise InvalidValue("lw.fold needs at least one array to fold")
    starts = _like_values(initial, len(given), is_tuple, "`initial` must be")

    def function(left: Sequence[Value], right: Sequence[Value]) -> Sequence[Any]:
        returned = combine(tuple(left), tuple(right)) if is_tuple else combine(*left, *right)
        return _like_values(returned, len(given), is_tuple, "the function must return")

    is_named = any(reductions.is_named(each, axis) for each in given)
    results = (_fold_named if is_named else _fold_arrays)(function, given, axis, starts, bool(commutative))
    return tuple(results) if is_tuple else results[0]


def _is_tuple(thing: Any) -> bool:
    return isinstance(thing, tuple | list) and not isinstance(thing, LoneAxis)


def _like_values(things: Any, count: int, is_tuple: bool, subject: str) -> Sequence[Any]:
    if _is_tuple(things) != is_tuple or (is_tuple and len(things) != count):
        wanted = f"a tuple of {count}" if is_tuple else "one value and no tuple"
        raise InvalidType(f"in lw.fold, {subject} {wanted}, like `values`")
    return things if is_tuple else [things]


def _fold_named(
    function: Callable[..., Any], given: Sequence[Value | Tensor], axis: Any, starts: Sequence[Any], commutative: bool
) -> list[Any]:
    values = [indexed(each, "lw.fold over named axes") for each in given]
    free = set[AxisVar]().union(*(each.free for each in values))
    axes = reductions.named_axes(Value(values[0].term, frozenset(free)), axis)

    def per_result(thing: Any, subject: str) -> Term:
        value = indexed(thing, "lw.fold over named axes")
        if folded := value.free.intersection(axes):
            raise InvalidValue(f"in lw.fold, {subject} cannot vary along {listed(folded)}; pass that among the values")
        free.update(value.free)
        return value.term

    names = [each.name for each in axes]
    terms = _fold_terms(function, [each.term for each in values], axes, names, starts, per_result, commutative)
    return [Value(term, frozenset(free.difference(axes))) for term in terms]


def _fold_arrays(
    function: Callable[..., Any], given: Sequence[Value | Tensor], axis: Any, starts: Sequence[Any], commutative: bool
) -> list[Any]:
    graph, (shape, labels) = active(), common_shape([whole(each, "lw.fold") for each in given])
    model = Tensor.of_formula(Term(graph.constant(0, "bool"), "bool"), graph.dimensions(shape), labels)
    every = range(len(shape))
    folded = sorted(dimension_numbers(model, every if axis is None else axis))
    kept = [d for d in every if d not in folded]
    extents = tuple(shape[d] for d in kept)
    dimensions = graph.dimensions(extents)
    axes = [AxisVar(model.names[d], shape[d]) for d in folded]
    variables = dict(zip(kept, dimensions)) | dict(zip(folded, axes))

    def per_result(thing: Any, subject: str) -> Term:
        value = traced(thing)
        if isinstance(value, Value):
            return whole(value, "lw.fold of whole arrays").at(()) if value.free else value.term
        if value.ndim > len(extents):
            raise InvalidValue(f"in lw.fold, {subject} has more dimensions than a result, which has {len(extents)}")
        check_broadcasts_to(value, extents, f"a result of lw.fold, of shape {graph.sizes.hinted(extents)}")
        return value.broadcast(dimensions)

    terms = [each.term if isinstance(each, Value) else each.broadcast([variables[d] for d in every]) for each in given]
    terms = _fold_terms(function, terms, axes, [each.name for each in axes], starts, per_result, commutative)
    return [scalar_if_empty(Tensor.of_formula(term, dimensions, tuple(model.names[d] for d in kept))) for term in terms]


def _fold_terms(
    function: Callable[..., Any],
    terms: Sequence[Term],
    axes: Sequence[AxisVar],
    names: Sequence[str],
    starts: Sequence[Any],
    per_result: _PerResult,
    commutative: bool,
) -> list[Term]:
    graph, initial = active(), [per_result(each, "`initial`") for each in starts]
    dtypes = [common_type((term.typing, start.typing)) for term, start in zip(terms, initial)]
    parameters = [graph.node("parameter", computed_as(dtype), object()) for dtype in dtypes * 2]
    sides = [Value(Term(node, dtype)) for node, dtype in zip(parameters, dtypes * 2)]
    returned = [
        per_result(each, "the function's result") for each in function(sides[: len(terms)], sides[len(terms) :])
    ]
    for position, (term, dtype) in enumerate(zip(returned, dtypes)):
        if (own := common_type((term.typing, (dtype, False))) if term.weak else term.dtype) != dtype:
            raise InvalidType(
                f"the function of lw.fold takes {dtype} and returns {own} at position {position}; it must keep its "
                "types, so convert the values or its result with astype"
            )
    combiner, outside = _combiner(parameters, list(map(operand, returned, dtypes)), commutative)
    first = list(map(operand, initial, dtypes))
    extents = [each.extent for each in axes]
    graph.sizes.label(names, extents)
    if any(extent == 0 for extent in extents):
        return list(map(Term, first, dtypes))
    if not axes:
        axes, names = [AxisVar("once", ONE)], ["once"]
    detail = Fold(combiner, tuple(axes), tuple(names))
    node = graph.node("fold", first[0].dtype, detail, *map(operand, terms, dtypes), *first, *outside)
    return [Term(graph.node("part", first[at].dtype, at, node), dtype) for at, dtype in enumerate(dtypes)]


def _combiner(parameters: Sequence[Node], results: Sequence[Node], commutative: bool) -> tuple[Combiner, list[Node]]:
    """The steps from the parameters to the results, and the other nodes that they use."""
    newer, pending = set[Node](), list(results)
    while pending:
        if (node := pending.pop()).serial > parameters[-1].serial and node not in newer:
            newer.add(node)
            pending += node.operands
    inside, steps = set(parameters), []
    for node in sorted(newer, key=lambda node: node.serial):
        if not inside.isdisjoint(node.operands):
            if node.kind != "apply":
                raise InvalidType(
                    "the function of lw.fold works element by element: it cannot index with its arguments, nor "
                    "reduce or rearrange what it computes from them"
                )
            inside.add(node)
            steps.append(node)
    used = dict.fromkeys((*(each for node in steps for each in node.operands), *results))
    outside = [node for node in used if node not in inside]
    numbers = {node: number for number, node in enumerate((*parameters, *outside, *steps))}
    listing = tuple((node.detail, node.dtype, tuple(numbers[each] for each in node.operands)) for node in steps)
    return Combiner(listing, tuple(numbers[node] for node in results), commutative), outside
