"""Shares a long reduction with few outputs among groups: one launch for its parts, and one that combines them."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, ceil_divide, maximum, minimum, product
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.rebuild import KernelPass
from lanewise.passes.gpu import geometry
from lanewise.passes.gpu.statements import Scratch, Statement, StatementRebuilder, flatten
from lanewise.passes.gpu.tiling import Tiling


@dataclass(frozen=True)
class Cut:
    """An axis as `count` parts of `size`, the last of which may be shorter."""

    count: Index
    size: Index


class Splitter(StatementRebuilder):
    def rebuild(self, statement: Statement) -> None:
        tiling = Tiling(statement, self.target)
        parts = self.derive("wanted", self.index(tiling.parts()))
        for op in statement.reductions:
            is_rectangular = all(geometry.largest(extent) == extent for extent in op.extents)
            is_long = tiling.length.static is None or 4 * geometry.likely(*op.extents) >= tiling.length.constant
            if parts != 1 and is_rectangular and is_long:
                self._split(statement, tiling, op, self._cuts(op, parts, tiling))
        self.visit(statement.loop)

    def _cuts(self, op: ops.ReduceOp, parts: Index, tiling: Tiling) -> list[Cut]:
        """Outer axes are cut first, which keeps the runs of neighbouring elements long."""
        order = geometry.outer_first(op, geometry.distances(op, op.variables))
        cuts = {}
        for axis in order:
            extent = self.index(op.extents[axis])
            granule = tiling.depth * tiling.habits.least_loads // tiling.columns if axis == order[-1] else 1
            size = self.derive(
                "size", maximum(ceil_divide(ceil_divide(extent, parts), granule or 1), 1) * (granule or 1)
            )
            cuts[axis] = Cut(self.derive("parts", ceil_divide(extent, size)), size)
            parts = self.derive("wanted", maximum(parts // maximum(cuts[axis].count, 1), 1))
        return [cuts[axis] for axis in range(len(order))]

    def _split(self, statement: Statement, tiling: Tiling, op: ops.ReduceOp, cuts: list[Cut]) -> None:
        loop, combiner, extents = statement.loop, op.combiner, self.all_indices(op.extents)
        outputs, counts = self.all_indices(loop.extents), [cut.count for cut in cuts]
        parts, total = self.derive("parts", product(counts)), product(outputs)
        scratch = Scratch(self.b, "partial", op.result.type, self.in_sizes(total * parts))

        def place(part: Index) -> Index:
            """The second launch reads its parts as the first read the terms: along rows, or down columns."""
            indices = [self.indices[loop.variables[axis]] for axis in tiling.order]
            output = flatten(indices, [outputs[axis] for axis in tiling.order])
            return output * parts + part if tiling.along_rows else part * total + output

        def body(indices: list[Index]) -> None:
            numbers = indices[: len(cuts)]
            self.indices.update(zip(loop.variables, indices[len(cuts) :]))
            self.visit_sources(statement, op)
            starts = [number * cut.size for number, cut in zip(numbers, cuts)]
            lengths = [
                maximum(minimum(cut.size, extent - start), 0) for cut, extent, start in zip(cuts, extents, starts)
            ]

            def term(within: list[Index]) -> SSAValue:
                return self.enter(op, [start + index for start, index in zip(starts, within)])[0]

            scratch.store(place(flatten(numbers, counts)), self.b.reduce(combiner, op.plans, lengths, term))

        plans = [AxisPlan(f"{plan.name}_part") for plan in op.plans]
        self.b.loop([*plans, *loop.plans], [*counts, *outputs], body)
        self.replaced[op] = lambda: self.b.reduce(
            combiner, [AxisPlan("part")], [parts], lambda part: scratch.load(place(part[0]))
        )


@dataclass(frozen=True)
class SplitLaunches(KernelPass):
    """`y = sum_k(x[k])` becomes `for p: t[p] = sum(x[p * size :][:size])`, then `y = sum_p(t[p])`."""

    name = "split-launches"

    def rewrite(self, kernel: ops.KernelOp) -> Builder:
        return Splitter(kernel).run()
