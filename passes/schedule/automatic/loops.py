"""Chooses the order of the loops, their cache blocks, and those that threads share."""

from __future__ import annotations

import math

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Var
from lanewise.passes.core.analysis import NOMINAL_TAPS, follows_steps, nominal, read_in, within
from lanewise.passes.core.operands import steps_sharing
from lanewise.passes.schedule.automatic.nest import AccessPattern, Nest, ceil, extent, is_static


def order_by_strides(nest: Nest) -> None:
    """The axis with the shortest strides goes innermost. Busy accesses count most, and stores more than loads."""
    weighted = [
        (each.iterations * (nest.model.store_stride_weight if a.stores else 1), a)
        for each in nest.walk()
        for a in each.body.accesses
    ]

    def distance(axis: Var) -> float:
        seen = [
            (weight * math.sqrt(_bytes_in_all_tasks(a)), a.strides[axis])
            for weight, a in weighted
            if a.strides.get(axis)
        ]
        total = sum(weight for weight, _ in seen)
        return sum(weight * math.log2(abs(step)) for weight, step in seen) / total if total else math.inf

    def is_long(axis: Var) -> bool:
        """A few taps cannot be unrolled if their number is dynamic, and would make a poor inner loop."""
        return not nest.reduces or is_static(axis) or extent(axis) > NOMINAL_TAPS

    nest.reorder(sorted(nest.axes, key=lambda axis: (is_long(axis), -distance(axis))))


def _bytes_in_all_tasks(access: AccessPattern) -> int:
    """One task's part of a large array is small, but comes from memory all the same."""
    op = access.op
    is_cut = op is not None and follows_steps(op.offset) and not isinstance(op.buffer.owner, ops.AllocOp)
    return max(access.footprint, nominal(op.array.type.nbytes)) if op and is_cut else access.footprint


def _block_bytes(nest: Nest) -> int:
    return int(nest.model.l2_block_share * nest.facts.target.l2)


def block_for_cache(nest: Nest) -> None:
    """Blocks one axis so that the operand that a contraction reuses stays in L2 while the other axes run."""
    hot = max((inner for inner in nest.children if inner.contracts), key=lambda inner: inner.iterations, default=None)
    moving = [axis for axis in nest.plans if axis in nest.axes and nest.steps(axis) > 1]
    if hot is None or len(moving) < 2:
        return
    inner = moving[-1]

    def served(access: AccessPattern) -> frozenset[Var]:
        return access.axes.intersection(moving)

    for access in hot.body.accesses:
        sweeping = [axis for axis in moving if axis not in access.axes]
        if inner not in access.strides or not sweeping:
            continue
        own = [axis for axis in moving[moving.index(sweeping[0]) :] if axis in access.strides]
        outside = math.prod(extent(axis) for axis in nest.axes if axis in access.strides and axis not in own)
        # Sibling contractions, such as a gate's and its input's, keep an operand each.
        alike = (
            a for each in nest.children if each.contracts for a in each.body.accesses if served(a) == served(access)
        )
        kept, room = sum(each.footprint for each in alike) // outside, _block_bytes(nest)
        if kept > room:
            axis = own[0]
            tiles = max(nest.steps(axis) * room // kept, 1)
            if tiles == 1:
                order = [other for other in moving if other is not axis]
                order.insert(order.index(sweeping[0]), axis)
                nest.reorder(order)
            else:
                tiles = ceil(nest.steps(axis), ceil(nest.steps(axis), tiles))
                nest.choose(axis, blocks=(tiles * nest.plans[axis].tile,))
            if len(moving) == 2:
                _block_rows(nest, hot, sweeping[0])
            return


def _block_rows(nest: Nest, hot: Nest, rows: Var) -> None:
    """The other operand is read again for each block in L2. If it is tall, a block of its rows then stays in L3."""
    model, streamed = nest.model, sum(each.footprint for each in hot.body.accesses if rows in each.axes)
    if is_static(rows) and streamed > model.unblocked_l3_share * model.l3_share_bytes:
        wanted = math.ceil(streamed / (model.l3_block_share * model.l3_share_bytes))
        if (blocks := min(wanted, extent(rows) // model.fewest_block_rows)) > 1:
            nest.choose(rows, blocks=(ceil(nest.steps(rows), blocks) * nest.plans[rows].tile,))


def pack_by_blocks(nest: Nest) -> bool:
    """A large operand that few rows use is packed a block at a time, so that its copy never leaves the caches."""
    vector, packable = nest.vector, [(inner, operand) for inner in nest.children for operand in inner.packable]
    packed = [
        (inner, each) for inner, each in packable if any(each.name in plan.packs for plan in inner.plans.values())
    ]
    panels = [
        (inner, each) for inner, each in packed if vector in each.axes and each.buffer not in nest.facts.constants
    ]
    if nest.reduces or vector is None or len(panels) != 1:
        return False
    ((hot, operand),), tile = panels, nest.plans[vector].tile
    batch = [axis for axis in nest.axes if axis in operand.axes and axis is not vector]
    is_alone = sum(each.name == operand.name for _, each in packable) == 1
    if operand.places or not is_alone or steps_sharing(operand.sources[-1]) > 1:
        return False
    if any(nest.plans[axis].tile > 1 for axis in batch):
        return False
    size = types.itemsize(operand.value.type)
    panel = size * tile * math.prod(extent(axis) for axis in hot.axes if axis in operand.axes)
    tiles = min(max(_block_bytes(nest) // panel, ceil(nest.model.shortest_run_bytes, size * tile)), nest.steps(vector))
    batches = math.prod(map(extent, batch))
    # Threads can share only whole blocks, which costs more than it saves where each has much work.
    tasks = batches * ceil(nest.steps(vector), tiles)
    needed = max(nest.model.fewest_tasks, operand.reuse // nest.model.reuse_per_task)
    if batches * nest.steps(vector) * panel <= nest.facts.target.cached_bytes or tasks < needed:
        return False
    for axis, plan in hot.plans.items():
        hot.choose(axis, packs=tuple(name for name in plan.packs if name != operand.name))
    nest.reorder([*batch, vector, *(axis for axis in nest.axes if axis not in operand.axes)])
    nest.choose(vector, blocks=(tiles * tile,), packs=(operand.name,), parallel=True)
    return True


def decode_by_blocks(nest: Nest) -> bool:
    """Each task decodes as much of the constants as stays in L2, for enough rows to repay that."""
    decoded = [operand for inner in nest.walk() for operand in inner.decoded]
    if not decoded:
        return False
    model, order = nest.model, [axis for axis in nest.plans if axis in nest.axes]
    largest = max(decoded, key=lambda operand: math.prod(map(extent, operand.axes)))
    own, rows = ([axis for axis in order if (axis in largest.axes) == is_own] for is_own in (True, False))
    cut = nest.vector if nest.vector in own else own[-1]
    batch, tile = [axis for axis in own if axis is not cut], nest.plans[cut].tile
    panel = tile * math.prod(nest.plans[axis].tile for axis in batch)
    panel *= sum(types.itemsize(each.value.type) * math.prod(map(extent, each.axes - {*order})) for each in decoded)
    batches, reuse = math.prod(map(nest.steps, batch)), math.prod(map(extent, rows))
    most_row_blocks = batches * max(reuse // model.decoded_block_reuse, 1)
    tiles = max(min(_block_bytes(nest) // panel, most_row_blocks * nest.steps(cut) // (2 * model.fewest_tasks)), 1)
    if 2 * panel * nest.steps(cut) <= nest.facts.target.l1:  # Cutting so little would only shorten the rows.
        tiles = nest.steps(cut)
    blocks = ceil(nest.steps(cut), tiles)
    uses = reuse * batches * blocks
    wanted = min(uses // (2 * model.fewest_tasks), max(uses // model.ample_tasks, model.ample_decoded_reuse))
    wanted = max(wanted, model.decoded_block_reuse)
    # The rows of a block are the innermost axes, and a part of the next.
    count = max((at for at in range(len(rows)) if math.prod(map(extent, rows[at:])) >= wanted), default=0)
    for axis in rows[count : count + 1]:
        span = ceil(wanted, math.prod(map(extent, rows[count + 1 :])) * nest.plans[axis].tile)
        span = ceil(nest.steps(axis), max(nest.steps(axis) // span, 1))
        nest.choose(axis, blocks=(span * nest.plans[axis].tile,))
    nest.reorder([*batch, *rows[: count + 1], cut, *rows[count + 1 :]])
    names = tuple(dict.fromkeys(operand.name for operand in decoded))
    nest.choose(cut, blocks=(ceil(nest.steps(cut), blocks) * tile,), packs=names, parallel=True)
    return True


def cross_in_blocks(nest: Nest) -> None:
    """Blocks a copy that permutes short rows, so that its strided side is a few sequential streams."""
    moving = [axis for axis in nest.plans if axis in nest.axes and nest.steps(axis) > 1]
    vector = nest.vector
    if nest.reduces or nest.children or vector is None or vector in moving or len(moving) < 2:
        return
    outer, inner = moving[-2:]
    large = [access for access in nest.body.accesses if access.footprint > nest.facts.target.cached_bytes]
    if extent(inner) <= 2 * nest.model.streams or not all(access.is_contiguous(vector) for access in large):
        return
    if any(a.strides.get(outer) == a.size * extent(vector) < abs(a.strides.get(inner, 0)) for a in large):
        if extent(outer) <= 2 * nest.model.streams:
            nest.reorder([inner, outer])
        else:
            nest.choose(inner, blocks=(nest.model.streams,))


def _is_within_a_task(op: ops.BandOp) -> bool:
    """Whether it follows the steps of a parallel range. One that does not will be hoisted out of it."""
    if not ops.RangeOp.shares(op):
        return False
    reads_own = any(isinstance(each.owner, ops.AllocOp) and ops.RangeOp.shares(each.owner) for each in read_in(op))
    return reads_own or any(follows_steps(index) for inner in within(op, ops.Op) for index in inner.expressions)


def share_among_threads(nest: Nest) -> None:
    every = [axis for each in nest.walk() for axis in each.axes]
    cycles = sum(each.iterations * max(each.body.cycles, nest.model.least_iteration_cycles) for each in nest.walk())
    lanes = max(plan.lanes for each in nest.walk() for plan in each.plans.values())
    is_nested = isinstance(nest.op.parent_op(), ops.BandOp) or _is_within_a_task(nest.op)
    if nest.reduces or is_nested or (all(map(is_static, every)) and cycles / lanes < nest.model.cycles_per_thread):
        return
    tasks, last = 1, None
    for axis in nest.plans:
        if tasks < nest.model.ample_tasks and (axis in nest.axes and (nest.steps(axis) > 1 or not is_static(axis))):
            tasks, last = tasks * (nest.steps(axis) if is_static(axis) else 1), axis
    if last is not None:
        nest.choose(last, parallel=True)
