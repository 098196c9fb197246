"""Cuts a long reduction with few results into parts that threads can share and that fit the caches.

`sum_k x[k]` becomes `for p: t[p] = sum over part p`, then `sum_p t[p]`. The parts depend on the extents and
never on the number of threads, so neither does the result.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.dialects.builtin import i1, i8
from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, Var, ceil_divide, minimum
from lanewise.ir.machine_model import PAGE
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import (
    bounding_axes,
    constant_arrays,
    dependence,
    extent_of,
    follows_steps,
    is_contraction,
    nominal,
    read_in,
    slice_of,
    stride,
    volume,
    within,
)
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage


class _Splitter(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of, self.constants = dependence(kernel), constant_arrays(kernel)
        self.cuts: dict[ops.ReduceOp, tuple[Var, int]] = {}
        for statement in (op for body in ops.statement_bodies(kernel) for op in body.ops):
            inside = statement.body.ops if isinstance(statement, ops.LoopOp) else [statement]
            if ops.RangeOp.shares(statement):
                continue
            if any(isinstance(op, ops.LoopOp) for op in inside):
                continue  # Its inner loops would gain no threads from a cut, and would read each row a second time.
            for op in inside:
                if isinstance(op, ops.ReduceOp) and (cut := self._cut(op)):
                    self.cuts[op] = cut

    def _cut(self, op: ops.ReduceOp) -> tuple[Var, int] | None:
        """The axis to cut and the length of a part."""
        model = self.target.model
        around, loads = self.axes_of[op.result], list(walk(op, ops.LoadOp))
        results = tasks = volume(map(extent_of, around))
        inner = max((volume(band.extents) for band in walk(op, ops.ReduceOp)), default=1)
        total, static = results * volume(op.extents) * inner, all(not extent.terms for extent in op.extents)
        pairs = itertools.product(loads, sorted(around, key=lambda axis: axis.serial))
        across = [(load, axis) for load, axis in pairs if stride(load.offset, axis) == types.itemsize(load.result.type)]
        if across:
            load, axis = max(across, key=lambda each: nominal(each[0].array.type.nbytes))
            # A large array is read by rows, which are worth cutting no finer than pages.
            is_large = nominal(load.array.type.nbytes) > self.target.cached_bytes and self._is_tall_and_alone(op)
            row = nominal(extent_of(axis)) * types.itemsize(load.result.type)
            tiles = row // (PAGE if is_large else model.widest_tile_bytes)
            tasks = results // max(nominal(extent_of(axis)), 1) * max(tiles, 1)
        is_estimated = static or any(map(follows_steps, op.extents))
        if not results or (is_estimated and total < 4 * model.part_terms) or not op.variables:
            return None
        contracts = is_contraction(op, self.axes_of)
        if read_in(op) & self.constants and any(
            is_contraction(each, self.axes_of) for each in within(op, ops.ReduceOp)
        ):
            return None
        has_tasks = tasks >= model.fewest_tasks or (contracts and results > model.few_contraction_results)
        if has_tasks and not (contracts and static and self._outgrows_the_cache(op, results)):
            return None
        if bounding_axes(op) or not can_stage(op.result, around):
            return None
        parts = min(max(total // model.part_terms, 2), model.most_parts)

        def suitability(axis: Var) -> tuple[int, int]:
            step = max((abs(stride(load.offset, axis)) for load in loads), default=0)
            return min(nominal(extent_of(axis)), model.cuttable_extent), step

        axis = max(op.variables, key=suitability)
        extent = extent_of(axis)
        per_step = max(volume(op.extents) * inner // max(nominal(extent), 1), 1)
        # A part is whole tiles long, and long enough that its partial result is a small share of the work.
        unit = -(-(model.column_part_terms if across else model.row_part_terms) // per_step)
        length = -(-extent.constant // parts) if not extent.terms else model.part_terms // (per_step * results)
        length = max(-(-length // unit), 1) * unit
        return (axis, length) if length < extent.hi else None

    def _outgrows_the_cache(self, op: ops.ReduceOp, results: int) -> bool:
        """Whether it goes down long columns, where parts serve as cache blocks and their results are few."""
        model, loads = self.target.model, list(walk(op, ops.LoadOp))
        if op.combiner != "addf":
            return False  # Integers go through packed dot products, which are faster whole.
        if any(abs(stride(load.offset, axis)) == load.array.type.itemsize for load in loads for axis in op.variables):
            return False
        arrays = [load.array.type for load in loads]
        largest = max((volume(array.shape) for array in arrays), default=0)
        is_long = volume(op.extents) >= model.most_parts * model.shortest_block_rows
        has_few_results = 4 * model.most_parts * results <= largest
        size = sum(nominal(array.nbytes) for array in arrays)
        return is_long and has_few_results and size > self.target.cached_bytes

    def _is_tall_and_alone(self, op: ops.ReduceOp) -> bool:
        """Whether it has rows for several parts, and no neighbour that would lose the loads that they share."""
        assert op.parent is not None
        is_tall = volume(op.extents) >= self.target.model.tall_rows
        return is_tall and sum(isinstance(each, ops.ReduceOp) for each in op.parent.ops) == 1

    def prepare(self, statement: ops.BandOp) -> None:
        for op, (axis, length) in self.cuts.items():
            if statement.is_ancestor(op):
                self._split(statement, op, axis, length)

    def _split(self, statement: ops.BandOp, op: ops.ReduceOp, cut: Var, length: int) -> None:
        around = [axis for axis in statement.variables if axis in self.axes_of[op.result]]
        combiner, stored = op.combiner, i8 if op.result.type == i1 else op.result.type
        whole = self.index(extent_of(cut))
        parts, part_plan = ceil_divide(whole, length), AxisPlan(f"{cut.name}/{length}")
        layout = ArrayType.dense(types.dtype_of(stored), [parts, *(self.index(extent_of(axis)) for axis in around)])
        partials = self.b.alloc(Array("partials", layout))

        def fill(position: list[Index]) -> None:
            start = position[0] * length
            self.indices.update(zip(around, position[1:]))
            for source in slice_of(op.result, statement)[:-1]:
                self.visit(source)

            # A short part keeps its length, so that it can be unrolled, and the last one is guarded instead.
            own = Index.of(length) if length <= budgets.MOST_GUARDED_TERMS else minimum(length, whole - start)

            def term(axes: list[Index]) -> SSAValue:
                indices = {axis: at + start if axis is cut else at for axis, at in zip(op.variables, axes)}
                with self.overrunning({cut: whole - 1 - indices[cut]} if own == length and whole % length != 0 else {}):
                    (value,) = self.enter(op, list(indices.values()))
                    return self.b.apply("select", self.inside_edges(op), value, self.b.identity(combiner, value.type))

            extents = [own if axis is cut else self.index(extent_of(axis)) for axis in op.variables]
            value = self.b.reduce(combiner, op.plans, extents, term)
            value = self.b.apply("extui", value, to=i8) if value.type == i1 else value
            self.b.store(partials, layout.offset(position), value)

        def partial(part: list[Index]) -> SSAValue:
            value = self.b.load(partials, layout.offset([*part, *(self.indices[axis] for axis in around)]), stored)
            return self.b.apply("cmpi.ne", value, 0) if op.result.type == i1 else value

        self.b.loop([part_plan, *(AxisPlan(axis.name) for axis in around)], layout.shape, fill)
        self.replaced[op.result] = lambda: self.b.reduce(combiner, [part_plan], [parts], partial)


@dataclass(frozen=True)
class SplitReductions(KernelPass):
    name = "split-reductions"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        splitter = _Splitter(kernel)
        return splitter.run() if splitter.cuts else None
