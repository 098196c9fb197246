"""Random schedules for a kernel's own axes."""

import math

import lanewise as lw
from lanewise.backend import targets
from lanewise.ir.dialect import ops
from lanewise.passes import pipeline
from lanewise.passes.core.analysis import bounding_axes, constant_arrays, dependence, written_in
from lanewise.passes.core.operands import operands_of, packable_by_blocks
from lanewise.passes.core.rebuild import walk
from support.stages import traced

MOST_COPIES = 12


def _scheduled(kernel, args, kwargs, steps=()):
    """The kernel with the names that a schedule uses."""
    module = traced(kernel, *args, **kwargs)
    pipeline.run(module, targets.resolve(kernel._options.target), lw.schedule.Schedule(steps), until="schedule")
    return ops.kernel_of(module)


def legal_schedule(choices, kernel, args, kwargs):
    scheduled = _scheduled(kernel, args, kwargs)
    ragged, axes_of, steps = bounding_axes(scheduled), dependence(scheduled), []
    model = scheduled.target.model

    def plan(band, has_vector, copies):
        names = [axis.name for axis in band.variables]
        reduced, tiled = isinstance(band, ops.ReduceOp), [axis.name for axis in band.variables if axis not in ragged]
        if len(names) > 1 and choices.rarely(2):
            steps.append(lw.schedule.reorder(*choices.shuffled(names)))
        if tiled and not has_vector and choices.number(0, 2):
            lanes = choices.pick((16, 8, 4, 16, 8, 2, 32, 64))
            steps.append(lw.schedule.vectorize(choices.pick(tiled[::-1]), lanes))
            has_vector, copies = True, copies * max(lanes // 8, 1)
        for name in names:
            for step in (lw.schedule.unroll, lw.schedule.interleave)[: 1 + reduced]:
                if name in tiled and choices.rarely(3) and copies * (count := choices.number(2, 5)) <= MOST_COPIES:
                    steps.append(step(name, count))
                    copies *= count
            if choices.rarely(4):
                sizes = {choices.pick((32, 2, 5, 16, 24, 64, 100, 1000)) for _ in range(choices.number(1, 2))}
                steps.append(lw.schedule.block(name, *sorted(sizes, reverse=True)))
            if not reduced and band.parent is scheduled.body and choices.rarely(2):
                steps.append(lw.schedule.parallel(name))
        operands = operands_of(band, axes_of, model) if reduced else ()
        packable = {operand.name for operand in operands if operand.can_pack}
        steps.extend(lw.schedule.pack(array, names[0]) for array in sorted(packable) if choices.rarely(3))
        for inner in band.body.ops:
            if isinstance(inner, ops.BandOp):
                plan(inner, has_vector, copies)

    for statement in scheduled.body.ops:
        if isinstance(statement, ops.BandOp) and not written_in(statement) & constant_arrays(scheduled):
            plan(statement, has_vector=False, copies=1)
            steps += _across_loops(
                choices, statement, axes_of, model, steps, lambda each: _follows(kernel, args, kwargs, each)
            )
    return steps


def _across_loops(choices, statement, axes_of, model, steps, is_legal):
    """Sweeps, or a pack by blocks. Whether they are legal depends on all the other steps."""
    if not isinstance(statement, ops.LoopOp) or not statement.variables:
        return []
    outer = choices.pick([axis.name for axis in statement.variables])
    arrays = sorted({operand.name for _, operand in packable_by_blocks(statement, axes_of, model)})
    if arrays and choices.rarely(4):
        return [lw.schedule.pack(choices.pick(arrays), outer)]
    found = []
    for op in statement.body.ops:
        if isinstance(op, ops.ReduceOp) and op.variables and choices.number(0, 3):
            sweep = lw.schedule.sweep(max(op.variables, key=lambda axis: axis.hi).name, outer)
            found += [sweep] * is_legal([*steps, *found, sweep])
    return found


def _follows(kernel, args, kwargs, steps):
    try:
        _scheduled(kernel, args, kwargs, steps)
    except lw.Error:
        return False
    return True


def any_schedule(choices, kernel, args, kwargs):
    """Steps that heed no rule. Building one may already be refused."""
    scheduled = _scheduled(kernel, args, kwargs)
    axes = [axis.name for band in walk(scheduled, ops.BandOp) for axis in band.variables] * 4 + ["nowhere", ""]
    arrays = [op.array.name for op in walk(scheduled, ops.ArrayOp)] + ["nothing"]
    counts = (2, 4, 3, 16, 1, 8, 128, 2000, 2**31, 2**47, 0, -1, math.pi)
    steps = []
    for _ in range(choices.number(1, 4)):
        kind, axis = (
            choices.pick(("vectorize", "unroll", "interleave", "block", "reorder", "parallel", "pack", "sweep")),
            choices.pick(axes),
        )
        arguments = {
            "block": (axis, *(choices.pick(counts) for _ in range(choices.number(1, 2)))),
            "reorder": (axis, choices.pick(axes)),
            "sweep": (axis, choices.pick(axes)),
            "parallel": (axis,),
            "pack": (choices.pick(arrays), axis),
        }
        steps.append(getattr(lw.schedule, kind)(*arguments.get(kind, (axis, choices.pick(counts)))))
    return steps
