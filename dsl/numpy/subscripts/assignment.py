"""`x[...] = value`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lanewise.dsl.dtypes import NARROW_FLOATS, computed_as
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.numpy.subscripts.indexing import element_indices, enumerated, selects_element, sliced
from lanewise.dsl.planning.collisions import may_repeat
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.dsl.tracing.operands import check_broadcasts_to, indexed, traced
from lanewise.dsl.tracing.tensors import Storage, Tensor
from lanewise.dsl.tracing.terms import Term, stored
from lanewise.dsl.tracing.values import Value, listed
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index


def set_item(array: Tensor, entries: Sequence[Any], thing: Any) -> None:
    if not selects_element(array, entries):
        return assign(sliced(array, entries), thing)
    prepare_write(array.storage, array.writable)
    found, free = element_indices(array, entries, padded=False)
    indices = cast(list[Index], found)
    value = indexed_value(thing, free)
    if not _is_injective(indices, free):
        raise InvalidIndex(
            f"the indices ({', '.join(map(repr, indices))}) may reach an element of {array.description} twice; "
            "an assignment writes each element once, so use np.add.at, or index the right side instead and reduce"
        )
    axes, node = mentioned_axes(entries), element(value.term, array)
    located, storage = array.locate(indices), array.storage
    covered = [(axis.place, axis.extent) for axis in axes]
    if storage.buffer is None and covered == [(index, axis.extent) for index, axis in zip(located, storage.axes)]:
        storage.axes, storage.formula = axes, node
    else:
        array.graph.write(in_memory(storage, array), axes, [axis.name for axis in axes], located, node)


def indexed_value(thing: Any, free: frozenset[AxisVar]) -> Value:
    value = indexed(thing, "an assignment to indexed elements")
    if value.free - free:
        raise InvalidValue(
            f"the assigned value varies along {listed(value.free - free)}, which the target's indices lack; "
            "reduce over it first"
        )
    return value


def mentioned_axes(entries: Sequence[Any]) -> tuple[AxisVar, ...]:
    mentions = (sorted(entry.free, key=lambda axis: axis.serial) for entry in entries if isinstance(entry, Value))
    return tuple(dict.fromkeys(axis for mentioned in mentions for axis in mentioned))


def scalar_for_array(value: Value) -> Term:
    if value.free:
        raise InvalidType(
            f"cannot assign a value indexed by {listed(value.free)} to a whole array; "
            "index the target too, as in y[i, j] = value"
        )
    return value.term


def assign(target: Tensor, thing: Any) -> None:
    """Sets every element of a view."""
    prepare_write(target.storage, target.writable)
    value, graph, storage = traced(thing), target.graph, target.storage
    axes, names = target.dimensions, target.names
    if isinstance(value, Value):
        term = scalar_for_array(value)
    else:
        if value.storage is storage and (value.extents, value.indices) == (target.extents, target.indices):
            return  # The second half of `y[...] += x`.
        check_broadcasts_to(value, target.extents, target.described_shape)
        extra = max(len(value.extents) - len(axes), 0)
        term = value.at([ZERO] * extra + [axis.place for axis in axes[len(axes) + extra - len(value.extents) :]])
        if len(value.extents) == len(axes):
            names = tuple(label or name for label, name in zip(value.labels, names))
    node = element(term, target)
    if storage.buffer is None and target.is_whole:
        storage.axes, storage.formula = axes, node
    else:
        graph.write(in_memory(storage, target), axes, names, target.indices, node)


def round_in_place(array: Tensor) -> None:
    """Rounds a computed array of narrow floats, which is held as float32, to its own type."""
    storage = array.storage
    _note_change(storage)
    if storage.formula is not None:
        storage.formula = stored(Term(storage.formula, storage.dtype), storage.dtype)
    elif storage.buffer is not None and storage.buffer.dtype != storage.dtype:
        everything = Tensor(storage, tuple(axis.extent for axis in storage.axes), None, (None,) * len(storage.axes))
        rounded = Term(stored(everything.at(everything.places), storage.dtype), storage.dtype)
        node = stored(rounded, array.held_as)
        array.graph.write(storage.buffer, everything.dimensions, everything.names, everything.places, node)


def element(term: Term, array: Tensor) -> Node:
    dtype = array.storage.dtype
    if term.is_python_scalar and dtype in NARROW_FLOATS:
        term = Term(stored(term, dtype), dtype)
    return stored(term, array.held_as)


def prepare_write(storage: Storage, writable: bool = True) -> None:
    buffer = storage.buffer
    if buffer is not None and buffer.constant:
        raise InvalidValue(f"cannot assign to `{buffer.name}`, which is a lw.constant")
    if storage.refusal:
        raise InvalidValue(storage.refusal)
    if not writable:
        raise InvalidValue(
            "cannot assign to a broadcast view, a read-only view, or a NumPy array from outside the kernel or from a "
            "function that it does not trace; pass the array as an argument, or assign to a copy made by np.array"
        )
    while storage.undecided:
        storage.undecided.pop().commit()
    storage.cast_doubt()
    _note_change(storage)


def _note_change(storage: Storage) -> None:
    """A formula from before a loop cannot change in it, so the loop puts it in memory and is traced again."""
    body = active().body
    if body and storage.buffer is None and storage.born <= body.start:
        body.touched.setdefault(storage, (storage.axes, storage.formula))


def in_memory(storage: Storage, view: Tensor | None = None) -> Buffer:
    """The storage's buffer. A formula is first written out to scratch, by loops that the view may name."""
    if storage.buffer is None:
        _note_change(storage)
        graph, held_as = active(), computed_as(storage.dtype)
        labels = view.labels if view is not None and view.is_whole else (None,) * len(storage.axes)
        everything = Tensor(storage, tuple(axis.extent for axis in storage.axes), None, labels)
        assert storage.formula is not None
        formula = graph.substitute(storage.formula, storage.axes, everything.places)
        buffer = lay_out(
            Buffer("local", "scratch", held_as, variable=storage.variable), everything.extents, graph.arguments
        )
        node = stored(Term(formula, storage.dtype), held_as)
        graph.write(buffer, everything.dimensions, everything.names, everything.places, node)
        storage.buffer, storage.formula = buffer, None
    return storage.buffer


def _is_injective(indices: Sequence[Index], axes: frozenset[AxisVar]) -> bool:
    """Whether different points of the axes give different elements."""
    if not may_repeat(indices, axes) or any(axis.extent == 0 for axis in axes):
        return True
    points = enumerated(indices, axes)
    return bool(points) and np.unique(np.stack(points), axis=1).shape[1] == points[0].size
