"""The placements that differ from one by a single idea. Each leaves its nests to the automatic scheduler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects.builtin import ModuleOp

from lanewise.ir.dialect import ops
from lanewise.passes.core.analysis import constant_arrays, extent_of, nominal_extent
from lanewise.passes.core.staging import statement_of
from lanewise.passes.placement.costs import bytes_of
from lanewise.passes.placement.inlining import obstacle_to_inlining, reads_of
from lanewise.passes.placement.storing import Storable
from lanewise.passes.schedule import steps
from lanewise.passes.schedule.names import axis_names, stage_names
from lanewise.passes.schedule.steps import Schedule, Step

_FIRST_TASKS, _FIRST_STRIPS = 16, 4  # Of a stage that the automatic scheduler left whole.


def other_placements(module: ModuleOp, placement: Sequence[Step]) -> Iterator[Schedule]:
    """`module` is as `place` gets it. Some are illegal, and that pass refuses them."""
    others = (*_resized(placement), *_fewer(placement), *_more(ops.kernel_of(module), placement))
    return (Schedule(each) for each in others if each)


def _resized(placement: Sequence[Step]) -> Iterator[list[Step]]:
    for axis, *sizes in dict.fromkeys(step.arguments[1:] for step in placement if step.kind == "compute_at"):
        task, strip = int((sizes or [1])[0]), int((sizes or [1])[-1])
        strips = [(task, each) for each in (2 * strip, strip // 2, strip * 3 // 2, strip * 3 // 4) if each]
        for length, step in (*strips, (2 * task, strip), (task // 2, strip)):
            new = dict.fromkeys((max(length // step, 1) * step, step))
            yield [
                steps.compute_at(str(each.arguments[0]), str(axis), *new) if each.arguments[1:2] == (axis,) else each
                for each in placement
            ]


def _fewer(placement: Sequence[Step]) -> Iterator[list[Step]]:
    for name in dict.fromkeys(step.arguments[0] for step in placement):
        yield [step for step in placement if step.arguments[0] != name]


def _more(kernel: ops.KernelOp, placement: Sequence[Step]) -> Iterator[list[Step]]:
    """Another stage in strips that exist or in new ones, inlined, or stored. The largest stages come first."""
    axes, constants, taken = axis_names(kernel), constant_arrays(kernel), {step.arguments[0] for step in placement}
    places = list(dict.fromkeys(step.arguments[1:] for step in placement if step.kind == "compute_at"))
    for stage, name in sorted(stage_names(kernel).items(), key=lambda each: -bytes_of(each[0])):
        if name in taken or stage in constants or bytes_of(stage) <= kernel.target.l1:
            continue
        yield from ([*placement, Step("compute_at", (name, *place))] for place in places)
        readers = dict.fromkeys(statement_of(read) for read in reads_of(stage))
        for axis in (
            axis for op in readers if isinstance(op, ops.BandOp) for axis in op.variables[:-1] or op.variables
        ):
            strip = max(nominal_extent(extent_of(axis)) // (_FIRST_TASKS * _FIRST_STRIPS), 1)
            if axis.hi > 0:
                yield [*placement, steps.compute_at(name, axes[axis], _FIRST_STRIPS * strip, strip)]
        if not obstacle_to_inlining(stage, constants):
            yield [*placement, steps.inline(name)]
    storable = Storable(kernel)
    yield from ([*placement, steps.store(name)] for name in storable.factors if name not in taken)
