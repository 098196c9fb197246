"""`x[...] = value`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import NARROW_FLOATS
from lanewise.dsl.graph.nodes import AxisVar, Buffer, Node
from lanewise.dsl.numpy.indexing import element_indices, entries_of, enumerated, selects_element, sliced
from lanewise.dsl.planning.collisions import may_repeat
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.dsl.tracing.operands import check_broadcasts_to, indexed, traced
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, stored
from lanewise.dsl.tracing.values import Value, listed
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index


def set_item(array: Tensor, key: Any, thing: Any) -> None:
    entries = entries_of(key)
    if not selects_element(array, entries):
        return assign(sliced(array, entries), thing)
    _prepare_write(array)
    indices, free = element_indices(array, entries, padded=False)
    value = indexed(thing, "an assignment to indexed elements")
    if value.free - free:
        raise InvalidValue(
            f"the assigned value varies along {listed(value.free - free)}, which the target's indices lack; "
            "reduce over it first"
        )
    if not _is_injective(indices, free):
        raise InvalidIndex(
            f"the indices ({', '.join(map(repr, indices))}) may reach an element of {array.description} twice; "
            "an assignment writes each element once, so index the right side instead and reduce"
        )
    mentions = (sorted(entry.free, key=lambda axis: axis.serial) for entry in entries if isinstance(entry, Value))
    axes = tuple(dict.fromkeys(axis for mentioned in mentions for axis in mentioned))
    node = _element(value.term, array)
    located, storage = array.locate(indices), array.storage
    covered = [(axis.place, axis.extent) for axis in axes]
    if storage.buffer is None and covered == [(index, axis.extent) for index, axis in zip(located, storage.axes)]:
        storage.axes, storage.formula = axes, node
    else:
        array.graph.write(_memory(array), axes, [axis.name for axis in axes], located, node)


def assign(target: Tensor, thing: Any) -> None:
    """Sets every element of a view."""
    _prepare_write(target)
    value, graph, storage = traced(thing), target.graph, target.storage
    axes, names = target.dimensions, target.names
    if isinstance(value, Value):
        if value.free:
            raise InvalidType(
                f"cannot assign a value indexed by {listed(value.free)} to a whole array; "
                "index the target too, as in y[i, j] = value"
            )
        term = value.term
    else:
        if value.storage is storage and (value.extents, value.indices) == (target.extents, target.indices):
            return  # The second half of `y[...] += x`.
        check_broadcasts_to(value, target.extents, target.described_shape)
        extra = max(len(value.extents) - len(axes), 0)
        term = value.at([ZERO] * extra + [axis.place for axis in axes[len(axes) + extra - len(value.extents) :]])
        if len(value.extents) == len(axes):
            names = tuple(label or name for label, name in zip(value.labels, names))
    node = _element(term, target)
    if storage.buffer is None and target.is_whole:
        storage.axes, storage.formula = axes, node
    else:
        graph.write(_memory(target), axes, names, target.indices, node)


def round_in_place(array: Tensor) -> None:
    """Rounds a computed array of narrow floats, which is held as float32, to its own type."""
    storage = array.storage
    if storage.formula is not None:
        storage.formula = stored(Term(storage.formula, storage.dtype), storage.dtype)
    elif storage.buffer is not None and storage.buffer.dtype != storage.dtype:
        everything = Tensor(storage, tuple(axis.extent for axis in storage.axes), None, (None,) * len(storage.axes))
        rounded = Term(stored(everything.at(everything.places), storage.dtype), storage.dtype)
        node = stored(rounded, array.held_as)
        array.graph.write(storage.buffer, everything.dimensions, everything.names, everything.places, node)


def _element(term: Term, array: Tensor) -> Node:
    dtype = array.storage.dtype
    if term.weak and term.node.invariant and dtype in NARROW_FLOATS:
        term = Term(stored(term, dtype), dtype)
    return stored(term, array.held_as)


def _prepare_write(array: Tensor) -> None:
    buffer = array.storage.buffer
    if buffer is not None and buffer.constant:
        raise InvalidValue(f"cannot assign to `{buffer.name}`, which is a lw.constant")
    if not array.writable:
        raise InvalidValue(
            "cannot assign to a broadcast view, a read-only view or a NumPy array from outside the kernel; "
            "pass the array as an argument, or assign to a copy made by np.array"
        )
    undecided = array.storage.undecided
    while undecided:
        undecided.pop().commit()


def _memory(array: Tensor) -> Buffer:
    """The array's buffer. A formula is first written out to scratch."""
    storage = array.storage
    if storage.buffer is None:
        labels = array.labels if array.is_whole else (None,) * len(storage.axes)
        everything = Tensor(storage, tuple(axis.extent for axis in storage.axes), None, labels)
        node = stored(everything.at(everything.places), array.held_as)
        buffer = lay_out(Buffer("local", "scratch", array.held_as), everything.extents, array.graph.arguments)
        array.graph.write(buffer, everything.dimensions, everything.names, everything.places, node)
        storage.buffer, storage.formula = buffer, None
    return storage.buffer


def _is_injective(indices: Sequence[Index], axes: frozenset[AxisVar]) -> bool:
    """Whether different points of the axes give different elements."""
    if not may_repeat(indices, axes) or any(axis.extent == 0 for axis in axes):
        return True
    points = enumerated(indices, axes)
    return bool(points) and np.unique(np.stack(points), axis=1).shape[1] == points[0].size
