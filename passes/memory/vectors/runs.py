"""Covers the elements that sibling accesses touch with runs: contiguous vectors, masked as exactly as they must be."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, lane
from lanewise.ir.index.bounds import simplified
from lanewise.ir.machine_model import MachineModel
from lanewise.ir.target import Target
from lanewise.passes.core import budgets
from lanewise.passes.memory.vectors.extent import dense_bytes, lies_inside
from lanewise.passes.memory.vectors.lanes import (
    LaneTables,
    itemsize,
    only_lanes,
    power_of_two_from,
    through,
)

CHUNK_BYTES = 16  # Shuffles are cheapest within this many bytes, and no register is narrower.
_SMALL = 2**20  # The most by which the lanes of one guard may differ.

Row = tuple[Index, int]  # A run-time part and a number: the byte offset from which positions count, in elements.
Bounds = dict[Index, int]  # Each run-time part plus its number must be at least zero.


class Element(NamedTuple):
    row: Row
    position: int
    bounds: Bounds


class LaneAccess:
    """What each lane of a load or store touches: an `Element`, or None where a guard is known to fail.

    If the lanes lie far apart, each has a row of its own, which it shares with that lane of the siblings.
    """

    def __init__(self, op: ops.AccessOp, tables: LaneTables, model: MachineModel) -> None:
        self.op = op
        self.lowered: SSAValue | None = None  # What a load has become.
        lanes, size = types.lanes(op.value.type), itemsize(op)
        offsets = tables(op.offset, lanes)
        distances = {b - a for (rest, a), (other, b) in itertools.pairwise(offsets) if rest == other}
        self.has_neighbours = size in distances
        is_near = any(abs(distance) <= model.longest_shuffled_stride * size for distance in distances)
        guards = [tables(guard, lanes) for guard in op.guards]
        self.elements: list[Element | None] = []
        for number, (rest, offset) in enumerate(offsets):
            position = (offset if is_near else offsets[0][1]) // size
            bounds = _bounds([guard[number] for guard in guards])
            row = (rest, offset - position * size)
            self.elements.append(None if bounds is None else Element(row, position, bounds))


@dataclass(eq=False)
class Run:
    """A contiguous access of `lanes` elements, the first of which has the position `start`."""

    offset: Index
    start: int
    lanes: int
    guards: tuple[Index, ...]


class Covered(NamedTuple):
    """The run that holds an element, and where the element is loaded or stored. Elsewhere a load gives zero."""

    run: Run
    bounds: Bounds


Cover = dict[tuple[Row, int], Covered]


def shuffle_lanes(op: ops.AccessOp, target: Target) -> int:
    """The length of the vectors in which to shuffle: that of the access, within what one register can be."""
    size = itemsize(op)
    return min(max(power_of_two_from(types.lanes(op.value.type)), CHUNK_BYTES // size), target.vector_bytes // size)


def cover(accesses: Sequence[LaneAccess], target: Target) -> Cover | None:
    """None if the runs cannot be masked, or would be too short to beat moving each element alone."""
    op = accesses[0].op
    elements = [element for access in accesses for element in access.elements if element]
    rows = _weakest_bounds(elements, may_repeat=isinstance(op, ops.LoadOp))
    if rows is None:
        return None
    widest, granule = shuffle_lanes(op, target), 0
    if all(access.has_neighbours for access in accesses):
        # Runs that keep to the blocks are aligned, and a window is then a plain shift of two of them.
        sizes = (block.size for block in op.array.type.blocks if block.stride == itemsize(op))
        granule = next((math.gcd(size, widest) for size in sizes if size % 2 == 0), 0)
    spans = [(row, *span) for row, wanted in rows.items() for span in _spans(sorted(wanted), widest, granule)]
    if 2 * len(spans) > len(elements) > 1:
        return None
    masker = _Masker(op, target)
    covered: Cover = {}
    for row, start, lanes, positions in spans:
        offset = row[0] + (row[1] + start * itemsize(op))
        guards = masker.guards(offset, lanes, {position - start: rows[row][position] for position in positions})
        if guards is None:
            return None
        run = Run(offset, start, lanes, guards)
        covered.update(((row, position), Covered(run, rows[row][position])) for position in positions)
    return covered


def implies(stricter: Bounds, weaker: Bounds) -> bool:
    return all(
        rest in stricter and stricter[rest] // _grain(rest) <= number // _grain(rest) for rest, number in weaker.items()
    )


def _grain(rest: Index) -> int:
    """`16 * b - 1 >= 0` and `16 * b - 2 >= 0` say the same."""
    return math.gcd(*rest.terms.values())


def _bounds(guards: list[tuple[Index, int]]) -> Bounds | None:
    bounds: Bounds = {}
    for rest, number in guards:
        if rest.hi + number < 0:
            return None
        if rest.lo + number < 0:
            bounds[rest] = min(number, bounds.get(rest, number))
    return bounds


def _weakest_bounds(elements: list[Element], may_repeat: bool) -> dict[Row, dict[int, Bounds]] | None:
    """An element is touched wherever any lane touches it, so the bounds of one of them must hold the others'."""
    rows: dict[Row, dict[int, Bounds]] = {}
    for row, position, bounds in elements:
        wanted = rows.setdefault(row, {})
        if position in wanted and not may_repeat:
            return None
        if position not in wanted or not implies(bounds, wanted[position]):
            wanted[position] = bounds
    return rows if all(implies(bounds, rows[row][position]) for row, position, bounds in elements if bounds) else None


def _spans(positions: list[int], widest: int, granule: int) -> list[tuple[int, int, list[int]]]:
    """The start and length of each run, and the positions in it."""
    groups: list[tuple[int, list[int]]] = []
    for position in positions:
        if not groups or position >= groups[-1][0] + (granule or widest):
            groups.append((position - position % (granule or 1), []))
        groups[-1][1].append(position)
    return [(start, granule or power_of_two_from(own[-1] - start + 1), own) for start, own in groups]


class _Masker:
    def __init__(self, op: ops.AccessOp, target: Target) -> None:
        self.target, self.size, self.is_load = target, itemsize(op), isinstance(op, ops.LoadOp)
        self.dense = dense_bytes(op.array.type) if self.is_load else None

    def guards(self, offset: Index, lanes: int, wanted: dict[int, Bounds]) -> tuple[Index, ...] | None:
        """Guards under which a run touches its wanted lanes within their bounds, and nothing outside the array."""
        dynamic = _dynamic_guards(wanted, lanes)
        if dynamic is None:
            return None
        numbers = list(wanted)
        if len(numbers) == lanes or lies_inside(self.dense, offset, lanes * self.size):
            return simplified(dynamic)
        if self.dense is not None and not any(guard.lane for guard in dynamic):
            numbers = list(range(numbers[0], numbers[-1] + 1))
        if len(numbers) <= numbers[-1] - numbers[0] and not self._can_skip_gaps(numbers, lanes):
            return None
        return simplified([*dynamic, *only_lanes(numbers, lanes)])

    def _can_skip_gaps(self, numbers: list[int], lanes: int) -> bool:
        if self.target.has_opmasks:
            return True
        # AVX2's masked stores are slow, and LLVM widens a masked load that takes both of its ends to a plain one.
        return self.is_load and self.target.has_masked_moves(self.size) and numbers[-1] - numbers[0] < lanes - 1


def _dynamic_guards(wanted: dict[int, Bounds], lanes: int) -> list[Index] | None:
    rests = dict.fromkeys(rest for bounds in wanted.values() for rest in bounds)
    if len(rests) > budgets.MOST_RUN_GUARDS:
        return None
    guards = []
    for rest in rests:
        exact = {number: bounds[rest] for number, bounds in wanted.items() if rest in bounds}
        free = {number: -rest.lo for number in wanted if number not in exact}
        if free and -rest.lo - min(exact.values()) > _SMALL:
            return None
        alike = not free and len({number // _grain(rest) for number in exact.values()}) == 1
        guards.append(rest + (min(exact.values()) if alike else through(exact, free, lanes)))
    return guards


def run_offset(run: Run, size: int) -> Index:
    return run.offset + lane(run.lanes).index * size if run.lanes > 1 else run.offset
