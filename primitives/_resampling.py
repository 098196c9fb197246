"""Resizing an image, and reordering its channels."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.ir.errors import InvalidValue
from lanewise.primitives._checks import (
    FLOATS,
    cast,
    check_array,
    check_channels,
    check_flag,
    check_integer,
    check_integers,
)
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array, Sizes
from lanewise.primitives._windows import POSITIONS

_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


def _neighbours(i: Any, extent: Any, align_corners: bool, dtype: Any) -> tuple[Any, Any, Any]:
    """The two pixels that result `i` lies between, and the share of the second. The position is an exact fraction."""
    if align_corners:
        numerator, denominator = i * (extent - 1), max(i.extent - 1, 1)
    else:
        numerator, denominator = np.maximum((2 * i + 1) * extent - i.extent, 0), 2 * i.extent
    first, last = numerator // denominator, extent - 1
    share = cast(numerator % denominator, dtype) / denominator
    return np.minimum(first, last), np.minimum(first + 1, last), share


@lw.kernel
def interpolate(x: Array, *, size: Sizes, mode: str = "nearest", align_corners: bool = False) -> Array:
    """Resize the one to three dimensions after (N, C). `mode` is "nearest", "linear", "bilinear" or "trilinear"."""
    check_array("x", x, types=() if mode == "nearest" else FLOATS)
    count = x.ndim - 2
    if count not in POSITIONS:
        raise InvalidValue(f"x must have (N, C) and one to three more dimensions, but it has {x.ndim} in all")
    if mode not in ("nearest", _LINEAR_MODES[count]):
        raise InvalidValue(f'mode must be "nearest" or "{_LINEAR_MODES[count]}" for {x.ndim} dimensions, not {mode!r}')
    if check_flag("align_corners", align_corners) and mode == "nearest":
        raise InvalidValue('align_corners=True has no meaning for mode="nearest"')
    n, c = lw.axis("n", x.shape[0]), lw.axis("c", x.shape[1])
    positions = list(map(lw.axis, POSITIONS[count], check_integers("size", size, 1, count)))
    for extent in x.shape[2:]:
        lw.require(extent >= 1, "x has no pixels")
    if mode == "nearest":
        nearest = (np.minimum(i * extent // i.extent, extent - 1) for i, extent in zip(positions, x.shape[2:]))
        return lw.array(x[n, c, *nearest], n, c, *positions)

    def blend(*pixel: Any) -> Any:
        if len(pixel) == count:
            return widened(x[n, c, *pixel])
        at = len(pixel)
        first, second, share = _neighbours(positions[at], x.shape[2 + at], align_corners, widened(x).dtype)
        return lw.fma(share, blend(*pixel, second), (1 - share) * blend(*pixel, first))

    return narrowed_like(x, lw.array(blend(), n, c, *positions))


@lw.kernel
def channel_shuffle(x: Array, *, groups: int) -> Array:
    """Deal the channels of `groups` equal groups in turn: the first of each, then the second of each, and so on."""
    channels, groups = check_channels("x", x), check_integer("groups", groups, 1)
    lw.require(channels % groups == 0, f"groups={groups} does not divide the {channels} channels of x")
    n, c, *pixel = x.axes()
    return lw.array(x[n, c % groups * (channels // groups) + c // groups, *pixel], n, c, *pixel)
