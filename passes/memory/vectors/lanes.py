"""An `Index` taken lane by lane, and the way back from a list of numbers to an `Index` of the lane."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import lru_cache

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Atom, Compound, Index, Lane, combine, lane


def itemsize(op: ops.AccessOp) -> int:
    return types.bits(op.value.type) // 8


def is_contiguous(op: ops.AccessOp) -> bool:
    lanes = types.lanes(op.value.type)
    return lanes <= 1 or (op.offset.terms.get(lane(lanes)) == itemsize(op) and _is_linear(op.offset, lane(lanes)))


def _is_linear(index: Index, own: Lane) -> bool:
    return not any(type(atom) is Compound and own in atom.variables for atom in index.terms)


def power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def at_lane(index: Index, number: int | Index) -> Index:
    own = index.lane
    if own is None:
        return index
    if isinstance(number, int) and _is_linear(index, own):
        terms = dict(index.terms)
        step = terms.pop(own)
        return Index(terms, index.constant + step * number)
    return index.substitute({own: Index.of(number)})


def is_dynamic(index: Index) -> bool:
    """Whether it depends on anything but the lane."""
    return any(not isinstance(variable, Lane) for variable in index.variables)


def split_by_lane(index: Index) -> tuple[Index, Index, Index]:
    """Three parts that sum to `index`: one without the lane, one of the lane alone, and one that mixes them."""
    parts: tuple[dict[Atom, int], ...] = ({}, {}, {})
    for atom, factor in index.terms.items():
        has_lane = any(isinstance(variable, Lane) for variable in atom.variables)
        parts[min(len(atom.variables), 2) if has_lane else 0][atom] = factor
    return Index(parts[0], index.constant), Index(parts[1], 0), Index(parts[2], 0)


@lru_cache(maxsize=1024)
def lane_values(pattern: Index, lanes: int) -> tuple[int, ...]:
    """The value in each lane of an expression that mentions nothing else."""
    variable = pattern.lane or lane(lanes)
    return tuple(pattern.evaluate({variable: number}) for number in range(lanes))


def static_mask(guards: Sequence[Index], lanes: int) -> list[bool]:
    """The lanes that pass every guard that is known at compile time."""
    values = [lane_values(guard, lanes) for guard in guards if not is_dynamic(guard)]
    return [all(own[number] >= 0 for own in values) for number in range(lanes)]


class LaneTables:
    """Splits each lane's value into a run-time part and a number. Unrolled copies share the work."""

    def __init__(self) -> None:
        self._known: dict[tuple[Index, int], list[tuple[Index, int]]] = {}

    def __call__(self, index: Index, lanes: int) -> list[tuple[Index, int]]:
        key = (Index(index.terms, 0), lanes)
        if key not in self._known:
            uniform, pattern, mixed = split_by_lane(key[0])
            rests = [uniform + at_lane(mixed, n) for n in range(lanes)] if mixed.terms else [uniform] * lanes
            pairs = zip(rests, lane_values(pattern, lanes))
            self._known[key] = [(rest - rest.constant, number + rest.constant) for rest, number in pairs]
        return [(rest, number + index.constant) for rest, number in self._known[key]]


def through(exact: Mapping[int, int], at_least: Mapping[int, int], lanes: int) -> Index:
    """An expression of the lane with these values in these lanes: as plain a one as fits."""
    position = lane(lanes).index
    (first, value), *others = sorted(exact.items())
    change = next(((number, other) for number, other in others if other != value), None)
    if change is None:
        shapes = [position * slope for slope in (0, -1, 1)]
    else:
        number, rise = change[0], change[1] - value
        shapes = [position * (rise // (number - first))]
        shapes += [(position + -number % period) // period * rise for period in (2, 3, 4)]
    for shape in shapes:
        values = lane_values(shape, lanes)
        shift = value - values[first]
        if all(values[n] + shift == v for n, v in others) and all(values[n] + shift >= v for n, v in at_least.items()):
            return shape + shift
    points = sorted({**at_least, **exact}.items())
    steps = (((position + lanes - n) // lanes, now - before) for (_, before), (n, now) in itertools.pairwise(points))
    return combine(steps, points[0][1])


def only_lanes(numbers: Sequence[int], lanes: int) -> list[Index]:
    """Guards that hold in exactly these lanes, given in rising order."""
    position, first, last = lane(lanes).index, numbers[0], numbers[-1]
    guards = [position - first, last - position]
    if len(numbers) <= last - first:
        period = numbers[1] - first
        if list(numbers) == list(range(first, last + 1, period)):
            return [*guards, -((position - first) % period)]
        return [through({n: -(n not in numbers) for n in range(lanes)}, {}, lanes)]
    return guards
