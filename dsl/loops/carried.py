"""How a loop hands a variable from one step to the next: through scratch, in a form that every step shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import common_type, computed_as, integer_range, kind
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import AxisVar, longest, stepped_in
from lanewise.dsl.numpy.subscripts.assignment import assign
from lanewise.dsl.planning.collisions import may_meet
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.dsl.tracing.operands import indexed, traced, whole
from lanewise.dsl.tracing.tensors import Shape, Storage, Tensor, Twins
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.dsl.tracing.values import LoneAxis, Value
from lanewise.ir.arrays import ArrayType
from lanewise.ir.errors import InvalidType
from lanewise.ir.index import Index

CARRIED = "carried"  # The name of each carrier's scratch.


class Uncarriable(Exception):
    """Says how the variable changes."""


def as_traced(thing: Any) -> Value | Tensor:
    """A computed 0-d array is as good as a scalar."""
    if not isinstance(thing, Value | Tensor | LoneAxis | Capturable | int | float | np.number | np.bool_):
        raise Uncarriable(f"holds a {type(thing).__name__}")
    value = traced(thing)
    is_scalar = isinstance(value, Tensor) and not value.extents and value.storage.buffer is None
    return indexed(value, "a loop") if is_scalar else value


def follows_steps(extents: Sequence[Index]) -> bool:
    return any(variable.body is active().body for variable in stepped_in(extents))


@dataclass(frozen=True)
class ScalarForm:
    """That of a scalar, or of an indexed value."""

    dtype: str
    weak: bool
    axes: tuple[AxisVar, ...]

    @staticmethod
    def of(value: Value) -> ScalarForm:
        return ScalarForm(*value.term.typing, tuple(sorted(value.free, key=lambda axis: axis.serial)))

    def widened(self, value: Value) -> ScalarForm:
        """A Python number may take the type that it meets."""
        typings = ((self.dtype, self.weak), value.term.typing)
        dtype = common_type(typings)
        if any(own != dtype and not weak for own, weak in typings):
            raise Uncarriable(f"changes from {self.dtype} to {value.term.dtype}")
        if follows_steps([axis.extent for axis in value.free]):
            raise Uncarriable("has an axis whose extent follows the loop")
        axes = sorted(value.free.union(self.axes), key=lambda axis: axis.serial)
        return ScalarForm(dtype, self.weak and value.term.weak, tuple(axes))


def check_never_wraps(first: Value, form: ScalarForm) -> None:
    """After a loop of no steps the variable is still its Python integer, so the carrier must hold that."""
    if not first.term.weak or kind(form.dtype) not in "iu" or form.dtype == "int64":
        return
    low, high = integer_range(form.dtype)
    if first.term.number is None or not low <= first.term.number <= high:
        raise Uncarriable(f"changes from a Python integer to {form.dtype}")


class ScalarCarrier:
    def __init__(self, form: ScalarForm) -> None:
        self.form, self.places = form, [axis.place for axis in form.axes]
        buffer = Buffer(CARRIED, "scratch", computed_as(form.dtype))
        self.buffer = lay_out(buffer, [axis.extent for axis in form.axes], ())

    def put(self, value: Value) -> Node:
        """Gives the value in the carrier's form."""
        axes = self.form.axes
        node = operand(value.term, self.form.dtype)
        active().write(self.buffer, axes, [axis.name for axis in axes], self.places, node)
        return node

    def get(self) -> Value:
        term = Term(active().read(self.buffer, self.places), self.form.dtype, self.form.weak)
        return Value(term, frozenset(self.form.axes))


def check_same_form(first: Tensor, last: Tensor) -> None:
    sizes = first.graph.sizes
    if first.storage.dtype != last.storage.dtype:
        raise Uncarriable(f"changes from {first.storage.dtype} to {last.storage.dtype}")
    if (
        len(first.extents) != len(last.extents)
        or follows_steps(last.extents)
        or not all(map(sizes.agree, first.extents, last.extents))
    ):
        raise Uncarriable(f"changes from the shape {sizes.hinted(first.extents)} to {sizes.hinted(last.extents)}")


class Ring:
    """Several arrays of one form in one piece of scratch. A step chooses among them by its number, and copies none."""

    def __init__(self, model: Tensor, count: int, held_as: str) -> None:
        self.model, self.count = model, count
        self.shape: Shape = (Index.of(count), *model.extents)
        order = lay_out(Buffer("", "scratch", held_as), model.extents, model.graph.arguments).order
        self.buffer = Buffer(CARRIED, "scratch", held_as, order=(0, *(d + 1 for d in order)))
        self.buffer.type = ArrayType.dense(held_as, list(map(longest, self.shape)), self.buffer.order)

    def storage(self) -> Storage:
        return Storage(self.model.storage.dtype, active().dimensions(self.shape), self.buffer)

    def turn(self, position: int, steps: Index) -> Index:
        # In this form, it is plain that two positions differ.
        return 1 - steps % 2 if (position, self.count) == (1, 2) else (steps + position) % self.count

    def view(self, storage: Storage, turn: Index) -> Tensor:
        model = self.model
        return Tensor(storage, model.extents, (turn, *model.places), model.labels, strides=model.strides)

    def put(self, turn: Index, node: Node, deferred: bool = False) -> None:
        model = self.model
        active().write(self.buffer, model.dimensions, model.names, (turn, *model.places), node, deferred)

    def fill(self, position: int, initial: Tensor) -> None:
        doubts, initial.storage.doubts = initial.storage.doubts, {}  # They pass to the ring's readers.
        self.put(Index.of(position), self.element(initial))
        initial.storage.doubts = doubts

    def element(self, array: Tensor) -> Node:
        term = array.at(self.model.places)
        return term.node if term.node.dtype == self.buffer.dtype else operand(term, self.buffer.dtype)


def refusal(name: str) -> Callable[[], None]:
    return partial(_refuse, name)


def _refuse(name: str) -> None:
    raise InvalidType(sharing_message(name))


def sharing_message(name: str) -> str:
    return (
        f"a lw.range rebinds {name}, which can share memory with another array, and one of the two is assigned to; "
        f"give {name} an array of its own with .copy()"
    )


class ArrayCarrier:
    """Each step reads one half of a ring and writes the other. `sharers` are what a later step's array can view."""

    def __init__(self, name: str, initial: Any) -> None:
        self.name, self.initial = name, whole(initial, "a loop")
        self.sharers: dict[Storage | ArrayCarrier, None] = {}
        self.storage, self.doubts = self.initial.storage, dict(self.initial.storage.doubts)
        self.links: list[Twins] = []

    def prepare(self) -> None:
        self.ring = Ring(self.initial, 2, computed_as(self.initial.storage.dtype))
        self.ring.fill(0, self.initial)

    def take(self, steps: Index) -> Tensor:
        self.storage = self.ring.storage()
        return self.ring.view(self.storage, self.ring.turn(0, steps))

    def put(self, final: Tensor, steps: Index) -> None:
        self.ring.put(self.ring.turn(1, steps), self.ring.element(final), deferred=True)

    def link(self, refuse_if_first: Callable[[], None] | None) -> None:
        """`refuse_if_first` is for the array that it starts as, if it can still be that one."""
        if self.doubts and refuse_if_first:
            self.storage.doubts[refuse_if_first] = None
        others = [sharer.storage if isinstance(sharer, ArrayCarrier) else sharer for sharer in self.sharers]
        self.links = [Twins(self.storage, other, refusal(self.name)) for other in others]
        self.links += [Twins(self.storage, self.initial.storage, refuse_if_first)] if refuse_if_first else []
        for twins in self.links:
            twins.link()


class Rotation:
    """Variables that only trade arrays, as in `a, b = b, a`: each takes that of the next."""

    def __init__(self, name: str, initial: Sequence[Tensor]) -> None:
        self.name, self.initial = name, initial
        self.doubts = {array.storage: dict(array.storage.doubts) for array in initial}
        self.links: list[Twins] = []

    @staticmethod
    def suits(arrays: Sequence[Tensor]) -> bool:
        first = arrays[0]
        apart = all(
            one.storage is not other.storage or not may_meet(one.indices, other.indices)
            for position, one in enumerate(arrays)
            for other in arrays[:position]
        )
        passed = sum(array.storage.is_passed for array in arrays)
        alike = all(array.held_as == first.held_as for array in arrays)
        return apart and alike and not (first.graph.overlapping and passed > 1)

    def prepare(self) -> None:
        self.ring = Ring(self.initial[0], len(self.initial), self.initial[0].held_as)
        for position, array in enumerate(self.initial):
            self.ring.fill(position, array)

    def take(self, steps: Index, copies_back: bool = True) -> list[Tensor]:
        self.storage = self.ring.storage()
        self.storage.doubts = {doubt: None for doubts in self.doubts.values() for doubt in doubts}
        self.links = [Twins(self.storage, each.storage, refusal(self.name), copies_back) for each in self.initial]
        for twins in self.links:
            twins.link()
        return [self.ring.view(self.storage, self.ring.turn(position, steps)) for position in range(self.ring.count)]

    def finish(self, steps: Index) -> list[Tensor]:
        """The arrays get their contents back, and each variable the one that it ends with."""
        count = self.ring.count
        is_written = len(self.ring.buffer.writes) > count  # An assignment to an empty slice writes nothing.
        for position, array in enumerate(self.initial):
            array.storage.doubts = dict(self.doubts[array.storage])
            if is_written:
                assign(array, self.ring.view(self.storage, Index.of(position)))
        if steps.static is None:
            return self.take(steps, copies_back=False)
        return [self.initial[(position + steps.static) % count] for position in range(count)]
