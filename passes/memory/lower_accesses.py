"""Turns vector loads and stores that are not contiguous into contiguous ones and shuffles.

    %r = lw.load %rgb[48 * %i + 3 * lane]           %0 = lw.load %rgb[48 * %i + lane]
    %g = lw.load %rgb[48 * %i + 3 * lane + 1]  ->   %1 = lw.load %rgb[48 * %i + lane + 16]
    %b = lw.load %rgb[48 * %i + 3 * lane + 2]       %2 = lw.load %rgb[48 * %i + lane + 32], and six shuffles

One mechanism serves reversals, small strides, repeats, transpositions and windows across blocks: list the element
that each lane of the siblings touches, cover those with runs, and shuffle. What is left is a gather or a scatter.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, lane
from lanewise.ir.machine_model import MachineModel
from lanewise.ir.target import Target
from lanewise.passes.core.editing import Editor, blocks_in, replace
from lanewise.passes.core.rebuild import KernelPass
from lanewise.passes.memory.vectors.chunks import lower_by_chunks
from lanewise.passes.memory.vectors.lanes import LaneTables, is_contiguous, is_dynamic, itemsize
from lanewise.passes.memory.vectors.pieces import lower_by_block
from lanewise.passes.memory.vectors.runs import Cover, LaneAccess, Run, cover, implies, run_offset, shuffle_lanes
from lanewise.passes.memory.vectors.shifts import apply_before_shifting
from lanewise.passes.memory.vectors.shuffles import Picks, arrange
from lanewise.passes.memory.vectors.siblings import sibling_loads, sibling_stores


@dataclass(frozen=True)
class LowerAccesses(KernelPass):
    name = "lower-accesses"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        model, tables = kernel.target.model, LaneTables()
        for block in blocks_in(kernel.body):
            left = [lower_by_chunks(each, kernel.target) for each in (*sibling_loads(block), *sibling_stores(block))]
            siblings = (each for each in left if not all(map(is_contiguous, each)) and _may_have_runs(each, model))
            groups = [[LaneAccess(op, tables, model) for op in group] for group in siblings]
            for accesses in groups:
                _lower(accesses, kernel.target)
            if shifts := [one.lowered for accesses in groups for one in accesses if one.lowered and one.has_neighbours]:
                apply_before_shifting(block, shifts)
        return None


def _may_have_runs(group: Sequence[ops.AccessOp], model: MachineModel) -> bool:
    """Lanes that lie far apart form runs only with the lanes of a sibling a constant distance away."""
    if len({Index(op.offset.terms, 0) for op in group}) < len(group):
        return True
    for op in group:
        step = op.offset.step(lane(types.lanes(op.value.type)))
        is_far = step is not None and (step.terms or abs(step.constant) > model.longest_shuffled_stride * itemsize(op))
        if not is_far or not all(map(is_dynamic, op.guards)):
            return True
    return False


def _lower(accesses: list[LaneAccess], target: Target) -> None:
    op = accesses[0].op
    covered = cover(accesses, target)
    if covered is not None:
        (_lower_loads if isinstance(op, ops.LoadOp) else _lower_stores)(accesses, covered, shuffle_lanes(op, target))
    elif len(accesses) == 1:
        lower_by_block(op, target)
    else:
        families: dict[object, list[LaneAccess]] = {}
        for access in accesses:
            if not is_contiguous(access.op):
                families.setdefault(access.op.offset - access.op.offset.constant, []).append(access)
        parts = families.values() if len(families) > 1 else ([one] for family in families.values() for one in family)
        for part in parts:
            _lower(part, target)


def _lower_loads(accesses: Sequence[LaneAccess], covered: Cover, width: int) -> None:
    """Loads that take the same runs are built together, where the first of them stood."""
    batches: dict[frozenset[Run], list[LaneAccess]] = {}
    for access in accesses:
        runs = frozenset(covered[element[:2]].run for element in access.elements if element)
        batches.setdefault(runs, []).append(access)
    b = Editor(accesses[0].op)
    loaded: dict[Run, SSAValue] = {}
    for runs, batch in batches.items():
        first = batch[0].op
        b.move_to(first)
        value_type = first.result.type
        lanes, zeros = types.lanes(value_type), None
        outputs, masked = [], []
        for access in batch:
            picks: Picks = {}
            is_exact = True
            for number, element in enumerate(access.elements):
                if element:
                    run, bounds = covered[element[:2]]
                    if run not in loaded:
                        loaded[run] = _load(b, first, run)
                    if run.lanes > 1:
                        picks[number] = (loaded[run], element.position - run.start)
                    elif len(runs) == 1:
                        picks[number] = (b.broadcast(loaded[run], lanes), number)
                    else:
                        picks[number] = (b.broadcast(loaded[run], 2), 0)
                    is_exact = is_exact and (bounds is element.bounds or implies(bounds, element.bounds))
            if len(picks) < lanes and len(runs) <= 1:
                zeros = b.constant(0, value_type)
                picks = {number: picks.get(number, (zeros, number)) for number in range(lanes)}
            outputs.append((lanes, picks))
            masked.append(not is_exact or len(picks) < lanes)
        values = [
            b.apply("select", b.test(access.op.guards), value, b.constant(0, value_type)) if needs_mask else value
            for access, value, needs_mask in zip(batch, arrange(b, outputs, width), masked)
        ]
        for access, value in zip(batch, values):
            replace(access.op, value)
            access.lowered = value


def _load(b: Builder, op: ops.AccessOp, run: Run) -> SSAValue:
    value_type = types.vector(types.element(op.value.type), run.lanes if run.lanes > 1 else 0)
    return b.load(op.buffer, run_offset(run, itemsize(op)), value_type, run.guards)


def _lower_stores(accesses: Sequence[LaneAccess], covered: Cover, width: int) -> None:
    """The runs are stored where the last sibling stood."""
    last = accesses[-1].op
    outputs: dict[Run, Picks] = {}
    for access in accesses:
        for number, element in enumerate(access.elements):
            if element:
                run = covered[element[:2]].run
                outputs.setdefault(run, {})[element.position - run.start] = (access.op.value, number)
    batches: dict[frozenset[SSAValue], list[Run]] = {}
    for run, picks in outputs.items():
        batches.setdefault(frozenset(value for value, _ in picks.values()), []).append(run)
    b = Editor(last)
    for batch in batches.values():
        vectors = [run for run in batch if run.lanes > 1]
        values = dict(zip(vectors, arrange(b, [(run.lanes, outputs[run]) for run in vectors], width)))
        for run in sorted(batch, key=lambda run: run.offset.constant):
            value = values[run] if run.lanes > 1 else b.extract(*outputs[run][0])
            b.store(last.buffer, run_offset(run, itemsize(last)), value, run.guards)
    for access in accesses:
        replace(access.op)
