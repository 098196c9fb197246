"""Gathers the cotangent of a node or an array from all of its uses: as a formula, or else in memory."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.dsl.gradients.cotangents import Cotangent, held, in_order, substituted, total, value_of
from lanewise.dsl.gradients.inversion import invert, loop_name
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import active, range_guards
from lanewise.dsl.graph.variables import AxisVar, Position, axes_in, stepped_in
from lanewise.dsl.numpy.ufuncs import op
from lanewise.dsl.planning.collisions import may_meet, may_repeat
from lanewise.dsl.planning.costs import points
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.dsl.tracing.terms import Term, operand, zero
from lanewise.ir.index import ZERO, Index, Var, product
from lanewise.ir.index.bounds import larger, smaller

# A formula may visit this many times the points of a scatter, whose loop is sequential.
_SCATTER_COST, _AFFINE_SCATTER_COST = 4, 64
_MOST_COMPARED = 16  # Regions, in pairs.
_FEW_PIECES = 2  # More small slices than this are added into memory, so that no element tests for each of them.
_EXPANSION, _LEAST_SETTLED = 8, 10**6  # A factor is far larger at this ratio, and from this many points.


class Use(NamedTuple):
    """Each point of `axes` adds the cotangent to the element at `indices`. `lookups` give the positions in those."""

    cotangent: Cotangent
    axes: tuple[AxisVar, ...]
    indices: tuple[Index, ...]
    lookups: Mapping[Position, Node]


class Region(NamedTuple):
    """Distinct elements, one for each point of the axes."""

    axes: tuple[AxisVar, ...]
    indices: tuple[Index, ...]


class Adjoint:
    """The cotangent for each point of `axes`: what is in `memory`, less the `cleared` part, plus the pending uses.

    If `has_branches`, a zero in memory counts as absent, since memory keeps no conditions.
    """

    def __init__(self, axes: Sequence[AxisVar], dtype: str, model: Buffer | None, has_branches: bool) -> None:
        self.graph, self.axes, self.dtype, self.model = active(), tuple(axes), dtype, model
        self.has_branches = has_branches
        self.places = tuple(axis.place for axis in axes)
        self.uses: list[Use] = []
        self.memory: Buffer | None = None
        self.cleared: Region | None = None

    def add(self, cotangent: Cotangent) -> None:
        self.uses.append(Use(cotangent, self.axes, self.places, {}))

    def cotangents(self) -> list[Cotangent]:
        """Those that add up to the whole."""
        pieces = [use for use in self.uses if 2 * points(use.axes) <= points(self.axes)]
        in_place = pieces if self.memory or len(pieces) > _FEW_PIECES else []
        uses, self.uses, found = self.uses, [], list[Cotangent]()
        for use in uses:
            transposed = None if any(use is each for each in in_place) else self._transposed(use, self.whole)
            if transposed is None:
                self.uses.append(use)
            found += transposed or ()
        if self.uses or self.cleared:
            self.flush()
        for cotangent in found:
            self.add(cotangent)
        return [*found, self.stored(self.places)] if self.memory else found

    def settled(self, cotangent: Cotangent, layout: Sequence[Index]) -> Cotangent:
        """A product that shrinks a far larger computed factor is written to memory now, in a statement of its own.

        All that read the factor then run one after another, and can share its strips. After those of a batch, the
        axes go in the order in which the `layout` mentions them.
        """
        if not cotangent.summed or self.graph.body or stepped_in(axis.extent for axis in self.axes):
            return cotangent
        *others, large = sorted(cotangent.factors, key=lambda factor: points(factor.free))
        rest = max(points(self.axes), *(points(each.free) for each in others), _LEAST_SETTLED // _EXPANSION)
        is_passed = large.kind == "read" and large.detail.buffer.role != "scratch"
        if is_passed or large.free.issuperset(self.axes) or points(large.free) < _EXPANSION * rest:
            return cotangent
        batch = [axis for axis in self.axes if all(axis in factor.free for factor in cotangent.factors)]
        mentioned = (axis for index in layout for axis in in_order(axes_in(index)) if axis in self.axes)
        axes = tuple(dict.fromkeys([*batch, *mentioned, *self.axes]))
        formed, places = total([cotangent]), [axis.place for axis in axes]
        buffer = lay_out(Buffer("gradient", "scratch", self.dtype), [axis.extent for axis in axes], ())
        self.graph.write(buffer, axes, list(map(loop_name, axes)), places, value_of(formed))
        return formed._replace(factors=(self.graph.read(buffer, places),))

    def at(self, indices: Sequence[Index]) -> Cotangent | None:
        """That of the elements which a write reaches."""
        if not (cotangents := self.cotangents()):
            return None
        if not self.uses:
            return self.stored(indices)
        return total(cotangents).moved(dict(zip(self.axes, indices)))

    def take(self, axes: Sequence[AxisVar], indices: Sequence[Index]) -> Cotangent:
        """As `at`, and none of it goes on to the values that the write replaces."""
        self.flush()
        self.cleared = Region(tuple(axes), tuple(indices))
        return self.stored(indices)

    @property
    def whole(self) -> Region:
        return Region(self.axes, self.places)

    def stored(self, indices: Sequence[Index]) -> Cotangent:
        assert self.memory is not None
        return held(self.graph.read(self.memory, indices), self.has_branches)

    def allocate(self, cleared: Region) -> None:
        """New memory. The next flush gives the region its first values."""
        models = [self.model] if self.model else self.graph.arguments
        self.memory = lay_out(Buffer("adjoint", "scratch", self.dtype), [axis.extent for axis in self.axes], models)
        self.cleared = cleared

    def flush(self, deferred: bool = False) -> None:
        """Brings the memory up to date. If `deferred`, only a loop's next step will read the cleared region."""
        if self.memory is None:
            self.allocate(self.whole)
        groups: dict[Region, list[Cotangent]] = {}
        scattered = []
        for use in self.uses:
            region, cotangents = self.update(use)
            if cotangents is None:
                scattered.append(use)
            elif cotangents:
                groups.setdefault(region, []).extend(cotangents)
        cleared, self.cleared, self.uses = self.cleared, None, []
        if cleared and (first := self._covering(cleared, list(groups))):
            deferred = deferred and len(groups) == 1 and not scattered
            for region in first:
                self._write(region, value_of(total(groups.pop(region))), deferred)
            cleared = None
        elif cleared and (scattered or any(may_meet(region.indices, cleared.indices) for region in groups)):
            self._write(cleared, zero(self.dtype))
            cleared = None
        for region, cotangents in groups.items():
            self._accumulate(region, value_of(total(cotangents)))
        for use in scattered:
            self._scatter(use)
        if cleared:  # Last, so that the others can still read what it held.
            self._write(cleared, zero(self.dtype))

    def _covering(self, whole: Region, regions: Sequence[Region]) -> list[Region]:
        """Some of the regions that together are `whole`, with no element twice, or else none."""
        if same := [each for each in regions if (each.indices, set(each.axes)) == (whole.indices, set(whole.axes))]:
            return same[:1]
        is_inside = len(regions) <= _MOST_COMPARED and all(self.lies_in(region.indices, whole) for region in regions)
        if not is_inside or sum(product(axis.extent for axis in each.axes) for each in regions) != _size(whole):
            return []
        overlap = any(may_meet(one.indices, other.indices) for one, other in itertools.combinations(regions, 2))
        return [] if overlap else list(regions)

    def lies_in(self, indices: Sequence[Index], region: Region) -> bool:
        """Whether the region has, along each dimension, everything or the same single index."""
        dimensions = zip(indices, region.indices, self.places)
        return all(own == place or (own == index and not axes_in(own)) for index, own, place in dimensions)

    def update(self, use: Use) -> tuple[Region, list[Cotangent] | None]:
        """The elements that a use changes, and what it adds to them. None stands for a scatter."""
        moving = [bool(axes_in(index)) or not index.variables.isdisjoint(use.lookups) for index in use.indices]
        moving = [moves or not self._is_inside([index], d) for d, (index, moves) in enumerate(zip(use.indices, moving))]
        slab = Region(
            tuple(axis for axis, moves in zip(self.axes, moving) if moves),
            tuple(place if moves else index for place, index, moves in zip(self.places, use.indices, moving)),
        )
        is_part = stepped_in(axis.extent for axis in use.axes) or 4 * points(use.axes) < 3 * points(slab.axes)
        if is_part and not use.lookups and not may_repeat(use.indices, use.axes) and self._is_inside(use.indices):
            return Region(use.axes, use.indices), [use.cotangent]
        return slab, self._transposed(use, slab)

    def _is_inside(self, indices: Sequence[Index], start: int = 0) -> bool:
        return not range_guards(indices, [axis.extent for axis in self.axes[start:]])

    def _transposed(self, use: Use, region: Region) -> list[Cotangent] | None:
        """What the use adds to each element of the region, unless a scatter finds that with much less work."""
        cotangent = use.cotangent
        if use.indices == region.indices and {axis for axis in use.axes if axis.extent != 1} <= set(region.axes):
            return [cotangent]
        stand_ins = {position: AxisVar("position", position.extent) for position in use.lookups}
        places: dict[Var, Index] = {position: axis.index for position, axis in stand_ins.items()}
        indices = [index.substitute(places) for index in use.indices]
        inverse = invert(indices, region.indices, (*use.axes, *stand_ins.values()), len(cotangent.factors) > 1)
        if inverse is None:
            return None
        allowed = _SCATTER_COST if use.lookups else _AFFINE_SCATTER_COST
        if points(region.axes) * (points(inverse.remaining) - 1) > allowed * points(use.axes):
            return None
        found: Cotangent | None = cotangent
        for position, node in use.lookups.items():
            last, own = (self.graph.index(index, node.dtype) for index in (position.extent - 1, places[position]))
            found = found and found.where(op("cmpi.eq", op("minsi", op("maxsi", node, 0), last), own))
        found = found and found.transposed(inverse)
        return [found] if found else []

    def _scatter(self, use: Use) -> None:
        """A sequential loop for each axis along which two points may meet, around an update of the rest."""
        graph, extents = self.graph, [axis.extent for axis in self.axes]
        indices = [
            smaller(larger(index, ZERO), extent - 1) if range_guards([index], [extent]) else index
            for index, extent in zip(use.indices, extents)
        ]  # Where one is clamped, the cotangent is absent.
        looked_up = frozenset().union(*(node.free for node in use.lookups.values()))
        rest: list[AxisVar] = []
        for axis in sorted(use.axes, key=lambda axis: -points([axis])):
            if axis not in looked_up and not may_repeat(indices, [*rest, axis]):
                rest.append(axis)
        value, ordered = value_of(use.cotangent), [axis for axis in use.axes if axis not in rest]
        if any(axis.extent == 0 for axis in (*use.axes, *self.axes)):
            return
        places: dict[Var, Index] = {axis: graph.enter(loop_name(axis), ZERO, axis.extent).index for axis in ordered}
        for position, node in use.lookups.items():
            found = operand(Term(substituted(node, places), node.dtype), "int64")
            places[position] = graph.define(found, ZERO, position.extent - 1)
        region = Region(in_order(rest), tuple(index.substitute(places) for index in indices))
        self._accumulate(region, substituted(value, places))
        for _ in ordered:
            graph.leave()

    def _accumulate(self, region: Region, value: Node) -> None:
        assert self.memory is not None
        self._write(region, op("addf", self.graph.read(self.memory, region.indices), value))

    def _write(self, region: Region, value: Node, deferred: bool = False) -> None:
        assert self.memory is not None
        names = ["ijklmn"[d % 6] if axis.position else axis.name for d, axis in enumerate(region.axes)]
        self.graph.write(self.memory, region.axes, names, region.indices, value, deferred)


def _size(region: Region) -> Index:
    return product(axis.extent for axis in region.axes)
