"""Copies between layouts and types."""

import lanewise as lw
from lanewise.primitives._checks import check_array, check_shape
from lanewise.primitives._types import Array


@lw.kernel
def copy(src: Array, dst: Array) -> None:
    """Copy between two views of one shape, in any layouts. Equal types move bits; others convert as `astype` does."""
    check_array("src", src)
    check_shape("dst", dst, src.shape, "the shape of src")
    dst[...] = src
