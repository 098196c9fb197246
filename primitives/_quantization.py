"""Linear quantization, as in ONNX."""

import numpy as np
from numpy.typing import DTypeLike

import lanewise as lw
from lanewise.primitives._checks import cast, check_array, check_type, check_zero_point
from lanewise.primitives._types import Array, Scalar

QUANTIZED = ("uint8", "int8", "int32")


@lw.kernel
def quantize(v: Array, scale: Array | Scalar, zero_point: Scalar = 0, *, dtype: DTypeLike = np.uint8) -> Array:
    """saturate(rint(v / scale) + zero_point), with ties to even. NaN gives 0, and a scale of None is absent."""
    check_array("v", v)
    check_type("dtype", dtype, QUANTIZED)
    check_zero_point("zero_point", zero_point, dtype)
    real = np.float64 if v.dtype.itemsize == 8 or v.dtype in (np.int32, np.uint32) else np.float32
    v = v.astype(real)
    if scale is not None:
        v = v * (1 / cast(scale, real))
    exact = np.float64 if np.dtype(dtype) == np.int32 else real  # float32 skips integers beyond 2²⁴.
    return (np.rint(v).astype(exact) + cast(zero_point, exact)).astype(dtype)


@lw.kernel
def dequantize(q: Array, scale: Array | Scalar, zero_point: Scalar = 0) -> Array:
    """(q − zero_point) · scale, in float32."""
    check_array("q", q, types=QUANTIZED)
    check_zero_point("zero_point", zero_point, q.dtype)
    v = (q.astype(np.int32) - cast(zero_point, np.int32)).astype(np.float32)
    return v if scale is None else v * cast(scale, np.float32)
