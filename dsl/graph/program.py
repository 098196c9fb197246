"""A traced kernel: its plan, and all that the caller needs to run it."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.dsl.captures.guards import Captures
from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.recording import Graph
from lanewise.dsl.graph.statements import Access, Operation, Plan, Scope
from lanewise.dsl.graph.steps import Assertion, Check, Define, Enter
from lanewise.dsl.planning.aliasing import overlaps
from lanewise.dsl.planning.double_buffers import alternate_updates
from lanewise.dsl.planning.planner import Planner
from lanewise.dsl.planning.scratch import lay_out_scratch, name_scratch, separate_updates
from lanewise.dsl.trees import Tree
from lanewise.ir.arrays import float_bits
from lanewise.ir.caching import cached_property
from lanewise.ir.index import Index, Var
from lanewise.ir.signature import Array, Scalar, Signature, Size, Slot


class Source(NamedTuple):
    """What fills a slot.

    `kind` is "argument" (`key` is the name of the parameter, or of a leaf of it), "out", "result", "captured"
    (a position in `Program.captured`), or "extent" or "stride" (the slot of the array that has the `dimension`).
    """

    kind: str
    key: Any
    dimension: int | None = None


@dataclass(frozen=True, eq=False)
class Program:
    """`sources` and `buffers` run parallel to the signature's slots, and `errors` to its messages.

    The program serves only sizes for which all `conditions` are at least zero. No slot in `written` may overlap
    another in `used`, except that the (written, other) pairs of `in_place` may be the very same elements.
    """

    signature: Signature
    sources: tuple[Source, ...]
    results: tuple[int, ...]
    returns: Tree
    captured: tuple[Any, ...]
    conditions: tuple[Index, ...]
    errors: tuple[type[Exception], ...]
    written: frozenset[int]
    used: frozenset[int]
    in_place: tuple[tuple[int, int], ...]
    captures: Captures
    buffers: tuple[Buffer | None, ...]
    plan: Plan

    @property
    def name(self) -> str:
        return self.signature.name

    @cached_property
    def digest(self) -> str:
        """Equal for programs that lower to the same IR, source lines aside."""
        return _Fingerprint(self).hexdigest()


def array_of(buffer: Buffer) -> Array:
    flags = buffer.written, buffer.constant, buffer.bound, buffer.role == "result", buffer.unaliased
    return Array(buffer.name, buffer.type, *flags)


def assemble(
    name: str,
    graph: Graph,
    parameters: Sequence[Buffer | Scalar],
    results: Sequence[Buffer],
    returns: Tree,
    captures: Captures,
) -> Program:
    conditions = graph.sizes.conditions
    graph.checks[:0] = [Check(graph.test([guard]), *refusal) for guard, refusal in conditions.items()]
    plan = Planner(graph).plan()
    if not graph.overlapping:
        alternate_updates(plan, graph.sizes)
    separate_updates(plan, graph.overlapping)
    lay_out_scratch(plan)
    if plan.has_loops and not graph.overlapping:
        plan.registers = {buffer for buffer in plan.scratch if not buffer.type.shape}
    failures = dict.fromkeys(step.failure for step in graph.steps if isinstance(step, Assertion))

    declared = [*parameters, *(buffer for _, buffer in graph.captured.values()), *results]
    name_scratch(plan, (each.name for each in declared))
    origins = graph.sizes.origins
    numbers = {each: number for number, each in enumerate(declared, len(origins)) if isinstance(each, Buffer)}
    written, used, in_place = ([], [], []) if graph.overlapping else overlaps(plan, list(numbers))
    by_key: dict[Any, int] = {(buffer.role, buffer.key): number for buffer, number in numbers.items()}
    slots: list[Slot] = [Size(size.name, size, kind == "stride") for size, (kind, _) in origins.items()]
    sources = [Source(kind, by_key[key], dimension) for kind, (key, dimension) in origins.values()]
    for each in declared:
        slots.append(array_of(each) if isinstance(each, Buffer) else each)
        sources.append(Source(each.role, each.key) if isinstance(each, Buffer) else Source("argument", each.name))
    return Program(
        signature=Signature(name, tuple(slots), tuple(check.message for check in graph.checks), tuple(failures)),
        sources=tuple(sources),
        results=tuple(numbers[buffer] for buffer in results),
        returns=returns,
        captured=tuple(constant for constant, _ in graph.captured.values()),
        conditions=tuple(conditions),
        errors=tuple(check.error for check in graph.checks),
        written=frozenset(numbers[buffer] for buffer in written),
        used=frozenset(numbers[buffer] for buffer in used),
        in_place=tuple((numbers[target], numbers[other]) for target, other in in_place),
        captures=captures,
        buffers=(*[None] * len(origins), *(each if isinstance(each, Buffer) else None for each in declared)),
        plan=plan,
    )


class _Fingerprint:
    """Writes the program out with every variable, array and operation numbered in order of appearance."""

    def __init__(self, program: Program) -> None:
        self.numbers: dict[Any, int] = {}
        self.parts: list[Any] = [program.name]
        for slot, buffer in zip(program.signature.slots, program.buffers):
            if isinstance(slot, Size):
                self.parts.append((slot.name, slot.signed, self._number(slot.variable)))
            else:
                self.parts.append(slot if buffer is None else self._declaration(buffer))
        plan = program.plan
        self.parts += map(self._declaration, plan.scratch)
        self.parts.append(bool(plan.registers))
        self._scope(plan.prologue)
        self.parts += [(self._number(condition), message) for condition, message in plan.requirements]
        for statement in plan.statements:
            self._scope(statement.body)
            self.parts += [(self._access(store.target), self._number(store.value)) for store in statement.stores]
            if step := statement.step:
                self.parts += [type(step).__name__, *map(self._number, statement.values)]
            if isinstance(step, Define | Enter):
                variable = step.variable
                self.parts.append((variable.name, self._indices((variable.index, variable.first, variable.last))))
            elif isinstance(step, Assertion):
                self.parts.append(step.failure)

    def hexdigest(self) -> str:
        return hashlib.sha256(ascii(self.parts).encode()).hexdigest()

    def _number(self, thing: Var | Buffer | Operation) -> int:
        return self.numbers.setdefault(thing, len(self.numbers))

    def _indices(self, indices: Sequence[Index]) -> list[str]:
        return [index.format(lambda variable: f"v{self._number(variable)}") for index in indices]

    def _declaration(self, buffer: Buffer) -> Any:
        layout, flags = (
            buffer.type,
            (buffer.role == "result", buffer.written, buffer.constant, buffer.bound, buffer.unaliased),
        )
        sizes = self._indices((*layout.shape, *layout.strides))
        return self._number(buffer), buffer.name, layout.dtype, sizes, layout.blocks, flags

    def _access(self, access: Access) -> Any:
        positions = [self._indices((position.index, position.extent)) for position in access.positions]
        return self._number(access.buffer), self._indices(access.indices), self._indices(access.guards), positions

    def _scope(self, scope: Scope) -> None:
        self.parts.append([(axis.name, self._number(axis), self._indices([axis.extent])) for axis in scope.axes])
        for operation in scope.operations:
            detail = operation.detail
            match operation.kind:
                case "constant" if isinstance(detail, float):
                    detail = float_bits(detail)
                case "index":
                    detail = self._indices([detail])
                case "test":
                    detail = self._indices(detail)
                case "read":
                    detail = self._access(detail)
                case "reduce" | "fold":
                    self._scope(detail[1])
                    detail = detail[0]
            operands = [self._number(operand) for operand in operation.operands]
            self.parts.append((self._number(operation), operation.kind, operation.dtype, detail, operands))
        self.parts.append("end")
