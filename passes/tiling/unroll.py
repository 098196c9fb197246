"""Unrolls tiles and jams their copies into the loops inside them.

`tile i < 2: for k carry s: s += a[i, k] * b[k]` becomes
`for k carry s0, s1: v = b[k]; s0 += a[0, k] * v; s1 += a[1, k] * v`: a register tile.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Block, SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.shortcuts import ops_of
from lanewise.ir.index import Index, Var
from lanewise.passes.core.analysis import unrolled_size
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.core.size_limit import check_size
from lanewise.passes.math.expansions.table import EXPANSIONS
from lanewise.passes.math.expansions.value import Expr


class _Values(dict[SSAValue, SSAValue]):
    """One copy's values, which fall back on those of the code around its tile."""

    def __init__(self, outer: dict[SSAValue, SSAValue]) -> None:
        self.outer = outer

    def __missing__(self, key: SSAValue) -> SSAValue:
        value = self[key] = self.outer[key]
        return value


@dataclass
class _Copy:
    values: dict[SSAValue, SSAValue]
    indices: dict[Var, Index]


class _Unroller(Rebuilder):
    def run(self) -> Builder:
        self._jam(self.kernel.body, [_Copy(self.values, self.indices)])
        return self.b

    def _jam(self, block: Block, copies: Sequence[_Copy]) -> list[list[SSAValue]]:
        """Builds the block once for each copy, and returns what each yields."""
        last = block.last_op
        body = (op for op in ops_of(block) if not isinstance(op, ops.YieldOp))
        for nested, group in itertools.groupby(body, lambda op: bool(op.regions)):
            run = list(group)
            if nested:
                for op in run:
                    self._nested(op, copies)
                continue
            woven = self.target.model.woven_copies
            for start in range(0, len(copies), woven):
                for op, copy in itertools.product(run, copies[start : start + woven]):
                    self.values, self.indices = copy.values, copy.indices
                    self.visit(op)
        yielded = last.inputs if isinstance(last, ops.YieldOp) else ()
        return [[copy.values[value] for value in yielded] for copy in copies]

    def _nested(self, op: Any, copies: Sequence[_Copy]) -> None:
        self.b.location = op.location
        if isinstance(op, ops.TileOp):
            results = self._tile(op, copies)
        elif isinstance(op, ops.ForOp):
            results = self._loop(op, copies)
        elif isinstance(op, ops.WhereOp) and (op.rare or len({copy.values[op.mask] for copy in copies}) == 1):
            results = self._where(op, copies)
        else:
            for copy in copies:
                self.values, self.indices = copy.values, copy.indices
                self.visit(op)
            return
        for copy, values in zip(copies, results):
            copy.values.update(zip(op.results, values))

    def visit_body(self, block: Block) -> Values:
        copy = _Copy(self.values, self.indices)
        yielded = self._jam(block, [copy])[0]
        self.values, self.indices = copy.values, copy.indices
        return yielded

    def _tile(self, op: ops.TileOp, copies: Sequence[_Copy]) -> list[list[SSAValue]]:
        size, variable = op.size, op.variables[0]
        inner = [
            _Copy(_Values(copy.values), copy.indices | {variable: Index.of(number)})
            for copy in copies
            for number in range(size)
        ]
        yielded = self._jam(op.body, inner)
        self.b.location = op.location
        return [
            [self._combine(op.combiner or "", parts) for parts in zip(*yielded[start : start + size])]
            for start in range(0, len(inner), size)
        ]

    def _combine(self, combiner: str, parts: Sequence[SSAValue]) -> SSAValue:
        if len(parts) == 1:
            return parts[0]
        half = len(parts) // 2
        halves = self._combine(combiner, parts[:half]), self._combine(combiner, parts[half:])
        if combiner in EXPANSIONS:  # `expand-math` has already run.
            return EXPANSIONS[combiner](*(Expr(self.b, self.target, part) for part in halves)).ssa
        return self.b.apply(combiner, *halves)

    def _where(self, op: ops.WhereOp, copies: Sequence[_Copy]) -> list[list[SSAValue]]:
        """Copies with one mask share one branch. Those of a rare body stand behind one test of all their masks."""
        otherwise = [copy.values[value] for copy in copies for value in op.otherwise]
        masks, width = list(dict.fromkeys(copy.values[op.mask] for copy in copies)), len(op.results)

        def body() -> Values:
            if len(masks) == 1:
                return list(itertools.chain(*self._jam(op.body, copies)))
            return [value for copy in copies for value in self._where(op, [copy])[0]]

        results = self.b.where(self._combine("ori", masks), body, otherwise, op.rare)
        return [list(results[start : start + width]) for start in range(0, len(results), width)]

    def _loop(self, op: ops.ForOp, copies: Sequence[_Copy]) -> list[list[SSAValue]]:
        olds = op.bounds
        bounds = [tuple(old.substitute(copy.indices, self.memo) for old in olds) for copy in copies]
        if len(set(bounds)) > 1:
            return [self._loop(op, [copy])[0] for copy in copies]
        (start, stop), width = bounds[0], len(op.results)
        variable, arguments = op.variables[0], op.body.args[1:]

        def per_copy(values: Values) -> list[list[SSAValue]]:
            return [list(values[at * width : (at + 1) * width]) for at in range(len(copies))]

        def body(index: Index, carried: Values) -> Values:
            for copy, values in zip(copies, per_copy(carried)):
                copy.indices[variable] = index
                copy.values.update(zip(arguments, values))
            return [value for values in self._jam(op.body, copies) for value in values]

        initial = op.inputs
        carried: Values = [copy.values[value] for copy in copies for value in initial]
        trips = (stop - start).static
        if not op.unroll or trips is None:
            return per_copy(self.b.iterate(op.label, start, stop, body, carried))
        for trip in range(trips):
            carried = body(start + trip, carried)
        return per_copy(carried)


@dataclass(frozen=True)
class Unroll(KernelPass):
    name = "unroll"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(isinstance(op, ops.TileOp) or op.unroll for op in walk(kernel, ops.TileOp | ops.ForOp)):
            return None
        check_size(kernel, unrolled_size(kernel))
        return _Unroller(kernel).run()
