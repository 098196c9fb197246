"""The image pipelines in Halide, each with a written schedule. An autoscheduler can take that schedule's place.

Halide names axes innermost first. Every extent and stride is fixed when a pipeline is compiled, as ours are.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np

from benchmarks.peers.runs import threads

__version__ = version("halide")
os.environ["HL_NUM_THREADS"] = str(threads())

TARGET = hl.get_host_target()
STRIP_ROWS = 32
GAUSSIAN = (0.2660, 0.2130, 0.1093, 0.0360)
x, y, z, c, strip = map(hl.Var, ["x", "y", "z", "c", "strip"])

Scheduled = tuple[hl.Func, Callable[[int], None]]  # The result, and what schedules it for so many lanes.


def _func(name: str, value: Any, *axes: hl.Var) -> hl.Func:
    func = hl.Func(name)
    func[axes or (x, y)] = value
    return func


def _in_strips(result: hl.Func, lanes: int, *stages: hl.Func) -> None:
    """Threads take strips of rows, down which each stage slides in a circular buffer."""
    result.split(y, strip, y, STRIP_ROWS).parallel(strip).vectorize(x, lanes)
    for stage in stages:
        stage.store_at(result, strip).compute_at(result, y).vectorize(x, lanes)


def _luma(red: Any, green: Any, blue: Any) -> Any:
    return hl.f32(0.299) * red + hl.f32(0.587) * green + hl.f32(0.114) * blue


def _box(image: Any, *outer: Any) -> Any:
    return sum(image[x + right, y + down, *outer] for down in range(3) for right in range(3))


def blur(image: hl.ImageParam) -> Scheduled:
    def mean(total: Any) -> Any:
        return total * hl.f32(1 / 3) if image.type().is_float() else total / 3

    rows = _func("rows", mean(image[x, y] + image[x + 1, y] + image[x + 2, y]))
    result = _func("result", mean(rows[x, y] + rows[x, y + 1] + rows[x, y + 2]))

    def schedule(lanes: int) -> None:
        _in_strips(result, lanes, rows)
        rows.compute_at(result, x)

    return result, schedule


def harris(planes: hl.ImageParam) -> Scheduled:
    gray = _func("gray", _luma(planes[x, y, 0], planes[x, y, 1], planes[x, y, 2]))

    def at(down: int, right: int) -> Any:
        return gray[x + 1 + right, y + 1 + down]

    scale = hl.f32(1 / 12)
    dx = _func("dx", (at(-1, 1) - at(-1, -1) + 2 * (at(0, 1) - at(0, -1)) + at(1, 1) - at(1, -1)) * scale)
    dy = _func("dy", (at(1, -1) - at(-1, -1) + 2 * (at(1, 0) - at(-1, 0)) + at(1, 1) - at(-1, 1)) * scale)
    xx, yy, xy = (_box(_func("product", a[x, y] * b[x, y])) for a, b in [(dx, dx), (dy, dy), (dx, dy)])
    result = _func("result", xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))

    def schedule(lanes: int) -> None:
        _in_strips(result, lanes, gray, dx, dy)
        dx.compute_with(dy, x)

    return result, schedule


def _smooth(at: Callable[[int], Any]) -> Any:
    return sum((hl.f32(GAUSSIAN[n]) * (at(3 - n) + at(3 + n)) for n in (1, 2, 3)), hl.f32(GAUSSIAN[0]) * at(3))


def unsharp(planes: hl.ImageParam) -> Scheduled:
    gray = _func("gray", _luma(planes[x, y, 0], planes[x, y, 1], planes[x, y, 2]))
    columns = _func("columns", _smooth(lambda down: gray[x, y + down]))
    inner = gray[x + 3, y + 3]
    ratio = _func("ratio", (2 * inner - _smooth(lambda right: columns[x + right, y])) / inner)
    result = _func("result", ratio[x, y] * planes[x + 3, y + 3, c], x, y, c)

    def schedule(lanes: int) -> None:
        _in_strips(result.reorder(x, c, y), lanes, gray, columns, ratio)

    return result, schedule


def gray(pixels: hl.ImageParam) -> Scheduled:
    red, green, blue = (pixels[channel, x, y] for channel in range(3))
    if pixels.type().is_float():
        result = _func("result", _luma(red, green, blue))
    else:
        result = _func("result", hl.u8((77 * hl.u16(red) + 150 * hl.u16(green) + 29 * hl.u16(blue) + 128) >> 8))
    return result, partial(_in_strips, result)


def five_points(u: hl.ImageParam) -> Scheduled:
    sides = u[x + 1, y] + u[x + 1, y + 2] + u[x, y + 1] + u[x + 2, y + 1]
    result = _func("result", hl.f32(0.6) * u[x + 1, y + 1] + hl.f32(0.1) * sides)
    return result, partial(_in_strips, result)


def nine_points(u: hl.ImageParam) -> Scheduled:
    result = _func("result", _box(u) * hl.f32(1 / 9))
    return result, partial(_in_strips, result)


def _by_planes(result: hl.Func, lanes: int) -> None:
    """A strip goes through every plane, so that the three that it reads stay in the cache."""
    _in_strips(result, lanes)
    result.reorder(x, y, z, strip)


def seven_points(u: hl.ImageParam) -> Scheduled:
    faces = sum(u[x + n, y + 1, z + 1] + u[x + 1, y + n, z + 1] + u[x + 1, y + 1, z + n] for n in (0, 2))
    result = _func("result", hl.f32(0.4) * u[x + 1, y + 1, z + 1] + hl.f32(0.1) * faces, x, y, z)
    return result, partial(_by_planes, result)


def twenty_seven_points(u: hl.ImageParam) -> Scheduled:
    result = _func("result", sum(_box(u, z + ahead) for ahead in range(3)) * hl.f32(1 / 27), x, y, z)
    return result, partial(_by_planes, result)


@cache
def _load(autoscheduler: str) -> None:
    hl.load_plugin(str(next(Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{autoscheduler.lower()}.*"))))


def _fix_layout(parameter: Any, buffer: hl.Buffer) -> None:
    parameter.set_host_alignment(64)
    for axis in range(buffer.dimensions()):
        own = buffer.dim(axis)
        parameter.dim(axis).set_bounds(0, own.extent()).set_stride(own.stride()).set_estimate(0, own.extent())


def compiled(name: str, source: np.ndarray, out: np.ndarray, autoscheduler: str | None) -> Callable[[], Any]:
    buffers = hl.Buffer(source), hl.Buffer(out)
    parameter = hl.ImageParam(buffers[0].type(), source.ndim)
    result, schedule = globals()[name](parameter)
    _fix_layout(parameter, buffers[0])
    _fix_layout(result.output_buffer(), buffers[1])
    pipeline = hl.Pipeline(result)
    if autoscheduler:
        _load(autoscheduler)
        result.set_estimates([(0, extent) for extent in reversed(out.shape)])
        pipeline.apply_autoscheduler(TARGET, hl.AutoschedulerParams(autoscheduler, {"parallelism": str(threads())}))
    else:
        schedule(TARGET.natural_vector_size(buffers[1].type()))
    call = partial(pipeline.compile_to_callable([parameter], TARGET), *buffers)
    try:
        call()
    except hl.HalideError as error:  # An autoscheduler's tiles may reach outside the input.
        raise RuntimeError(str(error)) from None
    return call
