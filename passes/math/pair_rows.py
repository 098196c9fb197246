"""Gives two rows of a register tile to one matrix instruction, which does twice the work of a dot product.

    c0 = dot.wide(c0, broadcast(a0), b)        p = matrix(p, [a0, a1], b[0:2])     p is c0[0:2], c1[0:2]
    c1 = dot.wide(c1, broadcast(a1), b)   ->   q = matrix(q, [a0, a1], b[2:4])     q is c0[2:4], c1[2:4]

The accumulators are shuffled into those 2x2 blocks before the reduction's outermost loop, and back after it. A wide
dot product that finds no partner becomes two plain ones, with the same result.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import erase_unused
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of, operands_if
from lanewise.ir.index import lane
from lanewise.ir.instructions import DOTS, WIDE, find
from lanewise.ir.target import Target
from lanewise.passes.core import budgets
from lanewise.passes.core.editing import Editor, replace, replace_each
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.math.expansions.table import EXPANSIONS
from lanewise.passes.math.expansions.value import Expr

_LANES = 4
# From two rows to two 2x2 blocks, and back, by the operand that holds the rows. The second transposes the blocks.
_TO_BLOCKS = {1: ((0, 1, 4, 5), (2, 3, 6, 7)), 2: ((0, 4, 1, 5), (2, 6, 3, 7))}
_TO_ROWS = {1: _TO_BLOCKS[1], 2: ((0, 2, 4, 6), (1, 3, 5, 7))}


class _Step(NamedTuple):
    """A wide dot product of `word`, its operand number `side` and the same in every lane, with `columns`."""

    op: Operation
    word: SSAValue
    columns: SSAValue
    side: int

    @property
    def shared(self) -> Hashable:
        """What its partner has too."""
        return function_of(self.op), self.columns, self.side, self.op.parent


def _is_wide(op: Operation) -> bool:
    return (function_of(op) or "").endswith(WIDE)


def _is_uniform(value: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> bool:
    """Whether it is a broadcast, perhaps masked or with its signs flipped."""
    parts = operands_if(value, "andi", "ori", "xori", "shli", "shrui") if depth else ()
    return all(_is_uniform(part, depth - 1) for part in parts) if parts else bool(operands_if(value, "broadcast"))


def _chain(loop: ops.ForOp, position: int) -> list[_Step] | None:
    """The steps that a carried value takes, through inner loops too, if it has no other use."""
    value: SSAValue = loop.body.args[1 + position]
    steps: list[_Step] = []
    while value.has_one_use() and (use := value.first_use) and use.operation.parent is loop.body:
        op = use.operation
        if isinstance(op, ops.YieldOp):
            return steps if loop.yielded[position] is value else None
        if isinstance(op, ops.ForOp) and (inner := _chain(op, op.inputs.index(value))):
            value, steps = op.results[op.inputs.index(value)], steps + inner
        elif _is_wide(op) and (side := next((n for n in (1, 2) if _is_uniform(op.operands[n])), None)):
            value, steps = op.results[0], [*steps, _Step(op, op.operands[side], op.operands[3 - side], side)]
        else:
            break
    return None


def _pairs(loop: ops.ForOp) -> Iterator[tuple[tuple[int, list[_Step]], ...]]:
    """Two carried values that meet the same columns at every step, each with its position and its steps."""
    rows: dict[Hashable, list[tuple[int, list[_Step]]]] = {}
    for position, result in enumerate(loop.results):
        steps = _chain(loop, position) if types.lanes(result.type) == _LANES else None
        if steps and len({step.side for step in steps}) == 1:
            rows.setdefault(tuple(step.shared for step in steps), []).append((position, steps))
    for alike in rows.values():
        yield from zip(alike[::2], alike[1::2])


def _end_of_run(op: Operation) -> Operation:
    """The inner loop or the yield that takes the total next."""
    while _is_wide(op):
        op = next(iter(op.results[0].uses)).operation
    return op


def _pair_rows_of(loop: ops.ForOp, target: Target) -> None:
    pairs = list(_pairs(loop))
    if not pairs:
        return
    assert loop.next_op is not None
    before, after = Editor(loop), Editor(loop.next_op)
    for (first, steps), (second, _) in pairs:
        starts, ends = ([values[first], values[second]] for values in (loop.inputs, loop.results))
        uses, side = [list(end.uses) for end in ends], steps[0].side
        for half, position in enumerate((first, second)):
            loop.operands[position] = before.shuffle(starts[0], starts[1], _TO_BLOCKS[side][half])
            row = after.shuffle(ends[0], ends[1], _TO_ROWS[side][half])
            for use in uses[half]:
                use.operation.operands[use.index] = row

    # Each half of the columns meets all the rows before the next is loaded, so few of them hold a register.
    editors: dict[Operation, Editor] = {}
    for depth in range(max(len(steps) for (_, steps), _ in pairs)):
        by_columns: dict[SSAValue, list[tuple[_Step, _Step]]] = {}
        for (_, upper), (_, lower) in pairs:
            if depth < len(upper):
                by_columns.setdefault(upper[depth].columns, []).append((upper[depth], lower[depth]))
        for both, half in ((both, half) for alike in by_columns.values() for half in (0, 1) for both in alike):
            anchor = _end_of_run(both[half].op)
            b = editors.setdefault(anchor, Editor(anchor))
            b.location = both[half].op.location
            replace(both[half].op, _matrix_product(b, both, half, target))


def _side_by_side(b: Editor, first: SSAValue, second: SSAValue) -> SSAValue:
    """Neighbours in a packed operand are one load. Nothing writes such scratch while a reduction reads it."""
    low, high, size = first.owner, second.owner, types.itemsize(first.type)
    if isinstance(low, ops.LoadOp) and isinstance(high, ops.LoadOp) and isinstance(low.buffer.owner, ops.AllocOp):
        is_adjacent = high.buffer is low.buffer and high.offset - low.offset == size
        if is_adjacent and not (low.guards or high.guards):
            return b.load(low.buffer, low.offset + lane(2).index * size, types.vector(first.type, 2))
    return b.shared((first, second), lambda: ops.AssembleOp([first, second]))


def _matrix_product(b: Editor, both: tuple[_Step, _Step], half: int, target: Target) -> SSAValue:
    step, words = both[half], types.vector(i32, _LANES)
    instruction = find(target, DOTS[str(function_of(step.op))].effect)
    assert instruction is not None
    rows = b.raw("bitcast", [_side_by_side(b, *(b.extract(each.word, 0) for each in both))], words)
    columns = b.raw("bitcast", [b.shuffle(step.columns, step.columns, (2 * half, 2 * half + 1))], words)
    total = step.op.operands[0]
    return b.raw(instruction.name, [total, *((rows, columns) if step.side == 1 else (columns, rows))], total.type)


@dataclass(frozen=True)
class PairRows(KernelPass):
    name = "pair-rows"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        target = kernel.target
        if not any(find(target, dot.effect) for name, dot in DOTS.items() if name.endswith(WIDE)):
            return
        for loop in walk(kernel, ops.ForOp):
            _pair_rows_of(loop, target)

        def in_halves(b: Editor, op: Operation) -> SSAValue:
            total, left, right = (Expr(b, target, operand) for operand in op.operands)
            plain = EXPANSIONS[str(function_of(op)).removesuffix(WIDE)]
            for shift in (0, 32):
                total = plain(total, (left >> shift).resized(32), (right >> shift).resized(32))
            return total.ssa

        replace_each(kernel, filter(_is_wide, walk(kernel)), in_halves)
        erase_unused(kernel.body)
