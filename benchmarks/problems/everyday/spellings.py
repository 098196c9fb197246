"""Products and stencils, each written in several equal ways. Every way is timed against the others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import aligned, image, laid_out, random
from benchmarks.problem import Call, Case, Problem, Run, case
from benchmarks.references import wide
from lanewise import primitives as library

i16, i32, i64 = np.int16, np.int32, np.int64


class Formula(NamedTuple):
    """`arrays` gives the operands and then the output. If it has `weights`, the second operand is a constant."""

    arrays: Callable[[], Sequence[Any]]
    expected: Callable[..., np.ndarray]
    spellings: dict[str, Callable[..., Any]]
    weights: bool = False

    def call(self, spelling: str, arrays: Sequence[Any]) -> Call:
        *operands, out = arrays
        if self.weights:
            operands[1] = lw.constant(operands[1])
        return Call(lw.kernel(self.spellings[spelling]), *operands, out=out)


def _matrices(m: int, k: int, n: int, *dtypes: Any) -> Callable[[], list[Any]]:
    return lambda: [random((m, k), dtypes[0]), random((k, n), dtypes[1], seed=1), aligned((m, n), dtypes[2])]


def _named(a: Any, b: Any, total: Callable[[Any, Any, Any], Any]) -> Any:
    (i, k), j = a.axes("i k"), lw.axis("j", b.shape[1])
    return lw.array(total(a[i, k], b[k, j], k), i, j)


FLOAT_PRODUCT = {
    "@": lambda a, b: a @ b,
    "named axes": lambda a, b: _named(a, b, lambda x, y, k: (y * x).sum(k)),
    "broadcast": lambda a, b: (a[:, :, None] * b).sum(1),
    "transposed": lambda a, b: (b.T @ a.T).T,
    "signs": lambda a, b: (-a) @ (b * -1),
}

BYTE_PRODUCT = {
    "@": lambda a, b: a @ b,
    "named axes in int64": lambda a, b: _named(a, b, lambda x, y, k: (x.astype(i64) * y).sum(k)).astype(i32),
    "broadcast in int16": lambda a, b: (a[:, :, None].astype(i16) * b).sum(1, dtype=i32),
    "transposed": lambda a, b: (b.T @ a.T).T,
    "signs": lambda a, b: -(-a.astype(i32) @ b.astype(i32)),
}

OFFSET_PRODUCT = {
    "a - 128": lambda a, b: (a.astype(i32) - 128) @ b.astype(i32),
    "-128 + a": lambda a, b: (-128 + a.astype(i32)) @ b.astype(i32),
    "-(128 - a)": lambda a, b: -((128 - a.astype(i32)) @ b.astype(i32)),
    "int16": lambda a, b: _named(a, b, lambda x, y, k: ((x.astype(i16) - 128).astype(i32) * y).sum(k)).astype(i32),
    "flipped bit": lambda a, b: (a ^ 128).astype(np.int8) @ b,
}


def _layer(side: int, channels: int, x_type: Any, w_type: Any, out_type: Any) -> Callable[[], list[Any]]:
    shape = (1, channels, side, side)
    return lambda: [
        laid_out(random(shape, x_type), "nhwc"),
        random((channels, channels, 3, 3), w_type, seed=1),
        image(shape, "nhwc", out_type),
    ]


def _convolved(x: Any, w: Any, total: Callable[..., Any], flip: bool = False) -> Any:
    """`total` takes the padded pixel, the weight, whether the pixel is inside, and the three summed axes."""
    n, c, h, v = x.axes("n c h w")
    o, r, s = lw.axis("o", w.shape[0]), lw.axis("r", 3), lw.axis("s", 3)
    down, across = (2 - r, 2 - s) if flip else (r, s)
    row, column = h + down - 1, v + across - 1
    inside = (row >= 0) & (row < x.shape[2]) & (column >= 0) & (column < x.shape[3])
    return lw.array(total(x.padded(0)[n, c, row, column], w[o, c, down, across], inside, r, s, c), n, o, h, v)


FLOAT_CONVOLUTION = {
    "library": lambda x, w: library.conv2d(x, w, padding=1),
    "channels first": lambda x, w: _convolved(x, w, lambda p, q, _, r, s, c: (q * p).sum((c, r, s))),
    "flipped window": lambda x, w: _convolved(x, w, lambda p, q, _, *axes: (p * q).sum(axes), flip=True),
    "np.where": lambda x, w: _convolved(x, w, lambda p, q, inside, *axes: (np.where(inside, p, 0) * q).sum(axes)),
    "signs": lambda x, w: _convolved(x, w, lambda p, q, _, *axes: -(-p * q).sum(axes)),
}

BYTE_CONVOLUTION = {
    "library": lambda x, w: library.qconv2d(x, w, padding=1, dtype=i32),
    "int64": lambda x, w: _convolved(x, w, lambda p, q, _, *axes: (q.astype(i64) * p).sum(axes).astype(i32)),
    "nested sums": lambda x, w: _convolved(
        x, w, lambda p, q, _, r, s, c: (p.astype(i16) * q).sum(c).sum(s).sum(r).astype(i32)
    ),
    "np.where": lambda x, w: _convolved(
        x, w, lambda p, q, inside, *axes: (np.where(~inside, 0, p.astype(i32)) * q).sum(axes, dtype=i32)
    ),
    "signs": lambda x, w: _convolved(x, w, lambda p, q, _, *axes: -((0 - p.astype(i32)) * q).sum(axes, dtype=i32)),
}


def _slices(x: Any) -> list[Any]:
    """The nine neighbours of each inner pixel."""
    height, width = x.shape
    return [x[r : height - 2 + r, s : width - 2 + s] for r in range(3) for s in range(3)]


def _window(x: Any, total: Callable[[Any, Any, Any], Any], padded: bool = False) -> Any:
    h, w, r, s = lw.axis("h", x.shape[0] - 2), lw.axis("w", x.shape[1] - 2), lw.axis("r", 3), lw.axis("s", 3)
    return lw.array(total((x.padded(0) if padded else x)[h + r, w + s], r, s), h, w)


def _plane(dtype: Any, out_type: Any) -> Callable[[], list[Any]]:
    return lambda: [random((130, 514), dtype), aligned((128, 512), out_type)]


BOX_BLUR = {
    "slices": lambda x: sum(_slices(x.astype(np.uint16))) // 16,
    "slices and a shift": lambda x: reduce(np.add, _slices(x.astype(np.uint16))[::-1]) >> 4,
    "window": lambda x: _window(x, lambda p, r, s: p.sum((r, s), dtype=np.uint16) // 16),
    "nested sums": lambda x: _window(x, lambda p, r, s: p.sum(s, dtype=np.uint16).sum(r, dtype=np.uint16) >> 4),
    "padded window in int64": lambda x: _window(x, lambda p, r, s: (p.sum((r, s)) // 16).astype(np.uint16), True),
}

MAXIMUM_FILTER = {
    "slices": lambda x: reduce(np.maximum, _slices(x)),
    "np.where": lambda x: reduce(lambda p, q: np.where(p > q, p, q), _slices(x)),
    "window": lambda x: _window(x, lambda p, r, s: p.max((r, s))),
    "nested maxima": lambda x: _window(x, lambda p, r, s: p.max(r).max(s)),
    "library": lambda x: library.max_pool2d(x[None, None], size=3, stride=1)[0, 0],
}


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return wide(a) @ wide(b)


def _convolution(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    return references.conv2d(x, w, padding=1)


BYTES = np.uint8, np.int8, i32
FORMULAS = {
    "product float32": Formula(_matrices(256, 512, 256, *["float32"] * 3), _product, FLOAT_PRODUCT),
    "product bfloat16": Formula(_matrices(256, 512, 256, *["bfloat16"] * 3), _product, FLOAT_PRODUCT, weights=True),
    "product int8": Formula(_matrices(256, 512, 256, *BYTES), _product, BYTE_PRODUCT, weights=True),
    "offset product int8": Formula(
        _matrices(256, 512, 256, *BYTES), lambda a, b: _product(wide(a) - 128, b), OFFSET_PRODUCT
    ),
    "conv float32": Formula(_layer(28, 64, *["float32"] * 3), _convolution, FLOAT_CONVOLUTION, weights=True),
    "conv int8": Formula(_layer(28, 64, *BYTES), _convolution, BYTE_CONVOLUTION, weights=True),
    "box blur uint8": Formula(_plane(np.uint8, np.uint16), lambda x: sum(_slices(wide(x))) // 16, BOX_BLUR),
    "maximum filter int16": Formula(_plane(i16, i16), lambda x: np.max(_slices(x), axis=0), MAXIMUM_FILTER),
}


def spelled(name: str, spelling: str) -> Problem:
    formula = FORMULAS[name]
    arrays = formula.arrays()

    def peer(other: str) -> Callable[[Any], Run]:
        return lambda _: Run(formula.call(other, arrays).bound())

    peers = {f"spelled {other}": peer(other) for other in formula.spellings if other != spelling}
    return Problem([formula.call(spelling, arrays)], arrays[-1:], lambda: [formula.expected(*arrays[:-1])], peers)


def cases() -> list[Case]:
    return [case(f"{name}: {way}", spelled, name, way) for name, each in FORMULAS.items() for way in each.spellings]
