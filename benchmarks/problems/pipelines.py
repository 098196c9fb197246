"""Image pipelines, stencils and a gated MLP, written as a NumPy user would. Inputs include their borders."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import halide_peers, primitives
from benchmarks.problem import Call, Case, Problem, Work, case, dimensions, traffic

IMAGE = (1536, 2560)
VOLUME = (128, 160, 192)
GAUSSIAN = (0.2660, 0.2130, 0.1093, 0.0360)  # From the centre outwards, for a deviation of 1.5.


def blur(image):
    def mean(a, b, c):
        return (a + b + c) // 3 if image.dtype.kind == "u" else (a + b + c) * (1 / 3)

    rows = mean(image[:, :-2], image[:, 1:-1], image[:, 2:])
    return mean(rows[:-2], rows[1:-1], rows[2:])


def _luma(red, green, blue):
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _near(image, down, right):
    """Each inner pixel's neighbour."""
    height, width = image.shape
    return image[1 + down : height - 1 + down, 1 + right : width - 1 + right]


def _box(image):
    return sum(_near(image, down, right) for down in (-1, 0, 1) for right in (-1, 0, 1))


def harris(planes):
    at = partial(_near, _luma(planes[0], planes[1], planes[2]))
    dx = (at(-1, 1) - at(-1, -1) + 2 * (at(0, 1) - at(0, -1)) + at(1, 1) - at(1, -1)) * (1 / 12)
    dy = (at(1, -1) - at(-1, -1) + 2 * (at(1, 0) - at(-1, 0)) + at(1, 1) - at(-1, 1)) * (1 / 12)
    xx, yy, xy = _box(dx * dx), _box(dy * dy), _box(dx * dy)
    trace = xx + yy
    return xx * yy - xy * xy - 0.04 * trace * trace


def _smooth_columns(image):
    def at(down):
        return image[3 + down : len(image) - 3 + down]

    return sum((GAUSSIAN[n] * (at(-n) + at(n)) for n in (1, 2, 3)), GAUSSIAN[0] * at(0))


def unsharp(planes):
    gray = _luma(planes[0], planes[1], planes[2])
    blurred = _smooth_columns(_smooth_columns(gray).T).T
    inner = gray[3:-3, 3:-3]
    return (2 * inner - blurred) / inner * planes[:, 3:-3, 3:-3]


def gray(pixels):
    if pixels.dtype.kind == "f":
        return _luma(pixels[..., 0], pixels[..., 1], pixels[..., 2])
    wide = pixels.astype(np.uint16)
    return ((77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2] + 128) >> 8).astype(np.uint8)


def five_points(u):
    return 0.6 * u[1:-1, 1:-1] + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def nine_points(u):
    return _box(u) * (1 / 9)


def seven_points(u):
    faces = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    return 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (faces + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:])


def twenty_seven_points(u):
    return sum(_box_planes(u, ahead) for ahead in range(3)) * (1 / 27)


def _box_planes(u, ahead):
    depth, height, width = (extent - 2 for extent in u.shape)
    return sum(u[ahead : ahead + depth, y : y + height, x : x + width] for y in range(3) for x in range(3))


def gated_mlp(x, gate, up, down):
    gates = x @ gate
    return (gates / (1 + np.exp(-gates)) * (x @ up)) @ down


def _image(function: Callable[..., Any], shape: Sequence[int], result: Sequence[int], dtype: str) -> Problem:
    source, out = random(shape, dtype), aligned(result, dtype)
    if dtype == "float32":
        source[...] = source / 5 + 0.6  # Brightness, away from zero.
    elif dtype == "uint16":
        source >>= 4  # Twelve bits, so that no sum wraps.

    def expected() -> list[np.ndarray]:
        return [function(source.astype(np.float64) if dtype == "float32" else source)]

    calls, peers = [Call(lw.kernel(function), source, out=out)], halide_peers(function.__name__, source, out)
    return Problem(calls, [out], expected, peers, traffic(source, out), tolerance=1e-4 * (dtype == "float32"))


def _bordered(shape: Sequence[int], border: int) -> tuple[int, ...]:
    return tuple(extent + 2 * border for extent in shape)


def _stencil(name: str, function: Callable[..., Any], shape: Sequence[int], dtype: str = "float32") -> Case:
    return case(f"{name} {dimensions(shape)} {dtype}", _image, function, _bordered(shape, 1), shape, dtype)


def _mlp(tokens: int, width: int, hidden: int) -> Problem:
    x, out = random([tokens, width]), aligned([tokens, width])
    shapes = [(width, hidden), (width, hidden), (hidden, width)]
    weights = [aligned(shape, fill=random(shape, seed=n + 1) / shape[0] ** 0.5) for n, shape in enumerate(shapes)]
    return Problem(
        [Call(lw.kernel(gated_mlp), x, *map(lw.constant, weights), out=out)],
        [out],
        lambda: [gated_mlp(x.astype(np.float64), *weights)],
        {"onednn": lambda onednn: primitives(*onednn.gated_mlp(x, *weights, out))},
        Work("float32", 6 * tokens * width * hidden),
    )


CASES: list[Case] = [
    _stencil("blur", blur, IMAGE, "uint16"),
    _stencil("blur", blur, IMAGE),
    case("Harris corners", _image, harris, (3, *_bordered(IMAGE, 2)), IMAGE, "float32"),
    case("unsharp mask", _image, unsharp, (3, *_bordered(IMAGE, 3)), (3, *IMAGE), "float32"),
    *(case(f"packed RGB to gray {dtype}", _image, gray, (*IMAGE, 3), IMAGE, dtype) for dtype in ("uint8", "float32")),
    _stencil("5-point stencil", five_points, IMAGE),
    _stencil("9-point stencil", nine_points, IMAGE),
    _stencil("7-point stencil", seven_points, VOLUME),
    _stencil("27-point stencil", twenty_seven_points, VOLUME),
    *(case(f"gated MLP {dimensions(sizes)}", _mlp, *sizes) for sizes in [(2048, 256, 1024), (256, 576, 1536)]),
]
