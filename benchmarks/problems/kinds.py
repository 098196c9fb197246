"""Deconvolution, 1D and 3D convolution, norms of channels, resampling, shuffle, PReLU, pooling and recurrent layers.

The right answers are PyTorch's in float64. Weights are packed beforehand, here and in oneDNN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import load, primitives, tensor
from benchmarks.problem import Call, Problem, Run, Work, case, dimensions, traffic
from lanewise import primitives as library


def _image(shape: Sequence[int], layout: str, values: Any = 0) -> np.ndarray:
    """Of any rank, with the channels first or last."""
    image = aligned(shape) if layout == "nchw" else np.moveaxis(aligned([shape[0], *shape[2:], shape[1]]), -1, 1)
    image[...] = values
    return image


def _problem(
    call: Call,
    outputs: Sequence[np.ndarray],
    in_torch: Callable[..., Any],
    arguments: Sequence[np.ndarray],
    in_onednn: Callable[[Any], Any] | None,
    work: Work | None = None,
) -> Problem:
    """`in_torch` takes the module, then the arguments as tensors."""

    def expected() -> list[np.ndarray]:
        wide = (tensor(each).double() if each.dtype.kind == "f" else tensor(each) for each in arguments)
        results = in_torch(load("torch"), *wide)
        return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]

    peers = {"torch": lambda torch: Run(partial(in_torch, torch, *map(tensor, arguments)), allocates=True)}
    if in_onednn:
        peers["onednn"] = lambda onednn: primitives(in_onednn(onednn))
    return Problem([call], outputs, expected, peers, work or traffic(arguments[0], outputs[0]))


def _functional(name: str, *options: Any, **keywords: Any) -> Callable[..., Any]:
    return lambda torch, *arguments: getattr(torch.nn.functional, name)(*arguments, *options, **keywords)


def convolution(
    shape: Sequence[int], layout: str, outputs: int, size: int, stride: int = 1, uneven: bool = False
) -> Problem:
    """Padded to keep its size at stride 1; if `uneven`, only after, as TensorFlow pads an even image at stride 2."""
    rank, before = len(shape) - 2, 0 if uneven else size // 2
    x, bias = _image(shape, layout, random(shape)), random([outputs], seed=2)
    w = _image([outputs, shape[1], *[size] * rank], layout, random([outputs, shape[1], *[size] * rank], seed=1))
    out = _image([shape[0], outputs, *((side - 1) // stride + 1 for side in shape[2:])], layout)
    name, padding = f"conv{rank}d", ((before, size // 2),) * rank

    def in_torch(torch: Any, x: Any, *parameters: Any) -> Any:
        x = torch.nn.functional.pad(x, (0, size // 2) * rank) if uneven else x
        return _functional(name, stride, before)(torch, x, *parameters)

    return _problem(
        Call(getattr(library, name), x, lw.constant(w), bias, stride=stride, padding=padding, out=out),
        [out],
        in_torch,
        (x, w, bias),
        lambda onednn: onednn.conv2d(x, w, bias, out, stride, before, 1, ()),
        Work("float32", 2 * out.size * w[0].size),
    )


def deconvolution(shape: Sequence[int], layout: str, outputs: int, size: int, groups: int = 1) -> Problem:
    """It doubles the image."""
    x, bias = _image(shape, layout, random(shape)), random([outputs], seed=2)
    w_shape = (shape[1], outputs // groups, size, size)
    w, out = (
        _image(w_shape, layout, random(w_shape, seed=1)),
        _image([shape[0], outputs, 2 * shape[2], 2 * shape[3]], layout),
    )
    options = {"stride": 2, "padding": (size - 1) // 2, "groups": groups}
    return _problem(
        Call(library.conv_transpose2d, x, lw.constant(w), bias, output_padding=size % 2, **options, out=out),
        [out],
        _functional("conv_transpose2d", output_padding=size % 2, **options),
        (x, w, bias),
        lambda onednn: onednn.deconvolution(x, w, bias, out, **options),
        Work("float32", 2 * x.size * w[0].size),
    )


def _operands(shape: Sequence[int], layout: str, vectors: int = 0) -> tuple[np.ndarray, ...]:
    """An image, room for another, and positive values for each channel."""
    per_channel = (aligned(shape[1:2], fill=3 + random(shape[1:2], seed=1 + at)) for at in range(vectors))
    return _image(shape, layout, random(shape)), _image(shape, layout), *per_channel


def batch_norm(shape: Sequence[int], layout: str) -> Problem:
    x, out, *vectors = _operands(shape, layout, 4)
    return _problem(
        Call(library.batch_norm, x, *vectors, out=out),
        [out],
        _functional("batch_norm"),
        (x, *vectors),
        lambda onednn: onednn.batch_norm(x, out, *vectors, training=False),
    )


def batch_norm_training(shape: Sequence[int], layout: str) -> Problem:
    """Only `y` is judged, since PyTorch keeps the inverse deviation in place of the variance."""
    x, out, mean, variance, scale, shift = _operands(shape, layout, 4)
    return _problem(
        Call(library.batch_norm_training, x, scale, shift, out=(out, mean, variance)),
        [out],
        lambda torch, x, *parameters: torch.nn.functional.batch_norm(x, None, None, *parameters, training=True),
        (x, scale, shift),
        lambda onednn: onednn.batch_norm(x, out, mean, variance, scale, shift, training=True),
    )


def group_norm(shape: Sequence[int], layout: str, groups: int) -> Problem:
    x, out, scale, shift = _operands(shape, layout, 2)
    return _problem(
        Call(library.group_norm, x, scale, shift, groups=groups, out=out),
        [out],
        lambda torch, x, *parameters: torch.nn.functional.group_norm(x, groups, *parameters),
        (x, scale, shift),
        lambda onednn: onednn.group_norm(x, out, scale, shift, groups),
    )


def interpolate(shape: Sequence[int], layout: str, mode: str, side: int) -> Problem:
    x, out = _image(shape, layout, random(shape)), _image([*shape[:2], *[side] * (len(shape) - 2)], layout)
    call = Call(library.interpolate, x, size=side, mode=mode, out=out)
    in_torch = _functional("interpolate", side, mode=mode)
    return _problem(call, [out], in_torch, [x], lambda onednn: onednn.resampling(x, out, mode))


def channel_shuffle(shape: Sequence[int], layout: str, groups: int) -> Problem:
    x, out = _operands(shape, layout)
    call, in_torch = Call(library.channel_shuffle, x, groups=groups, out=out), _functional("channel_shuffle", groups)
    return _problem(call, [out], in_torch, [x], lambda onednn: onednn.shuffle(x, out, groups))


def prelu(shape: Sequence[int], layout: str) -> Problem:
    x, out, slope = _operands(shape, layout, 1)
    call = Call(library.prelu, x, slope, out=out)
    return _problem(call, [out], _functional("prelu"), (x, slope), lambda onednn: onednn.prelu(x, out, slope))


def pool(shape: Sequence[int], layout: str, kind: str, side: int, **options: Any) -> Problem:
    """A window of 3, and a result of this side."""
    x, out = _image(shape, layout, random(shape)), _image([*shape[:2], side, side], layout)
    name, window = f"{kind[:3]}_pool2d", (options["stride"], options.get("padding", 0), options.get("dilation", 1))
    call = Call(getattr(library, name), x, size=3, **options, out=out)
    return _problem(
        call, [out], _functional(name, 3, **options), [x], lambda onednn: onednn.pool(x, out, kind, 3, *window)
    )


def adaptive_pool(shape: Sequence[int], layout: str, side: int) -> Problem:
    """oneDNN has it only where the bins are equal."""
    x, out = _image(shape, layout, random(shape)), _image([*shape[:2], side, side], layout)
    call, size = Call(library.adaptive_avg_pool2d, x, size=side, out=out), shape[2] // side
    in_onednn = None if shape[2] % side else lambda onednn: onednn.pool(x, out, "avg", size, size, 0)
    return _problem(call, [out], _functional("adaptive_avg_pool2d", side), [x], in_onednn)


def recurrent(kind: str, steps: int, batch: int, hidden: int) -> Problem:
    rows, count = {"rnn": 1, "gru": 3, "lstm": 4}[kind] * hidden, 2 if kind == "lstm" else 1
    inputs = [random([steps, batch, hidden]), *(random([batch, hidden], seed=1 + at) for at in range(count))]
    weights = [aligned([rows, hidden], fill=random([rows, hidden], seed=at) / math.sqrt(4 * hidden)) for at in (3, 4)]
    biases = [random([rows], seed=5 + at) for at in range(2 if kind == "gru" else 1)]
    outputs = [aligned(each.shape) for each in inputs]

    def in_torch(torch: Any, x: Any, *others: Any) -> Any:
        states = [state[None] for state in others[:count]]
        layer = getattr(torch, "rnn_tanh" if kind == "rnn" else kind)
        y, *last = layer(x, states if count > 1 else states[0], others[count:], True, 1, 0, False, False, False)
        return y, *(state[0] for state in last)

    return _problem(
        Call(getattr(library, kind), *inputs, *map(lw.constant, weights), *biases, out=tuple(outputs)),
        outputs,
        in_torch,
        [*inputs, *weights, *biases, aligned([rows])][: count + 5],
        lambda onednn: onednn.recurrent(kind, inputs, outputs, *weights, *biases),
        Work("float32", 4 * steps * batch * rows * hidden),
    )


def cross_entropy(rows: int, classes: int) -> Problem:
    logits, labels, out = random([rows, classes]), np.random.default_rng(1).integers(classes, size=rows), aligned([])
    call = Call(library.cross_entropy, logits, labels, out=out)
    return _problem(call, [out], _functional("cross_entropy"), (logits, labels), None)


IMAGES = [
    ("conv1d 3 to 384", convolution, (1, 80, 1500), 384, 3),
    ("conv1d 5 to 256 stride 2", convolution, (4, 128, 400), 256, 5, 2),
    ("conv2d 3x3 to 128 stride 2 uneven", partial(convolution, uneven=True), (1, 64, 56, 56), 128, 3, 2),
    ("conv3d 3x3x3 to 32", convolution, (1, 32, 8, 28, 28), 32, 3),
    ("conv_transpose2d 4x4 to 128", deconvolution, (2, 256, 16, 16), 128, 4),
    ("conv_transpose2d 3x3 to 64", deconvolution, (1, 128, 28, 28), 64, 3),
    ("conv_transpose2d 2x2 to 64", deconvolution, (1, 128, 56, 56), 64, 2),
    ("conv_transpose2d 4x4 depthwise", deconvolution, (1, 64, 32, 32), 64, 4, 64),
    ("batch_norm", batch_norm, (4, 64, 56, 56)),
    ("batch_norm", batch_norm, (2, 512, 7, 7)),
    ("batch_norm_training", batch_norm_training, (8, 64, 56, 56)),
    ("batch_norm_training", batch_norm_training, (16, 256, 14, 14)),
    ("group_norm 32", group_norm, (1, 320, 64, 64), 32),
    ("group_norm 32", group_norm, (4, 256, 14, 14), 32),
    ("nearest to 80", interpolate, (1, 128, 40, 40), "nearest", 80),
    ("nearest to 75", interpolate, (1, 64, 38, 38), "nearest", 75),
    ("bilinear to 112", interpolate, (1, 64, 56, 56), "bilinear", 112),
    ("bilinear to 224", interpolate, (1, 3, 375, 500), "bilinear", 224),
    ("trilinear to 32", interpolate, (1, 16, 16, 16, 16), "trilinear", 32),
    ("channel_shuffle 2", channel_shuffle, (4, 116, 28, 28), 2),
    ("channel_shuffle 3", channel_shuffle, (4, 240, 14, 14), 3),
    ("prelu", prelu, (2, 64, 56, 56)),
    ("max_pool2d ceil_mode", partial(pool, stride=2, ceil_mode=True), (1, 64, 112, 112), "max", 56),
    ("max_pool2d dilation 2", partial(pool, stride=1, dilation=2), (1, 128, 32, 32), "max", 28),
    (
        "avg_pool2d of the inside",
        partial(pool, stride=1, padding=1, count_include_pad=False),
        (1, 192, 35, 35),
        "avg of the inside",
        35,
    ),
    ("adaptive_avg_pool2d 1", adaptive_pool, (4, 2048, 7, 7), 1),
    ("adaptive_avg_pool2d 6", adaptive_pool, (1, 256, 32, 32), 6),
]
CASES = [
    *(
        case(f"{name}, {dimensions(shape)} {layout}", build, shape, layout, *options)
        for name, build, shape, *options in IMAGES
        for layout in ("nchw", "nhwc")
    ),
    *(
        case(f"{kind} {steps} steps of {batch}x{hidden}", recurrent, kind, steps, batch, hidden)
        for kind in ("rnn", "gru", "lstm")
        for steps, batch, hidden in [(100, 1, 128), (25, 16, 256)]
    ),
    *(
        case(f"cross_entropy {dimensions(shape)}", cross_entropy, *shape)
        for shape in [(256, 1000), (32, 50257), (4096, 10)]
    ),
]
