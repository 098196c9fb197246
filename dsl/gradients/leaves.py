"""The arrays, indexed values and scalars that go in and out of a kernel, each as a node over some axes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from lanewise.dsl import trees
from lanewise.dsl.dtypes import computed_as, kind
from lanewise.dsl.gradients.cotangents import in_order
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.tracing.operands import indexed, traced, whole
from lanewise.dsl.tracing.strides import C_ORDER, Strides
from lanewise.dsl.tracing.tensors import Labels, Tensor
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.dsl.tracing.values import Value, listed
from lanewise.ir.errors import InvalidType, InvalidValue


class Leaf(NamedTuple):
    """It is a whole array if it has `labels`."""

    term: Term
    axes: tuple[AxisVar, ...]
    labels: Labels | None
    strides: Strides = C_ORDER

    @staticmethod
    def of(thing: Any) -> Leaf:
        value = traced(thing)
        if isinstance(value, Value):
            return Leaf(value.term, in_order(value.free), None)
        return Leaf(value.at(value.places), value.dimensions, value.labels, value.strides)

    @property
    def is_float(self) -> bool:
        return kind(self.term.dtype) == "f"

    def holding(self, node: Node) -> Leaf:
        return self._replace(term=self.term._replace(node=node))

    def over(self, axes: Callable[[Iterable[AxisVar]], tuple[AxisVar, ...]]) -> Leaf:
        return self._replace(axes=axes(self.axes))

    def value(self) -> Value | Tensor:
        if self.labels is None:
            return Value(self.term, frozenset(self.axes))
        return Tensor.of_formula(self.term, self.axes, self.labels, self.strides)

    def cotangent(self, thing: Any, name: str, own_name: str) -> Node:
        """The thing, which must have this one's shape, as a node over its axes."""
        sizes, extents = active().sizes, [axis.extent for axis in self.axes]
        if self.labels is None and self.axes:
            value = indexed(thing, name)
            if extra := value.free.difference(self.axes):
                raise InvalidValue(f"{name} varies along {listed(extra)}, but {own_name} does not")
            return operand(value.term, computed_as(self.term.dtype))
        array = whole(thing, name)
        if len(array.extents) != len(extents) or not all(map(sizes.agree, array.extents, extents)):
            raise InvalidValue(
                f"{name} has shape {sizes.hinted(array.extents)}, but {own_name} has shape {sizes.hinted(extents)}; "
                "it needs one element for each of those"
            )
        return operand(array.at([axis.place for axis in self.axes]), computed_as(self.term.dtype))


def matched(tree: trees.Tree, thing: Any, name: str, own_name: str) -> list[tuple[str, Any]]:
    """For each leaf of the tree, that of the thing, with its name. A None stands for all below it."""
    if thing is None or tree is trees.NOTHING:
        return [(name, None)] * len(tree.names(""))
    given = trees.flatten(thing, name)[0]
    if tree.kind is None and given.kind is None:
        return [(name, thing)]
    if tree.is_mapping and given.is_mapping and set(tree.keys) == set(given.keys):
        items = [thing[key] for key in tree.keys]
    elif tree.kind and given.kind and not (tree.keys or given.keys) and len(tree.children) == len(given.children):
        items = trees.items_of(thing)
    else:
        raise InvalidType(f"{name} is {given.description}, but {own_name} is {tree.description}; it needs that form")
    parts = zip(tree.children, items, tree.labels)
    return [pair for child, item, label in parts for pair in matched(child, item, name + label, own_name + label)]


@contextmanager
def read_only(arguments: Sequence[tuple[str, Any]], function: str) -> Iterator[None]:
    """Refuses assignments to the arrays among the named arguments."""
    storages = {thing.storage: name for name, thing in reversed(arguments) if isinstance(thing, Tensor)}
    before = {storage: storage.refusal for storage in storages}
    for storage, name in storages.items():
        storage.refusal = (
            f"{function} assigns to its argument `{name}`, so it has no gradient; "
            "assign to a copy of the argument, and return that"
        )
    try:
        yield
    finally:
        for storage, refusal in before.items():
            storage.refusal = refusal
