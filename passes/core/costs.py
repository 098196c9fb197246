"""Rough cycles that one vector operation keeps a core busy. The scheduler ranks choices by them."""

from __future__ import annotations

import math

from xdsl.ir import Operation

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of
from lanewise.ir.dialect.math_functions import DEAR
from lanewise.ir.index import Index, Var, combine, maximum, product
from lanewise.ir.machine_model import LINE, MachineModel
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import nominal, nominal_extent, stride, varying_in

# Work is added up in whole parts of a cycle, since an `Index` has integer coefficients.
_PARTS = 64
# An extent that depends on an outer loop counts as at most this many times its nominal size.
_MOST_GROWTH = 16


def arithmetic_cycles(op: Operation, model: MachineModel) -> float:
    function = function_of(op)
    if function == "powf" and constant_of(op.operands[1]) is not None:
        return model.constant_power_cycles
    if function is None:
        return 1 if isinstance(op, ops.IndexOp) else 0
    return DEAR.get(function) or model.cycles_of(function)


def least_load_slots(target: Target) -> float:
    """The FMA issue slots that any load in a register tile takes."""
    return target.model.wide_load_slots if target.vector_bytes >= LINE else 0


def work(op: ops.BandOp | ops.RangeOp, model: MachineModel) -> Index:
    """The cycles of a whole scheduled nest or range, in terms of the run-time sizes."""
    if isinstance(op, ops.BandOp):
        return _parts(op, model, {}, 1) // _PARTS
    step = combine((work(inner, model), 1) for inner in op.body.ops if isinstance(inner, ops.BandOp | ops.RangeOp))
    clamped = {inner.variables[0] for inner in op.body.ops if isinstance(inner, ops.ClampOp)}
    typical = {variable: Index.of(nominal(variable.index)) for variable in clamped} | {op.variables[0]: op.start}
    return maximum(step.substitute(typical), 0) * maximum(op.stop - op.start, 0)


def _parts(band: ops.BandOp, model: MachineModel, vectors: dict[Var, int], reuse: int) -> Index:
    """`vectors` has the lanes of the vectorized axes around the band."""
    vectors = vectors | {axis: plan.lanes for axis, plan in zip(band.variables, band.plans) if plan.lanes > 1}
    lanes = math.prod(vectors.values())
    cycles, parts = 0.0, []
    if isinstance(band, ops.LoopOp):
        reuse *= math.prod(plan.unroll for plan in band.plans)
    for op in band.body.ops:
        if isinstance(op, ops.BandOp):
            parts.append((_parts(op, model, vectors, reuse), 1))
        elif not isinstance(op, ops.AccessOp):
            cycles += arithmetic_cycles(op, model) / lanes
        elif all(variable in op.offset.variables for variable in band.variables[-1:]):
            shared = isinstance(band, ops.ReduceOp) and reuse > model.load_sharing_copies
            from_l2 = op.array.type.itemsize / model.bytes_per_cycle[1]
            shuffles = any(abs(stride(op.offset, axis)) > types.itemsize(op.value.type) for axis in vectors)
            cycles += (max(from_l2, model.least_access_cycles / lanes) + shuffles / lanes) / (reuse if shared else 1)
    return combine(parts, math.ceil(_PARTS * cycles)) * product(map(_throughout, band.extents))


def _throughout(extent: Index) -> Index:
    """An estimate that holds no variable of the statement."""
    if not varying_in(extent):
        return extent
    return Index.of(max(min(extent.hi, _MOST_GROWTH * nominal(extent)), nominal_extent(extent)))
