"""Chooses the axis of each nest that becomes the lanes, and the operands to pack for it."""

from __future__ import annotations

import math
from dataclasses import dataclass

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.index import Var
from lanewise.ir.machine_model import LINE, PAGE
from lanewise.passes.core.costs import least_load_slots
from lanewise.passes.core.operands import ReductionOperand
from lanewise.passes.schedule.automatic.lookups import lookup_cycles
from lanewise.passes.schedule.automatic.nest import AccessPattern, Body, Nest, ceil, extent, is_static

# Rows of a multiple of this many elements need no mask on any target.
_WHOLE_VECTORS = 16


@dataclass(frozen=True)
class _Choice:
    cycles: float
    vectors: tuple[tuple[Nest, Var, int], ...]


def choose_vectors(nest: Nest) -> None:
    for owner, axis, lanes in _best(nest).vectors:
        owner.choose(axis, lanes=lanes)
        for inner in owner.walk():
            packed = _worth_packing(inner, axis)
            inner.body = inner.body_with(packed, axis)
            inner.access_cycles = [_access_cycles(access, axis, lanes, inner) for access in inner.body.accesses]
            if packed:
                inner.choose(inner.op.variables[-1], packs=tuple(dict.fromkeys(operand.name for operand in packed)))


def crossing_axis(access: AccessPattern, vector: Var, nest: Nest) -> Var | None:
    """For an access that is not contiguous along the lanes, the axis whose copies would make it a transpose."""
    if vector not in access.strides or access.is_contiguous(vector) or abs(access.strides[vector]) <= access.size:
        return None
    if vector in access.lookups:
        return None
    # A copy that packs one block stands inside loops that are already planned.
    own = {axis for each in (nest, *nest.ancestors()) for axis in each.plans} - nest.facts.rigid
    crossing = (axis for axis in access.strides if access.is_contiguous(axis) and axis in own)
    return max(crossing, key=extent, default=None) if nest.is_busy else None


def _best(nest: Nest) -> _Choice:
    inner = [_best(child) for child in nest.children]
    model, body = nest.model, nest.body
    once = model.scalar_cycles * body.cycles + model.scalar_access_cycles * len(body.accesses)
    once += model.scalar_step_store_cycles * sum(access.stores for access in body.accesses) * nest.recurs
    once += sum(choice.cycles for choice in inner)
    best = _Choice(math.prod(map(extent, nest.axes)) * once + model.loop_cycles, sum((c.vectors for c in inner), ()))
    native = max(nest.facts.target.vector_bytes // nest.widest, 2)
    for axis in reversed(nest.axes):
        if axis in nest.facts.rigid or nest.recurs:
            continue
        lanes = native
        crossings = [crossing_axis(access, axis, each) for each in nest.walk() for access in each.body.accesses]
        if any(crossing and extent(crossing) > model.longest_shuffled_stride for crossing in crossings):
            lanes = min(lanes, 2 * model.transposed_copies)
        while lanes > model.fewest_lanes and lanes // 2 > axis.hi:
            lanes //= 2
        cycles = _cycles(nest, axis, lanes) * (1 if lanes == native else model.short_vector_share)
        if cycles < (model.outer_axis_share if best.vectors[:1] and best.vectors[0][0] is nest else 1) * best.cycles:
            best = _Choice(cycles, ((nest, axis, lanes),))
    return best


def _cycles(nest: Nest, vector: Var, lanes: int) -> float:
    """The cost of one run of the whole nest, vectorized along this axis."""
    model, packed = nest.model, _worth_packing(nest, vector)
    body = nest.body_with(packed, vector) if packed else nest.body
    sharing = {
        axis for axis in (*nest.around, *nest.axes) if extent(axis) > (lanes if axis is vector else model.few_copies)
    }
    arithmetic = sum(cost * (1 if sharing <= axes else model.reused_share) for axes, cost in body.arithmetic.items())
    memory = 0.0
    for access in body.accesses:
        is_plain = vector not in access.axes or access.is_contiguous(vector)
        share = model.reused_share if is_plain and sharing - access.axes else 1
        memory += _access_cycles(access, vector, lanes, nest) * share
    once = max(arithmetic, memory) + model.unoverlapped_share * min(arithmetic, memory)
    if nest.sums_products and (vector not in nest.summed or all(sharing - access.axes for access in body.accesses)):
        once = max(once, _feeding_cycles(nest, body, vector, lanes))
    for operand in nest.packable:
        if operand in packed and operand.buffer in nest.facts.constants:
            continue
        if vector not in operand.axes and _is_read_by_columns(nest, operand):
            once += model.merged_load_cycles * lanes / max(operand.reuse, 1)  # It moves an element at a time.
        elif operand in packed:
            once += _packing_cycles(nest, operand, vector) / operand.reuse
    once += sum(_cycles(child, vector, lanes) for child in nest.children)
    trips = math.prod(ceil(extent(axis), lanes) if axis is vector else extent(axis) for axis in nest.axes)
    across_lanes = model.halving_cycles * math.log2(lanes) if nest.reduces and vector in nest.axes else 0
    return trips * once + across_lanes


def _feeding_cycles(nest: Nest, body: Body, vector: Var, lanes: int) -> float:
    """The load cost for each product of a register tile, which bounds a contraction from below."""
    target = nest.facts.target
    if vector not in nest.summed:
        return least_load_slots(target) if extent(vector) <= lanes else 0
    # Along the sum, both operands are whole vectors: from the second cache if a tile's rows overflow the first.
    loads = nest.model.tile_load_factor / math.sqrt(target.registers - nest.model.operand_registers)
    row = _span(nest, body.accesses)
    fetching = nest.model.l2_line_slots * target.vector_bytes / LINE if nest.model.tile_rows * row > target.l1 else 0
    straddles = any(step % LINE for a in body.accesses for axis, step in a.strides.items() if axis is not vector)
    return loads * max(fetching, least_load_slots(target) * (1 + straddles))


def _packing_cycles(nest: Nest, operand: ReductionOperand, vector: Var) -> float:
    """For each vector. A transpose costs most once it and its copy have left the second cache."""
    accesses = _loads(nest, operand)
    if vector not in operand.axes:
        return 0
    if all(access.is_contiguous(vector) or vector not in access.axes for access in accesses):
        return nest.model.pack_copy_cycles
    is_large = 2 * max(access.footprint for access in accesses) > nest.facts.target.l2
    return nest.model.pack_large_transpose_cycles if is_large else nest.model.pack_transpose_cycles


def _access_cycles(access: AccessPattern, vector: Var, lanes: int, nest: Nest) -> float:
    model = nest.model
    if vector not in access.axes:
        return model.broadcast_cycles
    if vector in access.lookups:
        assert access.op is not None
        return lookup_cycles(access.op, vector, lanes, nest.facts.axes_of, nest.facts.target)
    if access.is_contiguous(vector):
        # Without opmasks, a row that fills no vector is stored in a piece for each bit of its length.
        is_in_pieces = access.stores and vector.hi < lanes and not nest.facts.target.has_opmasks
        return 1 + model.merged_load_cycles * (extent(vector).bit_count() - 1) * is_in_pieces
    step = abs(access.strides[vector]) / access.size
    crossing = crossing_axis(access, vector, nest)
    if step <= 1:
        cycles = model.permuted_cycles
    elif step <= model.longest_shuffled_stride and step.is_integer():
        cycles = model.deinterleaved_cycles if crossing else model.merged_load_cycles * step
    elif crossing and extent(crossing) >= model.fewest_lanes:
        # A load and a shuffle for each halving; a block that is narrower than half the lanes wastes some.
        cycles = (1 + math.log2(min(lanes, model.transposed_copies))) * max(1, lanes / 2 / extent(crossing))
    else:
        cycles = model.merged_load_cycles * lanes
    return cycles * (model.scattered_store_factor if access.stores else 1)


def _worth_packing(nest: Nest, vector: Var) -> list[ReductionOperand]:
    names = {operand.name for operand in nest.packable if _pays(nest, operand, vector)}
    return [operand for operand in nest.packable if operand.name in names]


def _loads(nest: Nest, operand: ReductionOperand) -> list[AccessPattern]:
    return [nest.accesses[op] for op in operand.sources if isinstance(op, ops.LoadOp)]


def _span(nest: Nest, accesses: list[AccessPattern]) -> int:
    """The bytes from a reduction's first term to its last. Rows that lie apart cost cache sets and pages."""
    return max(sum(abs(access.strides.get(axis, 0)) * extent(axis) for axis in nest.axes) for access in accesses)


def _is_read_by_columns(nest: Nest, operand: ReductionOperand) -> bool:
    """Whether a tile uses a few elements of each line, and the lines leave L2 before the next tile uses the rest."""
    accesses = _loads(nest, operand)
    steps = [abs(step) for access in accesses for axis, step in access.strides.items() if axis in nest.axes]
    return min(steps, default=0) >= LINE and _span(nest, accesses) > nest.facts.target.l2


def _crowds_a_cache_set(nest: Nest, operand: ReductionOperand) -> bool:
    """Whether the lines that one result reads fall into too few sets of L1 to stay there for the next."""
    steps = [(axis, step) for access in _loads(nest, operand) for axis, step in access.strides.items() if step]
    # A set comes round again with each page.
    spreads = (extent(axis) * math.gcd(step, PAGE) for axis, step in steps if axis in nest.axes and step % LINE == 0)
    return max(spreads, default=0) > nest.facts.target.l1


def _pays(nest: Nest, operand: ReductionOperand, vector: Var) -> bool:
    constant = operand.buffer in nest.facts.constants
    if not constant and operand.reuse < nest.model.reuse_to_copy:
        return False
    accesses = _loads(nest, operand)
    if operand.places:
        return vector not in operand.axes and operand.reuse >= nest.model.reuse_to_convert
    computed = any(function_of(op) for op in operand.sources)
    if computed and (constant or operand.reuse >= nest.model.reuse_to_convert or len(accesses) > 1):
        return True
    if constant and any(access.uneven for access in accesses):
        return True
    target = nest.facts.target
    if vector not in operand.axes:
        if nest.pairs_rows and operand.reuse >= nest.model.reuse_to_pair:
            return True
        if operand.reuse >= nest.model.reuse_to_spread and _crowds_a_cache_set(nest, operand):
            return True
        return _is_read_by_columns(nest, operand) and operand.reuse > nest.model.reuse_to_convert
    if not all(access.is_contiguous(vector) for access in accesses):
        return True
    if vector in nest.axes:
        return False
    ragged = not is_static(vector) or extent(vector) % _WHOLE_VECTORS
    crowded = _span(nest, accesses) > target.l1 or (ragged and not target.has_opmasks)
    return constant or (bool(crowded) and operand.reuse >= nest.model.reuse_to_compact)
