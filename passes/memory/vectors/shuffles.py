"""Builds vectors whose lanes come from many others, out of shuffles of two.

Each round merges an output's sources in pairs. Where it can, a round uses a fixed pattern that is one instruction
and that the sibling outputs share, so that an n x n transposition takes n log n shuffles.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.passes.memory.vectors.lanes import power_of_two_from
from lanewise.passes.memory.vectors.runs import CHUNK_BYTES

Pick = tuple[SSAValue, int]  # A vector and one of its lanes.
Picks = dict[int, Pick]  # By the lane of the output. A lane that is left out may hold anything.


def arrange(b: Builder, outputs: Sequence[tuple[int, Picks]], width: int) -> list[SSAValue]:
    """A vector for each (length, picks), none of which is empty, shuffled in registers of `width` lanes."""
    pieces = [
        _Piece(b, min(length, width), {n - start: pick for n, pick in picks.items() if 0 <= n - start < width}, width)
        for length, picks in outputs
        for start in range(0, length, width)
    ]
    granule = 1
    while unfinished := [piece for piece in pieces if piece.needs_a_round()]:
        # Both results of a pair are made together, so that its registers are free again at once.
        pairs = [(number, piece, pair) for piece in unfinished for number, pair in enumerate(piece.pairs())]
        for _, piece, pair in sorted(pairs, key=lambda entry: entry[0]):
            piece.merge(pair, granule)
        granule *= 2
    results, remaining = [], iter(pieces)
    for length, _ in outputs:
        parts = [next(remaining).finish() for _ in range(0, length, width)]
        results.append(lanes_from(b, joined(b, parts), 0, length))
    return results


def lanes_from(b: Builder, vector: SSAValue, start: int, length: int) -> SSAValue:
    """`length` consecutive lanes. Those outside `vector` hold anything."""
    own = types.lanes(vector.type)
    if (start, length) == (0, own):
        return vector
    return b.shuffle(vector, vector, [n if 0 <= n < own else -1 for n in range(start, start + length)])


class _Piece:
    """At most one register of an output. `sources` maps each vector to its (output lane, own lane) pairs."""

    def __init__(self, b: Builder, length: int, picks: Picks, width: int) -> None:
        self.b, self.length, self.width = b, length, width
        self.sources: dict[SSAValue, list[tuple[int, int]]] = {}
        for number in sorted(picks):
            source, own = picks[number]
            assert 0 <= own < types.lanes(source.type)
            if own >= width or (source not in self.sources and types.lanes(source.type) > width):
                source, own = lanes_from(b, source, own - own % width, width), own % width
            self.sources.setdefault(source, []).append((number, own))
        self.transposes = len(self.sources) == len(picks) > 2
        self.shares_patterns = self.transposes or len(self.sources) > 3
        if self.sources:
            self.chunk = CHUNK_BYTES * 8 // types.bits(next(iter(self.sources)).type)
            self._fill_registers(width)

    def needs_a_round(self) -> bool:
        # An output that is narrower than its sources is a part of one more shared round.
        return len(self.sources) > (1 if self.transposes and self.length < self.width else 2)

    def pairs(self) -> list[list[SSAValue]]:
        sources = list(self.sources)
        return [sources[start : start + 2] for start in range(0, len(sources), 2)]

    def merge(self, pair: list[SSAValue], granule: int) -> None:
        wanted = [
            (n, own + side * self.width) for side, source in enumerate(pair) for n, own in self.sources.pop(source)
        ]
        for mask, places in _patterns(self.width, self.chunk, granule) if self.shares_patterns else ():
            if all(own in places for _, own in wanted):
                merged = self.b.shuffle(pair[0], pair[-1], mask)
                self.sources[merged] = [(number, places[own]) for number, own in wanted]
                return
        if len(pair) == 1:
            self.sources[pair[0]] = wanted
        else:
            self.sources[self._in_place(pair, wanted, self.width)] = [(number, number) for number, _ in wanted]

    def finish(self) -> SSAValue | None:
        pair = list(self.sources)
        wanted = [(n, own + side * self.width) for side, source in enumerate(pair) for n, own in self.sources[source]]
        return self._in_place(pair, wanted, self.length) if pair else None

    def _in_place(self, pair: list[SSAValue], wanted: list[tuple[int, int]], length: int) -> SSAValue:
        mask = [-1] * length
        for number, own in wanted:
            mask[number] = own
        return self.b.shuffle(pair[0], pair[-1], mask)

    def _fill_registers(self, width: int) -> None:
        """Gives all sources one length. Many short ones are joined, which a load does at no cost in shuffles."""
        lengths = {types.lanes(source.type) for source in self.sources}
        if lengths == {width}:
            return
        short = power_of_two_from(max(self.chunk * self.transposes, *lengths))
        entries: list[tuple[SSAValue | None, list[tuple[int, int]]]]
        entries = [(lanes_from(self.b, source, 0, short), wanted) for source, wanted in self.sources.items()]
        self.width = short if len(entries) <= 2 or (self.transposes and self.length <= short) else width
        count = self.width // short
        if self.transposes:
            # Each part of a register then transposes its own share of the rows.
            registers = max(power_of_two_from(len(entries)) // count, 1)
            groups = [entries[start::registers] for start in range(min(registers, len(entries)))]
        else:
            if len(entries[0][1]) < len(entries[-1][1]):
                # A window's centre stays in one register whichever side the window leans to.
                entries = [(None, [])] * (-len(entries) % count) + entries
            groups = [entries[start : start + count] for start in range(0, len(entries), count)]
        self.sources = {}
        for group in groups:
            register = joined(self.b, [source for source, _ in group] + [None] * (count - len(group)))
            placed = [(n, own + part * short) for part, (_, wanted) in enumerate(group) for n, own in wanted]
            self.sources.setdefault(register, []).extend(placed)


def joined(b: Builder, parts: list[SSAValue | None]) -> SSAValue:
    """Vectors of one length, end to end. None stands for lanes that hold anything."""

    def join(low: SSAValue | None, high: SSAValue | None) -> SSAValue | None:
        present = high if low is None else low
        if present is None:
            return None
        lanes = types.lanes(present.type)
        if low is None or high is None:
            return lanes_from(b, present, -lanes if low is None else 0, 2 * lanes)
        return b.shuffle(low, high, range(2 * lanes))

    while len(parts) > 1:
        parts = [join(low, high) for low, high in zip(parts[::2], [*parts[1::2], None])]
    assert parts[0] is not None
    return parts[0]


@cache
def _patterns(width: int, chunk: int, granule: int) -> list[tuple[tuple[int, ...], dict[int, int]]]:
    """One-instruction shuffles that keep `granule` lanes together, each with where it puts every lane."""
    masks = []
    for half in (0, 1):
        if granule < chunk <= width:  # Interleaves the low or high halves of each chunk.
            starts = (c + half * chunk // 2 + g for c in range(0, width, chunk) for g in range(0, chunk // 2, granule))
            masks.append([start + side + n for start in starts for side in (0, width) for n in range(granule)])
        elif chunk < width:  # Takes the even or odd chunks.
            masks.append([start + n for start in range(half * chunk, 2 * width, 2 * chunk) for n in range(chunk)])
    for half in (0, width // 2):
        masks.append([side + half + n for side in (0, width) for n in range(width // 2)])
    return [(tuple(mask), {own: number for number, own in enumerate(mask)}) for mask in masks]
