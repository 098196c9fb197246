"""The steps of a schedule, for `Kernel.options(schedule=[...])`."""

from lanewise.passes.schedule.steps import (
    Schedule,
    Step,
    block,
    compute_at,
    inline,
    interleave,
    pack,
    parallel,
    reorder,
    store,
    sweep,
    unroll,
    vectorize,
)

__all__ = [
    "Schedule",
    "Step",
    "block",
    "compute_at",
    "inline",
    "interleave",
    "pack",
    "parallel",
    "reorder",
    "store",
    "sweep",
    "unroll",
    "vectorize",
]
