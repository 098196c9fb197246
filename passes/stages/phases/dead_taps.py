"""Finds the taps of a reduction that a stride zeroes.

No spelling is matched. Each division in the body, and each scratch array that is written with a stride, suggests a
period. The term is then evaluated for each residue of an outer axis and of the tap, to see where it is constant.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.function_types import IDENTITIES
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.folding import ON_INTEGERS
from lanewise.ir.index import Compound, Index, Var
from lanewise.ir.index.bounds import NEVER, simplified
from lanewise.ir.machine_model import MachineModel
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import dependence, enclosing_axes, slice_of, varying_in
from lanewise.passes.core.operands import Dependence, reuse_of
from lanewise.passes.core.rebuild import walk
from lanewise.passes.core.staging import statement_of

Number = int | float
Place = Mapping[Var, Index]
Writes = Mapping[SSAValue, list[ops.WriteOp]]


@dataclass(frozen=True)
class DeadTaps:
    """Where `axis % len(live)` is p, only the taps with `tap % period == live[p]` count, and none if that is None.

    At the others the term is the reduction's identity, or zero times a `weight`, or else the result is not used.
    """

    op: ops.ReduceOp
    axis: Var
    tap: Var | None
    period: int
    live: tuple[int | None, ...]
    weight: SSAValue | None


def dead_taps(kernel: ops.KernelOp) -> list[DeadTaps]:
    """Those of one reduction have different axes and taps, and at most one `weight` among them."""
    writes: dict[SSAValue, list[ops.WriteOp]] = {}
    for write in walk(kernel, ops.WriteOp):
        if isinstance(write.buffer.owner, ops.AllocOp):
            writes.setdefault(write.buffer, []).append(write)
    candidates = {op: each for op in walk(kernel, ops.ReduceOp) if (each := dict.fromkeys(_candidates(op, writes)))}
    axes_of, found = dependence(kernel) if candidates else {}, []
    for op, each in candidates.items():
        own: list[DeadTaps] = []
        for value, number, weight in _zeroed_values(op, axes_of, kernel.target.model):
            if weight and any(dead.weight or dead.tap for dead in own):  # One remainder cannot serve both.
                break
            for axis, tap, phases, period in each:
                is_taken = any(axis is dead.axis or (tap and tap is dead.tap) for dead in own)
                if is_taken or (weight and axis in axes_of[weight]):
                    continue
                if live := _live_taps(partial(_is_constant, value, number, writes), axis, tap, phases, period):
                    own.append(DeadTaps(op, axis, tap, period, live, weight))
        found += own
    return found


def _discarding_conditions(op: ops.ReduceOp) -> Iterator[tuple[SSAValue, int]]:
    """The conditions of the selects through which alone the result is used, and the value at which each drops it."""
    value: SSAValue = op.result
    while (user := value.get_user_of_unique_use()) and function_of(user):
        if function_of(user) == "select" and user.operands[0] is not value:
            yield user.operands[0], 0 if user.operands[1] is value else -1
        value = user.results[0]


def _divisions(index: Index) -> Iterator[tuple[Index, int]]:
    for atom in index.terms:
        if isinstance(atom, Compound):
            if atom.kind in ("//", "%") and atom.right.static:
                yield atom.left, atom.right.static
            yield from _divisions(atom.left)


def _suggested(op: ops.ReduceOp, writes: Writes) -> Iterator[tuple[Index, int]]:
    outside = (slice_of(condition, statement_of(op)) for condition, _ in _discarding_conditions(op))
    for inner in itertools.chain(op.body.ops, *outside):
        for index in inner.expressions if isinstance(inner, ops.Op) else ():
            yield from _divisions(index)
        if isinstance(inner, ops.ReadOp):
            for write in writes.get(inner.buffer, ()):
                yield from zip(inner.position, (math.gcd(*index.terms.values()) for index in write.position))


def _candidates(op: ops.ReduceOp, writes: Writes) -> Iterator[tuple[Var, Var | None, int, int]]:
    """An outer axis, perhaps a tap, and the period of each."""
    for dividend, divisor in _suggested(op, writes):
        periods = {
            atom: divisor // math.gcd(divisor, factor)
            for atom, factor in dividend.terms.items()
            if divisor and factor % divisor and isinstance(atom, Var)
        }
        taps = [axis for axis in op.variables if axis in periods]
        axes = [axis for axis in enclosing_axes(op) if axis in periods]
        if len(axes) == 1 and len(taps) <= 1 and divisor <= budgets.LONGEST_PERIOD and not ops.has_effects(op):
            is_splittable = isinstance(axes[0].value.owner.parent_op(), ops.LoopOp | ops.ReduceOp)
            if is_splittable and not any(varying_in(each.last) for each in (*axes, *taps)):
                yield axes[0], taps[0] if taps else None, periods[axes[0]], periods[taps[0]] if taps else 1


def _zeroed_values(
    op: ops.ReduceOp, axes_of: Dependence, model: MachineModel
) -> Iterator[tuple[SSAValue, Number, SSAValue | None]]:
    """A value, the number at which it makes a tap dead, and the float that it is then still multiplied by."""
    (term,) = op.yielded
    yield from ((condition, number, None) for condition, number in _discarding_conditions(op))
    yield term, IDENTITIES[op.combiner](types.bits(term.type)), None
    factors = operands_if(term, "mulf") if op.combiner == "addf" and not any(walk(op, ops.BandOp)) else ()
    for factor, weight in zip(factors, reversed(factors)):
        # Those products must still be summed, so many results must share them.
        if reuse_of(op, axes_of[weight]) >= model.reuse_to_copy:
            yield factor, 0, weight


def _live_taps(
    is_dead: Callable[[Place], bool], axis: Var, tap: Var | None, phases: int, period: int
) -> tuple[int | None, ...]:
    """The live residue of the tap for each phase of the axis. Nothing if a phase has several, or no tap is dead."""
    taps = [{tap: tap.index * period + at} for at in range(min(period, tap.hi + 1))] if tap else [{}]
    live = []
    for phase in range(phases):
        counted = (at for at, place in enumerate(taps) if not is_dead({axis: axis.index * phases + phase} | place))
        live.append(next(counted, None))
        if next(counted, None) is not None:
            return ()
    return tuple(live) if None in live or len(taps) > 1 else ()


def _is_constant(value: SSAValue, number: Number, writes: Writes, place: Place) -> bool:
    return _Constants(place, writes).of(value) == number


class _Constants:
    """Constant propagation in a reduction's body, with these indices in place of its axes. Zeros lose their sign."""

    def __init__(self, place: Place, writes: Writes) -> None:
        self.place, self.writes = place, writes
        self.known: dict[SSAValue, Number | None] = {}

    def of(self, value: SSAValue, depth: int = budgets.RANGE_DEPTH) -> Number | None:
        if value not in self.known:
            number, op = constant_of(value), value.owner
            if number is None and depth and isinstance(op, Operation):
                number = self._evaluate(op, depth - 1)
            if isinstance(number, int) and not types.is_float(value.type):
                number = types.wrapped(number, types.bits(value.type))
            self.known[value] = number
        return self.known[value]

    def _evaluate(self, op: Operation, depth: int) -> Number | None:
        if isinstance(op, ops.IndexOp):
            return op.index.substitute(self.place).static
        if isinstance(op, ops.TestOp | ops.ReadOp):
            guards = simplified(guard.substitute(self.place) for guard in op.guards)
            if NEVER in guards or (isinstance(op, ops.ReadOp) and self._reads_a_hole(op)):
                return 0
            return 1 if isinstance(op, ops.TestOp) and not guards else None
        if (function := function_of(op)) is None:
            return None
        known = [self.of(operand, depth) for operand in op.operands]
        if function == "select":
            return known[1 if known[0] else 2] if known[0] is not None or known[1] == known[2] else None
        if 0 in known and function in ("andi", "muli", "extui", "extf", "truncf", "sitofp", "uitofp"):
            return 0
        if known == [0, 0] and function == "mulf":
            return 0
        if -1 in known and function == "ori":
            return -1
        return ON_INTEGERS[function](*known) if function in ON_INTEGERS and None not in known else None

    def _reads_a_hole(self, read: ops.ReadOp) -> bool:
        """Whether it misses every write to its scratch array but those of zero."""

        def misses(index: Index, written: Index) -> bool:
            # A loop that they share would not be at one iteration for both.
            shared = index.variables & written.variables
            gap = index.substitute(self.place) - written
            step = math.gcd(*gap.terms.values())
            steps_over = gap.constant % step if step else gap.constant
            return bool(steps_over) and all(isinstance(each.value.owner, ops.SizeOp) for each in shared)

        return read.buffer in self.writes and all(
            constant_of(write.value) == 0 or any(map(misses, read.position, write.position))
            for write in self.writes[read.buffer]
        )
