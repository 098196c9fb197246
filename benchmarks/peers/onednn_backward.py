"""oneDNN's backward primitives. Each builder has run the forward one, so its statistics or workspace are ready."""

from __future__ import annotations

from ctypes import c_float
from typing import Any

import numpy as np

from benchmarks.arrays import aligned
from benchmarks.peers import onednn
from benchmarks.peers.onednn import DIFF_DST, DIFF_SRC, DST, ENGINE, SRC, TRAINING, Primitive, _memory, _new

MEAN, VARIANCE, DIFF_WEIGHTS, DIFF_SCALE, DIFF_SHIFT = 49, 50, 161, 255, 256
BACKWARD, QUERY_DIFF_WEIGHTS = 128, 132


def _convolution(direction: str, x: Any, w: np.ndarray, dy: Any, stride: int, padding: int) -> Any:
    src, weights, dst = _memory(x), onednn._tagged(w, onednn.ANY_LAYOUT), _memory(dy)
    window = [onednn._dims(value, value) for value in (stride, 0, padding, padding)]
    settings = (TRAINING, onednn.DIRECT, src, weights, None, dst, *window, None)
    hint = _new("convolution_forward_primitive_desc_create", ENGINE, *settings)
    arrays = (src, weights, dst) if direction == "data" else (src, weights, None, dst)
    name = f"convolution_backward_{direction}_primitive_desc_create"
    return _new(name, ENGINE, onednn.DIRECT, *arrays, *window, hint, None)


def convolution_data(dx: Any, w: np.ndarray, dy: Any, stride: int, padding: int) -> list[Primitive]:
    descriptor = _convolution("data", dx, w, dy, stride, padding)
    operands = {DIFF_SRC: _memory(dx), onednn.WEIGHTS: onednn._packed(descriptor, w), DIFF_DST: _memory(dy)}
    return [Primitive(descriptor, operands)]


def convolution_weights(x: Any, dw: np.ndarray, dy: Any, stride: int, padding: int) -> list[Primitive]:
    """It sums in a layout of its own, and then reorders to that of `dw`."""
    descriptor = _convolution("weights", x, dw, dy, stride, padding)
    own = onednn._wanted(descriptor, QUERY_DIFF_WEIGHTS)
    gradient = Primitive(descriptor, {SRC: _memory(x), DIFF_WEIGHTS: own, DIFF_DST: _memory(dy)})
    return [gradient, onednn._reorder(own, _memory(dw))]


def pool(x: Any, dy: Any, dx: Any, kind: str, size: int, stride: int, padding: int) -> list[Primitive]:
    operands = {SRC: _memory(x), DST: _memory(np.empty_like(dy))}
    gradients = {DIFF_SRC: _memory(dx), DIFF_DST: _memory(dy)}
    window = [onednn._dims(value, value) for value in (stride, size, 0, padding, padding)]
    settings = (TRAINING, onednn.POOLS[kind], *operands.values(), *window, None)
    forward = _new("pooling_forward_primitive_desc_create", ENGINE, *settings)
    if kind == "max":
        gradients[onednn.WORKSPACE] = operands[onednn.WORKSPACE] = onednn._wanted(forward, onednn.QUERY_WORKSPACE)
    settings = (onednn.POOLS[kind], gradients[DIFF_SRC], gradients[DIFF_DST], *window, forward, None)
    Primitive(forward, operands)()
    return [Primitive(_new("pooling_backward_primitive_desc_create", ENGINE, *settings), gradients)]


def normalization(kind: str, x: Any, scale: Any, shift: Any, dy: Any, outputs: Any, eps: float) -> list[Primitive]:
    """`kind` is "layer" or "batch", and `outputs` are the gradients of x, the scale and the shift."""
    statistics = x.shape[:-1] if kind == "layer" else x.shape[1:2]
    operands = {SRC: x, onednn.SCALE: scale, MEAN: aligned(statistics), VARIANCE: aligned(statistics)}
    operands = {role: _memory(array) for role, array in operands.items()}
    gradients = {
        role: _memory(each) for role, each in zip((DIFF_DST, DIFF_SRC, DIFF_SCALE, DIFF_SHIFT), (dy, *outputs))
    }
    y, name = _memory(np.empty_like(x)), f"{kind}_normalization"
    rest = (*[None] * (kind == "layer"), c_float(eps), onednn.USE_SCALE | onednn.USE_SHIFT)
    forward = _new(f"{name}_forward_primitive_desc_create", ENGINE, TRAINING, operands[SRC], y, *rest, None)
    Primitive(forward, operands | {DST: y, onednn.SHIFT: _memory(shift)})()
    arrays = (gradients[DIFF_SRC], gradients[DIFF_DST], operands[SRC])
    backward = _new(f"{name}_backward_primitive_desc_create", ENGINE, BACKWARD, *arrays, *rest, forward, None)
    return [Primitive(backward, operands | gradients)]
