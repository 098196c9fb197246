"""Cuts the long sum of a contraction with few results into strips, so that its operands are packed in cache.

This is the blocking of a product's inner dimension, as `x.T @ dy` needs for many rows of `x`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from xdsl.ir import Operation

from lanewise.ir.dialect import ops
from lanewise.ir.index import Var
from lanewise.ir.machine_model import MachineModel
from lanewise.passes.core.analysis import (
    constant_arrays,
    dependence,
    enclosing_axes,
    extent_of,
    follows_steps,
    guarded_term,
    is_contraction,
    nominal_extent,
    read_in,
    stride,
    volume,
)
from lanewise.passes.core.operands import Dependence
from lanewise.passes.core.rebuild import walk
from lanewise.passes.placement.groups import Misplaced, Statements, group_for, reductions_of
from lanewise.passes.placement.regions import Tiling


class LongSum(NamedTuple):
    """`copy` names an operand's packed copy, which is the stage that a schedule places."""

    copy: str
    axis: Var
    tiling: Tiling


def copies_at(axis: Var) -> list[str]:
    """The names of the packed copies that a reduction along this axis could make of its operands."""
    band = axis.value.owner.parent_op()
    reads = walk(band, ops.ReadOp) if isinstance(band, ops.ReduceOp) else ()
    return list(dict.fromkeys(f"{read.array.name}_packed" for read in reads))


def long_sums(kernel: ops.KernelOp, taken: set[Operation]) -> Iterator[LongSum]:
    model = kernel.target.model
    loops = [op for op in kernel.body.ops if isinstance(op, ops.LoopOp) and op not in taken]
    sums = [op for loop in loops for op in reductions_of(loop) if _may_be_long(op, model)]
    if not sums:
        return
    axes_of, statements = dependence(kernel), Statements(kernel.body, constant_arrays(kernel))
    for op in sums:
        is_alone = len(reductions_of(op.parent_op())) == 1  # type: ignore[arg-type]
        if is_alone and statements.constants.isdisjoint(read_in(op)) and (axis := _axis_to_cut(op, axes_of, kernel)):
            with suppress(Misplaced):
                yield LongSum(copies_at(axis)[0], axis, _tiling(statements, op, axis, kernel))


def _is_dynamic(op: ops.ReduceOp) -> bool:
    return any(extent.terms for extent in op.extents)


def _may_be_long(op: ops.ReduceOp, model: MachineModel) -> bool:
    """A sum of run-time length may also be short, so it is cut only if its results would keep few threads busy."""
    if not _is_dynamic(op):
        return volume(op.extents) >= model.long_sum_terms
    results = math.prod(extent_of(axis).hi for axis in enclosing_axes(op))
    return results <= model.most_dynamic_sum_results and not any(map(follows_steps, op.extents))


def _axis_to_cut(op: ops.ReduceOp, axes_of: Dependence, kernel: ops.KernelOp) -> Var | None:
    """The outermost in memory, if both factors are used often and the tasks' partial results are small beside them."""
    model, reads = kernel.target.model, list(walk(op, ops.ReadOp))
    if op.combiner != "addf" or not is_contraction(op, axes_of):
        return None
    if not reads or not volume(op.extents) or any(walk(op, ops.ReduceOp)):
        return None
    factors = guarded_term(op)[1].owner.operands  # type: ignore[union-attr]
    fewer = min(volume(map(extent_of, axes_of[op.result] - axes_of[factor])) for factor in factors)
    task = model.dynamic_task_terms if _is_dynamic(op) else volume(op.extents) // model.fewest_placed_tasks
    if not model.reuse_to_copy <= fewer <= task // model.terms_per_partial:
        return None
    axes = [axis for axis in op.variables if axis.hi > 0]
    return max(axes, key=lambda axis: max(abs(stride(read.offset, axis)) for read in reads))


def _tiling(statements: Statements, op: ops.ReduceOp, axis: Var, kernel: ops.KernelOp) -> Tiling:
    model, length = kernel.target.model, nominal_extent(extent_of(axis))
    step = max(model.strip_terms * length // volume(op.extents), 1)
    group = group_for(statements, (), axis)
    if _is_dynamic(op):
        return Tiling(group, step, max(model.dynamic_task_terms * length // volume(op.extents) // step, 1))
    step = next((size for size in range(step, step * 3 // 4, -8) if length % size == 0), step)
    tasks = -(-model.fewest_placed_tasks // max(volume(extent_of(alike[0]) for alike in group.axes[:-1]), 1))
    return Tiling(group, step, -(-length // (step * tasks)))
