"""Matrix products and channels-last convolutions, with the weights packed beforehand on both sides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import aligned, image, laid_out, random
from benchmarks.peers.runs import primitives
from benchmarks.problem import Call, Problem, Run, Work
from lanewise import primitives as library


class Layer(NamedTuple):
    """A square convolution, padded to keep its side at stride 1."""

    side: int
    inputs: int
    outputs: int
    size: int = 1
    stride: int = 1
    groups: int = 1
    batch: int = 1

    def __str__(self) -> str:
        options = [f"{name} {value}" for name in ("stride", "groups", "batch") if (value := getattr(self, name)) > 1]
        return " ".join([f"{self.size}x{self.size} side {self.side} {self.inputs}->{self.outputs}", *options])

    @property
    def options(self) -> dict[str, int]:
        return {"stride": self.stride, "padding": self.size // 2, "groups": self.groups}

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the image, the weights and the result."""
        side = (self.side - 1) // self.stride + 1
        weights = (self.outputs, self.inputs // self.groups, self.size, self.size)
        return (self.batch, self.inputs, self.side, self.side), weights, (self.batch, self.outputs, side, side)

    @property
    def operations(self) -> int:
        """Products with the padding do not count: a kernel may skip them."""
        centres, reach = range(0, self.side, self.stride), self.size // 2
        taps = sum(min(centre + reach + 1, self.side) - max(centre - reach, 0) for centre in centres)
        return 2 * self.batch * self.outputs * (self.inputs // self.groups) * taps**2


@lw.kernel
def qconv_relu(x, w, bias, src_scale, weight_scale, dst_scale, *, stride, padding, groups):
    v = library.qconv2d(x, w, bias, src_scale, weight_scale, stride=stride, padding=padding, groups=groups)
    return library.quantize(np.maximum(v, 0), dst_scale)


def matmul(batch: Sequence[int], m: int, k: int, n: int, dtype: str, constant: bool = True) -> Problem:
    a = random([*batch, m, k], np.uint8 if dtype == "int8" else dtype)
    b = random([*batch, k, n], dtype, seed=1)
    out = aligned([*batch, m, n], np.int32 if dtype == "int8" else dtype)
    peers = {"onednn": lambda onednn: primitives(onednn.matmul(a, b, out))}
    if dtype == "float32":  # NumPy has no BLAS for the others.
        peers["numpy"] = lambda _: Run(partial(np.matmul, a, b, out))
    calls = [Call(library.matmul, a, lw.constant(b) if constant else b, out=out)]
    work = Work(dtype, 2 * k * out.size)
    return Problem(calls, [out], lambda: [references.wide(a) @ references.wide(b)], peers, work)


def conv(layer: Layer, **algorithm: str) -> Problem:
    x_shape, w_shape, out_shape = layer.shapes
    x, w, bias = laid_out(random(x_shape), "nhwc"), random(w_shape, seed=1), random([layer.outputs], seed=2)
    out = image(out_shape, "nhwc")
    return Problem(
        [Call(library.conv2d, x, lw.constant(w), bias, **layer.options, **algorithm, out=out)],
        [out],
        lambda: [references.conv2d(x, w, **layer.options) + references.per_channel(bias)],
        {"onednn": lambda onednn: primitives(onednn.conv2d(x, w, bias, out, **layer.options, scales=()))},
        Work("float32", layer.operations),
    )


def qconv(layer: Layer, largest_weight: int = 128) -> Problem:
    """uint8 in and out, with scales, a bias and a ReLU."""
    x_shape, w_shape, out_shape = layer.shapes
    x, bias = laid_out(random(x_shape, np.uint8), "nhwc"), random([layer.outputs], seed=2)
    w = random(w_shape, np.int8, seed=1)
    if largest_weight < 128:
        w[...] = w % (2 * largest_weight + 1) - largest_weight
    # These spread the results over the range of uint8.
    src_scale, dst_scale = 1 / 128, 1 / 64
    weight_scale = (3 + random([layer.outputs], seed=3)) / np.float32(2 * largest_weight * math.sqrt(w[0].size))
    scales = (src_scale, weight_scale, dst_scale)
    out = image(out_shape, "nhwc", np.uint8)

    def expected() -> list[np.ndarray]:
        v = references.conv2d(x, w, **layer.options) * src_scale * references.per_channel(weight_scale)
        return [references.quantize(np.maximum(v + references.per_channel(bias), 0), dst_scale)]

    return Problem(
        [Call(qconv_relu, x, lw.constant(w), bias, *scales, **layer.options, out=out)],
        [out],
        expected,
        {"onednn": lambda onednn: primitives(onednn.conv2d(x, w, bias, out, **layer.options, scales=scales))},
        Work("int8", layer.operations),
    )
