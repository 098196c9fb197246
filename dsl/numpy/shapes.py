"""NumPy's functions that rearrange a whole array. Each gives a view exactly when NumPy's does."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dsl.graph.variables import stepped_in
from lanewise.dsl.numpy.subscripts.indexing import sliced
from lanewise.dsl.tracing.operands import check_broadcasts_to, integer, whole
from lanewise.dsl.tracing.strides import C_ORDER, Decision, order_letter
from lanewise.dsl.tracing.tensors import Shape, Tensor, Twins
from lanewise.dsl.tracing.values import Axis, Value, as_extent, unwrapped
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.index import ONE, ZERO, Index, product


class InvalidAxis(InvalidIndex, InvalidValue, np.exceptions.AxisError):
    """Both a ValueError and an IndexError, as NumPy's is."""

    def __str__(self) -> str:
        return str(self.args[0])


def several(things: Any) -> tuple[Any, ...]:
    if isinstance(things, np.ndarray | Tensor) and things.ndim == 1:
        return tuple(things)
    return tuple(map(unwrapped, things)) if isinstance(things, tuple | list | range) else (things,)


def dimension_numbers(array: Tensor, axes: Any, rank: int | None = None) -> tuple[int, ...]:
    """The dimensions that an integer or a tuple of them names, counted from zero."""
    rank = len(array.extents) if rank is None else rank
    numbers = []
    for axis in several(axes):
        if isinstance(axis, Axis):
            raise InvalidType(
                f"a whole array's dimensions are integers, not axes; to use `{axis.name}`, index the array first"
            )
        number = array.graph.sizes.value(integer(axis, "a dimension"))
        if not -rank <= number < rank:
            raise InvalidAxis(f"axis {number} is out of bounds for {array.described_shape}")
        numbers.append(number % rank)
    if len(set(numbers)) < len(numbers):
        raise InvalidValue(f"the axes {axes} repeat a dimension")
    return tuple(numbers)


def new_shape(shape: Any, array: Tensor) -> Shape:
    extents = tuple(integer(extent, "an extent") for extent in several(shape))
    if not all(map(array.graph.sizes.holds, extents)):
        raise InvalidValue(f"the shape {array.graph.sizes.hinted(extents)} has a negative extent")
    return extents


def transpose(a: Any, axes: Any = None) -> Tensor:
    array = whole(a, "transposing")
    rank = len(array.extents)
    order = tuple(reversed(range(rank))) if axes is None else dimension_numbers(array, axes)
    if len(order) != rank:
        raise InvalidValue(f"transposing {array.described_shape} needs {rank} axes, not {len(order)}")
    return array.rearranged(
        [array.extents[d] for d in order],
        lambda *places: [places[order.index(d)] for d in range(rank)],
        tuple(array.labels[d] for d in order),
    )


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    array = whole(a, "np.swapaxes")
    (first,), (second,) = dimension_numbers(array, axis1), dimension_numbers(array, axis2)
    return transpose(array, [{first: second, second: first}.get(d, d) for d in range(len(array.extents))])


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    array = whole(a, "np.moveaxis")
    sources, destinations = dimension_numbers(array, source), dimension_numbers(array, destination)
    if len(sources) != len(destinations):
        raise InvalidValue("np.moveaxis needs as many destinations as sources")
    moved = dict(zip(destinations, sources))
    others = (d for d in range(len(array.extents)) if d not in sources)
    return transpose(array, [moved[d] if d in moved else next(others) for d in range(len(array.extents))])


def expand_dims(a: Any, axis: Any) -> Tensor:
    array = whole(a, "np.expand_dims")
    rank = len(array.extents) + len(several(axis))
    added = dimension_numbers(array, axis, rank)
    return sliced(array, [None if d in added else slice(None) for d in range(rank)])


def squeeze(a: Any, axis: Any = None) -> Tensor:
    array = whole(a, "np.squeeze")
    sizes = array.graph.sizes
    if axis is None:
        axis = [d for d, extent in enumerate(array.extents) if sizes.holds(1 - extent) and sizes.holds(extent - 1)]
    dropped = dimension_numbers(array, axis)
    if not all(sizes.agree(array.extents[d], ONE) for d in dropped):
        raise InvalidValue(f"cannot squeeze axis {axis} of {array.described_shape}: its extent is not 1")
    return sliced(array, [0 if d in dropped else slice(None) for d in range(len(array.extents))])


def flip(m: Any, axis: Any = None) -> Value | Tensor:
    array = whole(m, "np.flip")
    every = range(len(array.extents))
    flipped = dimension_numbers(array, every if axis is None else axis)
    return scalar_if_empty(sliced(array, [slice(None, None, -1 if d in flipped else 1) for d in every]))


def broadcast_to(array: Any, shape: Any) -> Tensor:
    source = whole(array, "np.broadcast_to")
    extents = new_shape(shape, source)
    added, target = len(extents) - len(source.extents), f"the shape {source.graph.sizes.hinted(extents)}"
    if added < 0:
        raise InvalidValue(f"cannot broadcast {source.described_shape} to {target}")
    check_broadcasts_to(source, extents, target)
    view = source.rearranged(extents, lambda *places: places[added:], (None,) * added + source.labels)
    view.writable = False
    return view


def reshape(a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Tensor:
    array = whole(a, "reshaping")
    if _reads_as_fortran(array, order_letter(order, "CFA", "C")):
        return transpose(reshape(transpose(array), several(shape)[::-1], copy=copy))
    regrouped, decision = _regrouped(array, shape), Decision([array.strides])
    if copy:
        return regrouped.copied()
    unchanged = regrouped.extents == array.extents
    strides = array.strides if unchanged else decision.reshaped(array.extents, array.strides, regrouped.extents)
    if copy is not None:
        if strides is None:
            raise InvalidValue(f"cannot reshape {array.described_shape} with copy=False: its strides need a copy")
        decision.commit()
    if strides is None:
        return _decided(array, regrouped.copied(C_ORDER._replace(guards=frozenset(decision.guards))), decision)
    regrouped.strides = strides
    return _decided(array, regrouped, decision)


def _reads_as_fortran(array: Tensor, letter: str) -> bool:
    if letter != "A":
        return letter == "F"
    decision = Decision([array.strides])
    answer = decision.is_fortran(array.extents, array.strides)
    decision.commit()
    return answer


def _decided(source: Tensor, result: Tensor, decision: Decision) -> Tensor:
    """Whether the result is a view or a copy matters only once one of the two is assigned to."""
    if stepped_in(decision.guards) and result.storage is not source.storage:
        Twins(result.storage, source.storage, decision.commit).link()  # Checked only if the other is then read.
    elif decision.guards:
        source.storage.undecided.append(decision)
        # Each view or copy of either may share memory with the other for other sizes.
        if result.storage is not source.storage:
            result.storage.undecided = source.storage.undecided
    return result


def in_order(array: Tensor, letter: str) -> Tensor:
    """The array itself if it is contiguous in that order, and otherwise a copy that is."""
    if letter == "K":
        return array
    decision, c = Decision([array.strides]), range(len(array.extents))
    orders = {"C": [c], "F": [c[::-1]], "A": [c, c[::-1]]}[letter]
    if any(decision.is_contiguous(array.extents, array.strides, order) for order in orders):
        return _decided(array, array, decision)
    return _decided(array, array.copied(decision.dense(array.extents, orders[0])), decision)


def _regrouped(array: Tensor, shape: Any) -> Tensor:
    """The same elements in a new shape, in C order."""
    sizes, old = array.graph.sizes, list(array.extents)
    new = [integer(extent, "an extent") for extent in several(shape)]
    hints, count = tuple(map(sizes.hint, new)), math.prod(map(sizes.hint, old))
    if stepped_in([*old, *new]):  # Any length but zero will do for the tests below.
        hints = tuple(max(hint, 1) if extent.terms else hint for hint, extent in zip(hints, new))
        count = math.prod(hint for hint in hints if hint != -1)
    rest = math.prod(hint for hint in hints if hint != -1)
    if (
        min(hints, default=0) < -1
        or hints.count(-1) > 1
        or (not rest or count % rest if -1 in hints else rest != count)
    ):
        raise InvalidValue(f"cannot reshape {array.described_shape} to {hints}")
    # The dimensions at either end that do not change stay out of the arithmetic, and can stay dynamic.
    shortest = min(len(old), len(new))
    head = next((d for d in range(shortest) if old[d] != new[d]), shortest)
    tail = next((d for d in range(shortest - head) if old[-1 - d] != new[-1 - d]), shortest - head)
    before, middle = old[head : len(old) - tail], slice(head, len(new) - tail)
    before[1:] = [Index.of(sizes.fix(extent)) for extent in before[1:]]
    new[middle] = [extent if extent == -1 else Index.of(sizes.fix(extent)) for extent in new[middle]]
    if -1 in hints:
        missing = hints.index(-1)
        new[missing] = product(before) // product(
            e for d, e in enumerate(new) if d != missing and d in range(len(new))[middle]
        )
    refusal = f"cannot reshape {array.described_shape} to {sizes.hinted(new)}"
    if not sizes.agree(product(old), product(new), (refusal, InvalidValue) if stepped_in([*old, *new]) else None):
        raise InvalidValue(refusal)

    def source(*places: Index) -> list[Index]:
        return [*places[:head], *_unravelled(places[middle], new[middle], before), *places[len(new) - tail :]]

    labels = (*array.labels[:head], *[None] * len(new[middle]), *array.labels[len(old) - tail :])
    return array.rearranged(new, source, labels, C_ORDER)


def _unravelled(places: Sequence[Index], shape: Sequence[Index], target: Sequence[Index]) -> list[Index]:
    """The indices, in the shape `target`, of the element that has the same position in C order."""
    flat = ZERO
    for place, extent in zip(places, shape):
        flat = flat * extent + place
    indices: list[Index] = []
    for extent in reversed(target[1:]):
        indices.insert(0, flat % extent)
        flat //= extent
    return [flat, *indices] if target else []


def ravel(a: Any, order: Any = "C") -> Tensor:
    array, letter = whole(a, "np.ravel"), order_letter(order, "CFAK", "C")
    if letter == "K":
        decision = Decision([array.strides])
        array = transpose(array, list(decision.loop_order(len(array.extents), [(array.extents, array.steps)])))
        decision.commit()
    elif _reads_as_fortran(array, letter):
        array = transpose(array)
    flat, decision = _regrouped(array, -1), Decision([array.strides])
    is_view = decision.is_contiguous(array.extents, array.strides, range(len(array.extents)))
    flat.strides = C_ORDER._replace(guards=frozenset(decision.guards))
    return _decided(array, flat if is_view else flat.copied(flat.strides), decision)


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    array = whole(ary, "np.split")
    (d,) = dimension_numbers(array, axis)
    sizes, cuts = array.graph.sizes, indices_or_sections
    cuts = several(cuts) if isinstance(cuts, np.ndarray | Tensor | range) and np.ndim(cuts) else cuts
    if not isinstance(cuts, tuple | list):
        count, extent = sizes.fix(integer(cuts, "the number of sections")), array.extents[d]
        refusal = f"np.split cannot divide dimension {d} of {array.description} into {count} equal parts"
        if count < 1 or not sizes.agree(extent // count * count, extent, (refusal, InvalidValue)):
            raise InvalidValue(refusal)
        cuts = [as_extent(extent // count * part) for part in range(1, count)]
    return [sliced(array, [*[slice(None)] * d, slice(*ends)]) for ends in itertools.pairwise((None, *cuts, None))]


def scalar_if_empty(array: Tensor) -> Value | Tensor:
    """NumPy's functions give a scalar where the result has no dimensions."""
    return array if array.extents else Value(array.at(()))
