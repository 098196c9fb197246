"""All that one run of a kernel's Python function records."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from lanewise.dsl import limits
from lanewise.dsl.graph.nodes import STOP, Buffer, Kind, Node, Read, Substitute, reachable
from lanewise.dsl.graph.sizes import Refusal, Sizes
from lanewise.dsl.graph.source import Line, assigned_name, current_line
from lanewise.dsl.graph.steps import Assertion, Check, Define, Enter, Leave, Step, Write
from lanewise.dsl.graph.variables import AxisVar, Body, DataVar, StepVar, stepped_in
from lanewise.ir.arrays import float_bits
from lanewise.ir.errors import CHECKED, InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Compound, Index, Var
from lanewise.ir.index.bounds import NEVER, always, larger, simplified
from lanewise.ir.signature import Failure

ACTIVE: ContextVar[Graph | None] = ContextVar("lanewise_graph", default=None)


def active() -> Graph:
    graph = ACTIVE.get()
    if graph is None:
        raise InvalidType("this works only inside a function decorated with @lw.kernel")
    return graph


class Graph:
    """Equal nodes are made once. If `overlapping`, a write to one argument may change any other."""

    def __init__(self, sizes: Sizes, overlapping: bool, boundary: FrameType) -> None:
        self.sizes, self.overlapping = sizes, overlapping
        self.boundary: FrameType | None = boundary
        self.steps: list[Step] = []
        self.body: Body | None = None  # Of the innermost loop that is being traced.
        self.checks: list[Check] = []
        self.arguments: list[Buffer] = []  # New arrays take their layouts from these.
        self.captured: dict[int, tuple[Any, Buffer]] = {}
        self.scopes: list[dict[str, Any]] = []  # The axes, by name, of each call in progress.
        self.shared_writes: list[int] = []
        self.last_line: Line | None = None
        self.names: dict[Node, str] = {}  # The user's variables, which scratch is named after.
        self.steady_loops: set[Hashable] = set()  # Those whose body records the same steps each time.
        self.argument_twins: list[Any] = []  # The `Storage.twins` that arguments share, if they overlap.
        self.tapes: Any = None  # The `Tapes` of gradients, once the kernel has taken one.
        self._has_variables = False
        self._boundary_time = 0  # After the last step that enters or leaves a loop.
        self._barriers: list[tuple[int, Body | None]] = [(0, None)]  # After each check that makes indices safe.
        self._done: dict[Hashable, tuple[Body | None, Any]] = {}
        sizes.assert_when_met = self._assert_guard
        self._nodes: dict[Hashable, Node] = {}
        self._count = 0
        self._dimensions: dict[tuple[int, Index], AxisVar] = {}

    def line(self) -> Line | None:
        self.last_line = current_line(self.boundary) or self.last_line
        return self.last_line

    def variable(self) -> str | None:
        """The user's name for what is being made."""
        return assigned_name(self.boundary)

    def node(self, kind: Kind, dtype: str, detail: Any, *operands: Node) -> Node:
        key = (kind, dtype, float_bits(detail) if isinstance(detail, float) else detail, operands)
        node = self._nodes.get(key)
        if node is None or (node.body and not node.body.is_open):
            if self._count >= limits.OPERATIONS:
                raise InvalidValue(
                    f"a kernel may have at most {limits.OPERATIONS:,} operations; "
                    "a Python loop is unrolled when traced, so loop with lw.range or reduce over an axis instead"
                )
            node = Node(kind, dtype, detail, operands, self._count, self.line())
            if self._has_variables:
                node.place(self._barriers[-1])
                _check_open(node.body)
            if operands and node.free and (name := self.variable()):
                self.names[node] = name
            self._nodes[key] = node
            self._count += 1
        return node

    def with_operands(self, node: Node, detail: Any, *operands: Node) -> Node:
        """A node that takes the place of another, after the trace."""
        if (detail, operands) == (node.detail, node.operands):
            return node
        new = Node(node.kind, node.dtype, detail, operands, self._count, node.line)
        new.invariant, new.since, new.body = node.invariant, node.since, node.body
        if node in self.names:
            self.names[new] = self.names[node]
        self._count += 1
        return new

    def constant(self, number: int | float, dtype: str) -> Node:
        return self.node("constant", dtype, number)

    def apply(self, function: str, dtype: str, *operands: Node) -> Node:
        return self.node("apply", dtype, function, *operands)

    @property
    def is_differentiating(self) -> bool:
        return bool(self.tapes and self.tapes.starts)

    def stop_gradient(self, value: Node, *instead: Node) -> Node:
        """The value, whose cotangent goes nowhere, or else to another node."""
        return self.apply(STOP, value.dtype, value, *instead) if self.is_differentiating else value

    def index(self, index: Index, dtype: str = "int64") -> Node:
        return self.node("index", dtype, checked_size(index)) if index.terms else self.constant(index.constant, dtype)

    def test(self, guards: Sequence[Index]) -> Node:
        guards = simplified(guards)
        if not guards or NEVER in guards:
            return self.constant(not guards, "bool")
        return self.node("test", "bool", guards)

    def read(self, buffer: Buffer, indices: Sequence[Index], guards: Sequence[Index] = ()) -> Node:
        read = Read(buffer, tuple(map(checked_size, indices)), tuple(guards), *self.now(buffer))
        return self.node("read", buffer.dtype, read)

    def now(self, buffer: Buffer) -> tuple[int, Body | None]:
        """The time and the loop of a read that is made now."""
        writes = self.writes_to(buffer)
        return (0, None) if buffer.constant else (max(writes[-1] + 1 if writes else 0, self._boundary_time), self.body)

    def substitute(self, body: Node, axes: Sequence[AxisVar], indices: Sequence[Index], padded: bool = False) -> Node:
        if all(index.variable is axis for axis, index in zip(axes, indices) if axis in body.free) and not padded:
            return body
        if body.kind in ("index", "test") and not padded:  # A view of np.arange stays an index.
            places: dict[Var, Index] = dict(zip(axes, indices))
            if body.kind == "index":
                return self.index(body.detail.substitute(places), body.dtype)
            return self.test([guard.substitute(places) for guard in body.detail])
        if body.kind == "substitute" and not (padded or body.detail.padded):
            # Copies of copies compose at once, so an index that outgrows its limit is refused at its own line.
            outer: dict[Var, Index] = dict(zip(axes, indices))
            composed = [index.substitute(outer) for index in body.detail.indices]
            return self.substitute(body.operands[0], body.detail.axes, composed)
        detail = Substitute(tuple(axes), tuple(map(checked_size, indices)), padded)
        return self.node("substitute", body.dtype, detail, body) if body.free else body

    def dimensions(self, shape: Sequence[Index]) -> tuple[AxisVar, ...]:
        """The axes of a whole array. Arrays that broadcast together share them, so operators rename nothing."""
        check_rank(len(shape))
        axes = []
        for position, extent in enumerate(shape, -len(shape)):
            if (position, extent) not in self._dimensions:
                self._dimensions[position, extent] = AxisVar(f"d{-position}", extent, position)
            axes.append(self._dimensions[position, extent])
        return tuple(axes)

    def writes_to(self, buffer: Buffer) -> list[int]:
        """The numbers of the steps that may change the buffer."""
        return self.shared_writes if self.overlapping and buffer.role in ("argument", "out") else buffer.writes

    def _add(self, step: Step, *indices: Index) -> None:
        if len(self.steps) >= limits.STATEMENTS:
            raise InvalidValue(
                f"a kernel may have at most {limits.STATEMENTS:,} assignments, checks and results; "
                "a Python loop is unrolled when traced, so loop with lw.range or index with an axis instead"
            )
        for body in (*(node.body for node in step.values), *(variable.body for variable in stepped_in(indices))):
            _check_open(body)
        self.steps.append(step)

    def write(
        self,
        buffer: Buffer,
        axes: Sequence[AxisVar],
        names: Sequence[str],
        indices: Sequence[Index],
        value: Node,
        deferred: bool = False,
    ) -> None:
        buffer.written = True
        extents = [axis.extent for axis in axes]
        self.sizes.label(names, extents)
        if ZERO not in extents:
            write = Write((value,), self.line(), buffer, tuple(axes), tuple(names), tuple(indices), deferred)
            self._add(write, *indices, *extents)
            self.writes_to(buffer).append(len(self.steps) - 1)

    def check(self, condition: Node, message: str, error: type[Exception] = InvalidValue) -> None:
        """Tested on entry if it can be, and otherwise when it is met."""
        check = Check(condition, message, error)
        if self.body or not is_known_at_entry(condition):
            self.assertion(condition, message, error)
        elif check not in self.checks:
            self.checks.append(check)

    def assertion(self, condition: Node, message: str, error: type[Exception], culprit: Node | None = None) -> None:
        """The int64 `culprit` replaces `{}` in the message."""
        name = next(name for name, known in reversed(CHECKED.items()) if issubclass(error, known))
        failure = Failure(name, message if culprit else message.replace("{}", "{ }"))
        values = (condition, culprit) if culprit else (condition,)
        if not (condition.kind == "constant" and condition.detail):
            self.once((values, failure), lambda: self._add(Assertion(values, self.line(), failure)))

    def _assert_guard(self, guard: Index, refusal: Refusal) -> None:
        def add() -> None:
            self.assertion(self.test([guard]), *refusal)
            self._barriers.append((len(self.steps), self.body))

        self.once(guard, add)

    def once(self, key: Hashable, record: Callable[[], Any]) -> Any:
        """Calls `record`, unless the steps of an earlier call with this key are sure to have run."""
        if key not in self._done or ((body := self._done[key][0]) and not body.is_open):
            self._done[key] = self.body, record()
        return self._done[key][1]

    def define(self, value: Node, first: Index, last: Index) -> Index:
        """An int64 scalar as an index, clamped to a range."""

        def add() -> Index:
            self._has_variables = True
            variable = DataVar("p", first, larger(last, first), len(self.steps) + 1, self.body)
            self._add(Define((value,), self.line(), variable), first, last)
            return variable.index

        return self.once((value, first, last), add)

    def enter(self, name: str, start: Index, stop: Index) -> StepVar:
        self._has_variables = True
        self.body = Body(len(self.steps), self.body)
        variable = StepVar(name, start, stop - 1, len(self.steps) + 1, self.body)
        self._add(Enter((), self.line(), variable), start, stop)
        self._boundary_time = len(self.steps)
        return variable

    def leave(self) -> None:
        if self.tapes:
            self.tapes.record()
        self._add(Leave((), self.last_line))
        self._close()

    def rewind(self) -> None:
        """Leaves the innermost loop, and forgets its steps."""
        assert self.body is not None
        time = self.body.start
        for step in reversed(self.steps[time:]):
            if isinstance(step, Write):
                self.writes_to(step.buffer).pop()
        del self.steps[time:]
        self._close()

    def _close(self) -> None:
        assert self.body is not None
        while self._barriers[-1][1] is self.body:
            self._barriers.pop()
        self.body.is_open = False
        self.body, self._boundary_time = self.body.parent, len(self.steps)


def _check_open(body: Body | None) -> None:
    if body and not body.is_open:
        raise InvalidValue(
            "this value comes from one step of a lw.range that has ended; "
            "to keep it, assign it to a variable or an array that exists before the loop"
        )


def runs_differently() -> InvalidValue:
    return InvalidValue(
        "the body of a lw.range is traced once, but this one does something else each time that it runs, as "
        "an iterator or a random number makes it; index an array with the loop's variable, or use range"
    )


def is_known_at_entry(node: Node) -> bool:
    """A 0-d array counts as a scalar, until the kernel assigns to it."""

    def is_known(each: Node) -> bool:
        if each.kind == "read":
            return not each.detail.indices and not each.detail.time
        return each.kind not in ("reduce", "fold", "substitute")

    return node.invariant or (not node.since and not node.free and all(map(is_known, reachable([node]))))


def range_guards(indices: Sequence[Index], shape: Sequence[Index]) -> tuple[Index, ...]:
    """What must hold for the indices to lie inside the shape, less what always does."""
    guards = (guard for index, extent in zip(indices, shape) for guard in (index, extent - 1 - index))
    return simplified(guard for guard in guards if not always(guard))


def check_rank(rank: int) -> None:
    if rank > limits.RANK:
        raise InvalidValue(f"an array may have at most {limits.RANK} dimensions, not {rank}")


def checked_size(index: Index) -> Index:
    pending, terms = [index], 0
    while pending:
        atoms = pending.pop().terms
        terms += len(atoms)
        if terms > limits.INDEX_TERMS:
            raise InvalidValue(f"an index expression may have at most {limits.INDEX_TERMS} terms")
        for atom in atoms:
            if isinstance(atom, Compound):
                pending += (atom.left, atom.right)
    return index
