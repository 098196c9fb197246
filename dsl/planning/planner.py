"""Decides where each node is computed: inside the loops that use it, or once, into scratch.

A first sweep goes from users to operands and collects each node's contexts: the places that need it, each with
the indices that its axes take there. A node that is dear and would be computed more than once for each element,
or whose inputs are overwritten before it is used, is stored instead and so has one context: the first
loop that needs it, if that visits each of its elements once, and otherwise a loop of its own. So is a math function
or float sum that might be computed twice for any element, since two loops may round it differently.
A dear node is also stored before a sequential loop that does not change it.
A second sweep goes from operands to users and makes one operation for each node and context.
"""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanewise.dsl import limits
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import Graph, checked_size, range_guards
from lanewise.dsl.graph.statements import Access, Operation, Plan, Requirement, Scope, Statement, Store
from lanewise.dsl.graph.steps import Assertion, Step, Write
from lanewise.dsl.graph.variables import AxisVar, axes_in
from lanewise.dsl.planning.collisions import may_meet, may_repeat
from lanewise.dsl.planning.costs import CHEAP, WIDENING, decodes, facts_of, is_approximate, points
from lanewise.dsl.planning.timeline import Timeline
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index, Var
from lanewise.ir.index.bounds import simplified

_MOST_COPIES = 32  # Of a cheap value's code.
_MOST_DEAR_COPIES = 4
_DEEPEST_REDUCTION = 4
_MOST_SIBLINGS = 16
_MOST_PIECES = 64
_FARTHEST_SHARED_WORK = 256  # Keeps planning linear. Work beyond it is stored, so it is still done once.


class Binding(NamedTuple):
    """The index that an axis takes. It lies in the axis's range only where the guards hold."""

    place: Index
    guards: tuple[Index, ...] = ()


class Context:
    """A place that needs a value, and the binding there of each of the value's free axes."""

    __slots__ = ("bindings", "indices", "scope")

    def __init__(self, scope: Scope, bindings: dict[AxisVar, Binding]) -> None:
        self.scope, self.bindings = scope, bindings
        self.indices: dict[Var, Index] = {axis: binding.place for axis, binding in bindings.items()}

    def resolve(self, indices: Iterable[Index]) -> tuple[Index, ...]:
        return tuple(index.substitute(self.indices) for index in indices)

    def guards(self, axes: Iterable[AxisVar]) -> tuple[Index, ...]:
        bindings = (self.bindings[axis] for axis in sorted(axes, key=lambda axis: axis.serial))
        return simplified(guard for binding in bindings for guard in binding.guards)


@dataclass(eq=False)
class Loop:
    """A statement being planned, which runs just before the kernel's step number `time`."""

    statement: Statement
    time: float
    rank: float  # Orders the loops of one time.
    outputs: list[tuple[Access, Node, Context, Any]] = field(default_factory=list)
    needs: list[tuple[Node, Context]] = field(default_factory=list)  # Of a step that is no write.

    @property
    def order(self) -> tuple[float, float]:
        return self.time, self.rank


class Planner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.timeline = Timeline(graph)
        self.nodes, self.facts = self.timeline.nodes, facts_of(self.timeline)
        self.prologue = Scope((), None)
        self.entry = Context(self.prologue, {})
        self.loops: dict[Scope, Loop] = {}
        self.nests: dict[Scope, tuple[Scope, ...]] = {self.prologue: ()}  # From the statement's loop inwards.
        self.contexts: dict[Any, Context] = {}
        self.wanted: dict[Node, dict[Context, None]] = {node: {} for node in self.nodes}
        self.inlined: dict[Node, list[tuple[Context, list[Context], Scope | None]]] = {}
        self.stored: dict[Node, tuple[Buffer, tuple[AxisVar, ...], Context]] = {}
        self.orders: dict[Node, tuple[AxisVar, ...]] = {}  # The user's order of a node's axes.
        self.homes: dict[Node, tuple[Loop, Buffer, tuple[AxisVar, ...]]] = {}
        self.work: dict[Write, set[Node]] = {}
        self.size = 0
        self.parts: dict[Node, list[Node]] = {}  # Of each fold.
        for node in reversed(self.nodes):
            if node.kind == "part":
                self.parts.setdefault(node.operands[0], []).append(node)

    def plan(self) -> Plan:
        for check in self.graph.checks:
            self.wanted[check.condition][self.entry] = None
        groups = self._groups()
        self._move_deadlines(groups)
        for time, group in groups:
            self._open(time, group)
        for time, step in self.timeline.steps.items():
            if not isinstance(step, Write):
                self._open_step(time, step)
        for node in reversed(self.nodes):
            self._place(node)
        computed, loaded = self._operations()
        statements = []
        for loop in sorted(self.loops.values(), key=lambda loop: loop.order):
            for target, node, context, line in loop.outputs:
                value = loaded.get((node, context)) or computed[node, context]
                if not (value.kind == "read" and value.detail == target):
                    loop.statement.stores.append(Store(target, value, line))
            loop.statement.values = [loaded.get(key) or computed[key] for key in loop.needs]
            if loop.statement.stores or loop.statement.step:
                statements.append(loop.statement)
        requirements = [
            Requirement(computed[check.condition, self.entry], check.message) for check in self.graph.checks
        ]
        return Plan(self.prologue, requirements, statements)

    def _groups(self) -> list[tuple[int, list[Write]]]:
        """Runs of statements that share a loop, because they share axes and work and need nothing of each other."""
        groups: list[tuple[int, list[Write]]] = []
        for time, write in self.timeline.steps.items():
            if not isinstance(write, Write):
                continue
            if groups and time == groups[-1][0] + len(groups[-1][1]) and self._joins(write, *groups[-1]):
                groups[-1][1].append(write)
            else:
                groups.append((time, [write]))
        return groups

    def _joins(self, write: Write, time: int, group: list[Write]) -> bool:
        is_piece = write.buffer.is_joined and all(other.buffer is write.buffer for other in group)
        is_alike = [axis.extent for axis in write.axes] == [axis.extent for axis in group[0].axes]
        if not is_alike or len(group) >= (_MOST_PIECES if is_piece else _MOST_SIBLINGS):
            return False
        rivals = self.graph.writes_to(write.buffer)
        for other in (other for other in group if self.graph.writes_to(other.buffer) is rivals):
            if not is_piece or may_meet(write.indices, other.indices):
                return False
        if self.facts[write.value].earliest > time:
            return False
        return any(not self._work(write).isdisjoint(self._work(other)) for other in group)

    def _move_deadlines(self, groups: list[tuple[int, list[Write]]]) -> None:
        """A write that joined an earlier one runs at that one's time, so what it overwrites must be read by then."""
        runs_at: dict[float, int] = {time + late: time for time, group in groups for late in range(1, len(group))}
        for node, facts in self.facts.items():
            if facts.latest in runs_at:
                self.facts[node] = facts._replace(latest=runs_at[facts.latest])

    def _work(self, write: Write) -> set[Node]:
        """The last steps of the arithmetic that a statement does for each of its elements."""
        if write not in self.work:
            spanned = max(sum(axis.extent != 1 for axis in write.axes), 1)
            found, pending = self.work.setdefault(write, set()), deque([(write.value, spanned)])
            while pending and len(found) < _FARTHEST_SHARED_WORK:
                node, spanned = pending.popleft()
                if (node.operands or write.buffer.is_joined) and len(node.free) >= spanned and node not in found:
                    found.add(node)
                    # A contraction's operand lacks some of its axes, so it is stored, and sharing a loop saves nothing.
                    inside = spanned + (node.kind == "reduce" and any(a.extent != 1 for a in node.detail.axes))
                    pending += ((operand, inside) for operand in node.operands)
        return self.work[write]

    def _open(self, time: int, group: list[Write]) -> None:
        loop = self._loop(group[0].names, [axis.extent for axis in group[0].axes], time, math.inf)
        scope = loop.statement.body
        for write in group:
            bindings = {axis: Binding(own.place) for axis, own in zip(write.axes, scope.axes)}
            target = Access(write.buffer, Context(scope, bindings).resolve(write.indices))
            context = self._context(scope, bindings, write.value)
            self.wanted[write.value][context] = None
            loop.outputs.append((target, write.value, context, write.line))
            role = write.buffer.role
            is_own = role in ("result", "scratch") or (role == "out" and not self.graph.overlapping)
            if is_own and not self.timeline.loops_around(time):
                self._offer_home(write, loop)

    def _open_step(self, time: float, step: Step) -> None:
        is_early = isinstance(step, Assertion) and not any(self.facts[node].earliest for node in step.values)
        if is_early and not self.timeline.loops_around(time):
            time -= len(self.graph.steps)  # What the arguments alone decide is checked before any write.
        loop = self._loop((), (), time, math.inf)
        loop.statement.step = step
        loop.needs = [(node, self._context(loop.statement.body, {}, node)) for node in step.values]
        for node, context in loop.needs:
            self.wanted[node][context] = None

    def _offer_home(self, write: Write, loop: Loop) -> None:
        """A stored value that also fills an array, such as a result, needs no scratch: its users read that array."""
        node, axes = write.value, write.axes
        if node.kind == "substitute" and node.detail.indices == tuple(axis.place for axis in axes):
            node, axes = node.operands[0], node.detail.axes
        whole = write.indices == tuple(axis.place for axis in write.axes) and len(write.buffer.writes) == 1
        fits = [axis.extent for axis in axes] == [axis.extent for axis in write.axes] == list(write.buffer.type.shape)
        if whole and fits and node.free == {axis for axis in axes if axis.extent != 1}:
            self.homes.setdefault(node, (loop, write.buffer, axes))

    def _scope(self, names: Sequence[str], extents: Sequence[Index], parent: Scope) -> Scope:
        taken = {axis.name for scope in self.nests[parent] for axis in scope.axes}
        axes = []
        for position, (name, extent) in enumerate(zip(names, extents)):
            unique, count = name, 1
            while unique in taken or (count > 1 and unique in names[position:]):
                count += 1
                unique = f"{name}{count}"
            taken.add(unique)
            axes.append(AxisVar(unique, extent))
        scope = Scope(tuple(axes), parent)
        self.nests[scope] = (*self.nests[parent], scope)
        return scope

    def _loop(self, names: Sequence[str], extents: Sequence[Index], time: float, rank: float) -> Loop:
        scope = self._scope(names, extents, self.prologue)
        self.loops[scope] = Loop(Statement(scope), time, rank)
        return self.loops[scope]

    def _context(self, scope: Scope, bindings: dict[AxisVar, Binding], node: Node) -> Context:
        """The context of a node needed in `scope`, moved out of each reduction whose axes it does not use."""
        if node.invariant or scope is self.prologue:
            return self.entry
        bindings = {axis: bindings[axis] for axis in node.free}
        used = axes_in(*(index for binding in bindings.values() for index in (binding.place, *binding.guards)))
        while scope not in self.loops and used.isdisjoint(scope.axes):
            assert scope.parent is not None
            scope = scope.parent
        key = (scope, frozenset(bindings.items()))
        if key not in self.contexts:
            self.contexts[key] = Context(scope, bindings)
        return self.contexts[key]

    def _place(self, node: Node) -> None:
        if node.kind == "parameter":
            raise InvalidValue("the function of a lw.fold can only return its values: not keep, assign or check them")
        together = self.parts[node.operands[0]] if node.kind == "part" else [node]
        if node is together[0] and node.kind != "fold":
            wanted = dict.fromkeys(context for each in together for context in self.wanted[each])
            in_loops = [context for context in wanted if context is not self.entry]
            if in_loops and self._should_store(node, in_loops):
                self._store(together, in_loops)
        contexts = list(self.wanted[node])
        if node in self.stored:
            contexts = [self.stored[node][2], *([self.entry] * (self.entry in self.wanted[node]))]
        self.size += len(contexts)
        if self.size > limits.OPERATIONS:
            raise InvalidValue(f"a kernel may have at most {limits.OPERATIONS:,} operations once its views are inlined")
        self.inlined[node] = [(context, *self._operand_contexts(node, context)) for context in contexts]
        for _, needed, _ in self.inlined[node]:
            for operand, context in zip(node.operands, needed):
                self.wanted[operand][context] = None

    def _loop_of(self, context: Context) -> Loop:
        return self.loops[self.nests[context.scope][0]]

    def _should_store(self, node: Node, contexts: list[Context]) -> bool:
        cost, earliest, latest = self.facts[node]
        if node.kind == "apply" and node.detail in WIDENING:
            return False  # Its operand takes less room.
        if node.kind == "substitute":
            body = node.operands[0]
            if node.detail.padded or points(body.free) <= points(node.free):
                return False
            cost = self.facts[body].cost
        if earliest <= latest < max(self._loop_of(context).time for context in contexts):
            return True
        if not node.operands:
            return False
        if len(contexts) > (_MOST_COPIES if cost <= CHEAP else _MOST_DEAR_COPIES):
            return True
        if cost <= CHEAP or (all(context.scope not in self.loops for context in contexts) and decodes(node)):
            return False
        times = [self._loop_of(context).time for context in contexts]
        if earliest <= latest and any(self.timeline.hoisted(time, earliest) != time for time in times):
            return True
        nests = [self.nests[context.scope] for context in contexts]
        if node.kind == "reduce" and max(map(len, nests)) > _DEEPEST_REDUCTION:
            return True
        if node.kind == "part" and max(map(len, nests)) > 1:
            return True  # Only a fold at the top of its statement can be cut into parts and lanes.
        evaluations = sum(points(axis for scope in nest for axis in scope.axes) for nest in nests)
        return evaluations > points(node.free) or (is_approximate(node) and self._may_recompute(node, contexts))

    def _may_recompute(self, node: Node, contexts: list[Context]) -> bool:
        """Whether these contexts might ask for some element of the node twice."""
        elements = [tuple(context.indices[axis] for axis in node.free) for context in contexts]
        for context, element in zip(contexts, elements):
            if may_repeat(element, (axis for scope in self.nests[context.scope] for axis in scope.axes)):
                return True
        return any(may_meet(*pair) for pair in itertools.combinations(elements, 2))

    def _store(self, nodes: list[Node], contexts: list[Context]) -> None:
        """Has a node, or the parts of a fold, computed in one context and written to memory."""
        node = nodes[0]
        _, earliest, latest = self.facts[node]
        first = min(contexts, key=lambda context: self._loop_of(context).order)
        host = self._loop_of(first)
        time = self.timeline.hoisted(min(host.time, latest) if earliest <= latest else host.time, earliest)
        alone = sum(self._loop_of(context) is host for context in contexts) == 1
        hosted = _spanning_axes(first) if alone and time == host.time and first.scope in self.loops else None
        if node in self.homes:
            owner, _, axes = self.homes[node]
            names = [axis.name for axis in owner.statement.body.axes]
        else:
            axes = self._ordered_axes(node, first) if hosted is None else hosted
            names = [_loop_name(axis, first) for axis in axes if hosted is None]
        if hosted is None:
            host = self._loop(names, [axis.extent for axis in axes], time, node.serial)
            body = host.statement.body
            first = self._context(body, {axis: Binding(own.place) for axis, own in zip(axes, body.axes)}, node)
        for each in nodes:
            scratch = None, self._scratch_for(each), axes if hosted is None else hosted
            writer, buffer, order = self.homes.get(each, scratch)
            if host is not writer:
                host.outputs.append((Access(buffer, first.resolve(a.place for a in order)), each, first, each.line))
            self.stored[each] = (buffer, order, first)

    def _scratch_for(self, node: Node) -> Buffer:
        return Buffer("scratch", "scratch", node.dtype, variable=self.graph.names.get(node))

    def _ordered_axes(self, node: Node, context: Context) -> tuple[AxisVar, ...]:
        if node in self.orders:
            return tuple(axis for axis in self.orders[node] if axis in node.free)
        if all(axis.position is not None for axis in node.free):
            return tuple(sorted(node.free, key=lambda axis: axis.position or 0))
        nest = [axis for scope in self.nests[context.scope] for axis in scope.axes]

        def depth(axis: AxisVar) -> tuple[int, int]:
            return min(map(nest.index, axes_in(context.indices[axis])), default=0), axis.serial

        return tuple(sorted(node.free, key=depth))

    def _operand_contexts(self, node: Node, context: Context) -> tuple[list[Context], Scope | None]:
        """Where the node's operands are needed and, for a reduction, its body."""
        scope, bindings, detail = context.scope, context.bindings, node.detail
        if node.kind in ("reduce", "fold"):
            inner = self._scope(detail.names, [axis.extent for axis in detail.axes], scope)
            bindings = bindings | {axis: Binding(own.place) for axis, own in zip(detail.axes, inner.axes)}
            # What does not use the axes, such as an initial value, moves out by itself.
            return [self._context(inner, bindings, operand) for operand in node.operands], inner
        if node.kind == "substitute":
            body, bindings = node.operands[0], {}
            self.orders.setdefault(body, detail.axes)
            for axis, index in zip(detail.axes, detail.indices):
                if axis in body.free:
                    resolved = checked_size(index.substitute(context.indices))
                    guards = context.guards(axes_in(index))
                    if detail.padded:
                        guards = simplified((*guards, *context.resolve(range_guards([index], [axis.extent]))))
                    bindings[axis] = Binding(resolved, guards)
            return [self._context(scope, bindings, body)], None
        return [
            context
            if len(operand.free) == len(node.free) and not operand.invariant
            else self._context(scope, bindings, operand)
            for operand in node.operands
        ], None

    def _operations(self) -> tuple[dict[tuple[Node, Context], Operation], dict[tuple[Node, Context], Operation]]:
        """The operation that computes each node in each context, and the one that reads it back if it is stored."""
        computed: dict[tuple[Node, Context], Operation] = {}
        loaded: dict[tuple[Node, Context], Operation] = {}
        for node in self.nodes:
            for context, needed, inner in self.inlined[node]:
                operands = [loaded.get(key) or computed[key] for key in zip(node.operands, needed)]
                if node.kind == "substitute":
                    computed[node, context] = operands[0]
                else:
                    operation = Operation(node.kind, node.dtype, _resolved(node, context, inner), operands, node.line)
                    context.scope.operations.append(operation)
                    computed[node, context] = operation
            if node in self.stored:
                buffer, axes, source = self.stored[node]
                for context in self.wanted[node]:
                    if context not in (self.entry, source):
                        access = Access(buffer, context.resolve(axis.place for axis in axes), context.guards(node.free))
                        loaded[node, context] = Operation("read", node.dtype, access, (), node.line)
                        context.scope.operations.append(loaded[node, context])
        return computed, loaded


def _resolved(node: Node, context: Context, inner: Scope | None) -> Any:
    detail = node.detail
    match node.kind:
        case "index":
            return detail.substitute(context.indices)
        case "test":
            return context.resolve(detail)
        case "read":
            guards = simplified((*context.resolve(detail.guards), *context.guards(node.free)))
            return Access(detail.buffer, context.resolve(detail.indices), guards, detail.positions)
        case "reduce" | "fold":
            return detail.combiner, inner
    return detail


def _spanning_axes(context: Context) -> tuple[AxisVar, ...] | None:
    """The value's axes in the order of the context's loop, if that loop visits each element exactly once."""
    owners = {binding.place.variable: axis for axis, binding in context.bindings.items() if not binding.guards}
    axes = tuple(owners.get(own, own) for own in context.scope.axes)
    visited = [axis for axis in axes if axis.extent != 1]
    same = all(axis.extent == own.extent for axis, own in zip(axes, context.scope.axes))
    return axes if same and set(visited) == context.bindings.keys() else None


def _loop_name(axis: AxisVar, context: Context) -> str:
    """A whole array's dimension takes the name of the loop that reads it."""
    readers = sorted(axes_in(context.indices[axis]), key=lambda reader: reader.serial)
    return readers[0].name if axis.position is not None and readers else axis.name
