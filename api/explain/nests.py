"""The loops of a kernel as plain facts, read from the stage at which their plans are complete."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Operation

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.index import Index, Var
from lanewise.ir.instructions import DOTS
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import (
    bounding_axes,
    dependence,
    enclosing_axes,
    extent_of,
    follows_steps,
    lookup_axes,
    nominal,
    nominal_extent,
    stride,
    varying_in,
    volume,
)
from lanewise.passes.core.operands import Dependence
from lanewise.passes.core.rebuild import walk
from lanewise.passes.ranges.split_checks import is_remainder
from lanewise.passes.schedule.automatic.lookups import only_for_indices

Line = tuple[str, int]  # A file, and a line in it.
_VERBS = {"add": "sum", "mul": "product", "max": "max", "min": "min", "or": "any", "and": "all"}


@dataclass(frozen=True)
class Axis:
    """`size` stands in for an extent that only the call gives. `padding` counts the unused lanes of a last block."""

    plan: AxisPlan
    extent: Index
    size: int
    variable: Var
    padding: int = 0
    outer: Var | None = None  # The axis that counts the blocks, if there is padding.

    @property
    def name(self) -> str:
        return self.plan.name

    @property
    def is_static(self) -> bool:
        return self.extent.static is not None


@dataclass(frozen=True)
class AccessSummary:
    """`gap` is the bytes from one lane's element to the next one's. Along `lookups`, its index comes from data."""

    array: Array
    writes: bool
    scratch: bool
    guarded: bool
    bytes: int
    gap: int
    itemsize: int
    lookups: tuple[Var, ...]
    line: Line | None

    @property
    def is_strided(self) -> bool:
        return abs(self.gap) > self.itemsize


@dataclass(eq=False)
class Nest:
    """A loop nest, or a reduction if it has a `verb`. `vector` is its own vector axis or that of a nest around it.

    A `lw.range` has a `start`, and no children: the statements in it list it among their `ranges`.
    """

    axes: list[Axis]
    verb: str | None
    line: Line | None
    parent: Nest | None
    vector: Axis | None
    once: bool
    uneven: bool
    widest: int
    products: int  # How many of them one step of a dot product sums in each lane.
    accesses: list[AccessSummary] = field(default_factory=list)
    recurs: bool = False
    children: list[Nest] = field(default_factory=list)
    start: Index | None = None
    ranges: tuple[Nest, ...] = ()
    is_remainder: bool = False  # A range that runs only from a step that may fail its checks.

    @property
    def iterations(self) -> int:
        around = self.parent or next(reversed(self.ranges), None)
        return math.prod(axis.size for axis in self.axes) * (around.iterations if around else 1)

    def walk(self) -> Iterator[Nest]:
        yield self
        for child in self.children:
            yield from child.walk()

    def lineage(self) -> list[Nest]:
        """The nests around this one, outermost first, and itself."""
        return [*(self.parent.lineage() if self.parent else ()), self]


def line_of(op: Operation) -> Line | None:
    at = op.location
    return (at.filename.data, at.line.data) if isinstance(at, FileLineColLoc) else None


def nests_of(kernel: ops.KernelOp) -> list[Nest]:
    """One for each statement and each `lw.range`, in order."""
    bounding, axes_of = bounding_axes(kernel), dependence(kernel)

    def inside(owner: ops.Op, ranges: tuple[Nest, ...]) -> Iterator[Nest]:
        for op in owner.body.ops:
            if isinstance(op, ops.BandOp):
                yield _nest(op, None, isinstance(owner, ops.OnceOp), bounding, axes_of, ranges)
            elif isinstance(op, ops.OnceOp):
                yield from inside(op, ranges)
            elif isinstance(op, ops.RangeOp):
                yield (steps := _range(op, axes_of, ranges))
                yield from () if steps.is_remainder else inside(op, (*ranges, steps))

    return list(inside(kernel, ()))


def _range(op: ops.RangeOp, axes_of: Dependence, ranges: tuple[Nest, ...]) -> Nest:
    size = 0 if is_remainder(op) else nominal_extent(op.stop - op.start)
    axis = Axis(AxisPlan(op.label, parallel=op.parallel), op.stop - op.start, size, op.variables[0])
    nest = Nest([axis], None, line_of(op), None, None, False, False, 0, 1)
    nest.start, nest.ranges, nest.recurs, nest.is_remainder = op.start, ranges, not op.parallel, is_remainder(op)
    accesses = (inner for inner in op.body.ops if isinstance(inner, ops.AccessOp) and size)
    nest.accesses += (_summary(inner, None, axes_of, (*ranges, nest)) for inner in accesses)
    return nest


def traffic(nests: list[Nest]) -> tuple[int, int]:
    """The bytes of its arguments and results that a call must read, and write. Packed constants count as read."""
    totals: dict[tuple[Array, bool], int] = {}
    for access in (access for root in nests if not root.once for nest in root.walk() for access in nest.accesses):
        if access.array.constant or not access.scratch:
            totals[access.array, access.writes] = totals.get((access.array, access.writes), 0) + access.bytes
    moved = [0, 0]
    for (array, writes), total in totals.items():
        extents = (extent for extent, step in zip(array.type.padded_shape, array.type.strides) if step != 0)
        moved[writes] += min(total, volume(extents) * array.type.itemsize)
    return moved[0], moved[1]


def _nest(
    band: ops.BandOp, parent: Nest | None, once: bool, bounding: set[Var], axes_of: Dependence, ranges: tuple[Nest, ...]
) -> Nest:
    axes = [_axis(band, *each) for each in zip(band.plans, band.extents, band.variables)]
    vector = next((axis for axis in axes if axis.plan.lanes > 1), parent.vector if parent else None)
    combiner = band.combiner
    verb = combiner and next((verb for stem, verb in _VERBS.items() if combiner.startswith(stem)), combiner)
    indexing = only_for_indices(band)
    computing = (op for op in band.body.ops if not isinstance(op, ops.AllocOp) and op not in indexing)
    values = [result for op in computing for result in op.results]
    widest = max((types.bits(value.type) for value in values), default=0)
    uneven = bool(bounding.intersection(band.variables))
    term = (function_of(band.yielded[0].owner) if band.yielded else None) or ""
    products = DOTS[term].group if term in DOTS else 1
    nest = Nest(axes, verb, line_of(band), parent, vector, once, uneven, widest, products)
    nest.recurs, nest.ranges = isinstance(band, ops.RecurOp), ranges
    for op in band.body.ops:
        if isinstance(op, ops.BandOp):
            nest.children.append(_nest(op, nest, once, bounding, axes_of, ranges))
        elif isinstance(op, ops.AccessOp):
            nest.accesses.append(_summary(op, vector, axes_of, ranges))
    return nest


def _summary(op: ops.AccessOp, vector: Axis | None, axes_of: Dependence, ranges: tuple[Nest, ...]) -> AccessSummary:
    itemsize = max(types.bits(op.value.type) // 8, 1)
    lookups = tuple(axis for axis in enclosing_axes(op) if axis in lookup_axes(op, axes_of))
    moving = op.offset.variables.intersection(enclosing_axes(op)).union(lookups)
    steps = ranges[-1].iterations if ranges and follows_steps(op.offset) else 1
    touched = volume(map(extent_of, moving)) * itemsize * steps
    gap = stride(op.offset, vector.variable) if vector else 0
    scratch = isinstance(op.buffer.owner, ops.AllocOp)
    summary = op.array, not op.results, scratch, bool(op.guards), touched, gap, itemsize, lookups, line_of(op)
    return AccessSummary(*summary)


def _axis(band: ops.BandOp, plan: AxisPlan, extent: Index, variable: Var) -> Axis:
    size = max(min(extent.hi, 2**20) if varying_in(extent) else nominal(extent), 0)
    # A partly filled last block shows as the guard `size * outer + variable < total`.
    for guard in (guard for op in walk(band, ops.AccessOp) for guard in op.guards) if plan.lanes > 1 else ():
        factors = dict(guard.terms)
        if factors.pop(variable, 0) == -1 and list(factors.values()) == [-size]:
            (outer,) = factors
            if isinstance(outer, Var) and 0 < (padding := (outer.hi + 1) * size - guard.constant - 1) < size:
                return Axis(plan, extent, size, variable, padding, outer)
    return Axis(plan, extent, size, variable)
