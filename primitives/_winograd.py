"""Winograd's minimal filtering, F(4×4, 3×3): 36 products for each 4×4 tile of a result, in place of 144.

A 6×6 patch and the weights are each evaluated at the points 0, ±1, ±2 and ∞ along both sides, multiplied there, summed
over the channels, and interpolated back.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lanewise as lw

_TILE, _PATCH = 4, 6
_Line = Sequence[Any]


def _evaluated_pixels(d: _Line) -> _Line:
    even, odd = lw.fma(-4, d[2], d[4]), lw.fma(-4, d[1], d[3])
    wide_even, wide_odd = d[4] - d[2], d[3] - d[1]
    return (
        lw.fma(4, d[0] - d[2], wide_even),
        even + odd,
        even - odd,
        lw.fma(2, wide_odd, wide_even),
        lw.fma(-2, wide_odd, wide_even),
        lw.fma(-4, wide_odd, d[5] - d[3]),
    )


def _evaluated_weights(g: _Line) -> _Line:
    even, wide_even = g[0] + g[2], g[0] + 4 * g[2]
    return (
        g[0] / 4,
        (even + g[1]) / -6,
        (even - g[1]) / -6,
        (wide_even + 2 * g[1]) / 24,
        (wide_even - 2 * g[1]) / 24,
        g[2],
    )


def _interpolated(m: _Line) -> _Line:
    even, odd, wide_even, wide_odd = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return (
        m[0] + even + wide_even,
        lw.fma(2, wide_odd, odd),
        lw.fma(4, wide_even, even),
        lw.fma(8, wide_odd, odd) + m[5],
    )


def _along_both_sides(transform: Callable[[_Line], _Line], element: Callable[[int, int], Any]) -> Any:
    """The transformed square, flattened into the second axis from the end."""
    columns = [transform([element(row, column) for row in range(_PATCH)]) for column in range(_PATCH)]
    return np.stack([value for row in zip(*columns) for value in transform(row)], axis=-2)


def convolve(x: Any, w: Any, border: Sequence[tuple[Any, Any]]) -> Any:
    """For (N, C, H, W) floats and (O, C, 3, 3) weights of one type. Channels are last in between."""
    (top, bottom), (left, right) = border
    height, width = x.shape[2] + top + bottom - 2, x.shape[3] + left + right - 2
    lw.require((height >= 1) & (width >= 1), "a window of 3 does not fit in the padded image")
    n, c, oc = lw.axis("n", x.shape[0]), lw.axis("ic", x.shape[1]), lw.axis("oc", w.shape[0])
    down, across = lw.axis("th", (height + _TILE - 1) // _TILE), lw.axis("tw", (width + _TILE - 1) // _TILE)

    def pixel(row: int, column: int) -> Any:
        return lw.array(x.padded(0)[n, c, _TILE * down + row - top, _TILE * across + column - left], n, down, across, c)

    patches = _along_both_sides(_evaluated_pixels, pixel)
    weights = w.transpose(1, 2, 3, 0)
    for side in (1, 2):  # A side at a time takes a fraction of the code, and constant weights pay the extra pass once.
        weights = np.stack(_evaluated_weights([weights[(slice(None),) * side + (tap,)] for tap in range(3)]), axis=side)
    point = lw.axis("point", _PATCH**2)
    terms = patches[n, down, across, point, c] * weights.reshape(w.shape[1], _PATCH**2, w.shape[0])[c, point, oc]
    products = terms.sum(c)
    products = lw.array(products, n, down, across, point, oc)
    tiles = _along_both_sides(_interpolated, lambda row, column: products[..., _PATCH * row + column, :])
    h, v = lw.axis("h", height), lw.axis("w", width)
    return lw.array(tiles[n, h // _TILE, v // _TILE, h % _TILE * _TILE + v % _TILE, oc], n, oc, h, v)
