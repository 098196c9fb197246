"""Windows that slide over an image."""

from collections.abc import Sequence
from typing import Any

import lanewise as lw
from lanewise.ir.errors import InvalidValue
from lanewise.primitives._checks import check_integer, check_per_dimension

# For each number of spatial dimensions, the names of their axes and of the window's.
POSITIONS = {1: "w", 2: "hw", 3: "dhw"}
TAPS = {1: "s", 2: "rs", 3: "qrs"}


def span(size: Any, dilation: int) -> Any:
    return dilation * (size - 1) + 1


def borders(padding: Any, spans: Sequence[Any], stride: Sequence[int]) -> list[tuple[Any, Any]]:
    """A convolution's `padding` as the pixels before and after each spatial dimension."""
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise InvalidValue(f'padding must be "same", "valid" or integers, not {padding!r}')
        if padding == "same" and max(stride) > 1:
            raise InvalidValue(f'padding="same" needs a stride of 1, not {stride}; give (before, after) pairs instead')
        return [((each - 1) // 2, each // 2) if padding == "same" else (0, 0) for each in spans]

    def border(value: Any) -> tuple[int, int]:
        pair = value if isinstance(value, tuple | list) else (value, value)
        if len(pair) != 2:
            raise InvalidValue(f"a dimension's padding must be one integer or a (before, after) pair, not {value!r}")
        return check_integer("padding", pair[0], 0), check_integer("padding", pair[1], 0)

    if len(spans) == 1 and isinstance(padding, tuple | list) and len(padding) != 1:
        return [border(padding)]
    return [border(each) for each in check_per_dimension("padding", padding, len(spans))]


def slide(
    names: Sequence[str], extent: Any, size: Any, stride: int, border: tuple[Any, Any], dilation: int = 1
) -> tuple[Any, Any, Any]:
    """The axis over a window's positions, the axis within the window, and the index that they read together."""
    (before, after), reach = border, span(size, dilation)
    room = extent + before + after - reach
    lw.require(size >= 1, "the window is empty")
    lw.require(room >= 0, f"a window of {reach} does not fit in {extent} pixels padded by {before} and {after}")
    position, tap = lw.axis(names[0], room // stride + 1), lw.axis(names[1], size)
    return position, tap, stride * position + dilation * tap - before


def spread(
    names: Sequence[str], extent: Any, size: Any, stride: int, padding: int, extra: int, dilation: int
) -> tuple[Any, Any, Any, Any]:
    """The transpose of `slide`: its two axes, the pixel that they read, and whether the stride puts one there."""
    if extra >= max(stride, dilation):
        raise InvalidValue(f"output_padding {extra} must be less than the stride {stride} or the dilation {dilation}")
    length = stride * (extent - 1) + span(size, dilation) + extra - 2 * padding
    lw.require(size >= 1, "the window is empty")
    lw.require(extent >= 1, "x has no pixels")
    lw.require(length >= 1, f"padding {padding} leaves nothing of a result of {length + 2 * padding} pixels")
    position, tap = lw.axis(names[0], length), lw.axis(names[1], size)
    source = position + padding - dilation * tap
    return position, tap, source // stride, source % stride == 0


def along_channels(values: Any, image: Any) -> Any:
    """One value for each channel, shaped to broadcast against the image."""
    return values[:, *[None] * (image.ndim - 2)]
