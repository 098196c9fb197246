"""Linear layers whose weights stay narrow, with float32 activations or with those rounded to int8."""

from __future__ import annotations

from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import tensor
from benchmarks.problem import Call, Problem, Run, case, dimensions
from lanewise import primitives as library

# Rounding the activations moves each result by about a two-hundredth of a typical one.
ROUNDED_TOLERANCE = 0.04
# PyTorch decodes integer weights again for each few rows, and a call with more would take seconds.
MOST_TORCH_ROWS = 4
UNCACHED_BYTES = 2**28


class Format(NamedTuple):
    dtype: str
    group: int | None = None
    rounds_x: bool = False

    def __str__(self) -> str:
        scaled = "" if self.dtype == "bfloat16" else f" group {self.group}" if self.group else " by channel"
        return self.dtype + scaled + ", x in int8" * self.rounds_x


@lru_cache(1)
def _weights(shape: tuple[int, int], dtype: str, group: int | None) -> tuple[list[np.ndarray], np.ndarray]:
    """The arrays that hold them, and their values."""
    w = random(shape, seed=1)
    if dtype == "bfloat16":
        return [w.astype(dtype)], w.astype(dtype).astype(np.float64)
    codes, scales = library.quantize_weights(w, dtype=dtype, group_size=group)
    values = codes.astype(np.float64).reshape(len(w), -1, group or shape[1]) * scales.reshape(len(w), -1, 1)
    return [codes, scales], values.reshape(shape)


def _call(form: Format, x: np.ndarray, stored: list[np.ndarray], out: np.ndarray) -> Call:
    if form.dtype == "bfloat16":
        return Call(library.linear, x, *map(lw.constant, stored), out=out)
    return Call(library.quantized_linear, x, *map(lw.constant, stored), quantize_activations=form.rounds_x, out=out)


def _torch(x: np.ndarray, stored: list[np.ndarray], torch: Any) -> Run:
    w, *scales = stored
    if not scales:
        call = partial(torch.nn.functional.linear, tensor(x), tensor(w))
        return Run(lambda: call().view(torch.int16).numpy().view(w.dtype), allocates=True)
    if w.dtype == np.int8:
        return Run(partial(torch.ops.aten._weight_int8pack_mm, *map(tensor, (x, w, *scales))), allocates=True)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(tensor(w.astype(np.int32) + 8), 1)
    scales_and_zeros = tensor(np.stack([scales[0].T, np.zeros_like(scales[0].T)], axis=-1).copy())
    arguments = tensor(x), packed, w.size // scales[0].size, scales_and_zeros
    return Run(partial(torch.ops.aten._weight_int4pack_mm_for_cpu, *arguments), allocates=True)


def _onnx(form: Format, x: np.ndarray, stored: list[np.ndarray], out: np.ndarray, _: Any) -> Run:
    from benchmarks.peers import onnx_products

    return Run(onnx_products.product(x, *stored, out, form.rounds_x))


def layer(form: Format, rows: int, shape: tuple[int, int]) -> Problem:
    """PyTorch multiplies bfloat16 only by bfloat16, and has no such product with rounded activations on x86."""
    stored, values = _weights(shape, form.dtype, form.group)
    dtype = "bfloat16" if form.dtype == "bfloat16" else "float32"
    x, out = random((rows, shape[1]), dtype), aligned((rows, shape[0]), dtype)
    peers = {} if form.dtype == "bfloat16" else {"onnxruntime": partial(_onnx, form, x, stored, out)}
    is_quick = form.dtype == "bfloat16" or rows <= MOST_TORCH_ROWS
    peers |= {} if form.rounds_x or not is_quick else {"torch": partial(_torch, x, stored)}
    tolerance = ROUNDED_TOLERANCE if form.rounds_x else None
    return Problem(
        [_call(form, x, stored, out)], [out], lambda: [x.astype(float) @ values.T], peers, tolerance=tolerance
    )


@lw.kernel
def read(words):
    return np.bitwise_xor.reduce(words)


def uncached(form: Format, shape: tuple[int, int]) -> Problem:
    """One row through so many copies of a layer that each comes from main memory. The peer only reads as much."""
    stored, values = _weights(shape, form.dtype, form.group)
    size = sum(array.nbytes // (2 if array.dtype.name == "int4" else 1) for array in stored)
    count = UNCACHED_BYTES // size
    x, out = random((1, shape[1])), aligned((1, shape[0]), np.float32)
    expected = x.astype(float) @ values.T
    words = np.ones(count * size // 4, np.int32)

    def only_reading(_: Any) -> Run:
        return Run(lambda: (read(words), expected.astype(np.float32))[1], allocates=True)

    calls, tolerance = [_call(form, x, stored, out) for _ in range(count)], ROUNDED_TOLERANCE if form.rounds_x else None
    return Problem(calls, [out], lambda: [expected], {"reading": only_reading}, tolerance=tolerance)


SHAPES = [(4096, 4096), (576, 1536)]
FORMATS = [
    *(
        Format(*codes, rounds_x)
        for codes, rounds_x in product([("int4", 32), ("int4", 128), ("int8", None)], (False, True))
    ),
    Format("bfloat16"),
]
CASES = [
    case(f"{form}: {rows}x{dimensions(shape[::-1])}", layer, form, rows, shape)
    for shape, form, rows in product(SHAPES, FORMATS, (1, 4, 32, 256))
]
UNCACHED = [
    case(f"{form}: 1x{dimensions(shape[::-1])}", uncached, form, shape)
    for shape, form in product(SHAPES, FORMATS)
    if form.rounds_x or form.dtype != "int4"
]
