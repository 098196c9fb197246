"""Finds the accesses of a block that may be done together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from xdsl.ir import Block

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index
from lanewise.passes.memory.vectors.lanes import is_contiguous, itemsize


def sibling_loads(block: Block) -> list[list[ops.AccessOp]]:
    """Loads of one type from one array with no write to it between them, in groups that need lowering."""
    groups: dict[Hashable, list[ops.AccessOp]] = {}
    writes: Counter[Hashable] = Counter()
    regions, is_outermost = 0, isinstance(block.parent_op(), ops.KernelOp | ops.RangeOp)
    for op in block.ops:
        regions += ops.is_nest(op)
        if isinstance(op, ops.StoreOp):
            writes[_memory(op)] += 1
        elif isinstance(op, ops.LoadOp) and (not is_contiguous(op) or _is_window_centre(op)):
            moment = writes[_memory(op)] if op.array.written or is_outermost else 0
            groups.setdefault((op.buffer, op.result.type, regions, moment), []).append(op)
    return [group for group in groups.values() if not all(map(is_contiguous, group))]


def sibling_stores(block: Block) -> list[list[ops.AccessOp]]:
    """Stores that need lowering and lie constant distances apart, with no other access to the array between them."""
    groups: list[list[ops.AccessOp]] = []
    open_groups: dict[Hashable, tuple[Hashable, list[ops.AccessOp]]] = {}
    is_outermost = isinstance(block.parent_op(), ops.KernelOp | ops.RangeOp)
    for op in block.ops:
        if ops.is_nest(op) or isinstance(op, ops.RequireOp):
            open_groups.clear()
        elif isinstance(op, ops.StoreOp) and not is_contiguous(op):
            key = (op.buffer, op.value.type, Index(op.offset.terms, 0), op.offset.constant % itemsize(op))
            if open_groups.get(_memory(op), (None,))[0] != key:
                groups.append([])
                open_groups[_memory(op)] = (key, groups[-1])
            open_groups[_memory(op)][1].append(op)
        elif open_groups and isinstance(op, ops.AccessOp) and (op.array.written or is_outermost):
            open_groups.pop(_memory(op), None)
    return groups


def _memory(op: ops.AccessOp) -> Hashable:
    """Arguments may overlap. Only inside a statement is an unwritten one sure to be read before it changes."""
    return op.buffer if isinstance(op.buffer.owner, ops.AllocOp) else "arguments"


def _is_window_centre(op: ops.LoadOp) -> bool:
    """An aligned vector of a blocked array, which its shifted siblings can share."""
    lanes = types.lanes(op.result.type)
    return lanes > 1 and bool(op.array.type.blocks) and op.offset.constant % (lanes * itemsize(op)) == 0
