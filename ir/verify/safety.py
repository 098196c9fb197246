"""What IR from outside must prove before it is compiled: that it stays inside its arrays and has one meaning."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.function_types import PARTIAL
from lanewise.ir.dialect.functions import function_of, operands_if
from lanewise.ir.index import LARGEST, Compound, Index, Var, ceil_divide
from lanewise.ir.index.bounds import never_zero
from lanewise.ir.index.proofs import contradictory, follows
from lanewise.ir.instructions import INSTRUCTIONS
from lanewise.ir.plan import AxisPlan
from lanewise.ir.verify.rules import InvalidOp, verify

MAX_AXES = 64
_LATE_FUNCTIONS = ("dot.", "addf.", "addi.", "halves.", *INSTRUCTIONS)
_TOTAL = "floordiv.s, floordiv.u, mod.s, mod.u, shl.any, shr.s, shr.u, fptosi.sat or fptoui.sat"


def check(module: ModuleOp) -> None:
    """Raises unless the module is traced IR that is safe for all sizes which `check_sizes` accepts."""
    verify(module)
    kernel = ops.kernel_of(module)
    if (stage := kernel.stage) != "traced":
        raise InvalidOp(kernel, f"only traced IR is a stable format that can be compiled, and this is after {stage!r}")
    _Checker(kernel).body(kernel, (), [])
    check_sizes(module, [1] * sum(isinstance(op, ops.SizeOp) for op in kernel.body.ops))


def check_sizes(module: ModuleOp, sizes: Sequence[int]) -> None:
    """Raises if an index could overflow 64 bits when the `lw.size`s have these values."""
    for op, limit in magnitudes(module, map(abs, sizes), max):
        if limit >= LARGEST:
            raise InvalidOp(op, "an index or a size here can reach 2**62")


def magnitudes(
    module: ModuleOp, sizes: Iterable[Any], larger: Callable[[Any, Any], Any]
) -> Iterator[tuple[ops.Op, Any]]:
    """Limits on each op's indices and bytes, from those on the `lw.size`s: numbers, or whatever adds and multiplies."""
    given = iter(sizes)
    reach: dict[Var, Any] = {}
    for op in ops.kernel_of(module).body.walk():
        if isinstance(op, ops.SizeOp):
            reach[op.variables[0]] = next(given)
        elif isinstance(op, ops.Op):
            limits = [magnitude(index, reach, larger) for index in op.expressions]
            is_bounded_twice = isinstance(op, ops.RangeOp | ops.ClampOp)
            reach.update(zip(op.variables, [reduce(larger, limits)] if is_bounded_twice else limits))
            if isinstance(op, ops.ArrayOp):
                limits += [block.size + abs(block.stride) for block in op.array.type.blocks]
            if isinstance(op, ops.AllocOp | ops.ResultOp):
                extents = (larger(magnitude(extent, reach, larger), 1) for extent in op.array.type.padded_shape)
                limits.append(math.prod(extents, start=op.array.type.itemsize))
            yield from ((op, limit) for limit in limits)


def magnitude(index: Index, reach: Mapping[Var, Any], larger: Callable[[Any, Any], Any]) -> Any:
    """A limit on the index and on each of its parts."""
    total = abs(index.constant)
    for atom, factor in index.terms.items():
        if isinstance(atom, Compound):
            left, right = magnitude(atom.left, reach, larger), magnitude(atom.right, reach, larger)
            total += abs(factor) * (left * right if atom.kind == "*" else larger(left, right))
        else:
            total += abs(factor) * larger(reach[atom], 1)
    return total


@dataclass(frozen=True)
class _PlacedAccess:
    """`axes` are the variables around the op, outermost first, and `facts` hold wherever it touches memory."""

    op: ops.AccessOp
    axes: tuple[Var, ...]
    facts: list[Index]


class _Checker:
    def __init__(self, kernel: ops.KernelOp) -> None:
        # Declarations come before the requirements that their shapes rely on.
        self._required = required_facts(kernel)
        self._names: set[str] = set()
        self._signed: set[Var] = set()
        self._depth_of: dict[SSAValue, int] = {}
        self._reducing = 0
        self._ranges: list[ops.RangeOp] = []

    def body(self, owner: ops.Op, axes: tuple[Var, ...], facts: list[Index]) -> list[_PlacedAccess]:
        """Checks the body of `owner`, and gives its accesses to written arrays."""
        accesses: list[_PlacedAccess] = []
        for op in owner.body.ops:
            if problem := self._form(op) or self._indices(op, facts):
                raise InvalidOp(op, problem)
            if isinstance(op, ops.RequireOp | ops.CheckOp):
                facts = facts + _facts_of(op.condition)
            elif isinstance(op, ops.SizeOp) and op.signed:
                self._signed.add(op.variables[0])
            elif isinstance(op, ops.ArrayOp):
                self._depth_of[op.result] = len(axes)
            elif isinstance(op, ops.AccessOp):
                access = _PlacedAccess(op, axes, [*op.guards, *facts, *self._steps_taken(op)])
                _check_bounds(access)
                accesses += [access] * op.array.written
            elif isinstance(op, ops.BandOp):
                accesses += self._band(op, axes, facts)
            elif isinstance(op, ops.RangeOp):
                if op.parallel:
                    raise InvalidOp(op, "only the compiler makes one parallel; write lw.loop for independent steps")
                self._ranges.append(op)
                self.body(op, axes, facts)
                self._ranges.pop()
        return accesses

    def _steps_taken(self, access: ops.AccessOp) -> list[Index]:
        """That a range has a step, for each that the access cannot be hoisted out of."""
        used = {variable for index in access.position for variable in index.variables}
        facts, is_inside = [], False
        for loop in reversed(self._ranges):
            is_inside |= loop.variables[0] in used
            if is_inside or not used.isdisjoint(loop.start.variables | loop.stop.variables):
                facts.append(loop.stop - 1 - loop.start)
        return facts

    def _band(self, op: ops.BandOp, axes: tuple[Var, ...], facts: list[Index]) -> list[_PlacedAccess]:
        if len(axes) + len(op.variables) > MAX_AXES:
            raise InvalidOp(op, f"axes nest more than {MAX_AXES} deep")
        ranges = [extent - 1 - variable.index for variable, extent in zip(op.variables, op.extents)]
        self._reducing += bool(op.results)
        accesses = self.body(op, axes + op.variables, ranges + facts)
        self._reducing -= bool(op.results)
        for inner in op.combining.ops if isinstance(op, ops.FoldOp) else ():
            if problem := self._form(inner) or self._indices(inner, facts):
                raise InvalidOp(inner, problem)
        shared = [access for access in accesses if self._depth_of[access.op.buffer] <= len(axes)]
        for write in (access for access in shared if isinstance(access.op, ops.WriteOp)):
            for other in (access for access in shared if access.op.buffer is write.op.buffer):
                for depth in range(len(axes), len(axes) + len(op.variables)):
                    _check_independent(write, other, depth)
        return shared

    def _form(self, op: Operation) -> str | None:
        function = function_of(op) or ""
        if any(types.lanes(value_type) for value_type in op.result_types):
            return "traced IR has only scalars; the passes make the vectors"
        if (isinstance(op, ops.Op) and not isinstance(op, ops.TRACED)) or function.startswith(_LATE_FUNCTIONS):
            return f"{function or 'it'} belongs to a later stage than traced IR"
        if function in PARTIAL:
            return f"it is undefined for some operands; use lw.apply with {_TOTAL}"
        if self._reducing and isinstance(op, ops.WriteOp | ops.LoopOp | ops.AllocOp):
            return "the body of a lw.reduce or a lw.fold only computes a value"
        if isinstance(op, ops.WriteOp | ops.BandOp | ops.ClampOp) and any(map(_follows_elements, op.symbols)):
            return "only a read can take an index from data that varies within its statement; step with lw.range"
        if isinstance(op, ops.BandOp):
            if not op.plans:
                return "it needs at least one axis"
            if any(plan != AxisPlan(plan.name) for plan in op.plans):
                return "the axes of traced IR have no settings; a schedule gives those"
        if isinstance(op, ops.ScalarOp | ops.ArgumentOp):
            if op.label in self._names:
                return f"two parameters have the name {op.label!r}"
            self._names.add(op.label)
        if isinstance(op, ops.AllocOp | ops.ResultOp):
            if op.array.constant or op.array.bound is not None:
                return "only an argument can be constant or have a bound"
            if not is_dense(op.array.type):
                return "its strides must pack its elements without gaps or overlap"
        return None

    def _indices(self, op: Operation, facts: list[Index]) -> str | None:
        if not isinstance(op, ops.Op):
            return None
        unsigned = op.shape if isinstance(op, ops.ArgumentOp) else op.expressions
        if not isinstance(op, ops.TestOp) and any(index.variables & self._signed for index in unsigned):
            return "a signed size can only be a stride of an argument, or be tested"
        for divisor in (divisor for index in op.expressions for divisor in divisors(index)):
            if not follows(divisor - 1, facts):
                return f"cannot prove that the divisor {divisor} is positive"
        if isinstance(op, ops.AllocOp | ops.ResultOp):
            for extent in op.array.type.shape:
                if not follows(extent, self._required):
                    return f"the extent {extent} could be negative; write max({extent}, 0)"
        return None


def _follows_elements(symbol: SSAValue) -> bool:
    return isinstance(symbol.owner, ops.ClampOp) and not ops.is_statement(symbol.owner)


def _is_signed(symbol: SSAValue) -> bool:
    return isinstance(symbol.owner, ops.SizeOp) and symbol.owner.signed


def required_facts(kernel: ops.KernelOp) -> list[Index]:
    return [fact for op in kernel.body.ops if isinstance(op, ops.RequireOp) for fact in _facts_of(op.condition)]


def _facts_of(condition: SSAValue) -> list[Index]:
    if isinstance(condition.owner, ops.TestOp):
        return [guard for guard in condition.owner.guards if not any(map(_is_signed, condition.owner.symbols))]
    return [
        fact
        for part in operands_if(condition, "andi")
        if isinstance(part.owner, ops.TestOp)
        for fact in _facts_of(part)
    ]


def divisors(index: Index) -> Iterator[Index]:
    for atom in index.terms:
        if isinstance(atom, Compound):
            yield from itertools.chain(divisors(atom.left), divisors(atom.right))
            if atom.kind in ("//", "%"):
                yield atom.right


def is_dense(layout: ArrayType) -> bool:
    counts = list(layout.shape)
    for block in layout.blocks:
        counts[block.axis] = ceil_divide(counts[block.axis], block.size)
    axes = [*zip(counts, layout.strides), *((Index.of(block.size), Index.of(block.stride)) for block in layout.blocks)]
    axes = [(count, stride) for count, stride in axes if count != 1]
    if 0 in counts:
        return True
    covered = Index.of(layout.itemsize)
    while following := next((axis for axis in axes if axis[1] == covered), None):
        axes.remove(following)
        covered = covered * following[0]
    return not axes


def _check_bounds(access: _PlacedAccess) -> None:
    array = access.op.array
    # The prover gives up on many facts, so it also tries without those on sizes alone.
    local = [fact for fact in access.facts if not all(isinstance(v.value.owner, ops.SizeOp) for v in fact.variables)]
    for axis, (index, extent) in enumerate(zip(access.op.position, array.type.shape)):
        for goal, where in ((index, "below 0"), (extent - 1 - index, f"past the extent {extent}")):
            if not (follows(goal, local) or follows(goal, access.facts)):
                advice = "guard it with `if`, or state what the sizes satisfy with lw.require"
                raise InvalidOp(access.op, f"the index {index} on axis {axis} of {array.name} can go {where}; {advice}")


def _check_independent(write: _PlacedAccess, other: _PlacedAccess, depth: int) -> None:
    """Raises if the two can meet at one element in different iterations of the axis at `depth`."""
    axis = write.axes[depth]
    pairs = list(zip(write.op.position, other.op.position))
    if any(mine == theirs and list(mine.terms) == [axis] for mine, theirs in pairs):
        return
    twins = {variable: Var(variable.name, variable.lo, variable.hi).index for variable in other.axes[depth:]}
    facts = write.facts + [fact.substitute(twins) for fact in other.facts]
    gaps = [mine - theirs.substitute(twins) for mine, theirs in pairs]
    if any(map(never_zero, gaps)):  # The tracer's own test, so that all that it writes opens again.
        return
    facts += [*gaps, *(-gap for gap in gaps)]
    if not all(contradictory([(axis.index - twins[axis]) * sign - 1, *facts]) for sign in (1, -1)):
        verb = "read" if isinstance(other.op, ops.ReadOp) else "write"
        reason = f"it can {verb} an element of {write.op.array.name} that another iteration of {axis.name} writes"
        raise InvalidOp(other.op, f"{reason}; iterations must be independent, so go through a lw.alloc or a lw.reduce")
