"""Every pass in order, and why it stands where it does."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from lanewise.ir.dialect.ops import BandOp, kernel_of
from lanewise.ir.errors import InvalidValue
from lanewise.ir.target import Target
from lanewise.passes.canonical.canonicalize import Canonicalize, canonicalize
from lanewise.passes.canonical.mark_windows import MarkWindows
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.math.bound_exponents import BoundExponents
from lanewise.passes.math.expand_math import ExpandMath
from lanewise.passes.math.expand_narrow import ExpandNarrow
from lanewise.passes.math.pair_rows import PairRows
from lanewise.passes.math.select_dots import SelectDots
from lanewise.passes.math.select_fma import SelectFma
from lanewise.passes.memory.align_stores import AlignStores
from lanewise.passes.memory.apply_layouts import ApplyLayouts
from lanewise.passes.memory.lookups.prefetch_rows import PrefetchRows
from lanewise.passes.memory.lower_accesses import LowerAccesses
from lanewise.passes.memory.lower_gathers import LowerGathers
from lanewise.passes.memory.partial_accesses import PartialAccesses
from lanewise.passes.memory.prefetch import Prefetch
from lanewise.passes.memory.prefetch_strips import PrefetchStrips
from lanewise.passes.memory.stream import Stream
from lanewise.passes.placement.fuse import Fuse
from lanewise.passes.placement.place import Place, place
from lanewise.passes.placement.recompute import RecomputeStages
from lanewise.passes.ranges.parallelize_ranges import ParallelizeRanges
from lanewise.passes.ranges.split_checks import SplitChecks
from lanewise.passes.schedule.apply_schedule import ApplySchedule, steps_of
from lanewise.passes.schedule.names import is_for_other_nests
from lanewise.passes.schedule.steps import Schedule
from lanewise.passes.stages.forward_writes import ForwardWrites
from lanewise.passes.stages.hoist_statements import HoistStatements
from lanewise.passes.stages.join_statements import JoinStatements
from lanewise.passes.stages.lift_reductions import LiftReductions, LiftTotals
from lanewise.passes.stages.lower_folds import LowerFolds
from lanewise.passes.stages.mirror_products import MirrorProducts
from lanewise.passes.stages.pack import Pack
from lanewise.passes.stages.pad_operands import PadOperands
from lanewise.passes.stages.phases.split_phases import SplitPhases
from lanewise.passes.stages.precompute import Precompute
from lanewise.passes.stages.sink_ranges import SinkRanges
from lanewise.passes.stages.skip_borders import SkipBorders
from lanewise.passes.stages.skip_masked import SkipMasked
from lanewise.passes.stages.split_reductions import SplitReductions
from lanewise.passes.stages.spread_groups import SpreadGroups
from lanewise.passes.tiling.block import Block
from lanewise.passes.tiling.hoist import Hoist
from lanewise.passes.tiling.join_loops import JoinLoops
from lanewise.passes.tiling.mask_tails import MaskTails
from lanewise.passes.tiling.merge_axes import MergeAxes
from lanewise.passes.tiling.narrow_loops import NarrowLoops
from lanewise.passes.tiling.unroll import Unroll
from lanewise.passes.tiling.vectorize import Vectorize

CPU_PIPELINE: tuple[type[KernelPass], ...] = (
    LowerFolds,  # First, so that no other pass need know a second region.
    Canonicalize,  # Early, so that no other pass need know a second spelling.
    MarkWindows,  # Before any estimate.
    SpreadGroups,  # Before `fuse` can hide the shared values in a row of scratch.
    MirrorProducts,
    SkipMasked,  # Each stage is still a loop of its own, with one formula.
    Fuse,  # This and those up to `place` reason about logical indices, which the layouts then erase.
    SplitChecks,  # It leaves independent steps to the next.
    ParallelizeRanges,  # A range around the new loops may then sink into them.
    SinkRanges,  # A step's statements must have become one.
    ForwardWrites,
    SplitPhases,  # After `fuse`, which would join the phases again. It leaves plain windows for the next two.
    SkipBorders,
    PadOperands,  # For the borders that were not worth skipping.
    RecomputeStages,  # It leaves stages that the next can keep in strips.
    Place,  # A padded copy is a stage like any other.
    BoundExponents,  # A maximum and its users now share a loop, and still have logical indices.
    ApplyLayouts,
    MergeAxes,  # Before the dot products, which want long rows.
    SelectDots,
    LiftReductions,  # The dot products' corrections are the usual repeated sums.
    SplitReductions,
    JoinStatements,  # Before the next puts totals between the parts.
    LiftTotals,  # Each part of a variance would otherwise add up the parts of the mean again.
    ApplySchedule,  # The nests are now final, so their axes can be named in a schedule.
    Pack,  # The packed order follows the tiles.
    HoistStatements,  # A constant that was packed inside a `lw.range` must leave it to be packed once.
    Precompute,
    Block,
    JoinLoops,  # This and the next need the accumulators that `block` has made explicit.
    SelectFma,
    NarrowLoops,  # It goes by whole tiles, and leaves the mixed ones to the next.
    MaskTails,
    Vectorize,
    ExpandMath,  # These two choose instructions by the vector's length.
    ExpandNarrow,
    AlignStores,  # It goes by the size of the expanded body, and by copies that are still one tile.
    Unroll,  # Late, since each copy costs time in every later pass.
    PairRows,  # It joins the copies of a register tile.
    LowerAccesses,  # Transposes and lane shifts are shared between the copies.
    Stream,  # This and the next need to know which cache lines a tile touches.
    Prefetch,
    PrefetchRows,
    PrefetchStrips,
    PartialAccesses,
    Hoist,
    LowerGathers,  # Last, since each lane costs time in every later pass.
)


def _gpu_pipeline() -> tuple[type[KernelPass], ...]:
    from lanewise.passes import gpu  # Most processes never need it.

    return gpu.PIPELINE


def by_name() -> dict[str, type[KernelPass]]:
    """The passes of both pipelines."""
    return {each.name: each for each in _gpu_pipeline() + CPU_PIPELINE}


def _pipeline(target: Target) -> tuple[type[KernelPass], ...]:
    return _gpu_pipeline() if target.is_gpu else CPU_PIPELINE


def stages(target: Target) -> tuple[str, ...]:
    return tuple(each.name for each in _pipeline(target))


def _can_follow(module: ModuleOp, schedule: Schedule, stage: str = Canonicalize.name) -> bool:
    kernel = kernel_of(module)
    kernel.update(stage=stage)
    try:
        run(module, kernel.target, schedule, until=ApplySchedule.name, strict=True)
    except InvalidValue:
        return False
    return True


def _axis_names(module: ModuleOp) -> set[str]:
    return {plan.name for band in walk(kernel_of(module), BandOp) for plan in band.plans}


def _is_for_the_spelling(module: ModuleOp, schedule: Schedule) -> bool:
    """Whether the schedule fits the kernel as it is written, and its canonical form only in part or not at all."""
    canonical = module.clone()
    if not canonicalize(kernel_of(canonical)):
        return False
    added = _axis_names(canonical) - _axis_names(module)
    ignores_added = bool(added) and not any(name in repr(schedule) for name in added)
    return (ignores_added or not _can_follow(canonical, schedule)) and _can_follow(module.clone(), schedule)


def _fits_only_without(kind: type[KernelPass], module: ModuleOp, schedule: Schedule) -> bool:
    """Whether the schedule names the loops that the kernel has without this pass, and not those that it makes."""
    if kind().rewrite(kernel_of(module.clone())) is None:
        return False
    kind().apply(Context(), changed := module.clone())
    return not _can_follow(changed, schedule, kind.name) and _can_follow(module.clone(), schedule, kind.name)


_SKIPPED_FOR_A_SCHEDULE: dict[type[KernelPass], Callable[[ModuleOp, Schedule], bool]] = {
    Canonicalize: _is_for_the_spelling,
    **{
        kind: partial(_fits_only_without, kind)
        for kind in (
            MarkWindows,
            SplitPhases,
            SpreadGroups,
            MirrorProducts,
            SkipMasked,
            RecomputeStages,
            LiftTotals,
            JoinStatements,
        )
    },
}


def _apply_schedule(module: ModuleOp, schedule: Schedule | None, strict: bool) -> None:
    try:
        ApplySchedule(None if schedule is None else repr(schedule)).apply(Context(), module)
    except InvalidValue as refusal:
        if strict or not schedule or not is_for_other_nests(kernel_of(module), schedule):
            raise
        logging.getLogger("lanewise").warning("%s. The automatic schedule takes its place", refusal)
        ApplySchedule().apply(Context(), module)


def run(
    module: ModuleOp,
    target: Target,
    schedule: Schedule | None = None,
    *,
    until: str | None = None,
    observe: Callable[[str, ModuleOp], None] | None = None,
    strict: bool = False,
) -> Schedule:
    """Takes the module from its present stage to `until` or the last, and returns the schedule that it followed."""
    kernel, names, context = kernel_of(module), stages(target), Context()
    for name in (kernel.stage, until):
        if name not in (None, "traced", *names):
            raise InvalidValue(f"there is no stage {name!r} for {target.name}; its stages are {', '.join(names)}")
    if schedule and target.is_gpu:
        raise InvalidValue(f"schedules are for CPU targets; {target.name} maps the loops onto its device by itself")
    kernel.update(target=target)
    first, last = (("traced", *names).index(name) for name in (kernel.stage, until or names[-1]))
    followed = Schedule()
    for kind in _pipeline(target)[first:last]:
        if kind is Place:
            followed = Schedule(place(module, schedule))
        elif kind is ApplySchedule:
            _apply_schedule(module, schedule, strict)
            followed = Schedule((*followed, *steps_of(kernel_of(module))))
        elif schedule and kind in _SKIPPED_FOR_A_SCHEDULE and _SKIPPED_FOR_A_SCHEDULE[kind](module, schedule):
            kernel.update(stage=kind.name)
        else:
            kind().apply(context, module)
        if observe:
            observe(kind.name, module)
    return followed
