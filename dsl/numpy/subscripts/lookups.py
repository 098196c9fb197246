"""`x[...]` and `x[...] = value` where an index is an array, or an indexed value that comes from data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.variables import AxisVar, is_axis
from lanewise.dsl.numpy.subscripts import assignment, indexing
from lanewise.dsl.numpy.subscripts.gathers import gather
from lanewise.dsl.numpy.subscripts.positions import check_inside, index_node, scalar_position, wrapped
from lanewise.dsl.planning.collisions import may_repeat
from lanewise.dsl.tracing.operands import check_broadcasts_to, common_shape, indexed, traced
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.dsl.tracing.values import Value
from lanewise.ir.errors import InvalidIndex, InvalidValue
from lanewise.ir.index import ZERO, Index, Var
from lanewise.ir.index.bounds import greatest, least

# Takes an element and the value for it, as np.add does.
Combine = Callable[[Value, Value], Any]
# Takes the index of one step, checks it, and gives its position.
Screen = Callable[[Node], Node]


class _Selection:
    """NumPy's advanced indexing: for each point of `dimensions`, the `indices` of an element of `view`.

    `if_negative` is as for `check_inside`.
    """

    def __init__(self, array: Tensor, entries: Sequence[Any], if_negative: str = "") -> None:
        self.if_negative = if_negative
        basic = [slice(None) if isinstance(entry, Tensor) else entry for entry in entries]
        self.view = view = indexing.sliced(array, basic)
        arrays, front = _index_arrays(array, entries)
        try:
            shape, labels = common_shape([index for index, _ in arrays.values()])
        except InvalidValue as error:
            raise InvalidIndex(f"the index arrays do not fit together: {error}") from None
        kept = [d for d in range(len(view.extents)) if d not in arrays]
        extents, names = [view.extents[d] for d in kept], [view.labels[d] for d in kept]
        self.extents = (*extents[:front], *shape, *extents[front:])
        self.labels = (*names[:front], *labels, *names[front:])
        self.dimensions = array.graph.dimensions(self.extents)
        self.chosen = self.dimensions[front : front + len(shape)]
        others = iter(self.dimensions[:front] + self.dimensions[front + len(shape) :])
        self.indices: list[Index | Node] = [
            self._index(array, *arrays[d]) if d in arrays else next(others).place for d in range(len(view.extents))
        ]

    def _index(self, array: Tensor, index: Tensor, d: int) -> Index | Node:
        extent, sizes, term = array.extents[d], array.graph.sizes, index.broadcast(self.chosen)
        place = term.affine
        if place is not None and all(sizes.proves(guard) for guard in _extremes_inside(place, extent)):
            return place
        return self._checked(array, index, d)

    def _checked(self, array: Tensor, index: Tensor, d: int) -> Node:
        extent, term = array.extents[d], index.broadcast(self.chosen)
        check_inside(index_node(index.at(index.places), extent), array, d, index.extents, self.if_negative)
        return index_node(term, extent) if self.if_negative else indexing.from_the_end(term, extent)


class _UncheckedSelection(_Selection):
    """Its indices are neither checked nor wrapped."""

    def _checked(self, array: Tensor, index: Tensor, d: int) -> Node:
        return index_node(index.broadcast(self.chosen), array.extents[d])


def _extremes_inside(index: Index, extent: Index) -> tuple[Index, Index]:
    return least(index, is_axis), extent - 1 - greatest(index, is_axis)


def _index_arrays(array: Tensor, entries: Sequence[Any]) -> tuple[dict[int, tuple[Tensor, int]], int]:
    """Each with the dimension that it indexes, by that of the view; and where their own stand in the result."""
    skipped = len(array.extents) - sum(entry is not None and entry is not ... for entry in entries)
    arrays, advanced, front = {}, list[int](), 0
    in_array = in_view = 0
    for position, entry in enumerate(entries):
        if entry is ...:
            in_array, in_view = in_array + skipped, in_view + skipped
            continue
        is_basic = entry is None or isinstance(entry, slice)
        if not is_basic:
            front = front if advanced else in_view
            advanced.append(position)
        if isinstance(entry, Tensor):
            arrays[in_view] = entry, in_array
        in_array += entry is not None
        in_view += is_basic or isinstance(entry, Tensor)
    return arrays, front if advanced[-1] - advanced[0] < len(advanced) else 0


def first_chosen_dimension(array: Tensor, entries: Sequence[Any]) -> int:
    """Where the dimensions of the index arrays stand in the result."""
    return _index_arrays(array, entries)[1]


def _has_arrays(entries: Sequence[Any]) -> bool:
    return any(isinstance(entry, Tensor) for entry in entries)


def get_item(array: Tensor, key: Any) -> Value | Tensor:
    entries = indexing.entries_of(key)
    if not _has_arrays(entries):
        item = indexing.get_item(array, entries)
        # A 0-d array selects as an integer does, but gives a copy, like any index array.
        given = key if isinstance(key, tuple) else (key,)
        is_copy = any(isinstance(entry, Tensor | np.ndarray) for entry in given)
        return item.copy("K") if is_copy and isinstance(item, Tensor) else item
    selection = _Selection(array, entries)
    return Tensor.of_formula(gather(selection.view, selection.indices), selection.dimensions, selection.labels)


def _hides_its_steps(array: Tensor) -> bool:
    """Whether the caller cannot tell how far a scatter into the array had come when it raised."""
    return not array.storage.is_passed and not any(argument.written for argument in array.graph.arguments)


def scatter(array: Tensor, key: Any, thing: Any, combine: Combine | None = None, if_negative: str = "") -> None:
    """Assigns, or combines with what is there, in the order of the indices. So the last of equal indices wins."""
    entries = indexing.entries_of(key)
    if _has_arrays(entries):
        # A pass over the indices of single elements would cost nearly as much as the scatter.
        when_met = array.ndim == 1 and array.extents[0] != 0 and _hides_its_steps(array)
        selection, value = (_UncheckedSelection if when_met else _Selection)(array, entries, if_negative), traced(thing)
        if isinstance(value, Tensor):
            check_broadcasts_to(value, selection.extents, f"the shape {array.graph.sizes.hinted(selection.extents)}")
            places = [ZERO] * len(value.extents) + [axis.place for axis in selection.dimensions]
            term = value.at(places[len(places) - len(value.extents) :])
        else:
            term = assignment.scalar_for_array(value)
        screen = partial(_checked_position, array, if_negative) if when_met else None
        _Scatter(selection.view, selection.dimensions, selection.indices, term).run(selection.chosen, combine, screen)
    elif any(isinstance(entry, Value) and entry.free and (combine or entry.term.affine is None) for entry in entries):
        indexing.selects_element(array, entries)
        indices, free = indexing.element_indices(array, entries, padded=False)
        value, axes = assignment.indexed_value(thing, free), assignment.mentioned_axes(entries)
        _Scatter(array, axes, indices, value.term).run(axes, combine)
    else:
        assignment.set_item(array, entries, combine(indexing.get_item(array, entries), thing) if combine else thing)  # type: ignore[arg-type]


def _checked_position(vector: Tensor, if_negative: str, index: Node) -> Node:
    check_inside(index, vector, 0, if_negative=if_negative)
    return index if if_negative else wrapped(index, vector.extents[0])


class _Scatter:
    """A sequential loop for each axis along which two points may reach one element, around a write of the rest."""

    def __init__(self, array: Tensor, axes: Sequence[AxisVar], indices: Sequence[Index | Node], value: Term) -> None:
        self.graph, self.array, self.axes, self.indices, self.value = array.graph, array, axes, indices, value
        self.places: dict[Var, Index] = {axis: axis.place for axis in axes}

    def run(self, chosen: Sequence[AxisVar], combine: Combine | None, screen: Screen | None = None) -> None:
        graph, array = self.graph, self.array
        assignment.prepare_write(array.storage, array.writable)
        if not all(graph.sizes.hint(axis.extent) or not graph.sizes.proves(-axis.extent) for axis in self.axes):
            return
        buffer = assignment.in_memory(array.storage, array)
        ordered = self._ordered(chosen)
        for axis in ordered:
            self.places[axis] = graph.enter("n" if axis.position else axis.name, ZERO, axis.extent).index
        indices = [self._index(index, d, screen) for d, index in enumerate(self.indices)]
        rest = [axis for axis in self.axes if axis not in ordered]
        term = self.value._replace(node=self._in_step(self.value.node))
        if combine:
            term = indexed(combine(Value(array.at(indices), frozenset(rest)), Value(term, frozenset(rest))), "at").term
        names = ["ijklmn"[position % 6] if axis.position else axis.name for position, axis in enumerate(rest)]
        graph.write(buffer, rest, names, array.locate(indices), assignment.element(term, array))
        for _ in ordered:
            graph.leave()

    def _ordered(self, chosen: Sequence[AxisVar]) -> list[AxisVar]:
        looked_up = frozenset().union(*(index.free for index in self.indices if isinstance(index, Node)))
        own = [index for index in self.indices if isinstance(index, Index) and looked_up.isdisjoint(index.variables)]
        if may_repeat(own, [axis for axis in self.axes if axis not in looked_up]):
            return [axis for axis in chosen if axis.extent != 1]
        return [axis for axis in chosen if axis in looked_up]

    def _in_step(self, node: Node) -> Node:
        return self.graph.substitute(node, self.axes, [self.places[axis] for axis in self.axes])

    def _index(self, index: Index | Node, d: int, screen: Screen | None) -> Index:
        if isinstance(index, Index):
            return index.substitute(self.places)
        node = operand(Term(self._in_step(index), index.dtype), "int64")
        return scalar_position(screen(node) if screen else node, self.array, d)
