"""Windows that slide over an image."""

from typing import Any

import lanewise as lw


def slide(names: str, extent: Any, size: Any, stride: int, padding: int, dilation: int = 1) -> tuple[Any, Any, Any]:
    """The axis over a window's positions, the axis within the window, and the index that they read together."""
    span = dilation * (size - 1) + 1
    lw.require(size >= 1, "the window is empty")
    lw.require(extent + 2 * padding >= span, f"a window of {span} does not fit in {extent} pixels padded by {padding}")
    position_name, tap_name = names.split()
    position = lw.axis(position_name, (extent + 2 * padding - span) // stride + 1)
    tap = lw.axis(tap_name, size)
    return position, tap, stride * position + dilation * tap - padding
