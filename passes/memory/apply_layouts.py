"""Turns logical indices into byte offsets, splitting the axes that run over blocks.

`for c < 20: y[c] = f(x[c])` on blocks of 16 becomes
`for b < 2: for c < 16: y[b, c] = f(x[b, c]) if 16 * b + c < 20 else 0`, in which every offset is affine.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import ZERO, Compound, Index, Var, ceil_divide, combine
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import bounding_axes, extent_of, follows_data, nominal, varying_in
from lanewise.passes.core.edges import EdgeGuarding
from lanewise.passes.core.empty_loops import EmptyLoops
from lanewise.passes.core.rebuild import KernelPass, walk


def _divisors(index: Index, axis: Var) -> Iterator[int]:
    """What the index divides the axis by. `k % 32 // 2` has two."""
    for atom in index.terms:
        if isinstance(atom, Compound) and atom.kind in ("//", "%") and atom.right.static:
            inner = [*_divisors(atom.left, axis)]
            if atom.left.variable is axis or (inner and atom.left == axis.index % inner[0]):
                yield from (atom.right.static, *inner)


def _split_sizes(band: ops.BandOp, axis: Var) -> list[int]:
    """The block sizes to split an axis by, each a multiple of the next. Those of written arrays come first."""
    extent, wanted = extent_of(axis), []
    for access in walk(band, ops.ReadOp | ops.WriteOp):
        layout, writes = access.array.type, not access.results
        for block in layout.blocks:
            index = access.position[block.axis]
            covers = index.variable is axis or (index.step(axis) == 1 and extent == layout.shape[block.axis])
            if covers and (writes or extent.hi > block.size):
                wanted.append((not writes, block.size))
        wanted += [(True, size) for index in access.position for size in _divisors(index, axis)]
    sizes: list[int] = []
    for _, size in sorted(set(wanted)):
        if size > 1 and size not in sizes and all(size % other == 0 or other % size == 0 for other in sizes):
            sizes.append(size)
    return sorted(sizes, reverse=True)


class _Layouts(EdgeGuarding):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.unsplittable, self.empty_loops = bounding_axes(kernel), EmptyLoops(kernel)
        self.rounded_to: dict[Var, int] = {}
        self.zeroed: set[SSAValue] = set()

    def run(self) -> Builder:
        super().run()
        for op in self.kernel.body.ops:
            if isinstance(op, ops.ArgumentOp | ops.ResultOp) and op.array.written and op.result not in self.zeroed:
                self._zero_padding(self.values[op.result])
        return self.b

    def _split(self, op: ops.BandOp) -> tuple[list[AxisPlan], list[Index], Callable[[list[Index]], list[Index]]]:
        """The new axes, and how the old ones follow from them."""
        plans: list[AxisPlan] = []
        extents, weights = [], []
        for axis, plan, extent in zip(op.variables, op.plans, self.all_indices(self.empty_loops.extents(op))):
            sizes = [] if axis in self.unsplittable else _split_sizes(op, axis)
            self.rounded_to[axis] = max(sizes, default=1)
            weights.append([(len(plans) + level, size) for level, size in enumerate((*sizes, 1))])
            for size in sizes:
                plans.append(AxisPlan(f"{plan.name}/{size}"))
                extents.append(ceil_divide(extent, size))
                extent = Index.of(size)
            plans.append(plan)
            extents.append(extent)
        return plans, extents, lambda new: [combine((new[at], size) for at, size in parts) for parts in weights]

    def _edges(self, op: ops.BandOp, indices: Sequence[Index]) -> dict[Var, Index]:
        axes = zip(op.variables, self.all_indices(op.extents), indices)
        return {axis: extent - 1 - index for axis, extent, index in axes if self.rounded_to[axis] > 1}

    def visit_loop(self, op: ops.LoopOp) -> None:
        plans, extents, join = self._split(op)

        def body(axes: list[Index]) -> None:
            with self.overrunning(self._edges(op, join(axes))):
                self.enter(op, join(axes))

        self.b.loop(plans, extents, body)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        plans, extents, join = self._split(op)
        combiner = op.combiner

        def body(axes: list[Index]) -> SSAValue:
            with self.overrunning(self._edges(op, join(axes))):
                (term,) = self.enter(op, join(axes))
                return self.b.apply("select", self.inside_edges(op), term, self.b.identity(combiner, term.type))

        return self.b.reduce(combiner, plans, extents, body)

    def _offset(self, op: ops.AccessOp) -> Index:
        return ops.array_of(self.values[op.buffer]).type.offset(self.all_indices(op.position))

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        offset, guards = self._offset(op), self.guards(op)
        if not op.guards and not follows_data(op):
            # An element that neighbours share, as the nibbles of a byte do, is there if the first of them is.
            guards = tuple(guard.substitute(self._unused(guard, offset)) for guard in guards)
        guards += self.all_indices(self.empty_loops.guards(op))
        return self.b.load(self.values[op.buffer], offset, op.result.type, guards)

    def _unused(self, edge: Index, offset: Index) -> dict[Var, Index]:
        """The start of each part of a split axis on which the offset does not depend."""
        rising = (axis for axis in varying_in(edge) if (step := edge.step(axis)) and step.hi < 0)
        return {axis: ZERO for axis in rising if axis not in offset.variables}

    def visit_write(self, op: ops.WriteOp) -> None:
        value, edges = self.values[op.value], self.edges_of(op)
        if op.array.type.blocks and self._sweeps_padding(op):
            self.zeroed.add(op.buffer)
            for block in op.array.type.blocks:
                index = op.position[block.axis]
                if index.variable in edges:
                    inside = self.b.test([edges[index.variable]])
                    value = self.b.apply("select", inside, value, self.b.constant(0, value.type))
                    edges[index.variable] = self.index(op.array.type.padded_shape[block.axis] - 1 - index)
                    if self.rounded_to[index.variable] == block.size:
                        del edges[index.variable]
        self.b.store(self.values[op.buffer], self._offset(op), value, (*self.all_indices(op.guards), *edges.values()))

    def _sweeps_padding(self, op: ops.WriteOp) -> bool:
        """Whether the loops around a write reach every element and every padding lane."""
        layout, axes = op.array.type, [index.variable for index in op.position]
        named = [axis for axis in axes if axis in self.rounded_to]
        return (
            not op.guards
            and len(set(named)) == len(named)
            and all(extent == (extent_of(a) if a and a in named else 1) for a, extent in zip(axes, layout.shape))
            and all((axis := axes[block.axis]) and self.rounded_to[axis] % block.size == 0 for block in layout.blocks)
        )

    def _zero_padding(self, buffer: SSAValue) -> None:
        layout = ops.array_of(buffer).type
        zero = self.b.constant(0, types.STORAGE[layout.dtype])
        order = sorted(range(len(layout.shape)), key=lambda axis: -abs(nominal(layout.strides[axis])))
        for block in layout.blocks:
            others = [axis for axis in order if axis != block.axis]
            extent = layout.shape[block.axis]

            def body(axes: list[Index], others: list[int] = others, at: int = block.axis) -> None:
                position = dict(zip(others, axes)) | {at: layout.shape[at] + axes[-1]}
                self.b.store(buffer, layout.offset([position[axis] for axis in sorted(position)]), zero)

            plans = [*(AxisPlan(f"d{axis}") for axis in others), AxisPlan("padding")]
            self.b.loop(plans, [*(layout.padded_shape[axis] for axis in others), -extent % block.size], body)


@dataclass(frozen=True)
class ApplyLayouts(KernelPass):
    name = "apply-layouts"

    def rewrite(self, kernel: ops.KernelOp) -> Builder:
        return _Layouts(kernel).run()
