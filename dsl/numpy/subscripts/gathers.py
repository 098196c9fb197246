"""Reads whose indices differ from element to element, and come from data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import active, checked_size
from lanewise.dsl.graph.variables import AxisVar, Position, stepped_in
from lanewise.dsl.planning.costs import is_approximate
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, zero
from lanewise.ir.index import Index, Var

# A computed array with more operations than this along the indices is stored, and then read.
_MOST_RECOMPUTED = 24


def gather(array: Tensor, indices: Sequence[Index | Node], guards: Sequence[Index] = ()) -> Term:
    """The element at these indices. A node is clamped to its dimension, so the read is safe whatever it holds."""
    graph, storage = array.graph, array.storage
    values: dict[Var, Node] = {}
    places, guards = [], list(guards)
    for index, extent in zip(indices, array.extents):
        if isinstance(index, Node):
            if stepped_in([extent]):
                guards.append(extent - 1)
            elif not graph.sizes.holds(extent - 1):
                return Term(zero(storage.dtype), storage.dtype)
            position = graph.once((Position, index, extent), lambda: Position(extent))  # noqa: B023
            values[position] = index
            index = position.index
        places.append(index)
    if not values:
        return array.at(places, guards)
    dimensions = graph.dimensions([axis.extent for axis in storage.axes])
    whole = Tensor(storage, tuple(axis.extent for axis in dimensions), None, (None,) * len(dimensions))
    node = whole.at(whole.places).node
    located = dict[Var, Index](zip(dimensions, array.locate(places)))
    found = _Gatherer(values, guards).through(node, located)
    if found is None:
        buffer = lay_out(Buffer("table", "scratch", node.dtype, variable=storage.variable), whole.extents, ())
        graph.write(buffer, dimensions, whole.names, whole.places, node)
        found = _Gatherer(values, guards).through(graph.read(buffer, whole.places), located)
    assert found is not None
    return Term(found, storage.dtype)


class _Gatherer:
    """Moves the indices down to the reads of a formula, so that only the chosen elements are computed."""

    def __init__(self, values: Mapping[Var, Node], guards: Sequence[Index]) -> None:
        self.graph, self.values, self.guards = active(), values, tuple(guard for guard in guards if guard.lo < 0)
        self.budget = _MOST_RECOMPUTED

    def through(self, node: Node, places: Mapping[Var, Index]) -> Node | None:
        axes: list[AxisVar] = sorted(node.free, key=lambda axis: axis.serial)
        if not any(variable in self.values for axis in axes for variable in places[axis].variables):
            return self.graph.substitute(node, axes, [places[axis] for axis in axes], bool(self.guards))
        self.budget -= 1
        if self.budget < 0:
            return None
        if node.kind == "read" and not node.operands:
            return self._read(node, places)
        if node.kind == "substitute" and not node.detail.padded:
            inner = [index.substitute(places) for index in node.detail.indices]
            return self.through(node.operands[0], dict(zip(node.detail.axes, inner)))
        if node.kind != "apply" or is_approximate(node):
            return None
        operands = [found for each in node.operands if (found := self.through(each, places))]
        return self.graph.apply(node.detail, node.dtype, *operands) if len(operands) == len(node.operands) else None

    def _read(self, node: Node, places: Mapping[Var, Index]) -> Node | None:
        read = node.detail
        if read.guards:
            return None
        indices = tuple(checked_size(index.substitute(places)) for index in read.indices)
        positions = tuple(each for each in self.values if any(each in index.variables for index in indices))
        moved = read._replace(indices=indices, guards=self.guards, positions=positions)
        return self.graph.node("read", node.dtype, moved, *(self.values[each] for each in positions))
