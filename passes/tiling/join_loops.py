"""Runs neighbouring reductions over the same array in one loop, so that it is read once.

`a = for k: a += x[k]`, then `b = for k: b += x[k] * x[k]`, becomes `a, b = for k: v = x[k]; a += v; b += v * v`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Operation

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index
from lanewise.passes.core.analysis import within
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.core.sibling_reductions import most_accumulators, sibling_batches


def _copies_of(op: Operation | None) -> int:
    """How many times `unroll` will jam this op's body."""
    tiles = []
    while op is not None:
        tiles += [op.size] if isinstance(op, ops.TileOp) and not op.vector else []
        op = op.parent_op()
    return math.prod(tiles)


def _copies_in(op: Operation) -> int:
    """The accumulators of one reduction along a row."""
    tiles = within(op, ops.TileOp) if isinstance(op, ops.TileOp) else ()
    return math.prod(tile.size for tile in tiles if not tile.vector)


def _shape(op: ops.ForOp | ops.TileOp, indices: Callable[[Iterable[Index]], Hashable] = tuple) -> Hashable:
    """Equal for loops that can run as one, and for the tiles of accumulators around such loops."""
    if isinstance(op, ops.ForOp):
        return indices(op.bounds), op.unroll
    inner = next((each for each in op.body.ops if isinstance(each, ops.ForOp | ops.TileOp)), None)
    return (op.size, op.vector, op.combiner, _shape(inner)) if inner else op


def _sources(loops: Sequence[Operation], later: Sequence[Operation]) -> list[Operation]:
    """Those of the later ops that must move up with the loops."""
    needed = {operand.owner for loop in loops for op in within(loop) for operand in op.operands}
    for op in reversed(later):
        needed.update(operand.owner for operand in op.operands if op in needed)
    return [op for op in later if op in needed]


class _Joiner(Rebuilder):
    def visit_body(self, block: Block) -> Values:
        return self._together([block])

    def _together(self, blocks: Sequence[Block]) -> Values:
        """Builds the blocks as one, and returns all that they yield."""
        every = [op for block in blocks for op in block.ops]
        body = [op for op in every if not isinstance(op, ops.YieldOp)]
        most = most_accumulators(self.target) // _copies_of(blocks[0].parent_op())
        batches = sibling_batches(body, partial(_shape, indices=self.all_indices), most)
        batches = [batch[: max(most // _copies_in(batch[0]), 1)] for batch in batches]
        batches = [batch for batch in batches if batch[1:]]
        batch_of = {op: batch for batch in batches for op in batch}
        for at, op in enumerate(body):
            if op not in batch_of:
                self.visit(op)
            elif op is batch_of[op][0]:
                for source in _sources(batch_of[op], body[at:]):
                    self.visit(source)
                (self._join_tiles if isinstance(op, ops.TileOp) else self._join)(batch_of[op])
        return [self.values[value] for op in every if isinstance(op, ops.YieldOp) for value in op.arguments]

    def _join_tiles(self, tiles: Sequence[ops.TileOp]) -> None:
        def body(index: Index) -> Values:
            self.indices.update((tile.variables[0], index) for tile in tiles)
            return self._together([tile.body for tile in tiles])

        first = tiles[0]
        self.b.location = first.location
        results = self.b.tile(first.label, first.size, body, first.vector, first.combiner)
        self.values.update(zip((result for tile in tiles for result in tile.results), results, strict=True))

    def _join(self, loops: Sequence[ops.ForOp]) -> None:
        def body(index: Index, carried: Values) -> Values:
            self.indices.update((loop.variables[0], index) for loop in loops)
            self.values.update(zip((value for loop in loops for value in loop.body.args[1:]), carried))
            return self._together([loop.body for loop in loops])

        first = loops[0]
        self.b.location = first.location
        start, stop = self.all_indices(first.bounds)
        initial = self.all_values(value for loop in loops for value in loop.initial)
        results = self.b.iterate(first.label, start, stop, body, initial, first.unroll)
        self.values.update(zip((result for loop in loops for result in loop.results), results, strict=True))


@dataclass(frozen=True)
class JoinLoops(KernelPass):
    name = "join-loops"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        bodies = Counter(op.parent for op in walk(kernel, ops.ForOp | ops.TileOp) if op.results)
        crowded = (list(body.ops) for body, loops in bodies.items() if body and loops > 1)
        found = any(sibling_batches(body, _shape, most=2) for body in crowded)
        return _Joiner(kernel).run() if found else None
