"""Matrix products and convolutions."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lanewise as lw
from lanewise.primitives._checks import (
    FLOATS,
    cast,
    check_array,
    check_integer,
    check_pair,
    check_scalars,
    check_shape,
    check_type,
    check_zero_point,
    rank,
)
from lanewise.primitives._quantization import QUANTIZED, quantize
from lanewise.primitives._types import Array, Pair, Scalar
from lanewise.primitives._windows import slide


@lw.kernel
def matmul(a: Array, b: Array) -> Array:
    """a @ b, batched and broadcast. Narrow floats accumulate in float32, and 8-bit integers exactly in int32."""
    return a @ b


def _taps(x: Any, w: Any, fill: Any, stride: Any, padding: Any, dilation: Any, groups: Any) -> tuple[Any, ...]:
    """The pixel and the weight of each product, the axes to sum over, and the result's axes."""
    stride, dilation = check_pair("stride", stride, 1), check_pair("dilation", dilation, 1)
    padding, groups = check_pair("padding", padding, 0), check_integer("groups", groups, 1)
    inputs, outputs = x.shape[1], w.shape[0]
    lw.require(inputs % groups == 0, f"groups={groups} does not divide the {inputs} channels of x")
    lw.require(outputs % groups == 0, f"groups={groups} does not divide the {outputs} output channels of w")
    lw.require(
        inputs == groups * w.shape[1],
        f"x has {inputs} channels, but w with groups={groups} takes {groups * w.shape[1]}",
    )

    n, oc, ic = lw.axis("n", x.shape[0]), lw.axis("oc", outputs), lw.axis("ic", w.shape[1])
    oh, r, row = slide("h r", x.shape[2], w.shape[2], stride[0], padding[0], dilation[0])
    ow, s, column = slide("w s", x.shape[3], w.shape[3], stride[1], padding[1], dilation[1])
    channel = ic if groups == 1 or outputs == 0 else oc // (outputs // groups) * w.shape[1] + ic
    image = x.padded(fill) if any(padding) else x
    return image[n, channel, row, column], w[oc, ic, r, s], (r, s, ic), (n, oc, oh, ow)


def _per_channel(name: str, values: Any, w: Any) -> Any:
    check_shape(name, values, w.shape[:1], "one value for each output channel")
    return values[:, None, None]


@lw.kernel
def conv2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """Convolve (N, C, H, W) floats with (O, C / groups, R, S) weights. Each option is one integer or a pair."""
    check_array("x", x, "N C H W", FLOATS)
    check_array("w", w, "O I H W", FLOATS)
    pixel, weight, taps, axes = _taps(x, w, 0, stride, padding, dilation, groups)
    y = lw.array((pixel * weight).sum(taps), *axes)
    return y if bias is None else y + _per_channel("bias", bias, w)


@lw.kernel
def qconv2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    src_scale: Scalar = None,
    weight_scale: Array | Scalar = None,
    src_zero_point: Scalar = 0,
    dst_scale: Scalar = None,
    dst_zero_point: Scalar = 0,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    dtype: DTypeLike = np.float32,
) -> Array:
    """Convolve uint8 or int8 `x` with int8 `w`. A scale of None is absent.

    acc = Σ (x − src_zero_point) · w          exact in int32; padding counts as the zero point
    v   = float32(acc) · src_scale · weight_scale[oc] + bias[oc]
    y   = quantize(v, dst_scale, dst_zero_point)      for an integer `dtype`; a float one stores v
    """
    check_array("x", x, "N C H W", ["uint8", "int8"])
    check_array("w", w, "O I H W", ["int8"])
    check_type("dtype", dtype, QUANTIZED + FLOATS)
    check_zero_point("src_zero_point", src_zero_point, x.dtype)
    check_scalars(src_scale=src_scale, dst_scale=dst_scale, dst_zero_point=dst_zero_point)
    quantized = np.dtype(dtype).name in QUANTIZED
    if quantized:
        check_zero_point("dst_zero_point", dst_zero_point, dtype)
    else:
        lw.require(dst_scale is None, f"dst_scale needs an integer dtype, not {np.dtype(dtype)}")
        lw.require(dst_zero_point == 0, f"dst_zero_point needs an integer dtype, not {np.dtype(dtype)}")

    zero_point = cast(src_zero_point, np.int32)
    pixel, weight, taps, axes = _taps(x, w, cast(zero_point, x.dtype), stride, padding, dilation, groups)
    products = (pixel.astype(np.int32) - zero_point) * weight.astype(np.int32)
    acc = lw.array(products.sum(taps, dtype=np.int32), *axes)
    if np.dtype(dtype) == np.int32 and all(term is None for term in (bias, src_scale, weight_scale, dst_scale)):
        return acc + cast(dst_zero_point, np.int32)

    if rank(weight_scale):
        weight_scale = _per_channel("weight_scale", weight_scale, w)
    v = acc.astype(np.float32)
    scale = math.prod(cast(each, np.float32) for each in (src_scale, weight_scale) if each is not None)
    if bias is None:
        v = v * scale
    else:
        check_array("bias", bias, types=("float32", *QUANTIZED))
        v = lw.fma(v, scale, _per_channel("bias", bias, w).astype(np.float32))
    return quantize(v, dst_scale, dst_zero_point, dtype=dtype) if quantized else v.astype(dtype)
