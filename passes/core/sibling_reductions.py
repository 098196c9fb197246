"""Finds the reductions in one body that could share a loop, and with it their loads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import memory_of, read_in, within, written_in


@dataclass
class _Batch:
    """Loops that can all run where the first stands. `late` and `changed` are what is defined and written since."""

    key: Hashable
    members: list[ops.Op]
    read: set[Hashable]
    late: set[SSAValue]
    changed: set[Hashable]

    def can_precede(self, op: Operation) -> bool:
        """Whether a simple op could be computed before the first loop too."""
        if isinstance(op, ops.ReadOp | ops.LoadOp):
            return memory_of(op.buffer) not in self.changed and self.late.isdisjoint(op.operands)
        is_simple = isinstance(op, arith.ConstantOp | ops.IndexOp | ops.TestOp) or bool(function_of(op))
        return is_simple and self.late.isdisjoint(op.operands)


def most_accumulators(target: Target) -> int:
    """For one shared loop. The loads that its reductions share need the other registers."""
    return target.registers // 2


def sibling_batches(body: Sequence[Operation], key_of: Callable[[Any], Hashable], most: int) -> list[list[Any]]:
    """Up to `most` at a time that have the same key, read some array in common and do not wait for each other."""
    loops = (op for op in body if isinstance(op, ops.ReduceOp | ops.ForOp | ops.TileOp))
    candidates = {op for op in loops if op.results and not ops.has_effects(op)}
    batches: list[_Batch] = []
    waiting: list[_Batch] = []
    for op in body if len(candidates) > 1 else ():
        if isinstance(op, ops.Op) and op in candidates:
            key, read = key_of(op), set(map(memory_of, read_in(op)))
            needed = {operand for inner in within(op) for operand in inner.operands}
            alike = (batch for batch in waiting if batch.key == key and len(batch.members) < most and batch.read & read)
            batch = next((b for b in alike if b.late.isdisjoint(needed) and b.changed.isdisjoint(read)), None)
            if batch is None:
                batches.append(batch := _Batch(key, [], set(), set(), set()))
                waiting.append(batch)
            batch.members.append(op)
            batch.read |= read
        written = written_in(op)
        if ops.is_statement(op) and any(isinstance(each.owner, ops.ArgumentOp) for each in written):
            waiting = []  # Between statements, it may change any other argument.
        for batch in waiting:
            batch.late.update(() if batch.can_precede(op) else op.results)
            batch.changed.update(map(memory_of, written))
    return [batch.members for batch in batches if len(batch.members) > 1]
