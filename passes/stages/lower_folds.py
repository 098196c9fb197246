"""Turns each fold into recurrences, with independent axes around them for lanes and threads.

`fold k < n` is `recur k < n` where the axes around it are enough. A long one with few results, or one that goes down
the columns of a large array, is first cut into contiguous parts: `loop p: t[p] = recur over part p`. Along a row, the
lanes of a commutative one stride, `loop l < 32: t[l] = recur over 32 * k + l`, and a tree joins them.
Parts and lanes start from their first term, so no identity is needed. None depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import i1, i8

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import ZERO, Index, Var, product
from lanewise.ir.index.bounds import larger
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import (
    bounding_axes,
    extent_of,
    nominal,
    slice_of,
    stride,
    volume,
)
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage

# Gives the tuple for one step.
_Term = Callable[[Index], Values]

# On a GPU, the items that fill a device, and the terms that one of them takes.
_ENOUGH_ITEMS, _ITEM_TERMS = 2**14, 256


class _Parts(NamedTuple):
    """`totals` has an array for each result, indexed by the part and then by `around`."""

    totals: Values
    length: int
    around: list[Var]


def _flattened(op: ops.FoldOp) -> int:
    """The first of the last axes, which run as one. Dividing by a run-time extent would be slow."""
    return max([0, *(at for at, extent in enumerate(op.extents) if extent.terms or extent.constant <= 0)])


class _FoldLowering(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.parts: dict[ops.FoldOp, _Parts] = {}
        self.inside: tuple[Index, ...] = ()  # Holds unless the term being built is past the end.

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        return (*super().guards(op), *(self.inside if isinstance(op, ops.AccessOp) else ()))

    def _around(self, op: ops.FoldOp) -> list[Var] | None:
        """The axes of its results, if it stands where it can be given loops of its own."""
        parent = op.parent_op()
        if not op.variables or bounding_axes(op) & {*op.variables}:
            return None
        if ops.is_statement(op):
            return []
        return list(parent.variables) if isinstance(parent, ops.LoopOp) and ops.is_statement(parent) else None

    def _read_across(self, op: ops.FoldOp, around: Sequence[Var]) -> ops.ReadOp | None:
        """Its largest read, if that is contiguous along an axis of the results."""
        reads = (read for read in walk(op, ops.ReadOp) if not read.offset.variables.isdisjoint(op.variables))
        read = max(reads, key=lambda read: nominal(read.array.type.nbytes), default=None)
        wide = (axis for axis in around if nominal(extent_of(axis)) >= self.target.model.fold_columns)
        return read if read and any(stride(read.offset, axis) == read.array.type.itemsize for axis in wide) else None

    def _lanes(self, op: ops.FoldOp) -> int:
        """How many totals stride along the row, or one."""
        around, count = self._around(op), volume(op.extents[_flattened(op) :])
        if self.target.is_gpu or not op.commutative or around is None or self._read_across(op, around):
            return 1
        model, widest = self.target.model, max(*map(types.itemsize, op.result_types), 4)
        lanes = model.striding_vectors * self.target.vector_bytes // widest
        return lanes if count >= model.striding_terms * lanes else 1

    def _part_length(self, op: ops.FoldOp, around: list[Var]) -> int | None:
        count, results = volume(op.extents), max(volume(map(extent_of, around)), 1)
        if self.target.is_gpu:
            return _ITEM_TERMS if results < _ENOUGH_ITEMS and count >= 2 * _ITEM_TERMS else None
        model = self.target.model
        if read := self._read_across(op, around):
            is_large = count * results * read.array.type.itemsize > self.target.l2
            is_narrow = abs(stride(read.offset, op.variables[-1])) <= model.narrow_row_bytes
            length = max(model.part_terms // results * is_narrow, model.fold_part_rows)
            return length if is_large and count >= 4 * length else None
        if results >= model.fewest_tasks:
            return None
        if self._lanes(op) > 1:
            return model.part_terms if count >= 4 * model.part_terms or op.extents[0].terms else None
        unit = model.ordered_part_unit
        length = min((count // model.ordered_parts // unit | 1) * unit, model.longest_ordered_part)
        return length if count >= model.fewest_tasks * length else None

    def prepare(self, statement: ops.BandOp) -> None:
        for op in statement.body.ops if isinstance(statement, ops.LoopOp) else [statement]:
            if not isinstance(op, ops.FoldOp) or (around := self._around(op)) is None or _flattened(op):
                continue
            is_regular = around == [] or (not bounding_axes(statement) and can_stage(op.results[0], around))
            if is_regular and (length := self._part_length(op, around)):
                self._cut(statement, op, around, length)

    def _cut(self, statement: ops.BandOp, op: ops.FoldOp, around: list[Var], length: int) -> None:
        shape = [self._count(op) // length, *(self.index(extent_of(axis)) for axis in around)]
        totals = self._allocate(op, "partials", shape)

        def fill(position: list[Index]) -> None:
            self.indices.update(zip(around, position[1:]))
            for source in slice_of(op.results[0], statement)[:-1]:
                self.visit(source)
            self._write(totals, position, self._run(op, position[0] * length, Index.of(length), None))

        names = [f"{_name(op)}/{length}", *(axis.name for axis in around)]
        self.b.loop([AxisPlan(name) for name in names], shape, fill)
        self.parts[op] = _Parts(totals, length, around)

    def visit_fold(self, op: ops.FoldOp) -> Values:
        total, count = self.all_values(op.initial), self._count(op)
        if parts := self.parts.get(op):
            place, whole = [self.indices[axis] for axis in parts.around], count // parts.length
            joined = self._in_order(op, whole, lambda at: self._read(op, parts.totals, [at, *place]), total)
            return self._run(op, whole * parts.length, count % parts.length, joined)

        def along(depth: int, total: Values) -> Values:
            if depth == _flattened(op):
                return self._run(op, ZERO, count, total)

            def step(at: Index, carried: Values) -> Values:
                self.indices[op.variables[depth]] = at
                return along(depth + 1, carried)

            return self.b.recur(op.plans[depth], self.index(op.extents[depth]), step, total)

        return along(0, total)

    def _count(self, op: ops.FoldOp) -> Index:
        return larger(self.index(product(op.extents[_flattened(op) :])), ZERO)

    def _term(self, op: ops.FoldOp, at: Index) -> Values:
        first, *others = op.variables[_flattened(op) :]
        for axis in reversed(others):
            self.indices[axis], at = at % extent_of(axis), at // extent_of(axis)
        self.indices[first] = at
        return self.visit_body(op.body)

    def _run(self, op: ops.FoldOp, start: Index, count: Index, total: Values | None) -> Values:
        """Adds consecutive terms to the total. Without one, there is at least one term."""
        lanes = self._lanes(op)
        if lanes > 1 and count.hi >= lanes:
            own = self._striding(op, lambda at: self._term(op, start + at), count, lanes)
            return own if total is None else self._extended(op, total, own, count - 1)
        if total is None:
            total, start, count = self._term(op, start), start + 1, count - 1
        return self._in_order(op, count, lambda at: self._term(op, start + at), total)

    def _in_order(self, op: ops.FoldOp, count: Index, term: _Term, total: Values) -> Values:
        return self.b.recur(AxisPlan(_name(op)), count, lambda at, left: self.combined(op, [*left, *term(at)]), total)

    def _striding(self, op: ops.FoldOp, term: _Term, count: Index, lanes: int) -> Values:
        totals, whole = self._allocate(op, "lanes", [Index.of(lanes)]), larger(count // lanes, Index.of(1))

        def guarded(at: Index) -> Values:
            self.inside = (count - 1 - at,)
            values = term(at)
            self.inside = ()
            return values

        def fill(position: list[Index]) -> None:
            first, last = position[0], whole * lanes + position[0]
            total = self._in_order(op, whole - 1, lambda at: term((at + 1) * lanes + first), guarded(first))
            self._write(totals, position, self._extended(op, total, guarded(last), count - 1 - last))

        def join(position: list[Index]) -> None:
            left, right = (self._read(op, totals, [position[0] + shift]) for shift in (0, lanes))
            self._write(totals, position, self._extended(op, left, right, count - 1 - lanes - position[0]))

        self.b.loop([AxisPlan(f"{_name(op)}%{lanes}")], [Index.of(lanes)], fill)
        while lanes := lanes // 2:
            self.b.loop([AxisPlan(f"{_name(op)}%{lanes}")], [Index.of(lanes)], join)
        return self._read(op, totals, [ZERO])

    def _extended(self, op: ops.FoldOp, left: Values, right: Values, guard: Index) -> Values:
        """Both combined where the guard holds, and the left tuple elsewhere."""
        holds = self.b.test([guard])
        return [self.b.apply("select", holds, new, old) for new, old in zip(self.combined(op, [*left, *right]), left)]

    def _allocate(self, op: ops.FoldOp, name: str, shape: Sequence[Index]) -> Values:
        dtypes = (types.dtype_of(i8 if each == i1 else each) for each in op.result_types)
        return [self.b.alloc(Array(name, ArrayType.dense(dtype, shape))) for dtype in dtypes]

    def _write(self, arrays: Values, position: Sequence[Index], values: Values) -> None:
        for array, value in zip(arrays, values):
            self.b.write(array, position, self.b.apply("extui", value, to=i8) if value.type == i1 else value)

    def _read(self, op: ops.FoldOp, arrays: Values, position: Sequence[Index]) -> Values:
        values = (self.b.read(array, position) for array in arrays)
        return [self.b.apply("cmpi.ne", v, 0) if each == i1 else v for v, each in zip(values, op.result_types)]


def _name(op: ops.FoldOp) -> str:
    return "*".join(plan.name for plan in op.plans[_flattened(op) :])


@dataclass(frozen=True)
class LowerFolds(KernelPass):
    name = "lower-folds"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        return _FoldLowering(kernel).run() if next(walk(kernel, ops.FoldOp), None) else None
