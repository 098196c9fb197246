"""The steps of a schedule, for `Kernel.options(schedule=[...])`."""

from lanewise.passes.schedule.steps import (
    Schedule,
    Step,
    block,
    interleave,
    pack,
    parallel,
    reorder,
    sweep,
    unroll,
    vectorize,
)

__all__ = ["Schedule", "Step", "block", "interleave", "pack", "parallel", "reorder", "sweep", "unroll", "vectorize"]
