"""Traces a loop's body until it is known which variables it carries, and in what form.

The first tracing sees the values from before the loop. Each variable that it rebinds is then replaced by a read of
scratch, the steps are forgotten, and Python's own `for` runs the body again. A last tracing must record the same
steps as the one before it: if not, the body has state that no variable shows, such as an iterator.

If a variable starts in another form than a step leaves it in, as `total = 0` does before arrays are added to it, the
first step is peeled: it runs as plain code, ahead of the loop.

A Python number that only takes a NumPy type, as `total = 0` does from scalars, is converted before the loop if a
tracing with the number itself shows that to change nothing. Otherwise the first step is split off, as a loop of its own
that runs once or not at all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from types import FrameType
from typing import Any, cast

from lanewise.dsl import limits
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import active, runs_differently
from lanewise.dsl.graph.steps import Write
from lanewise.dsl.graph.variables import StepVar, stepped_in
from lanewise.dsl.loops.carried import (
    ArrayCarrier,
    Rotation,
    ScalarCarrier,
    ScalarForm,
    Uncarriable,
    as_traced,
    check_never_wraps,
    check_same_form,
    follows_steps,
    refusal,
    sharing_message,
)
from lanewise.dsl.loops.outlines import outline
from lanewise.dsl.loops.places import ABSENT, Place, Places
from lanewise.dsl.loops.statement import ForStatement
from lanewise.dsl.numpy.subscripts.assignment import in_memory
from lanewise.dsl.tracing.operands import whole
from lanewise.dsl.tracing.tensors import Storage, Tensor
from lanewise.dsl.tracing.traced import Unusable
from lanewise.dsl.tracing.values import Axis, Value, as_extent
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index
from lanewise.ir.index.bounds import always, larger


class LoopBody:
    """`counter` runs from `start` to `stop - 1`. A loop that `is_first_step` has at most one."""

    def __init__(
        self,
        frame: FrameType,
        statement: ForStatement,
        start: Index,
        stop: Index,
        may_peel: bool,
        is_first_step: bool = False,
    ) -> None:
        self.graph, self.statement, self.start, self.stop = active(), statement, start, stop
        self.places, self.may_peel, self.peels = Places(frame), may_peel, False
        self.is_first_step, self.splits = is_first_step, False
        self.first_step: Hashable = None  # The outline of a step that sees the Python numbers as they are.
        self.unsettled: str | None = None  # How a variable that the body reads changes its form.
        self.initial: dict[Place, Any] = {}
        self.forms: dict[Place, ScalarForm] = {}
        self.arrays: dict[Place, ArrayCarrier] = {}
        self.rotations: dict[tuple[Place, ...], Rotation] = {}
        self.unusable: dict[Place, Unusable] = {}
        self.recorded: Hashable = None
        self.tracings = 0

    def begin(self) -> StepVar:
        self.tracings += 1
        if self.tracings > limits.LOOP_TRACINGS:
            raise InvalidValue("the variables that this lw.range rebinds change their type or axes in every step")
        self.forms = {p: form for p, form in self.forms.items() if isinstance(as_traced(self.initial[p]), Value)}
        self.scalars = {place: ScalarCarrier(form) for place, form in self.forms.items()}
        firsts = {place: cast(Value, as_traced(self.initial[place])) for place in self.scalars}
        converted = {place: scalar.put(firsts[place]) for place, scalar in self.scalars.items()}
        for carrier in self._carriers():
            carrier.prepare()
        self.counter = self.graph.enter(self.statement.variable, self.start, self.stop)
        assert self.counter.body is not None
        self.counter.body.older = self.places.reached
        steps = self.counter.index - self.start
        self.given: dict[Place, Any] = {place: scalar.get() for place, scalar in self.scalars.items()}
        retyped = [place for place in firsts if firsts[place].term.typing != self.given[place].term.typing]
        self.converted = {self.given[place].term.node: converted[place] for place in retyped}
        if self.is_first_step or self.first_step is None:
            self.given |= {place: self.initial[place] for place in retyped}
        self.given |= {place: array.take(steps) for place, array in self.arrays.items()}
        for places, rotation in self.rotations.items():
            self.given |= zip(places, rotation.take(steps))
        for array in self.arrays.values():
            array.link(refusal(array.name))
        for place, value in (self.given | self.unusable).items():
            place.bind(value)
        self.at_start = self.places.snapshot()
        return self.counter

    def end(self) -> bool:
        """Whether the loop is done. If not, the body must be traced again."""
        body = self.counter.body
        assert body is not None
        if self.graph.body is not body:
            raise left_early()
        changes = list(self.places.changes(self.at_start))
        self.initial |= {place: before for place, before, _ in changes if _has_value(before)}
        finals, written = self.given | {place: now for place, _, now in changes}, None
        if self._learn(finals) or body.touched:
            written = self._assigned_then_rebound(finals) if self.tracings == 1 else None
            self.recorded = self.first_step = None
        else:
            afterwards = self._hand_on(finals)
            if self._suits_the_first_step(body.start) and self._repeats(body.start):
                self.graph.leave()
                self._unlink()
                self._finish(afterwards)
                return True
        self.graph.rewind()
        self._unlink()
        for storage, (axes, formula) in body.touched.items():
            storage.axes, storage.formula, storage.buffer = axes, formula, None
            in_memory(storage)
        self.places.restore(_unbound)
        self._forget_axes()
        reason = self.unsettled or written
        self.peels = reason is not None and self.may_peel and self._has_a_step(reason)
        if self.unsettled and not self.peels:
            raise InvalidType(self.unsettled)
        return False

    def _assigned_then_rebound(self, finals: dict[Place, Any]) -> str | None:
        """Only the first step of `x[0] = 0; x = f(x)` assigns to the argument `x`."""
        assert self.counter.body is not None
        for place, array in self.arrays.items():
            first, last = array.initial, whole(finals[place], "a loop")
            if first.storage.is_passed and first.is_whole and not last.storage.is_passed and self._is_read_first(place):
                writes = self.graph.steps[self.counter.body.start :]
                if any(isinstance(step, Write) and step.buffer is first.storage.buffer for step in writes):
                    return sharing_message(place.name)
        return None

    def _has_a_step(self, otherwise: str) -> bool:
        """A length that each call fixes is checked. One that changes with an outer loop must be proved."""
        sizes, guard = self.graph.sizes, self.stop - self.start - 1
        if any(variable.body for variable in stepped_in([guard])):
            return sizes.proves(guard)
        return sizes.holds(guard, (f"{otherwise}, or run at least one step", InvalidValue))

    def _carriers(self) -> list[ArrayCarrier | Rotation]:
        return [*self.arrays.values(), *self.rotations.values()]

    def _unlink(self) -> None:
        for carrier in self._carriers():
            while carrier.links:
                carrier.links.pop().unlink()

    def _learn(self, finals: dict[Place, Any]) -> bool:
        """Whether the finals show something new about what is carried."""
        known = self._knowledge()
        self._find_rotations(finals)
        for place, final in finals.items():
            if place in self.initial and place not in self.unusable and not self._rotates(place):
                try:
                    self._learn_form(place, self.initial[place], final)
                except Uncarriable as change:
                    self._give_up(place, str(change))
        self._find_sharers(finals)
        return known != self._knowledge()

    def _knowledge(self) -> Any:
        sharers = {place: len(array.sharers) for place, array in self.arrays.items()}
        return dict(self.forms), sharers, len(self.rotations), len(self.unusable)

    def _rotates(self, place: Place) -> bool:
        return any(place in places for places in self.rotations)

    def _learn_form(self, place: Place, initial: Any, final: Any) -> None:
        if initial is None:
            raise Uncarriable("is None at first")
        if not _has_value(final):
            raise Uncarriable("has no value in some steps")
        first, last = as_traced(initial), as_traced(final)
        if isinstance(first, Value) and isinstance(last, Tensor) and not last.extents:
            last = Value(last.at(()))
        if isinstance(first, Value) and isinstance(last, Value):
            if last.term.weak and not first.term.weak and first.term.dtype != "bool":
                raise Uncarriable(f"changes from {first.term.dtype} to a Python number")
            self.forms[place] = self.forms.get(place, ScalarForm.of(first)).widened(last)
            check_never_wraps(first, self.forms[place])
        elif isinstance(first, Value) or (isinstance(last, Value) and last.free):
            raise Uncarriable("changes between a scalar or indexed value and an array")
        else:
            check_same_form(first, whole(last, "a loop"))
            self.arrays.setdefault(place, ArrayCarrier(place.name, first))

    def _give_up(self, place: Place, change: str) -> None:
        """The body may still assign to it before it reads it."""
        self.forms.pop(place, None)
        self.arrays.pop(place, None)
        self.unusable[place] = Unusable(
            f"a lw.range cannot carry {place.name} from one step to the next, because it {change}; "
            "give it a first value of the type and shape that the loop gives it"
        )
        if self._is_read_first(place):
            self.unsettled = self.unsettled or self.unusable[place].reason

    def _is_read_first(self, place: Place) -> bool:
        """`Unusable` refuses any other use of the variable, but cannot see an `is None`."""
        code, is_local = self.statement.code, place.holder is self.places.locals
        if is_local and self.statement.body_reads(str(place.key)):
            return True
        is_hidden = not is_local or place.key in code.co_cellvars + code.co_freevars
        return is_hidden and (
            self.initial[place] is None or (self.may_peel and isinstance(self.initial[place], int | float))
        )

    def _find_rotations(self, finals: dict[Place, Any]) -> None:
        for places in self.rotations:
            if any(finals[one] is not self.given[other] for one, other in zip(places, places[1:] + places[:1])):
                raise InvalidValue(f"the steps of this lw.range trade {places[0].name} in different ways")
        if self.tracings > 1:
            return
        holders = {id(value): place for place, value in self.initial.items() if isinstance(value, Tensor)}
        for first in holders.values():
            cycle = [first]
            while (following := holders.get(id(finals[cycle[-1]]))) and following not in cycle:
                cycle.append(following)
            arrays = [self.initial[place] for place in cycle]
            if following == first and len(cycle) > 1 and not self._rotates(first) and Rotation.suits(arrays):
                try:
                    for array in arrays[1:]:
                        check_same_form(arrays[0], array)
                except Uncarriable:
                    continue
                self.rotations[tuple(cycle)] = Rotation(first.name, arrays)

    def _find_sharers(self, finals: dict[Place, Any]) -> None:
        assert self.counter.body is not None
        owners = {array.storage: array for place, array in self.arrays.items() if place in self.given}
        rotating = {rotation.storage: rotation for rotation in self.rotations.values() if self.tracings > 1}
        taken: dict[Storage, ArrayCarrier] = {}
        for place, array in self.arrays.items():
            if place not in self.given or not isinstance(final := finals[place], Tensor):
                continue
            for storage in final.storage.originals(limit=owners.keys() | rotating.keys()):
                if (earlier := taken.setdefault(storage, array)) is not array:
                    array.sharers[earlier] = None
                if storage in owners:
                    array.sharers |= {owners[storage].initial.storage: None, **owners[storage].sharers}
                    array.sharers.pop(array, None)
                elif storage in rotating:
                    array.sharers |= dict.fromkeys(each.storage for each in rotating[storage].initial)
                elif storage.born <= self.counter.body.start:
                    array.sharers[storage] = None

    def _hand_on(self, finals: dict[Place, Any]) -> dict[Place, Callable[[], Any]]:
        """Ends the step. Gives, for each variable that is not carried, what it will hold after the loop."""
        afterwards = {place: self._last(place, final) for place, final in finals.items() if place not in self.given}
        lasts = {place: as_traced(finals[place]) for place in self.scalars}
        lasts = {place: last if isinstance(last, Value) else Value(last.at(())) for place, last in lasts.items()}
        for place, array in self.arrays.items():
            array.put(whole(finals[place], "a loop"), self.counter.index - self.start)
        for place, scalar in self.scalars.items():
            scalar.put(lasts[place])  # type: ignore[arg-type]
        return {place: last for place, last in afterwards.items() if finals[place] is not ABSENT}

    def _last(self, place: Place, final: Any) -> Callable[[], Any]:
        unusable = partial(_unbound, place)
        if always(self.stop - self.start - 1):
            return self._kept(final, unusable)
        if place.holder is not self.places.locals or not self.statement.is_read_afterwards(str(place.key)):
            return unusable
        kept = self._kept(final, unusable)

        def checked() -> Any:
            self._require_a_step(f"{place.name} has no value after a lw.range of no steps; give it one before the loop")
            return kept()

        return unusable if kept is unusable else checked

    def _kept(self, final: Any, unusable: Callable[[], Any]) -> Callable[[], Any]:
        if type(final) is tuple:
            lasts = [self._kept(item, unusable) for item in final]
            return lambda: tuple(last() for last in lasts)
        if isinstance(final, Tensor):
            if follows_steps((*final.extents, *final.indices)):
                return unusable
            if (formula := final.storage.formula) and formula.body is self.counter.body:
                if follows_steps([axis.extent for axis in final.storage.axes]):
                    return unusable
                in_memory(final.storage)
        elif isinstance(final, Value) and final.term.node.body is self.counter.body:
            index = final.extent_expression
            if index is not None and final.term.weak and not follows_steps([last := self._in_last_step(index)]):
                return partial(as_extent, last)
            if follows_steps([axis.extent for axis in final.free]):
                return unusable
            scalar = ScalarCarrier(ScalarForm.of(final))
            scalar.put(final)
            return scalar.get
        return lambda: final

    def _in_last_step(self, index: Index) -> Index:
        return index.substitute({self.counter: self.stop - 1})

    def _outline(self, start: int, known: dict[Node, Node]) -> Hashable:
        return outline(self.graph.steps[start:], [scalar.buffer for scalar in self.scalars.values()], known)

    def _suits_the_first_step(self, start: int) -> bool:
        """Whether this tracing is known to compute what the first step does with its Python numbers."""
        if self.is_first_step or not self.converted:
            return True
        if self.first_step is None:
            self.first_step = self._outline(start, {})
            return False
        self.splits = self.first_step != self._outline(start, self.converted)
        return not self.splits

    def _repeats(self, start: int) -> bool:
        """Whether the body is known to record the same steps each time."""
        assert self.counter.body is not None
        is_outermost = self.counter.body.parent is None
        if not is_outermost and self.statement in self.graph.steady_loops:
            return True  # Or else each level of a nest would multiply the tracings.
        earlier, self.recorded = self.recorded, self._outline(start, {})
        if earlier is None:
            return False
        if earlier != self.recorded:
            raise runs_differently()
        self.graph.steady_loops.add(self.statement)
        return True

    def _finish(self, afterwards: dict[Place, Callable[[], Any]]) -> None:
        self._forget_axes()
        steps = larger(self.stop - self.start, ZERO)
        values = {place: last() for place, last in afterwards.items()}
        values |= {place: scalar.get() for place, scalar in self.scalars.items()}
        for places, rotation in self.rotations.items():
            values |= zip(places, rotation.finish(steps))
        values |= {place: array.take(steps) for place, array in self.arrays.items()}
        for array in self.arrays.values():
            needs_a_step = partial(self._require_a_step, sharing_message(array.name))
            array.link(None if always(steps - 1) else needs_a_step)
        for place, value in values.items():
            place.bind(value)

    def _require_a_step(self, message: str) -> None:
        if not self.graph.sizes.holds(self.stop - self.start - 1, (message, InvalidValue)):
            raise InvalidValue(message)

    def _forget_axes(self) -> None:
        """Those whose extents followed the loop, so that their names are free again."""
        axes: dict[str, Axis] = self.graph.scopes[-1]
        for name, axis in list(axes.items()):
            if any(each.body and not each.body.is_open for each in stepped_in([axis.variable.extent])):
                del axes[name]


def _has_value(thing: Any) -> bool:
    return thing is not ABSENT and not isinstance(thing, Unusable)


def _unbound(place: Place) -> Unusable:
    return Unusable(f"{place.name} has no value of one type and shape in this lw.range; give it one before the loop")


def left_early() -> InvalidValue:
    return InvalidValue(
        "a lw.range runs all of its steps, so `break`, `return` or an exception cannot leave it; "
        "keep a flag and use np.where, or give the loop a bound that it computes"
    )
