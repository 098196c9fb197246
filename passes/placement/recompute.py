"""Computes a very large stage again for its later readers, if no strip could hold it until them.

`s = f(a @ b)`, `y = s @ v`, a statement that needs all of `y`, and then `z = s.T @ g`: the last gets its own `s`, from
`a` and `b`. `place` can then keep both in strips. So it goes with the backward pass of any layer but the last.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder, erase_unused
from lanewise.ir.dialect import ops
from lanewise.ir.index import Var
from lanewise.passes.core.analysis import (
    constant_arrays,
    dependence,
    enclosing_axes,
    is_contraction,
    is_private,
    nominal_extent,
    read_in,
)
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.placement.costs import bytes_of, dwarfs, room_of
from lanewise.passes.placement.groups import Statements


class _Repeat(NamedTuple):
    """The statements run again just before `reader`, and fill new copies of the stages."""

    reader: Operation
    statements: list[Operation]
    stages: list[SSAValue]


class _Rows:
    """Follows one dimension of a stage through the later statements, for as long as they could run in strips of it."""

    def __init__(self, statements: Statements, stage: SSAValue, dimension: int) -> None:
        self.statements, self.extent = statements, nominal_extent(ops.array_of(stage).type.shape[dimension])
        self.dimensions: dict[SSAValue, int | None] = {stage: dimension}  # None if an element needs several rows.
        self.are_apart = True

    def follow(self, op: Operation) -> None:
        accesses, axes = self.statements.accesses[op], set[Var | None]()
        own = {access.buffer for access in accesses if not access.results}
        for read in (each for each in accesses if each.buffer in self.dimensions and each.buffer not in own):
            if (dimension := self.dimensions[read.buffer]) is None:
                self.are_apart = False
            else:
                axes.add(read.position[dimension].variable)
        if axes and op.results:  # A total.
            self.are_apart = False
        for write in (each for each in accesses if axes and not each.results):
            around = axes.intersection(enclosing_axes(write))
            places = [at for at, index in enumerate(write.position) if index.variable in around]
            self.dimensions[write.buffer] = places[0] if len(places) == len(around) == 1 else None


class _Search:
    def __init__(self, kernel: ops.KernelOp, statements: Statements) -> None:
        self.statements, self.model, self.axes_of = statements, kernel.target.model, dependence(kernel)
        self.passed = [op.result for op in walk(kernel, ops.ArgumentOp | ops.ResultOp)]

    def repeats(self) -> Iterator[_Repeat]:
        for op in self.statements.ops:
            for stage in self._stages_of(op)[:1]:
                if all(dwarfs(stage, each, self.model) for each in (*self._inputs(op), *self.passed)):
                    yield from self._repeats_of(op, stage)

    def _inputs(self, op: Operation) -> set[SSAValue]:
        return {read.buffer for read in self.statements.reads(op)}

    def _stages_of(self, op: Operation) -> list[SSAValue]:
        """The large ones that it alone fills."""
        statements = self.statements
        written = dict.fromkeys(write.buffer for write in statements.writes(op)) if isinstance(op, ops.LoopOp) else {}
        large = (each for each in written if room_of(each, self.model.dynamic_growth) > self.model.kept_scratch_bytes)
        return [each for each in large if statements.writers(each) == [op] and not statements.obstacle_to_placing(each)]

    def _repeats_of(self, source: Operation, root: SSAValue) -> Iterator[_Repeat]:
        """The family is the root and the stages that cheaply follow from it, each with the statement that fills it."""
        statements, family = self.statements, dict.fromkeys(self._stages_of(source), source)
        rows = self._rows(root)
        for op in statements.ops[statements.number[source] + 1 :]:
            for each in rows:
                each.follow(op)
            if family.keys().isdisjoint(self._inputs(op)):
                continue
            if self._is_held_whole(root, rows) and (repeat := self._repeat(op, family)):
                yield repeat
                rows = self._rows(root)
                for each in rows:
                    for again in (*repeat.statements[1:], op):
                        each.follow(again)
            contractions = (each for each in walk(op, ops.ReduceOp) if is_contraction(each, self.axes_of))
            if all(family.keys().isdisjoint(read_in(each)) for each in contractions):
                family |= {each: op for each in self._stages_of(op) if bytes_of(each) * 4 >= bytes_of(root)}

    def _is_held_whole(self, root: SSAValue, rows: Sequence[_Rows]) -> bool:
        """Whether the least strip spans two dimensions, and leaves the caches."""
        apart = [max(each.extent, 1) for each in rows if each.are_apart]
        strip = room_of(root, self.model.dynamic_growth) // math.prod(apart)
        return len(rows) - len(apart) > 1 and strip > self.model.l3_share_bytes

    def _rows(self, stage: SSAValue) -> list[_Rows]:
        return [_Rows(self.statements, stage, at) for at in range(len(ops.array_of(stage).type.shape))]

    def _repeat(self, reader: Operation, family: dict[SSAValue, Operation]) -> _Repeat | None:
        statements, at = self.statements, self.statements.number[reader]
        stages = [each for each in family if any(statements.number[op] >= at for op in statements.users[each])]
        for stage in stages:
            stages += [each for each in family if each in self._inputs(family[stage]) and each not in stages]
        again = sorted({family[stage] for stage in stages}, key=statements.number.__getitem__)
        return _Repeat(reader, again, stages) if all(self._is_unchanged(op, at) for op in again) else None

    def _is_unchanged(self, op: Operation, until: int) -> bool:
        """Whether it would read the same values before statement number `until`."""
        statements, inputs = self.statements, self._inputs(op)
        may_overlap = any(isinstance(each.owner, ops.ArgumentOp) and not each.owner.unaliased for each in inputs)
        later = statements.ops[statements.number[op] + 1 : until]
        written = {write.buffer for each in later for write in statements.writes(each)}
        filled: set[SSAValue] = set()
        for access in reversed(statements.accesses[op]):  # It may read back what it writes once, and nothing older.
            if access.buffer in filled:
                written.add(access.buffer)
            if not access.results:
                filled.add(access.buffer)
        is_overwritten = may_overlap and any(isinstance(each.owner, ops.ArgumentOp) for each in written | filled)
        return inputs.isdisjoint(written) and not is_overwritten


class _Repeater(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, repeats: Sequence[_Repeat]) -> None:
        super().__init__(kernel)
        self.repeats, self.wanted = repeats, list[SSAValue]()
        self.copies: list[SSAValue] = []

    def visit(self, op: Operation) -> None:
        for _, statements, stages in (each for each in self.repeats if each.reader is op):
            self.copies += self.all_values(stages)
            for stage in stages:
                super().visit(stage.owner)  # type: ignore[arg-type]
            self.wanted = stages
            for statement in statements:
                super().visit(statement)
            self.wanted = []
        super().visit(op)

    def visit_write(self, op: ops.WriteOp) -> None:
        if not self.wanted or op.buffer in self.wanted or is_private(op.buffer):
            super().visit_write(op)

    def run(self) -> Builder:
        """A first copy may have had only later readers."""
        super().run()
        for stage in reversed(self.copies):
            users = [use.operation for use in stage.uses]
            for write in users if all(isinstance(user, ops.WriteOp) for user in users) else ():
                write.detach()
                write.erase()
            erase_unused(self.b.block)
        return self.b


@dataclass(frozen=True)
class RecomputeStages(KernelPass):
    name = "recompute-stages"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        model = kernel.target.model
        rooms = (room_of(op.result, model.dynamic_growth) for op in walk(kernel, ops.AllocOp))
        if max(rooms, default=0) <= model.kept_scratch_bytes:
            return None
        repeats = list(_Search(kernel, Statements(kernel.body, constant_arrays(kernel))).repeats())
        return _Repeater(kernel, repeats).run() if repeats else None
