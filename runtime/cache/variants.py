"""The programs that one kernel has been traced to."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from lanewise.dsl.arguments import Argument, ArrayArgument
from lanewise.dsl.captures.guards import Captures
from lanewise.dsl.captures.values import frozen
from lanewise.dsl.graph.program import Program
from lanewise.dsl.trace import trace
from lanewise.dsl.trees import Tree
from lanewise.ir.errors import Error, InvalidType
from lanewise.ir.target import Target
from lanewise.passes.schedule.steps import Schedule
from lanewise.runtime.arrays import overlap
from lanewise.runtime.cache import dynamic
from lanewise.runtime.cache.counters import counted_trace
from lanewise.runtime.cache.dynamic import Descriptions
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.dispatch.interface import Binding, Interface
from lanewise.runtime.dispatch.parameters import Call
from lanewise.runtime.gpu import devices

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from lanewise.runtime.cache.executable import Executable

MAX_FAMILIES = 1024
MAX_SETTINGS = 8  # Programs kept for captured values that may come back, and executables for those that were dropped.


@dataclass(frozen=True)
class Request:
    """Everything that tracing takes. `arguments` are the leaves of `structure`, and `out` those of `out_tree`."""

    function: Callable[..., Any]
    structure: Mapping[str, Tree]
    arguments: Mapping[str, Argument | None]
    static: Mapping[str, Any]
    out: tuple[ArrayArgument | None, ...] | None
    out_tree: Tree
    dynamic: bool | str | None
    fma: bool = False
    overlapping: bool = False

    @staticmethod
    def of(function: Callable[..., Any], call: Call, dynamic: bool | str | None, fma: bool | None) -> Request:
        arguments = {name: operand.argument if operand else None for name, operand in call.operands.items()}
        out = None if call.outs is None else tuple(operand.array if operand else None for operand in call.outs)
        # The caller may change a list before this request is traced again.
        static = {
            name: value.copy() if isinstance(value, list | dict | set) else value for name, value in call.static.items()
        }
        return Request(function, call.structure, arguments, static, out, call.out_tree, dynamic, bool(fma))

    @property
    def descriptions(self) -> Descriptions:
        return [*self.arguments.values(), *(self.out or ())]

    def described_as(self, descriptions: list[Any]) -> Request:
        out = None if self.out is None else tuple(descriptions[len(self.arguments) :])
        return replace(self, arguments=dict(zip(self.arguments, descriptions)), out=out)

    def trace(self) -> Program:
        options: dict[str, Any] = {"dynamic": self.dynamic, "fma": self.fma, "overlapping": self.overlapping}
        options |= {"structure": self.structure, "out": self.out, "out_tree": self.out_tree}
        with counted_trace():
            return trace(self.function, self.arguments, self.static, **options)


@dataclass(eq=False)
class Variant:
    """One program, traced or hand-written, for one target. `lower` builds its module afresh."""

    interface: Interface
    digest: str
    lower: Callable[[], ModuleOp]
    target: Target | None
    schedule: Schedule | None
    request: Request | None = None
    captures: Captures = field(default_factory=Captures)
    static_keys: Mapping[str, Hashable] = field(default_factory=dict)
    _executable: Executable | None = None
    _overlapping: Variant | None = None

    @staticmethod
    def traced(request: Request, target: Target | None, schedule: Schedule | None) -> Variant:
        keys = {name: frozen(value) for name, value in request.static.items()}
        program = request.trace()
        schedule = schedule and schedule.with_scratch_named([buffer.name for buffer in program.plan.scratch])
        interface, lower = Interface.of_program(program), partial(_lower, program)
        return Variant(interface, program.digest, lower, target, schedule, request, program.captures, keys)

    def executable(self) -> Executable:
        if self._executable is None:
            with COMPILING:
                from lanewise.runtime.cache.executable import executable_for

                assert self.target is not None
                signature = self.interface.signature
                self._executable = executable_for(self.digest, signature, self.lower, self.target, self.schedule)
        return self._executable

    def is_reproducible(self) -> bool:
        """Whether tracing the request now would give this program again."""
        if self.request is None or any(frozen(self.request.static[n]) != key for n, key in self.static_keys.items()):
            return False
        if self.captures.unguarded is None:
            return self.captures.hold()
        again = self.request.trace()
        same_code = (again.digest, again.returns) == (self.digest, self.interface.returns)
        return same_code and list(map(id, again.captured)) == list(map(id, self.interface.captured))

    def for_overlap(
        self, call: Call, binding: Binding, conflicts: list[tuple[int, int]], current: bool = True
    ) -> tuple[Variant, Binding, bool]:
        """A variant and a binding that are right despite these overlaps, and whether that took a copy of an input.

        If `current`, this variant was found for the captured state as it is now. Otherwise it keeps an earlier one.
        """
        variant = self
        unplanned = any(self.interface.array(written).result for written, _ in conflicts)
        if self.request and not unplanned and (current or self._overlapping or self.is_reproducible()):
            if self._overlapping is None or (current and not self._overlapping.captures.hold()):
                request = replace(
                    self.request, static=call.static if current else self.request.static, overlapping=True
                )
                # Its results go through scratch, so a placement's axes are not where the schedule says.
                is_placed = self.schedule is not None and self.schedule.for_nests() != self.schedule
                self._overlapping = Variant.traced(request, self.target, None if is_placed else self.schedule)
            variant, binding = self._overlapping, self._overlapping.interface.bind(call)
            conflicts = overlap.conflicts(variant.interface, binding)
        return variant, overlap.detached(variant.interface, binding, conflicts), bool(conflicts)


@dataclass
class _Family:
    """The variants for calls that differ only in their sizes. `seen` has the arguments that each was traced for."""

    variants: list[Variant] = field(default_factory=list)
    seen: list[Descriptions] = field(default_factory=list)

    def fitting(self, call: Call) -> tuple[Variant, Binding] | None:
        for variant in self.variants:
            try:
                binding = variant.interface.bind(call)
            except Error:
                continue
            if variant.captures.hold():
                return variant, binding
        return None


class Variants:
    """Finds or traces the variant for each call of one kernel. `on_stale` hears that some have been dropped."""

    def __init__(self, on_stale: Callable[[], None]) -> None:
        self._families: dict[Hashable, _Family] = {}
        self._spare: dict[Executable, None] = {}  # Kept loaded, for a later trace to find by its digest.
        self._on_stale = on_stale

    def find(self, request: Request, call: Call, target: Target, schedule: Schedule | None) -> tuple[Variant, Binding]:
        kinds = tuple(map(dynamic.kind_of, request.descriptions))
        structure = (*request.structure.items(), request.out_tree)
        key = target, structure, frozen(dict(request.static)), request.out is None, kinds
        family = self._families.get(key) or _Family()
        if found := family.fitting(call):
            return found
        others = [seen for seen in family.seen if seen != request.descriptions]
        variant = Variant.traced(_generalized(request, others, schedule), target, schedule)
        binding = variant.interface.bind(call)
        with COMPILING:
            family = self._families.setdefault(key, family)
            if found := family.fitting(call):  # Another thread has traced it meanwhile.
                return found
            self._drop_stale(family)
            if variant.captures.unguarded:
                # Its sizes stay fixed: a dynamic trace runs the function several times, and so draws more numbers.
                self._keep_loaded(variant.executable())
            else:
                family.variants = [*family.variants, variant]
                family.seen += [] if request.descriptions in family.seen else [request.descriptions]
            if len(self._families) > MAX_FAMILIES:
                del self._families[next(iter(self._families))]
        return variant, binding

    def _drop_stale(self, missed: _Family) -> None:
        """Drops the variants that keep a replaced object alive, and all but the latest for other settings."""
        if all(variant.captures.hold() for variant in missed.variants):
            return
        dropped: list[Variant] = []
        for family in self._families.values():
            stale = [(each, broken) for each in family.variants if (broken := each.captures.broken())]
            spared = [variant for variant, broken in stale if all(guard.is_setting for guard in broken)]
            gone = [variant for variant, _ in stale if variant not in spared[-MAX_SETTINGS:]]
            family.variants = [variant for variant in family.variants if variant not in gone]
            dropped += gone
        for variant in dropped:
            if variant._executable:
                self._keep_loaded(variant._executable)
        if dropped:
            self._on_stale()

    def _keep_loaded(self, executable: Executable) -> None:
        self._spare.pop(executable, None)
        self._spare[executable] = None
        if len(self._spare) > MAX_SETTINGS:
            del self._spare[next(iter(self._spare))]


def resolve_target(name: str | None, to_run: bool = False) -> Target:
    """The target of that name or the default one, which this CPU must be able to run if `to_run`."""
    if not isinstance(name, str | None):
        raise InvalidType(f"a target is a name such as 'avx2', not {type(name).__name__}")
    return _resolved(name, os.environ.get("LANEWISE_TARGET"), to_run)


@cache
def _resolved(name: str | None, default: str | None, to_run: bool) -> Target:
    """Remembered for each default, so that a call does not wait for another thread's compile."""
    with COMPILING:
        from lanewise.backend import targets

        target = targets.resolve(name)
        if to_run:
            targets.check_runnable(target)
        return devices.specialize(target) if target.is_gpu else target


def _lower(program: Program) -> ModuleOp:
    with COMPILING:
        from lanewise.dsl.graph.lowering import lower

        return lower(program)


def _generalized(request: Request, seen: list[Descriptions], schedule: Schedule | None) -> Request:
    # A schedule was written for certain extents, and may be illegal once they are unknown.
    if request.dynamic is not None or schedule is not None:
        return request
    return request.described_as(dynamic.generalize(request.descriptions, seen))
