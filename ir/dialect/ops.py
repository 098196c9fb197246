"""Every op of the `lw` dialect, and the xDSL context that its programs need.

The passes turn the nests of traced IR into `lw.parallel`, `lw.for` and `lw.tile`, and its reads and writes into
`lw.load` and `lw.store`.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.context import Context
from xdsl.dialects import arith, builtin, math, vector
from xdsl.ir import Block, Dialect, Operation

from lanewise.ir.dialect import types
from lanewise.ir.dialect.attributes import BlocksAttr, IndicesAttr, PlansAttr, TargetAttr
from lanewise.ir.dialect.base import Op, variable_of
from lanewise.ir.dialect.definitions.accesses import (
    AccessOp,
    ByteAccessOp,
    GatherOp,
    IndirectOp,
    LoadOp,
    MisalignmentOp,
    PrefetchOp,
    ReadOp,
    ScatterOp,
    StoreOp,
    WriteOp,
)
from lanewise.ir.dialect.definitions.branches import WhereOp
from lanewise.ir.dialect.definitions.data_indices import CheckOp, ClampOp
from lanewise.ir.dialect.definitions.declarations import (
    AllocOp,
    ArgumentOp,
    ArrayOp,
    ResultOp,
    ScalarOp,
    SizeOp,
    array_of,
)
from lanewise.ir.dialect.definitions.folds import FoldOp, RecurOp
from lanewise.ir.dialect.definitions.gpu import DeriveOp, ItemsOp, LaunchOp, SpreadOp
from lanewise.ir.dialect.definitions.kernel import KernelOp, RequireOp, kernel_of
from lanewise.ir.dialect.definitions.loops import (
    BandOp,
    ForOp,
    LoopOp,
    OnceOp,
    ParallelOp,
    RangeOp,
    ReduceOp,
    RegionOp,
    SequentialOp,
    TileOp,
    YieldOp,
)
from lanewise.ir.dialect.definitions.values import ApplyOp, AssembleOp, IndexOp, TestOp
from lanewise.ir.dialect.shortcuts import ops_of
from lanewise.ir.dialect.traits import is_statement

__all__ = ["AccessOp", "ArrayOp", "BandOp", "ByteAccessOp", "Op", "RegionOp", "SequentialOp", "SpreadOp"]
__all__ += ["IndirectOp", "array_of", "is_statement", "kernel_of", "variable_of"]

TRACED: tuple[type[Op], ...] = (
    *(KernelOp, SizeOp, ScalarOp, ArgumentOp, ResultOp, AllocOp, RequireOp),
    *(LoopOp, ReduceOp, YieldOp, ReadOp, WriteOp, IndexOp, TestOp, ApplyOp),
    *(RangeOp, FoldOp, ClampOp, CheckOp),
)
LOWERED: tuple[type[Op], ...] = (
    *(RecurOp, ForOp, WhereOp, TileOp, ParallelOp, OnceOp, LoadOp, StoreOp, PrefetchOp),
    *(GatherOp, ScatterOp, AssembleOp, MisalignmentOp),
    *(DeriveOp, LaunchOp, ItemsOp),
)
LW = Dialect("lw", [*TRACED, *LOWERED], [types.ArrayRef, BlocksAttr, IndicesAttr, PlansAttr, TargetAttr])


def context() -> Context:
    """A context with `lw` and the upstream dialects that a kernel uses."""
    loaded = Context()
    for dialect in (builtin.Builtin, arith.Arith, math.Math, vector.Vector, LW):
        loaded.load_dialect(dialect)
    return loaded


def is_nest(op: Operation) -> bool:
    """Whether the op has a body that does more than compute a value, as that of `lw.where` does."""
    return bool(op.regions) and not isinstance(op, WhereOp)


def has_effects(op: Operation) -> bool:
    """Whether the op must stay even if nothing uses its results."""
    if op.regions:
        # From the end, where the stores are.
        return any(has_effects(inner) for inner in reversed(ops_of(op.regions[0].block)) if type(inner) is not YieldOp)
    return not op.results or isinstance(op, SizeOp | ScalarOp | ArgumentOp | ResultOp)


def statement_bodies(op: KernelOp | RangeOp) -> Iterator[Block]:
    """The op's body, and those of the `lw.range`s inside it, outer ones first."""
    yield op.body
    for inner in op.body.ops:
        if isinstance(inner, RangeOp):
            yield from statement_bodies(inner)
