"""Accesses that cross blocks at lanes known only at run time, as one masked move for each block."""

from __future__ import annotations

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Compound, Index, combine, lane
from lanewise.ir.target import Target
from lanewise.passes.core.editing import Editor, replace
from lanewise.passes.memory.vectors.lanes import at_lane, itemsize


def lower_by_block(op: ops.AccessOp, target: Target) -> None:
    """Does nothing unless the offset is contiguous between the multiples of one divisor."""
    lanes, size = types.lanes(op.value.type), itemsize(op)
    position = lane(lanes)
    atoms = (atom for atom in op.offset.terms if isinstance(atom, Compound) and position in atom.variables)
    wrap = next((atom for atom in atoms if atom.kind == "%" and atom.left.step(position) == 1), None)
    block = wrap.right.static if wrap else None
    if wrap is None or block is None or block < 3 or not target.has_masked_moves(size):
        return
    first = at_lane(wrap.left, 0)
    pieces = []
    for number in range((lanes + block - 2) // block + 1):
        within = first % block + position.index - number * block
        known = {"%": within, "//": first // block + number}
        offset = _with_known(op.offset, wrap, known)
        if offset.step(position) != size:
            return
        pieces.append((offset, (within, block - 1 - within)))
    b = Editor(op)
    if isinstance(op, ops.StoreOp):
        for offset, guards in pieces:
            b.store(op.buffer, offset, op.value, (*op.guards, *guards))
        replace(op)
        return
    value, *others = (b.load(op.buffer, offset, op.value.type, (*op.guards, *guards)) for offset, guards in pieces)
    for other, (_, guards) in zip(others, pieces[1:]):
        value = b.apply("select", b.test(guards[:1]), other, value)
    replace(op, value)


def _with_known(index: Index, wrap: Compound, known: dict[str, Index]) -> Index:
    """`index` with the quotient and the remainder of `wrap`'s division replaced."""
    parts = []
    for atom, factor in index.terms.items():
        part = atom.index
        if isinstance(atom, Compound) and atom.kind == "*":
            part = _with_known(atom.left, wrap, known) * _with_known(atom.right, wrap, known)
        elif isinstance(atom, Compound) and (atom.left, atom.right) == (wrap.left, wrap.right):
            part = known.get(atom.kind, part)
        parts.append((part, factor))
    return combine(parts, index.constant)
