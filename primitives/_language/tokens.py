"""What a transformer makes of a token's identity and of its position."""

import numpy as np

import lanewise as lw
from lanewise.primitives._checks import FLOATS, check_array, check_broadcasts, check_indices
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array


@lw.kernel
def embedding(indices: Array, table: Array) -> Array:
    """The row of `table` for each of `indices`. A negative index is an error, as in PyTorch."""
    check_indices("indices", indices)
    check_array("table", table, "rows columns")
    return table[indices]


@lw.kernel
def rope(x: Array, cos: Array, sin: Array, *, interleaved: bool = False) -> Array:
    """Rotates pairs along the last axis: element i with i + d/2, or if `interleaved` 2i with 2i + 1.

    `cos` and `sin` broadcast to `x`, with an entry for each pair or for each element.
    """
    for name, array in {"x": x, "cos": cos, "sin": sin}.items():
        check_array(name, array, types=FLOATS)
        lw.require(array.ndim > 0, f"{name} must have at least one dimension")
    lw.require(x.shape[-1] % 2 == 0, f"x has rows of {x.shape[-1]}, but must have an even length to form pairs")
    half = x.shape[-1] // 2
    side = -1 if interleaved else -2

    def in_pairs(array: Array) -> Array:
        return widened(array).reshape(*array.shape[:-1], *((half, 2) if interleaved else (2, half)))

    def for_pairs(name: str, angles: Array) -> Array:
        if 2 * angles.shape[-1] == x.shape[-1]:
            check_broadcasts(name, angles, (*x.shape[:-1], half), "the pairs of x")
            return np.expand_dims(widened(angles), side)
        lw.require(angles.shape[-1] == x.shape[-1], f"{name} has shape {angles.shape}, but x has {half} pairs in a row")
        check_broadcasts(name, angles, x.shape, "the shape of x")
        return in_pairs(angles)

    pairs = in_pairs(x)
    partners = np.flip(pairs, side)
    member = lw.axis("member", 2)
    is_first = lw.array(member == 0, member)
    turned = np.where(is_first if interleaved else is_first[:, None], -partners, partners)
    y = (pairs * for_pairs("cos", cos) + turned * for_pairs("sin", sin)).reshape(x.shape)
    return narrowed_like(x, y.astype(pairs.dtype))
