"""Matrix products and convolutions."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lanewise as lw
from lanewise.ir.errors import InvalidValue
from lanewise.primitives import _winograd
from lanewise.primitives._checks import (
    FLOATS,
    cast,
    check_array,
    check_integer,
    check_integers,
    check_scalars,
    check_shape,
    check_type,
    check_zero_point,
    rank,
)
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._quantization import QUANTIZED, quantize
from lanewise.primitives._types import Array, Padding, Pair, Scalar, Sizes
from lanewise.primitives._windows import POSITIONS, TAPS, along_channels, borders, slide, span, spread


@lw.kernel
def matmul(a: Array, b: Array) -> Array:
    """a @ b, batched and broadcast. Narrow floats accumulate in float32, and 8-bit integers exactly in int32."""
    return a @ b


def _taps(x: Any, w: Any, fill: Any, stride: Any, padding: Any, dilation: Any, groups: Any) -> tuple[Any, ...]:
    """The pixel and the weight of each product, the axes to sum over, and the result's axes."""
    count = x.ndim - 2
    stride, dilation = check_integers("stride", stride, 1, count), check_integers("dilation", dilation, 1, count)
    border = borders(padding, list(map(span, w.shape[2:], dilation)), stride)
    groups, inputs, outputs = check_integer("groups", groups, 1), x.shape[1], w.shape[0]
    lw.require(inputs % groups == 0, f"groups={groups} does not divide the {inputs} channels of x")
    lw.require(outputs % groups == 0, f"groups={groups} does not divide the {outputs} output channels of w")
    lw.require(
        inputs == groups * w.shape[1],
        f"x has {inputs} channels, but w with groups={groups} takes {groups * w.shape[1]}",
    )

    n, oc, ic = lw.axis("n", x.shape[0]), lw.axis("oc", outputs), lw.axis("ic", w.shape[1])
    names = zip(POSITIONS[count], TAPS[count])
    positions, taps, pixel = zip(*map(slide, names, x.shape[2:], w.shape[2:], stride, border, dilation))
    channel = ic if groups == 1 or outputs == 0 else oc // (outputs // groups) * w.shape[1] + ic
    image = x.padded(fill) if padding == "same" or any(map(any, border)) else x
    return image[n, channel, *pixel], w[oc, ic, *taps], (*taps, ic), (n, oc, *positions)


def _per_channel(name: str, values: Any, y: Any) -> Any:
    check_shape(name, values, y.shape[1:2], "one value for each output channel")
    return along_channels(values, y)


def _convolve(dimensions: str, x: Any, w: Any, bias: Any, *options: Any) -> Any:
    check_array("x", x, f"N C {dimensions}", FLOATS)
    check_array("w", w, f"O I {dimensions}", FLOATS)
    pixel, weight, taps, axes = _taps(x, w, 0, *options)
    y = lw.array((pixel * weight).sum(taps), *axes)
    return y if bias is None else y + _per_channel("bias", bias, y)


@lw.kernel
def conv1d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Convolve (N, C, W) floats with (O, C / groups, S) weights. `padding` may be (before, after) or "same"."""
    return _convolve("W", x, w, bias, stride, padding, dilation, groups)


@lw.kernel
def conv2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Padding = 0,
    dilation: Pair = 1,
    groups: int = 1,
    algorithm: str = "direct",
) -> Array:
    """Convolve (N, C, H, W) floats with (O, C / groups, R, S) weights.

    Each option is one integer or a (height, width) pair. `padding` may be "same", or hold (before, after) pairs.
    `algorithm="winograd"` takes a quarter of the products of a 3×3 window of stride 1, and is less accurate.
    """
    if algorithm == "direct":
        return _convolve("H W", x, w, bias, stride, padding, dilation, groups)
    if algorithm != "winograd":
        raise InvalidValue(f'algorithm must be "direct" or "winograd", not {algorithm!r}')
    check_array("x", x, "N C H W", FLOATS)
    check_array("w", w, "O I H W", FLOATS)
    ones = *check_integers("stride", stride, 1, 2), *check_integers("dilation", dilation, 1, 2), groups
    if any(each != 1 for each in ones):
        raise InvalidValue('algorithm="winograd" needs a stride, a dilation and groups of 1')
    lw.require((w.shape[2] == 3) & (w.shape[3] == 3), f'algorithm="winograd" needs 3×3 weights, not {w.shape[2:]}')
    lw.require(x.shape[1] == w.shape[1], f"x has {x.shape[1]} channels, but w takes {w.shape[1]}")
    like = x[:, :1, :1, :1] * w[:1, :1, :1, :1]
    dtype = widened(like).dtype
    y = _winograd.convolve(x.astype(dtype), w.astype(dtype), borders(padding, (3, 3), (1, 1)))
    y = narrowed_like(like, y)
    return y if bias is None else y + _per_channel("bias", bias, y)


@lw.kernel
def conv3d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """Convolve (N, C, D, H, W) floats with (O, C / groups, Q, R, S) weights. The options are as for `conv2d`."""
    return _convolve("D H W", x, w, bias, stride, padding, dilation, groups)


@lw.kernel
def conv_transpose2d(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Array:
    """Deconvolve (N, C, H, W) floats with (C, O / groups, R, S) weights.

    Pixel i of `x`, times tap r, is added to pixel stride · i + dilation · r − padding of the result.
    """
    check_array("x", x, "N C H W", FLOATS)
    check_array("w", w, "I O H W", FLOATS)
    steps, gaps = check_integers("stride", stride, 1), check_integers("dilation", dilation, 1)
    border, extra = check_integers("padding", padding, 0), check_integers("output_padding", output_padding, 0)
    groups, inputs = check_integer("groups", groups, 1), x.shape[1]
    lw.require(inputs % groups == 0, f"groups={groups} does not divide the {inputs} channels of x")
    lw.require(inputs == w.shape[0], f"x has {inputs} channels, but w takes {w.shape[0]}")

    n, oc, ic = lw.axis("n", x.shape[0]), lw.axis("oc", groups * w.shape[1]), lw.axis("ic", inputs // groups)
    options = zip(("hr", "ws"), x.shape[2:], w.shape[2:], steps, border, extra, gaps)
    positions, taps, pixel, (on_row, on_column) = zip(*(spread(*each) for each in options))
    grouped = groups > 1 and w.shape[1] != 0
    channel, output = (oc // w.shape[1] * (inputs // groups) + ic, oc % w.shape[1]) if grouped else (ic, oc)
    products = x.padded(0)[n, channel, *pixel] * w[channel, output, *taps]
    y = lw.array(np.where(on_row & on_column, products, 0).sum((*taps, ic)), n, oc, *positions)
    return y if bias is None else y + _per_channel("bias", bias, y)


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
    padding: Padding = 0,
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
        weight_scale = _per_channel("weight_scale", weight_scale, acc)
    v = acc.astype(np.float32)
    scale = math.prod(cast(each, np.float32) for each in (src_scale, weight_scale) if each is not None)
    if bias is None:
        v = v * scale
    else:
        check_array("bias", bias, types=("float32", *QUANTIZED))
        v = lw.fma(v, scale, _per_channel("bias", bias, acc).astype(np.float32))
    return quantize(v, dst_scale, dst_zero_point, dtype=dtype) if quantized else v.astype(dtype)
