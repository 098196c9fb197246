"""Short strides of bytes and 16-bit elements, with shuffles that stay inside each 16-byte chunk of a register.

Moving such elements between chunks takes several instructions, but a load can put any 16 bytes into any chunk, and a
store can take them from there. So each chunk loads the bytes that it needs. If the elements are then widened, the
same shuffle spreads them out. Eight RGB pixels become three vectors of int32 with three shuffles:

    [bytes 0..15 | bytes 8..23]  ->  [R0 0 0 0  R1 0 0 0 ... | R4 0 0 0 ...], and likewise G and B
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.index import Index, lane
from lanewise.ir.target import Target
from lanewise.passes.core.editing import Editor, replace
from lanewise.passes.memory.vectors.extent import dense_bytes, has_no_gap_under, lies_inside
from lanewise.passes.memory.vectors.lanes import at_lane, itemsize
from lanewise.passes.memory.vectors.runs import CHUNK_BYTES
from lanewise.passes.memory.vectors.shuffles import joined, lanes_from

# What each widening cast leaves to do once its operand lies in wide lanes, and whether that is to keep its sign.
_WIDENINGS = {"extui": (None, False), "extsi": (None, True), "uitofp": ("sitofp", False), "sitofp": ("sitofp", True)}


def lower_by_chunks(siblings: Sequence[ops.AccessOp], target: Target) -> list[ops.AccessOp]:
    """Lowers those that it can, and gives the others."""
    families: dict[tuple[Index, int], list[ops.AccessOp]] = {}
    for op in siblings:
        if _stride(op, target):
            families.setdefault((Index(op.offset.terms, 0), op.offset.constant % itemsize(op)), []).append(op)
    lowered: set[ops.AccessOp] = set()
    for members in families.values():
        family = _Family(members, _stride(members[0], target), target)
        if isinstance(members[0], ops.LoadOp):
            lowered.update(op for record in family.records() if family.load(record) for op in record)
        elif len(members) == len(siblings) and family.store():
            lowered.update(members)
    return [op for op in siblings if op not in lowered]


def _stride(op: ops.AccessOp, target: Target) -> int:
    """In elements, or 0 unless the access is of the kind that gains."""
    size, lanes = itemsize(op), types.lanes(op.value.type)
    step = op.offset.step(lane(lanes))
    if op.guards or lanes < 2 or target.permutes_across_chunks(size):
        return 0
    if step is None or step.terms or step.constant % size:
        return 0
    return step.constant // size if 2 <= step.constant // size <= target.model.longest_shuffled_stride else 0


def _widened_size(op: ops.AccessOp) -> int:
    """The bytes of the one type to which all the load's users widen it, or else of its own."""
    users = [use.operation for use in op.value.uses]
    if not all(function_of(user) in _WIDENINGS for user in users) or len({user.results[0].type for user in users}) != 1:
        return itemsize(op)
    wide = users[0].results[0].type
    is_exact = types.itemsize(wide) == 4 or not types.is_float(types.element(wide))
    return types.itemsize(wide) if is_exact and len({function_of(user) for user in users}) == 1 else itemsize(op)


class _Family:
    """Accesses of one stride that lie whole elements apart. Positions count elements from the first of them."""

    def __init__(self, members: list[ops.AccessOp], stride: int, target: Target) -> None:
        self.members, self.stride, self.target = members, stride, target
        first = min(members, key=lambda op: op.offset.constant)
        self.buffer, self.origin, self.dense = first.buffer, at_lane(first.offset, 0), dense_bytes(first.array.type)
        self.size, self.lanes = itemsize(first), types.lanes(first.value.type)
        self.element, self.chunk = types.element(first.value.type), CHUNK_BYTES // self.size
        self.touched = {self._start(op) + stride * number for op in members for number in range(self.lanes)}
        farthest = max(after - before for before, after in pairwise(sorted(self.touched)))
        is_solid = has_no_gap_under(first.array.type, farthest * self.size)
        self.readable = range(max(self.touched) + 1) if is_solid else self.touched

    def _start(self, op: ops.AccessOp) -> int:
        return (op.offset.constant - self.origin.constant) // self.size

    def _offset(self, position: int) -> Index:
        return self.origin + (lane(self.chunk).index + position) * self.size

    def records(self) -> Iterator[list[ops.AccessOp]]:
        """The accesses in groups that lie within one stride, as the channels of a pixel do."""
        pending = sorted(self.members, key=self._start)
        while pending:
            end = self._start(pending[0]) + self.stride
            record = [op for op in pending if self._start(op) < end]
            pending = pending[len(record) :]
            yield record

    def _may_load(self, position: int) -> bool:
        if all(position + number in self.readable for number in range(self.chunk)):
            return True
        return lies_inside(self.dense, self.origin + position * self.size, CHUNK_BYTES)

    def _pieces(self, first: int, last: int) -> list[int] | None:
        """Where to load the fewest chunks that hold these positions. The last steps back if it must."""
        *whole, rest = range(first, last + 1, self.chunk)
        moved = next((start for start in range(rest, last - self.chunk, -1) if self._may_load(start)), None)
        return [*whole, moved] if moved is not None and all(map(self._may_load, whole)) else None

    def load(self, record: list[ops.AccessOp]) -> bool:
        wide = min(map(_widened_size, record))
        if self.lanes * wide > self.target.vector_bytes or any(_widened_size(op) != wide for op in record):
            wide = self.size
        each, chunks = CHUNK_BYTES // wide, self.lanes * wide // CHUNK_BYTES
        if self.lanes % each or self.lanes * wide > self.target.vector_bytes or (chunks == 1 and wide == self.size):
            return False
        first, last = self._start(record[0]), self._start(record[-1]) + (each - 1) * self.stride
        found = [self._pieces(first + n * each * self.stride, last + n * each * self.stride) for n in range(chunks)]
        pieces = [starts for starts in found if starts]
        if len(pieces) < chunks:
            return False

        b = Editor(next(op for op in self.members if op in record))
        chunk_type, spread = types.vector(self.element, self.chunk), wide // self.size
        registers = [
            joined(b, [b.load(self.buffer, self._offset(start), chunk_type) for start in starts])
            for starts in zip(*pieces)
        ]
        results: list[tuple[Operation, SSAValue]] = []
        for op in record:
            users = [use.operation for use in op.value.uses]
            rest, is_signed = _WIDENINGS[str(function_of(users[0]))] if spread > 1 else (None, False)
            picks = {}
            for number in range(self.lanes):
                position, starts = self._start(op) + number * self.stride, pieces[number // each]
                source = next(at for at, start in enumerate(starts) if 0 <= position - start < self.chunk)
                place = number // each * self.chunk + position - starts[source]
                picks[number * spread + (spread - 1) * is_signed] = (registers[source], place)
            value = _merged(b, picks, self.lanes * spread, clears=spread > 1 and not is_signed)
            if spread == 1:
                results.append((op, value))
                continue
            value = b.raw("bitcast", [value], types.vector(types.INTEGER[8 * wide], self.lanes))
            value = b.apply("shrsi", value, 8 * (wide - self.size)) if is_signed else value
            value = b.apply(rest, value, to=types.element(users[0].results[0].type)) if rest else value
            results += [(user, value) for user in users]
        for old, value in results:
            replace(old, value)
        for op in record if spread > 1 else ():
            replace(op)
        return True

    def store(self) -> bool:
        """All or none, where the last of them stood."""
        records, chunks = list(self.records()), self.lanes // self.chunk
        is_whole = all(len(record) == self.stride for record in records)
        if not is_whole or len(self.touched) < len(self.members) * self.lanes:
            return False
        if chunks < 2 or self.lanes % self.chunk or self.lanes * self.size > self.target.vector_bytes:
            return False
        b = Editor(self.members[-1])
        for record in records:
            registers = []
            for piece in range(self.stride):
                picks = {}
                for place in range(self.lanes):
                    number, field = divmod(piece * self.chunk + place % self.chunk, self.stride)
                    picks[place] = (record[field].value, place - place % self.chunk + number)
                registers.append(_merged(b, picks, self.lanes, clears=False))
            for at in range(chunks * self.stride):
                value = lanes_from(b, registers[at % self.stride], at // self.stride * self.chunk, self.chunk)
                b.store(self.buffer, self._offset(self._start(record[0]) + at * self.chunk), value)
        for op in self.members:
            replace(op)
        return True


def _merged(b: Builder, picks: dict[int, tuple[SSAValue, int]], length: int, clears: bool) -> SSAValue:
    """A vector with these lanes of others as long. The rest hold zero if it `clears`, and otherwise anything."""
    sources = list(dict.fromkeys(source for source, _ in picks.values()))
    value = b.constant(0, sources[0].type) if clears else sources[0]
    mask = [number if clears else -1 for number in range(length)]
    for source in sources:
        for number, (owner, own) in picks.items():
            if owner is source:
                mask[number] = length + own
        value = b.shuffle(value, source, mask)
        mask = [number if own >= 0 else -1 for number, own in enumerate(mask)]
    return value
