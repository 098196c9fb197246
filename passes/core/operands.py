"""What a reduction takes from each array, which is what `pack` can copy ahead of it.

A constant is kept as narrow as it is stored. What the reduction then makes of it is a second, decoded operand.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.function_types import PARTIAL
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import Index, Var, maximum
from lanewise.ir.machine_model import MachineModel
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import (
    clamps_in,
    enclosing_axes,
    extent_of,
    follows_data,
    guarded_term,
    nominal,
    read_in,
    slice_of,
    stride,
    volume,
    within,
    written_in,
)
from lanewise.passes.core.staging import can_stage, statement_of
from lanewise.passes.memory.vectors.extent import dense_bytes

Dependence = dict[SSAValue, frozenset[Var]]
# A copy this many times as large as it need be is not made. It decides which packs are legal, on every CPU alike.
_WASTEFUL = 1.4
_MOST_REPEATS, _COLUMN_STEP = 10, 128  # The exception to it: how much larger, and for steps of how many bytes.


@dataclass(frozen=True)
class Places:
    """Where in its array `load` can start: at `count` offsets, `step` bytes apart."""

    load: ops.LoadOp
    step: int
    count: Index


@dataclass(frozen=True)
class ReductionOperand:
    """`value` is computed, by `sources`, from `buffer` alone. Each of its elements is used `reuse` times.

    One that a window comes by several times has `places`: it is packed once for each, in the array's own order.
    One that is `decoded` follows from a constant `buffer` and whatever goes with that, such as scales or a table.
    """

    buffer: SSAValue
    value: SSAValue
    axes: frozenset[Var]
    sources: tuple[Operation, ...]
    reuse: int
    places: Places | None = None
    decoded: bool = False

    @property
    def name(self) -> str:
        return ops.array_of(self.buffer).name

    @property
    def can_pack(self) -> bool:
        fits = bool(self.places or self.decoded or not is_windowed(self.buffer, self.axes) or self._repays_repeats)
        return fits and can_stage(self.value, self.axes)

    @property
    def _repays_repeats(self) -> bool:
        """A short window is worth a copy for each tap if every term of the reduction lies in another cache line."""
        reduction = self.sources[-1].parent_op()
        assert isinstance(reduction, ops.ReduceOp)
        offsets = (op.offset for op in self.sources if isinstance(op, ops.LoadOp))
        steps = [abs(stride(offset, axis)) for offset in offsets for axis in reduction.variables if axis.hi > 0]
        is_short = not is_windowed(self.buffer, self.axes, _MOST_REPEATS)
        return is_short and min(steps, default=0) >= _COLUMN_STEP


def is_windowed(buffer: SSAValue, axes: frozenset[Var], times: float = _WASTEFUL) -> bool:
    """Whether these axes come by the array's elements several times, so that a copy in their order would be larger."""
    return volume(map(extent_of, axes)) > times * volume(ops.array_of(buffer).type.padded_shape)


def reuse_of(op: Operation, axes: frozenset[Var]) -> int:
    return volume(extent_of(axis) for axis in enclosing_axes(op) if axis not in axes) * steps_sharing(op)


def steps_sharing(op: Operation) -> int:
    """The steps of the `lw.range`s around it in which its value is the same. A copy of it is hoisted out of those."""
    steps, loop = 1, statement_of(op).parent_op()
    while isinstance(loop, ops.RangeOp):
        used = {
            operand for source in slice_of(op.results[0], loop) for each in within(source) for operand in each.operands
        }
        if not used.isdisjoint((*loop.body.args, *written_in(loop))):
            break
        steps, loop = steps * max(volume([loop.stop - loop.start]), 1), loop.parent_op()
    return steps


def operands_of(reduction: ops.ReduceOp, axes_of: Dependence, model: MachineModel) -> list[ReductionOperand]:
    source: dict[SSAValue, SSAValue] = {}
    for op in reduction.body.ops:
        if isinstance(op, ops.LoadOp) and not follows_data(op):
            source[op.result] = op.buffer
        elif _is_function(op, axes_of, model):
            loaded = [value for value in _arguments(op) if not _is_fixed(value)]
            buffers = {source.get(value) for value in loaded}
            buffer = buffers.pop() if len(buffers) == 1 else None
            if buffer and isinstance(op, ops.LoadOp) and _is_constant(buffer):
                continue  # The table may change, or be wider than its indices.
            if buffer and all(axes_of[value] == axes_of[op.results[0]] for value in loaded):
                source[op.results[0]] = buffer
    last = [value for value in source if not all(u.results and u.results[0] in source for u in _users(value))]
    operands = []
    for value in _narrowed(last, source, reduction):
        buffer = source[value]
        assert isinstance(value.owner, Operation)
        reuse = reuse_of(value.owner, axes_of[value])
        narrow = operands_if(value, "extf", "extsi", "extui")
        if reuse < model.reuse_to_copy and narrow and narrow[0] in source and types.bits(narrow[0].type) > 1:
            value = narrow[0]  # Read once, it is bound by memory, so it stays small.
        places = _places(value, reduction)
        overlap = volume(map(extent_of, axes_of[value])) / max(nominal(places.count), 1) if places else 0
        if overlap > _WASTEFUL:
            reuse = int(reuse * overlap)
        else:
            places = None
        operands.append(
            ReductionOperand(buffer, value, axes_of[value], tuple(slice_of(value, reduction)), reuse, places)
        )
    return operands


def _is_constant(buffer: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> bool:
    """Whether it is a `lw.constant`, or scratch that is filled from those alone."""
    if ops.array_of(buffer).constant or not isinstance(buffer.owner, ops.AllocOp) or not depth:
        return ops.array_of(buffer).constant
    stores = [use.operation for use in buffer.uses if isinstance(use.operation, ops.StoreOp)]
    sources = {source for store in stores for source in read_in(statement_of(store))}
    return bool(sources) and buffer not in sources and all(_is_constant(source, depth - 1) for source in sources)


def _narrowed(values: list[SSAValue], source: dict[SSAValue, SSAValue], reduction: ops.ReduceOp) -> list[SSAValue]:
    """Takes the values of constants back towards their loads, until they need less than twice the room of those."""

    def loads(value: SSAValue) -> list[SSAValue]:
        return [op.result for op in slice_of(value, reduction) if isinstance(op, ops.LoadOp)]

    def cut(value: SSAValue) -> list[SSAValue]:
        if types.itemsize(value.type) < 2 * sum(types.itemsize(load.type) for load in loads(value)):
            return [value]
        return [part for each in value.owner.operands if each in source for part in cut(each)]  # type: ignore[union-attr]

    found = [value for value in values if not _is_constant(source[value])]
    parts = dict.fromkeys(part for value in values if value not in found for part in cut(value))
    uses = Counter(load for part in parts for load in loads(part))
    for part in parts:
        found += loads(part) if any(uses[load] > 1 for load in loads(part)) else [part]
    return [value for value in source if value in found]


def decoded_operands(
    reduction: ops.ReduceOp, operands: list[ReductionOperand], axes_of: Dependence
) -> list[ReductionOperand]:
    """The last values that follow from the constants among `operands` and are shared as widely as those are."""
    operands = [each for each in operands if _is_constant(each.buffer) and each.can_pack]
    if not operands:
        return []
    around = enclosing_axes(reduction)
    reduced = {axis for axis in around if isinstance(axis.value.owner.parent_op(), ops.ReduceOp)}
    along = reduced | field_axes(reduction, axes_of) | {*reduction.variables}
    results = (op.results[0] for op in reduction.body.ops if function_of(op) or isinstance(op, ops.LoadOp))
    steps = [value for value in results if value.type != i1 and value is not guarded_term(reduction)[1]]
    found: dict[SSAValue, ReductionOperand] = {}
    for operand in sorted(operands, key=lambda operand: -volume(map(extent_of, operand.axes))):
        value, axes = operand.value, operand.axes | along
        shared = [step for step in steps if axes_of[step] <= axes][: budgets.MOST_DECODING_STEPS]
        while user := _only_user(value, shared, reduction):
            value = user
        if value is not operand.value and value not in found:
            own, sources = axes_of[value], tuple(slice_of(value, reduction))
            reuse = volume(extent_of(axis) for axis in around if axis not in own)
            found[value] = ReductionOperand(operand.buffer, value, own, sources, reuse, decoded=True)
    return [operand for operand in found.values() if operand.can_pack]


def field_axes(band: ops.BandOp, axes_of: Dependence) -> set[Var]:
    """The short axes that are used as numbers, as one is that picks among the bits of a load."""
    used = (axes_of[op.result] for op in band.body.ops if isinstance(op, ops.IndexOp | ops.TestOp))
    alone = (axis for axes in used if len(axes) == 1 for axis in axes)
    return {axis for axis in alone if not axis.last.terms and axis.hi < budgets.MOST_FIELDS}


def _only_user(value: SSAValue, steps: list[SSAValue], reduction: ops.ReduceOp) -> SSAValue | None:
    """The first of the steps in which all uses of the value meet."""
    users = set(_users(value))
    return next((step for step in steps if users and users.issubset(slice_of(step, reduction))), None)


def _is_function(op: Operation, axes_of: Dependence, model: MachineModel) -> bool:
    """A lookup counts as a function of its indices, where its uses repay a copy that may be wider than they are."""
    if isinstance(op, ops.LoadOp):
        return reuse_of(op, axes_of[op.result]) >= model.reuse_to_copy
    return bool(function_of(op)) and op.results[0].type != i1


def _arguments(op: Operation) -> list[SSAValue]:
    return [clamp.value for clamp in clamps_in(op)] if isinstance(op, ops.LoadOp) else list(op.operands)


def _users(value: SSAValue) -> list[Operation]:
    direct = (use.operation for use in value.uses)
    return [user for op in direct for user in (_users(op.result) if isinstance(op, ops.ClampOp) else [op])]


def packable_by_blocks(
    loop: ops.LoopOp, axes_of: Dependence, model: MachineModel
) -> list[tuple[ops.ReduceOp, ReductionOperand]]:
    """Those that an outermost nest can pack a part of at a time. A copy in the array's own order is made whole."""
    reductions = [] if isinstance(loop.parent_op(), ops.BandOp) else within(loop, ops.ReduceOp)
    found = []
    for reduction in reductions:
        stored = operands_of(reduction, axes_of, model)
        decoded = decoded_operands(reduction, stored, axes_of)
        found += [(reduction, each) for each in (*decoded, *outside(stored, decoded)) if each.can_pack]
    return [(reduction, operand) for reduction, operand in found if not operand.places]


def outside(operands: list[ReductionOperand], others: list[ReductionOperand]) -> list[ReductionOperand]:
    """Those that are no step on the way to one of the others."""
    return [
        each
        for each in operands
        if not any(o is not each and each.value.owner in o.sources for o in others if o.decoded)
    ]


def _places(value: SSAValue, reduction: ops.ReduceOp) -> Places | None:
    """For a function of one load alone that is safe to apply to the whole of a dense array."""
    sources = [op for op in slice_of(value, statement_of(reduction)) if not isinstance(op, arith.ConstantOp)]
    load, *others = [op for op in sources if not _takes_any_value(op)]
    if others or len(sources) == 1 or not isinstance(load, ops.LoadOp):
        return None
    # Where a guard fails, the packed load gives zero in place of the function of zero, so nothing may look at it.
    if load.guards and (ops.has_effects(reduction) or not set(load.guards) <= set(guarded_term(reduction)[0])):
        return None
    size, dense = types.itemsize(load.result.type), dense_bytes(load.array.type)
    step = math.gcd(size, load.offset.constant, *load.offset.terms.values())
    return None if dense is None else Places(load, step, maximum((dense - size) // step + 1, 0))


def _takes_any_value(op: Operation) -> bool:
    function = function_of(op)
    if function in ("shli", "shrsi", "shrui"):
        return constant_of(op.operands[1]) is not None
    return function is not None and function not in PARTIAL


def _is_fixed(value: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> bool:
    """Whether the value follows from indices and constants alone."""
    op = value.owner
    if isinstance(op, arith.ConstantOp | ops.IndexOp | ops.TestOp):
        return True
    if not isinstance(op, Operation) or not function_of(op) or not depth:
        return False
    return all(_is_fixed(operand, depth - 1) for operand in op.operands)
