"""Draws how a loop nest is cut into tiles, vectors and lanes, with the tail at its end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape

from lanewise.explain.nests import Axis, Nest
from lanewise.explain.words import counted

_WIDTH, _LEFT, _TOP = 760, 84, 36
_VECTOR_GAP, _TILE_GAP, _ELLIPSIS = 3, 12, 26
_MOST_VECTORS, _MOST_ROWS = 16, 32


@dataclass(frozen=True)
class _Cut:
    """`size` elements along an axis, in tiles of `copies` vectors of `lanes`. A dynamic axis has a made-up size."""

    name: str
    size: int
    copies: int
    lanes: int
    is_static: bool

    def tiles(self, most: int) -> list[range | None]:
        """The first tiles and the last, with None for those left out."""
        step = self.copies * self.lanes
        starts: range | list[int | None] = range(0, self.size, step)
        if len(starts) > most or not self.is_static:
            starts = [*starts[: max(min(most, len(starts)) - 1, 1)], None, starts[-1]]
        return [None if start is None else range(start, min(start + step, self.size)) for start in starts]

    def is_tail(self, tile: range) -> bool:
        return len(tile) < self.copies * self.lanes


def figure(nest: Nest) -> str:
    """Of a nest that has its own vector axis. The rows are those of its most unrolled other axis."""
    vector = nest.vector
    assert vector is not None
    others = [axis for each in nest.lineage() for axis in each.axes if axis is not vector and axis.size > 1]
    columns = _cut(vector)
    if outer := next((axis for axis in others if axis.variable is vector.outer), None):
        others.remove(outer)
        total, copies = outer.size * vector.size - vector.padding, outer.plan.unroll * columns.copies
        columns = _Cut(vector.name, total, copies, columns.lanes, True)
    row = max(reversed(others), key=lambda axis: axis.plan.tile, default=None)
    rows = _cut(row) if row and row.plan.tile > 1 else _Cut("", 1, 1, 1, True)
    tile = f"{counted(columns.copies, 'vector')} of {columns.lanes} lanes along <code>{escape(columns.name)}</code>"
    if rows.name:
        tile += f", for each of {rows.copies} steps of <code>{escape(rows.name)}</code>"
    made_up = " The extent is a run-time value, so this tail is an example." * (not columns.is_static)
    caption = f"{'The ' + nest.verb if nest.verb else 'The loop'} computes one tile at a time: {tile}.{made_up}"
    return f"<figure>{_drawing(columns, rows)}<figcaption>{caption}</figcaption></figure>"


def _cut(axis: Axis) -> _Cut:
    plan = axis.plan
    size = axis.size if axis.is_static else 3 * plan.tile - max(plan.lanes // 3, 1)
    return _Cut(axis.name, size, min(plan.tile // plan.lanes, -(-size // plan.lanes)), plan.lanes, axis.is_static)


def _drawing(columns: _Cut, rows: _Cut) -> str:
    across, down = columns.tiles(min(max(12 // columns.copies, 2), 6)), rows.tiles(2 if rows.copies > 4 else 3)
    vectors = [0 if tile is None else len(_shown(tile, columns.lanes, _MOST_VECTORS)) for tile in across]
    spare = _WIDTH - _LEFT - sum(count * _VECTOR_GAP + _TILE_GAP if count else _ELLIPSIS for count in vectors)
    cell = min(spare / (sum(vectors) * columns.lanes), 16)
    height = 18 if not rows.name else 12 if rows.copies <= 8 else 8
    shapes, y = [], float(_TOP)
    for band in down:
        if band is None:
            shapes.append(_text(_LEFT - 12, y + 8, "⋮", "end"))
            y += _ELLIPSIS - 4
            continue
        x, tall = float(_LEFT), min(len(band), _MOST_ROWS) * (height + 2)
        if rows.name:
            shapes.append(_text(_LEFT - 12, y + tall / 2 + 3, _span(rows, band), "end"))
        for tile, count in zip(across, vectors):
            wide = count * (columns.lanes * cell + _VECTOR_GAP)
            if tile is None:
                shapes.append(_text(x + (_ELLIPSIS - _TILE_GAP) / 2, y + tall / 2 + 3, "⋯"))
            else:
                kind = "tail" if columns.is_tail(tile) or rows.is_tail(band) else "whole"
                lanes = "".join(_row(columns, tile, cell, height))
                copies = (
                    f'<g transform="translate({x:.1f} {y + at})">{lanes}</g>' for at in range(0, tall, height + 2)
                )
                frame = _rectangle("frame", x - 3, y - 3, wide + 3, tall + 4)
                shapes.append(f'<g class="{kind}">{frame}{"".join(copies)}</g>')
                if band is down[0]:
                    shapes.append(_text(x + wide / 2, _TOP - 9, _span(columns, tile)))
            x += wide + _TILE_GAP if tile else _ELLIPSIS
        y += tall + _TILE_GAP - 2
    shapes.append(_text(_LEFT, 11, f"{columns.name} →", "start", "axis"))
    if rows.name:
        shapes.append(_text(_LEFT - 12, _TOP - 9, f"{rows.name} ↓", "end", "axis"))
    return f'<svg class="tiling" role="img" viewBox="0 0 {_WIDTH} {y:.0f}">{"".join(shapes)}</svg>'


def _shown(tile: range, lanes: int, most: int) -> range:
    """The start of each vector that is drawn. The last ones matter most."""
    return tile[::lanes][-most:]


def _row(columns: _Cut, tile: range, cell: float, height: int) -> Iterator[str]:
    for number, start in enumerate(_shown(tile, columns.lanes, _MOST_VECTORS)):
        left, live = number * (columns.lanes * cell + _VECTOR_GAP), min(tile.stop - start, columns.lanes)
        yield _rectangle("live", left, 0, live * cell, height)
        if live < columns.lanes:
            yield _rectangle("masked", left + live * cell, 0, (columns.lanes - live) * cell, height)
        if cell >= 2.5:
            dividers = "".join(f"M{left + lane * cell:.1f} 0v{height}" for lane in range(1, columns.lanes))
            yield f'<path class="lanes" d="{dividers}"/>'


def _span(cut: _Cut, tile: range) -> str:
    if not cut.is_static and cut.is_tail(tile):
        return "tail"
    return f"{tile.start}–{tile.stop - 1}" if len(tile) > 1 else str(tile.start)


def _rectangle(kind: str, x: float, y: float, width: float, height: float) -> str:
    return f'<rect class="{kind}" x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"/>'


def _text(x: float, y: float, text: str, anchor: str = "middle", kind: str = "label") -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
