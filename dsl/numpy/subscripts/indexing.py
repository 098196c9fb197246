"""`x[...]`: basic indices give a view, and indices that hold axes give an indexed value."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import computed_as, kind
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import active, range_guards
from lanewise.dsl.graph.variables import AxisVar, axes_in, is_axis, stepped_in
from lanewise.dsl.numpy import arithmetic
from lanewise.dsl.numpy.subscripts.gathers import gather
from lanewise.dsl.numpy.subscripts.positions import check_inside, index_node, run_time_integer, scalar_position, wrapped
from lanewise.dsl.numpy.ufuncs import op
from lanewise.dsl.tracing.operands import indexed, integer, traced
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand, zero
from lanewise.dsl.tracing.traced import Operand, Traced
from lanewise.dsl.tracing.values import Axis, Value, check_current, unwrapped
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.index import ONE, ZERO, Index, Var, ceil_divide, maximum, minimum
from lanewise.ir.index.bounds import NEVER, always, greatest, least, simplified

# Where reasoning about an index is not exact, this many of its points may be tried one by one.
ENUMERABLE = 2**22


class NotAnIndex(InvalidIndex, InvalidType):
    pass


def entries_of(key: Any) -> tuple[Any, ...]:
    """Each array among them is a `Tensor` with dimensions, and each other traced thing a `Value`."""
    entries = tuple(map(_entry, key if isinstance(key, tuple) else (key,)))
    if any(isinstance(entry, Tensor) for entry in entries) and any(
        isinstance(entry, Value) and entry.free for entry in entries
    ):
        raise InvalidIndex("an index cannot hold a whole array and an axis; index the array too, as in x[y[i], j]")
    return entries


def _entry(thing: Any) -> Any:
    thing = unwrapped(thing)
    if not (isinstance(thing, Operand | list | tuple | range) or (isinstance(thing, np.ndarray) and thing.ndim)):
        return thing
    entry = traced(np.empty(0, np.intp) if isinstance(thing, list | tuple | range) and not thing else thing)
    entry = indexed(entry, "an index") if isinstance(entry, Tensor) and not entry.extents else entry
    dtype = entry.term.dtype if isinstance(entry, Value) else entry.storage.dtype
    if kind(dtype) not in "iu":
        advice = "use np.where in place of this mask" if dtype == "bool" else "convert it with astype"
        raise NotAnIndex(f"an index must be an integer, not {dtype}; {advice}")
    return entry


def selects_element(array: Tensor, entries: Sequence[Any]) -> bool:
    """Whether the key is one index for each dimension, with no slices."""
    sliced = any(entry is None or entry is ... or isinstance(entry, slice) for entry in entries)
    if any(isinstance(entry, Value) and entry.free for entry in entries):
        if sliced:
            raise InvalidIndex("an index that holds an axis cannot also hold `:`, `...` or None; name every axis")
        return True
    return not sliced and len(entries) == len(array.extents)


def element_indices(
    array: Tensor, entries: Sequence[Any], padded: bool
) -> tuple[list[Index | Node], frozenset[AxisVar]]:
    """The index along each dimension, and the axes in them. One that is looked up for each element is a node."""
    if len(entries) != len(array.extents):
        raise InvalidIndex(f"{array.described_shape} needs {len(array.extents)} indices, not {len(entries)}")
    free = frozenset().union(*(entry.free for entry in entries if isinstance(entry, Value)))
    indices: list[Index | Node] = []
    for d, entry in enumerate(entries):
        if isinstance(entry, Value) and entry.term.affine is None and (entry.free or padded):
            node = index_node(entry.term, array.extents[d])
            if not padded:
                check_inside(node, array, d, [axis.extent for axis in sorted(entry.free, key=lambda axis: axis.serial)])
            indices.append(node if padded else wrapped(node, array.extents[d]))
        elif isinstance(entry, Value) and entry.free:
            index = entry.term.affine
            assert index is not None
            extents = (entry.variable.extent, array.extents[d]) if isinstance(entry, Axis) and not padded else ()
            if extents and all(extent.terms for extent in extents) and not stepped_in(extents):
                # An axis that runs the whole length of a dimension now is taken to do so always.
                array.graph.sizes.agree(*extents)
            if not padded:
                _check_inside(array, d, index, free)
            indices.append(index)
        else:
            indices.append(integer(entry, "an index") if padded else _position(array, d, entry))
    return indices, free


def from_the_end(index: Term, extent: Index) -> Node:
    return wrapped(index_node(index, extent), extent)


def get_item(array: Tensor, entries: Sequence[Any]) -> Value | Tensor:
    if not selects_element(array, entries):
        return sliced(array, entries)
    indices, free = element_indices(array, entries, padded=False)
    return Value(gather(array, indices), free)


class Padded(Traced):
    """An array with one value all around it."""

    def __init__(self, array: Tensor, value: Any) -> None:
        pad = indexed(value, "a padding value")
        if pad.free:
            raise InvalidType("a padding value must be a scalar; for one that varies, use np.where on the axes")
        self.array, self.pad = array, _padding(array, pad.term)

    def __getitem__(self, key: Any) -> Value:
        array, graph = self.array, active()
        check_current(array.graph)
        entries = entries_of(key)
        if any(entry is None or entry is ... or isinstance(entry, slice | Tensor) for entry in entries):
            raise InvalidIndex("a padded array takes one index for each dimension, and no slices or whole arrays")
        indices, free = element_indices(array, entries, padded=True)
        dtype, places = array.storage.dtype, list(zip(indices, array.extents))
        guards = simplified(
            guard for index, extent in places if isinstance(index, Index) for guard in range_guards([index], [extent])
        )
        if NEVER in guards or ZERO in array.extents:
            return Value(Term(self.pad, dtype), free)
        term = gather(array, indices, guards)
        looked_up = [(index, extent) for index, extent in places if isinstance(index, Node)]
        tests = [op("cmpi.ult", index, graph.index(extent, index.dtype)) for index, extent in looked_up]
        if guards and (tests or array.storage.buffer is None or self.pad is not zero(dtype)):
            tests.append(graph.test(guards))
        if not tests:
            return Value(term, free)
        is_inside, inside = functools.reduce(functools.partial(op, "andi"), tests), operand(term, dtype)
        return Value(Term(graph.apply("select", computed_as(dtype), is_inside, inside, self.pad), dtype), free)

    def __iter__(self) -> Any:
        return traced(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise InvalidType("a padded array can only be read")


def _padding(array: Tensor, pad: Term) -> Node:
    """The value as an element of the array. An array of integers must hold a float exactly."""
    dtype, number = array.storage.dtype, pad.number
    if kind(dtype) == "f":
        # An infinity is the identity of `max` or `min` even in a type that has none.
        infinite = number is not None and math.isinf(number)
        return operand(pad, computed_as(dtype)) if infinite else operand(arithmetic.converted(pad, dtype), dtype)
    element = Term(operand(pad, dtype), dtype)
    if kind(pad.dtype) == "f":
        refusal = f"cannot pad {array.description}, which is {dtype}, with"
        if number is not None and element.number != number:
            raise InvalidValue(f"{refusal} {number}")
        if number is None and pad.node.invariant:
            same = arithmetic.call(np.equal, element, pad._replace(weak=False))
            array.graph.check(same.node, f"{refusal} a float that it cannot hold")
    return element.node


def sliced(array: Tensor, entries: Sequence[Any]) -> Tensor:
    rank = len(array.extents)
    given = sum(entry is not None and entry is not ... for entry in entries)
    ellipses = [position for position, entry in enumerate(entries) if entry is ...]
    if given > rank:
        raise InvalidIndex(f"too many indices for {array.described_shape}: {given}")
    if len(ellipses) > 1:
        raise InvalidIndex("an index can hold only one `...`")
    gap = ellipses[0] if ellipses else len(entries)
    extents: list[Index] = []
    labels: list[str | None] = []
    sources: list[tuple[Index, int, int | None]] = []  # A start, a step and the view's dimension.
    for entry in (*entries[:gap], *[slice(None)] * (rank - given), *entries[gap + 1 :]):
        d = len(sources)
        if entry is None:
            extents.append(ONE)
            labels.append(None)
        elif isinstance(entry, slice):
            start, step, length = _range(entry, array.extents[d])
            sources.append((start, step, len(extents)))
            extents.append(length)
            labels.append(array.labels[d])
        else:
            sources.append((_position(array, d, entry), 0, None))

    def source(*places: Index) -> list[Index]:
        return [start if d is None else places[d] * step + start for start, step, d in sources]

    return array.rearranged(extents, source, tuple(labels))


def _position(array: Tensor, d: int, entry: Any) -> Index:
    sizes, extent = array.graph.sizes, array.extents[d]
    try:
        scalar = run_time_integer(entry, "an index")
        given = ZERO if scalar else integer(entry, "an index")
    except InvalidType as error:
        raise NotAnIndex(str(error)) from None
    if not scalar and stepped_in([given, extent]):
        index = given + extent if always(-1 - given) else given
        if sizes.proves(index) and sizes.proves(extent - 1 - index):
            return index
        scalar = Term(array.graph.index(given), "int64")
    if scalar:
        check_inside(scalar.node, array, d)
        return scalar_position(wrapped(scalar.node, extent), array, d)
    refusal = f"index `{given}` can leave dimension {d} of {array.description}", InvalidIndex
    index = given if sizes.holds(given) else given + extent
    if not (sizes.holds(index, refusal) and sizes.holds(extent - 1 - index, refusal)):
        raise InvalidIndex(f"index {sizes.hint(given)} is out of bounds for dimension {d} of {array.described_shape}")
    return index


def _range(entry: slice, extent: Index) -> tuple[Index, int, Index]:
    """The start, step and length of a slice, by Python's rules."""
    sizes = active().sizes
    step = 1 if entry.step is None else sizes.fix(integer(entry.step, "a slice's step"))
    if not step:
        raise InvalidValue("a slice's step cannot be zero")
    first, last = (ZERO, extent) if step > 0 else (-ONE, extent - 1)

    def clamped(bound: Any, default: Index) -> Index:
        if bound is None:
            return default
        scalar = run_time_integer(bound, "a slice's bound")
        index = ZERO if scalar else integer(bound, "a slice's bound")
        if scalar:
            return active().define(wrapped(scalar.node, extent), first, last)
        if stepped_in([index, extent]):
            return _bound_in_steps(index, extent, first, last)
        if sizes.holds(index):
            return index if sizes.holds(last - index) else last
        return index + extent if sizes.holds(index + extent - first) else first

    start = clamped(entry.start, first if step > 0 else last)
    stop = clamped(entry.stop, last if step > 0 else first)
    span = stop - start if step > 0 else start - stop
    if stepped_in([span]):
        return start, step, ceil_divide(span if sizes.proves(span) else maximum(span, 0), abs(step))
    return start, step, ceil_divide(span, abs(step)) if sizes.holds(span) else ZERO


def _bound_in_steps(index: Index, extent: Index, first: Index, last: Index) -> Index:
    graph = active()
    if graph.sizes.proves(index):
        return index if graph.sizes.proves(last - index) else minimum(index, last)
    if graph.sizes.proves(-1 - index):
        return index + extent if graph.sizes.proves(index + extent - first) else maximum(index + extent, first)
    return graph.define(wrapped(graph.index(index), extent), first, last)


def _check_inside(array: Tensor, d: int, index: Index, free: frozenset[AxisVar]) -> None:
    sizes, extent = array.graph.sizes, array.extents[d]
    if always(index) and always(extent - 1 - index):
        return
    low, high = least(index, is_axis), greatest(index, is_axis)
    if stepped_in([low, high, extent]):
        message = f"index `{index}` leaves dimension {d} of {array.description}"
        empty = [-axis.extent for axis in axes_in(index) if stepped_in([axis.extent])]  # Then it reaches nothing.
        for guard in (low, extent - 1 - high):
            if not sizes.holds(functools.reduce(maximum, empty, guard), (message, InvalidIndex)):
                raise InvalidIndex(f"{message}; to read beyond the edge, index x.padded(value)")
        return
    if sizes.hint(low) >= 0 and sizes.hint(extent - 1 - high) >= 0:
        for guard in (low, extent - 1 - high):
            sizes.assume(guard, (f"index `{index}` can leave dimension {d} of {array.description}", InvalidIndex))
        return
    for axis in sorted(free, key=lambda axis: axis.serial):
        if not sizes.hint(axis.extent):
            sizes.assume(-axis.extent)
            return
    reached = sizes.hint(low if sizes.hint(low) < 0 else high)
    if not all(isinstance(atom, Var) for atom in index.terms) and (points := enumerated([index], axes_in(index))):
        reached = int(points[0].min() if points[0].min() < 0 else points[0].max())
        if 0 <= reached < sizes.fix(extent):
            return
    raise InvalidIndex(
        f"index `{index}` reaches {reached}, outside dimension {d} of {array.described_shape}; "
        "to read beyond the edge, index x.padded(value)"
    )


def enumerated(indices: Sequence[Index], axes: frozenset[AxisVar]) -> list[np.ndarray]:
    """The value of each index at every point of the axes, or nothing if there are too many."""
    sizes = active().sizes
    shape = [sizes.fix(axis.extent) for axis in axes]
    if math.prod(shape) > ENUMERABLE:
        return []
    values: dict[Var, Any] = dict(zip(axes, np.indices(shape, sparse=True)))
    for index in indices:
        values |= {size: sizes.fix(size.index) for size in index.variables - axes}
    return [np.broadcast_to(index.evaluate(values), shape).ravel() for index in indices]
