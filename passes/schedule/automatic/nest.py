"""A loop nest as the scheduler sees it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from xdsl.ir import Operation, SSAValue

from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import Compound, Index, Var
from lanewise.ir.index.bounds import unclamped
from lanewise.ir.plan import AxisPlan
from lanewise.ir.target import Target
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import (
    enclosing_axes,
    extent_of,
    guarded_term,
    is_contraction,
    lookup_axes,
    nominal,
    nominal_extent,
    pairs_rows,
    slice_of,
    stride,
)
from lanewise.passes.core.costs import arithmetic_cycles
from lanewise.passes.core.operands import Dependence, ReductionOperand, decoded_operands, operands_of, outside
from lanewise.passes.schedule.automatic.lookups import only_for_indices


def copies_within(budget: float, size: float, most: int) -> int:
    """The largest power of two of copies of `size` that fits the budget, capped at `most`."""
    return max(1, min(most, 2 ** int(math.log2(max(budget / max(size, 1), 1)))))


def extent(axis: Var) -> int:
    return max(axis.last.constant + 1 if is_static(axis) else nominal_extent(extent_of(axis)), 1)


def is_static(axis: Var) -> bool:
    return not axis.last.terms


def ceil(value: int, divisor: int) -> int:
    return -(-value // divisor)


@dataclass(frozen=True)
class KernelFacts:
    """What holds for the whole kernel. `rigid` axes cannot be tiled, and `names` are those that a schedule uses."""

    target: Target
    axes_of: Dependence
    constants: set[SSAValue]
    rigid: set[Var]
    names: Mapping[Var, str]


@dataclass(frozen=True)
class AccessPattern:
    """`strides` are in bytes. An axis in `private` has its own copy of the array.

    Along the axes in `uneven` the offset also jumps, between the blocks that start at `reach`. Along those in
    `lookups`, the index of `op` comes from data.
    """

    size: int
    strides: dict[Var, int]
    stores: bool = False
    uneven: frozenset[Var] = frozenset()
    private: frozenset[Var] = frozenset()
    reach: frozenset[int] = frozenset((0,))
    lookups: frozenset[Var] = frozenset()
    op: ops.AccessOp | None = None

    @staticmethod
    def of(op: ops.AccessOp, axes_of: Dependence) -> AccessPattern:
        offset, around = op.offset, enclosing_axes(op)
        assert isinstance(op.buffer.owner, Operation)
        axes = [axis for axis in around if axis in offset.variables]
        for axis in axes:
            offset, _ = unclamped(offset, axis)  # The borders are peeled.
        return AccessPattern(
            types.itemsize(op.value.type),
            {axis: stride(offset, axis) for axis in axes},
            not op.results,
            frozenset(axis for axis in axes if offset.step(axis) is None),
            frozenset(enclosing_axes(op.buffer.owner)),
            _reach(offset, [axis for axis in axes if offset.step(axis) is None]),
            lookup_axes(op, axes_of),
            op,
        )

    @cached_property
    def axes(self) -> frozenset[Var]:
        return self.private.union(self.strides, self.lookups)

    @cached_property
    def footprint(self) -> int:
        """The bytes that it touches in all. Axes that overlap, as a window's do, count once."""
        product = self.size * math.prod(map(extent, self.strides))
        return min(product, self.size + sum(abs(step) * (extent(axis) - 1) for axis, step in self.strides.items()))

    def distinct(self, copies: dict[Var, int]) -> int:
        """The number of distinct addresses in a tile: overlapping windows share loads."""
        offsets = set(self.reach)
        for axis, count in copies.items():
            step = 0 if axis in self.uneven or axis in self.lookups else self.strides.get(axis, 0)
            offsets = {offset + step * copy for offset in offsets for copy in range(count)}
        return len(offsets) * math.prod(count for axis, count in copies.items() if axis in self.lookups)

    def is_contiguous(self, axis: Var) -> bool:
        return axis not in self.lookups and (axis in self.private or self.strides.get(axis) == self.size)


def _reach(offset: Index, uneven: list[Var]) -> frozenset[int]:
    """The start of each block of a blocked layout that the offset can reach."""
    uniform = (variable for variable in offset.variables if is_uniform(variable.value))
    typical = offset.substitute({variable: Index.of(nominal(variable.index)) for variable in uniform})
    for atom, factor in typical.terms.items():
        if (
            isinstance(atom, Compound)
            and atom.kind == "//"
            and atom.variables <= {*uneven}
            and atom.hi - atom.lo < budgets.MOST_FOLLOWED_BLOCKS
        ):
            return frozenset(factor * block for block in range(atom.lo, atom.hi + 1))
    return frozenset((0,))


@dataclass
class Body:
    """The work of one iteration, leaving out inner nests. `arithmetic` is in cycles, by the axes it varies with."""

    accesses: list[AccessPattern] = field(default_factory=list)
    arithmetic: dict[frozenset[Var], float] = field(default_factory=dict)

    @property
    def cycles(self) -> float:
        return len(self.accesses) + sum(self.arithmetic.values())


class Nest:
    """One loop or reduction with those inside it. `plans` holds the choices so far, outermost axis first."""

    def __init__(self, op: ops.BandOp, facts: KernelFacts, parent: Nest | None = None) -> None:
        self.op, self.facts, self.parent = op, facts, parent
        self.model = facts.target.model
        self.plans = {axis: AxisPlan(facts.names.get(axis, axis.name)) for axis in op.variables}
        self.axes = [axis for axis in op.variables if axis.hi > 0]
        self.around: list[Var] = [*parent.around, *parent.axes] if parent else []
        self.reduces, self.recurs = isinstance(op, ops.ReduceOp), isinstance(op, ops.RecurOp)
        accesses = (inner for inner in op.body.ops if isinstance(inner, ops.AccessOp))
        self.accesses = {inner: AccessPattern.of(inner, facts.axes_of) for inner in accesses}
        self.sums_products = isinstance(op, ops.ReduceOp) and is_contraction(op, facts.axes_of)
        self.pairs_rows = isinstance(op, ops.ReduceOp) and pairs_rows(op)
        # Any reduction whose operands vary with different output axes can reuse them in a register tile.
        served = {a.axes.difference(self.axes) for a in self.accesses.values() if not a.axes.isdisjoint(self.axes)}
        self.contracts = self.sums_products or (self.reduces and len(served) > 1 and not ops.has_effects(op))
        self.children = [Nest(inner, facts, self) for inner in op.body.ops if isinstance(inner, ops.BandOp)]
        self.packable: list[ReductionOperand] = []
        self.decoded: list[ReductionOperand] = []  # What it will read from a block's scratch, and not compute.
        self.decoded_in_place: list[ReductionOperand] = []
        if isinstance(op, ops.ReduceOp) and any(each.contracts for each in self.walk()):
            self.packable = [operand for operand in operands_of(op, facts.axes_of, self.model) if operand.can_pack]
            for operand in decoded_operands(op, self.packable, facts.axes_of):
                (self.decoded if self._repays_decoding(operand) else self.decoded_in_place).append(operand)
        self.body = self.body_with([], None)
        self.access_cycles = [1.0] * len(self.body.accesses)  # Of each access, once the vector axis is known.

    def _repays_decoding(self, operand: ReductionOperand) -> bool:
        """Whether many rows share it in a product whose outermost nest can be cut into blocks."""
        root, *between = [self, *self.ancestors()][::-1]
        if self.children or not isinstance(root.op, ops.LoopOp) or not all(each.reduces for each in between):
            return False
        own = operand.axes.intersection(root.axes)
        others = (access.axes for op, access in self.accesses.items() if op not in operand.sources)
        is_product = any(not own <= axes for axes in others)
        is_free = ops.is_statement(root.op) and self.facts.rigid.isdisjoint(root.axes)
        return is_product and is_free and operand.reuse >= self.model.reuse_to_decode

    def body_with(self, packed: list[ReductionOperand], vector: Var | None) -> Body:
        """The body once these operands, and those that are decoded, are each one contiguous load."""
        packed = [*self.decoded, *outside(packed, self.decoded)]
        body, gone = Body(), {source for operand in packed for source in operand.sources}
        for op in self.op.body.ops:
            if op in self.accesses and op not in gone:
                body.accesses.append(self.accesses[op])
            elif op.results and self.reduces and op.results[0] is self.op.yielded[0] is not self.term:
                continue  # Peeling removes the guards of a term.
            elif op not in gone and (cycles := arithmetic_cycles(op, self.model)):
                axes = self.facts.axes_of[op.results[0]]
                body.arithmetic[axes] = body.arithmetic.get(axes, 0) + cycles
        if self.reduces and not self.sums_products:
            everything = frozenset((*self.around, *self.axes))
            combining = self.model.cycles_of(
                self.op.combiner if self.op.combiner in ("maximumf", "minimumf") else "addi"
            )
            body.arithmetic[everything] = body.arithmetic.get(everything, 0) + combining
        for operand in packed:
            size = step = types.itemsize(operand.value.type)
            if places := operand.places:
                own = AccessPattern.of(places.load, self.facts.axes_of)
                strides = {axis: distance // places.step * size for axis, distance in own.strides.items()}
                body.accesses.append(replace(own, size=size, strides=strides))
                continue
            strides = {}
            for axis in sorted(operand.axes, key=lambda axis: (axis is not vector, -axis.serial)):
                strides[axis], step = step, step * extent(axis)
            body.accesses.append(AccessPattern(size, strides))
        return body

    def walk(self) -> Iterator[Nest]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> Iterator[Nest]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()

    def choose(self, axis: Var, **choices: Any) -> None:
        """Sets the plan of an axis of this nest or of one around it."""
        owner = next(nest for nest in (self, *self.ancestors()) if axis in nest.plans)
        owner.plans[axis] = replace(owner.plans[axis], **choices)

    def reorder(self, order: list[Var]) -> None:
        """The other axes stay where they are."""
        moved = iter(order)
        self.plans = {axis: self.plans[axis] for axis in (next(moved) if a in order else a for a in self.plans)}

    def saved_plans(self) -> dict[Nest, dict[Var, AxisPlan]]:
        return {nest: dict(nest.plans) for nest in self.walk()}

    def restore(self, saved: dict[Nest, dict[Var, AxisPlan]]) -> None:
        for nest in self.walk():
            nest.plans = dict(saved[nest])

    def take_cheapest(self, options: Sequence[Callable[[], None]], cost: Callable[[Nest], float]) -> None:
        """Each option makes choices for this nest and those inside it. Keeps the first of those that cost least."""
        before, outcomes = self.saved_plans(), []
        for option in options:
            self.restore(before)
            option()
            outcomes.append((cost(self) if len(options) > 1 else 0, self.saved_plans()))
        self.restore(min(outcomes, key=lambda outcome: outcome[0])[1])

    def steps(self, axis: Var) -> int:
        """How many tiles cover an axis."""
        return ceil(extent(axis), self.plans[axis].tile)

    @property
    def free_axes(self) -> list[Var]:
        """The axes that can still be given copies, innermost first."""
        free = (axis for axis, plan in self.plans.items() if plan.unroll == 1 and axis not in self.facts.rigid)
        return [axis for axis in free if self.steps(axis) > 1][::-1]

    @property
    def vector(self) -> Var | None:
        return next((axis for axis, plan in self.plans.items() if plan.lanes > 1), None)

    @property
    def term(self) -> SSAValue:
        assert isinstance(self.op, ops.ReduceOp)
        return guarded_term(self.op)[1]

    @property
    def summed(self) -> list[Var]:
        """Its axes, and those of the sums of which it is a group."""
        outer = itertools.takewhile(lambda each: each.reduces, self.ancestors())
        return [axis for each in (self, *outer) for axis in each.axes]

    @property
    def is_group(self) -> bool:
        """Whether it is a sum of products that makes one term of another reduction."""
        return self.sums_products and self.parent is not None and self.parent.reduces

    @property
    def iterations(self) -> int:
        return math.prod(map(extent, (*self.around, *self.axes)))

    @cached_property
    def is_busy(self) -> bool:
        """Whether it is hot enough to shape the tiles of its whole statement."""
        root = [self, *self.ancestors()][-1]
        return self.iterations >= self.model.busy_share * max(nest.iterations for nest in root.walk())

    @property
    def code_size(self) -> float:
        """A measure of the instructions in one tile of this nest."""
        copies = math.prod(plan.unroll * plan.interleave for plan in self.plans.values())
        shuffling = sum(max(cycles - self.model.unshuffled_cycles, 0) for cycles in self.access_cycles)
        return copies * (self.body.cycles + shuffling + sum(child.code_size for child in self.children))

    @property
    def jammed_size(self) -> float:
        """`code_size` after the nests around it are unrolled and jammed."""
        return self.code_size * math.prod(plan.unroll for outer in self.ancestors() for plan in outer.plans.values())

    @property
    def looks_up(self) -> bool:
        return any(access.lookups for nest in self.walk() for access in nest.accesses.values())

    @property
    def widest(self) -> int:
        """The bytes of the widest value that comes from memory, which sets how many lanes fit a register."""
        loaded: set[SSAValue] = set()
        widest, for_indices = 1, only_for_indices(self.op) if self.looks_up else ()
        # The 64-bit words of a wide dot product take two registers for each of its totals.
        words = {source for nest in self.walk() if nest.pairs_rows for source in slice_of(nest.term, nest.op)}
        for op in self.op.walk():
            if op in for_indices or op in words:
                continue
            if isinstance(op, ops.AccessOp):
                loaded.add(op.value)
                widest = max(widest, types.itemsize(op.value.type))
            elif function_of(op) and not loaded.isdisjoint(op.operands):
                loaded.add(op.results[0])
                widest = max(widest, types.itemsize(op.results[0].type))
            elif isinstance(op, ops.BandOp):
                loaded.update(op.results)
                widest = max([widest, *map(types.itemsize, op.result_types)])
        return widest
