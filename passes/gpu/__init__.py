"""The passes that take a traced kernel to launches of work-groups."""

from lanewise.passes.canonical.canonicalize import Canonicalize
from lanewise.passes.gpu.fuse_rows import FuseRows
from lanewise.passes.gpu.isolate_statements import IsolateStatements
from lanewise.passes.gpu.lower_recurrences import LowerRecurrences
from lanewise.passes.gpu.map_to_groups import MapToGroups
from lanewise.passes.gpu.split_launches import SplitLaunches
from lanewise.passes.gpu.unnest_reductions import UnnestReductions
from lanewise.passes.math.expand_math import ExpandMath
from lanewise.passes.math.expand_narrow import ExpandNarrow
from lanewise.passes.math.select_fma import SelectFma
from lanewise.passes.memory.apply_layouts import ApplyLayouts
from lanewise.passes.stages.forward_writes import ForwardWrites
from lanewise.passes.stages.lower_folds import LowerFolds
from lanewise.passes.stages.sink_ranges import SinkRanges
from lanewise.passes.tiling.merge_axes import MergeAxes
from lanewise.passes.tiling.unroll import Unroll

PIPELINE = (
    LowerFolds,
    Canonicalize,
    SinkRanges,
    ForwardWrites,
    FuseRows,  # It reasons about logical indices, which the layouts then erase.
    ApplyLayouts,
    LowerRecurrences,
    IsolateStatements,  # From here on, each top-level loop is a launch and all else is the host's.
    MergeAxes,
    UnnestReductions,  # Before the split, which may then cut the inner reductions too.
    SplitLaunches,
    MapToGroups,
    SelectFma,
    ExpandMath,
    ExpandNarrow,
    Unroll,  # Last, since each copy costs time in every later pass.
)
