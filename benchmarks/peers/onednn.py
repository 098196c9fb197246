"""oneDNN 3 through its C API.

Each builder does all the set-up at once (creating the primitive, reordering weights) and returns a `Primitive`.
Calling that only executes, into the arrays it was given. Arrays have their logical shapes, as in lanewise.
"""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from ctypes import byref, c_float, c_int, c_int64, c_void_p
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned

try:
    library = ctypes.CDLL("libdnnl.so.3")
except OSError as error:
    raise ImportError(f"{error}. Install conda-forge's onednn 3.13 and set ONEDNN_ROOT to its prefix") from None
library.dnnl_primitive_desc_query_md.restype = c_void_p
library.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
library.dnnl_status2str.restype = ctypes.c_char_p
library.dnnl_version.restype = ctypes.POINTER(c_int * 3)
__version__ = ".".join(map(str, library.dnnl_version().contents))

# The values of the enumerations in dnnl_types.h.
TYPES = {"float16": 1, "bfloat16": 2, "float32": 3, "int32": 4, "int8": 5, "uint8": 6}
ANY_LAYOUT, BLOCKED_LAYOUTS = 1, {16: 78, 8: 102}
SRC, SRC_1, DST, WEIGHTS, BIAS, SCALE, SHIFT, WORKSPACE, DIFF_SRC, DIFF_DST = 1, 2, 17, 33, 41, 51, 52, 64, 129, 145
SCALES_OF = 4096
POST_OP = 32768  # Times one more than its place in the list.
TRAINING, INFERENCE = 64, 96
QUERY_KERNEL, QUERY_WEIGHTS, QUERY_WORKSPACE = 8, 131, 135
USE_SCALE, USE_SHIFT, RMS = 2, 4, 32
CPU, IN_ORDER, DIRECT, ACROSS_CHANNELS, SOFTMAX, ADD, MULTIPLY = 1, 1, 1, 2815, 196608, 131056, 131057
RELU, TANH, SWISH, GELU = 32, 33, 44, 49
SRC_2, DST_1, DST_2, WEIGHTS_1, MEAN, VARIANCE = 3, 18, 19, 34, 49, 50
GLOBAL_STATISTICS, LEFT_TO_RIGHT, DIRECT_DECONVOLUTION, NEAREST, LINEAR = 1, 1, 10, 196592, 196593
POOLS = {"max": 511, "avg": 767, "avg of the inside": 1023}
REDUCTIONS = {"max": 196594, "sum": 196596, "mean": 196598, "norm_lp_sum": 196600}


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(library, f"dnnl_{name}")(*arguments):
        raise NotImplementedError(f"dnnl_{name}: {library.dnnl_status2str(status).decode()}")


def _new(name: str, *arguments: Any) -> c_void_p:
    handle = c_void_p()
    _call(name, byref(handle), *arguments)
    return handle


ENGINE = _new("engine_create", CPU, ctypes.c_size_t(0))
STREAM = _new("stream_create", ENGINE, IN_ORDER)


def _dims(*values: int) -> Any:
    return (c_int64 * 12)(*values)


class Memory:
    """An array and oneDNN's description of it."""

    def __init__(self, array: np.ndarray, description: c_void_p) -> None:
        self.array, self.description = array, description
        self._as_parameter_ = description


def _tagged(array: Any, layout: int) -> c_void_p:
    return _new("memory_desc_create_with_tag", len(array.shape), _dims(*array.shape), TYPES[array.dtype.name], layout)


def _memory(array: Any) -> Memory:
    if isinstance(array, lw.Blocked):
        return Memory(array.data, _tagged(array, BLOCKED_LAYOUTS[array.data.shape[-1]]))
    strides = _dims(*(stride // array.itemsize for stride in array.strides))
    dtype = TYPES[array.dtype.name]
    return Memory(array, _new("memory_desc_create_with_strides", array.ndim, _dims(*array.shape), dtype, strides))


def _wanted(descriptor: c_void_p, query: int, number: int = 0) -> Memory:
    """A new buffer in the layout that a primitive asks for."""
    description = c_void_p(library.dnnl_primitive_desc_query_md(descriptor, query, number))
    return Memory(aligned([library.dnnl_memory_desc_get_size(description)], np.uint8), description)


class Primitive:
    """A primitive bound to its arrays. `kernel` names the implementation that oneDNN chose."""

    def __init__(self, descriptor: c_void_p, operands: Mapping[int, Memory]) -> None:
        self.descriptor, self.operands = descriptor, operands
        name = ctypes.c_char_p()
        _call("primitive_desc_query", descriptor, QUERY_KERNEL, 0, byref(name))
        self.kernel = (name.value or b"").decode()
        table = [
            Argument(role, _new("memory_create", memory, ENGINE, c_void_p(memory.array.ctypes.data)))
            for role, memory in operands.items()
        ]
        self._arguments = (_new("primitive_create", descriptor), STREAM, len(table), (Argument * len(table))(*table))

    def __call__(self, execute: Any = library.dnnl_primitive_execute) -> None:
        if execute(*self._arguments):
            raise RuntimeError(f"oneDNN's {self.kernel} failed")


def _reorder(src: Memory, dst: Memory) -> Primitive:
    return Primitive(_new("reorder_primitive_desc_create", src, ENGINE, dst, ENGINE, None), {SRC: src, DST: dst})


def _packed(descriptor: c_void_p, weights: np.ndarray, number: int = 0) -> Memory:
    packed = _wanted(descriptor, QUERY_WEIGHTS, number)
    _reorder(_memory(weights), packed)()
    return packed


def _with_relu() -> c_void_p:
    attributes, post_ops = _new("primitive_attr_create"), _new("post_ops_create")
    _call("post_ops_append_eltwise", post_ops, RELU, c_float(0), c_float(0))
    _call("primitive_attr_set_post_ops", attributes, post_ops)
    return attributes


def _operands(src: Any, dst: Any) -> tuple[dict[int, Memory], Memory, Memory]:
    operands = {SRC: _memory(src), DST: _memory(dst)}
    return operands, operands[SRC], operands[DST]


def copy(src: Any, dst: Any) -> Primitive:
    return _reorder(_memory(src), _memory(dst))


def binary(a: np.ndarray, b: np.ndarray, out: np.ndarray, kind: int) -> Primitive:
    operands, src, dst = _operands(a, out)
    operands[SRC_1] = _memory(b)
    return Primitive(_new("binary_primitive_desc_create", ENGINE, kind, src, operands[SRC_1], dst, None), operands)


def reduction(x: np.ndarray, out: np.ndarray, op: str) -> Primitive:
    """Reduce over the axes where `out` has extent 1."""
    operands, src, dst = _operands(x, out)
    settings = (REDUCTIONS[op], src, dst, c_float(2), c_float(0), None)
    return Primitive(_new("reduction_primitive_desc_create", ENGINE, *settings), operands)


def activation(x: np.ndarray, out: np.ndarray, kind: int) -> Primitive:
    operands, src, dst = _operands(x, out)
    settings = (INFERENCE, kind, src, dst, c_float(kind == SWISH), c_float(0), None)
    return Primitive(_new("eltwise_forward_primitive_desc_create", ENGINE, *settings), operands)


def softmax(x: np.ndarray, out: np.ndarray) -> Primitive:
    operands, src, dst = _operands(x, out)
    settings = (INFERENCE, SOFTMAX, src, dst, x.ndim - 1, None)
    return Primitive(_new("softmax_forward_primitive_desc_create", ENGINE, *settings), operands)


def norm(x: np.ndarray, out: np.ndarray, scale: np.ndarray, shift: np.ndarray | None, eps: float) -> Primitive:
    """Layer norm, or RMS norm when there is no shift."""
    operands, src, dst = _operands(x, out)
    operands[SCALE] = _memory(scale)
    if shift is not None:
        operands[SHIFT] = _memory(shift)
    settings = (INFERENCE, src, dst, None, c_float(eps), USE_SCALE | (RMS if shift is None else USE_SHIFT), None)
    return Primitive(_new("layer_normalization_forward_primitive_desc_create", ENGINE, *settings), operands)


def _lrn_settings(size: int, alpha: float, beta: float, k: float) -> tuple[Any, ...]:
    return c_int64(size), c_float(alpha), c_float(beta), c_float(k)


def lrn(x: Any, y: Any, training: bool, **parameters: Any) -> Primitive:
    operands, src, dst = _operands(x, y)
    settings = (TRAINING if training else INFERENCE, ACROSS_CHANNELS, src, dst, *_lrn_settings(**parameters), None)
    descriptor = _new("lrn_forward_primitive_desc_create", ENGINE, *settings)
    workspace = _wanted(descriptor, QUERY_WORKSPACE)
    return Primitive(descriptor, {**operands, WORKSPACE: workspace} if workspace.array.size else operands)


def lrn_backward(forward: Primitive, dy: Any, dx: Any, **parameters: Any) -> Primitive:
    """The gradient of a training `forward`, which must have run."""
    operands = {role: memory for role, memory in forward.operands.items() if role != DST}
    operands |= {DIFF_DST: _memory(dy), DIFF_SRC: _memory(dx)}
    arrays = (operands[DIFF_SRC], operands[DIFF_DST], operands[SRC])
    settings = (ACROSS_CHANNELS, *arrays, *_lrn_settings(**parameters), forward.descriptor, None)
    return Primitive(_new("lrn_backward_primitive_desc_create", ENGINE, *settings), operands)


def _window(x: Any, out: Any, size: Sequence[int], stride: int, before: int, dilation: int = 1) -> list[Any]:
    """The strides, the dilations and both paddings. The one after is whatever gives `out` its size."""
    spans = [dilation * (each - 1) + 1 for each in size]
    after = [max((o - 1) * stride + span - i - before, 0) for i, o, span in zip(x.shape[2:], out.shape[2:], spans)]
    return [*(_dims(*[value] * len(size)) for value in (stride, dilation - 1, before)), _dims(*after)]


def pool(x: Any, out: Any, kind: str, size: int, stride: int, padding: int, dilation: int = 1) -> Primitive:
    operands, src, dst = _operands(x, out)
    strides, *others = _window(x, out, (size, size), stride, padding, dilation)
    window = (strides, _dims(size, size), *others)
    settings = (INFERENCE, POOLS[kind], src, dst, *window, None)
    return Primitive(_new("pooling_forward_primitive_desc_create", ENGINE, *settings), operands)


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> Primitive:
    operands, src, dst = _operands(a, out)
    descriptor = _new("matmul_primitive_desc_create", ENGINE, src, _tagged(b, ANY_LAYOUT), None, dst, None)
    return Primitive(descriptor, {**operands, WEIGHTS: _packed(descriptor, b)})


def gated_mlp(x: np.ndarray, gate: np.ndarray, up: np.ndarray, down: np.ndarray, out: np.ndarray) -> list[Primitive]:
    """Three products, of which the second applies the SiLU and the gating as post-ops."""
    ups, hidden = (aligned([len(x), up.shape[1]], x.dtype) for _ in range(2))
    operands, src, dst = _operands(x, hidden)
    operands[factor := 2 * POST_OP | SRC_1] = _memory(ups)
    attributes, post_ops = _new("primitive_attr_create"), _new("post_ops_create")
    _call("post_ops_append_eltwise", post_ops, SWISH, c_float(1), c_float(0))
    _call("post_ops_append_binary", post_ops, MULTIPLY, operands[factor])
    _call("primitive_attr_set_post_ops", attributes, post_ops)
    descriptor = _new("matmul_primitive_desc_create", ENGINE, src, _tagged(gate, ANY_LAYOUT), None, dst, attributes)
    gating = Primitive(descriptor, {**operands, WEIGHTS: _packed(descriptor, gate)})
    return [matmul(x, up, ups), gating, matmul(hidden, down, out)]


def conv2d(
    x: Any, w: np.ndarray, bias: np.ndarray, out: Any, stride: int, padding: int, groups: int, scales: Sequence[Any]
) -> Primitive:
    """Of any rank. With `scales`, of the source, the weights and the result, a ReLU comes before the quantization."""
    operands, src, dst = _operands(x, out)
    operands[BIAS] = _memory(bias)
    if groups > 1:
        w = w.reshape(groups, -1, *w.shape[1:])
    attributes = _with_relu() if scales else None
    for role, scale in zip((SRC, WEIGHTS, DST), scales):
        per_output_channel = 0b11 if groups > 1 else 0b1
        _call("primitive_attr_set_scales_mask", attributes, role, per_output_channel if role == WEIGHTS else 0)
        operands[SCALES_OF | role] = _memory(np.atleast_1d(np.asarray(scale, np.float32)))
    window = _window(x, out, w.shape[2 - len(x.shape) :], stride, padding)
    settings = (INFERENCE, DIRECT, src, _tagged(w, ANY_LAYOUT), operands[BIAS], dst, *window, attributes)
    descriptor = _new("convolution_forward_primitive_desc_create", ENGINE, *settings)
    return Primitive(descriptor, {**operands, WEIGHTS: _packed(descriptor, w)})


def deconvolution(
    x: Any, w: np.ndarray, bias: np.ndarray, out: Any, stride: int, padding: int, groups: int
) -> Primitive:
    """`w` is in PyTorch's order, with the inputs first."""
    operands, src, dst = _operands(x, out)
    operands[BIAS] = _memory(bias)
    w = np.ascontiguousarray((w.reshape(groups, -1, *w.shape[1:]) if groups > 1 else w).swapaxes(-4, -3))
    window = _window(out, x, w.shape[-2:], stride, padding)
    settings = (INFERENCE, DIRECT_DECONVOLUTION, src, _tagged(w, ANY_LAYOUT), operands[BIAS], dst, *window, None)
    descriptor = _new("deconvolution_forward_primitive_desc_create", ENGINE, *settings)
    return Primitive(descriptor, {**operands, WEIGHTS: _packed(descriptor, w)})


def batch_norm(x: Any, out: Any, *vectors: np.ndarray, training: bool) -> Primitive:
    """`vectors` are the mean, the variance, the scale and the shift. Training writes the first two."""
    operands, src, dst = _operands(x, out)
    operands.update(zip((MEAN, VARIANCE, SCALE, SHIFT), map(_memory, vectors)))
    flags = USE_SCALE | USE_SHIFT | (0 if training else GLOBAL_STATISTICS)
    settings = (TRAINING if training else INFERENCE, src, dst, c_float(1e-5), flags, None)
    return Primitive(_new("batch_normalization_forward_primitive_desc_create", ENGINE, *settings), operands)


def group_norm(x: Any, out: Any, scale: np.ndarray, shift: np.ndarray, groups: int) -> Primitive:
    operands, src, dst = _operands(x, out)
    operands |= {SCALE: _memory(scale), SHIFT: _memory(shift)}
    settings = (INFERENCE, src, dst, c_int64(groups), c_float(1e-5), USE_SCALE | USE_SHIFT, None)
    return Primitive(_new("group_normalization_forward_primitive_desc_create", ENGINE, *settings), operands)


def resampling(x: Any, out: Any, mode: str) -> Primitive:
    operands, src, dst = _operands(x, out)
    settings = (INFERENCE, NEAREST if mode == "nearest" else LINEAR, None, src, dst, None)
    return Primitive(_new("resampling_forward_primitive_desc_create", ENGINE, *settings), operands)


def shuffle(x: Any, out: Any, groups: int) -> Primitive:
    operands, src, dst = _operands(x, out)
    settings = (INFERENCE, src, dst, 1, c_int64(x.shape[1] // groups), None)
    return Primitive(_new("shuffle_forward_primitive_desc_create", ENGINE, *settings), operands)


def prelu(x: Any, out: Any, slope: np.ndarray) -> Primitive:
    operands, src, dst = _operands(x, out)
    slope = slope.reshape(1, -1, 1, 1)
    descriptor = _new(
        "prelu_forward_primitive_desc_create", ENGINE, INFERENCE, src, _tagged(slope, ANY_LAYOUT), dst, None
    )
    return Primitive(descriptor, {**operands, WEIGHTS: _packed(descriptor, slope)})


def recurrent(kind: str, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], *parameters: Any) -> Primitive:
    """`inputs` and `outputs` are the sequence and the states. The weights and the biases are in PyTorch's order."""
    hidden, order = inputs[1].shape[1], [1, 0, 2] if kind == "gru" else slice(None)
    w_ih, w_hh, *biases = (each.reshape(-1, hidden, *each.shape[1:])[order] for each in parameters)
    weights = [np.ascontiguousarray(w.transpose(2, 0, 1))[None, None] for w in (w_ih, w_hh)]
    # A GRU's last two rows are the new gate's biases, which stand outside the reset gate and inside it.
    bias = np.concatenate([biases[0][:2] + biases[1][:2], biases[0][2:], biases[1][2:]]) if biases[1:] else biases[0]

    def described(arrays: Sequence[np.ndarray]) -> list[Memory]:
        return [_memory(arrays[0]), *(_memory(state.reshape(1, 1, *state.shape)) for state in arrays[1:])]

    sources, results = described(inputs), described(outputs)
    operands = dict(zip((SRC, SRC_1, SRC_2), sources)) | dict(zip((DST, DST_1, DST_2), results))
    operands[BIAS] = _memory(np.ascontiguousarray(bias).reshape(1, 1, *bias.shape))
    wanted = [_tagged(w, ANY_LAYOUT) for w in weights] + [None, None] * (kind == "lstm")
    settings = (LEFT_TO_RIGHT, *sources, *wanted, operands[BIAS], *results, 0)
    if kind == "rnn":
        settings = (TANH, *settings, c_float(0), c_float(0))
    name = {"rnn": "vanilla_rnn", "gru": "lbr_gru", "lstm": "lstm"}[kind]
    descriptor = _new(f"{name}_forward_primitive_desc_create", ENGINE, INFERENCE, *settings, None)
    packed = {role: _packed(descriptor, w, at) for at, (role, w) in enumerate(zip((WEIGHTS, WEIGHTS_1), weights))}
    return Primitive(descriptor, operands | packed)
