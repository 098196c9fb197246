"""The calls whose traced IR and schedules release 0.1.0 printed into `tests/ir/version_1/primitives/`.

Neither those files nor the arguments here may change: together they stand for what users have saved.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

import lanewise as lw
import lanewise.primitives
from benchmarks import references
from benchmarks.arrays import bfloat16, image, laid_out, logical, random
from benchmarks.references import per_channel, wide

LRN = {"alpha": 0.5, "k": 1.0, "size": 5, "beta": 0.75}


@dataclass
class SavedCall:
    """`expected` takes the arrays. It gives the results, or else the last arrays as the call leaves them."""

    primitive: str
    arrays: Callable[[], list]
    expected: Callable
    keywords: dict = field(default_factory=dict)
    constant: int | None = None
    dynamic: bool = False

    def kernel(self, **options):
        return getattr(lw.primitives, self.primitive).options(dynamic=self.dynamic, **options)

    def arguments(self):
        return [lw.constant(array) if at == self.constant else array for at, array in enumerate(self.arrays())]

    def answers(self):
        answers = self.expected(*map(logical, self.arrays()))
        return answers if isinstance(answers, tuple) else (answers,)


def floats(*shapes, dtype=np.float32):
    return lambda: [random(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def images(layout, *shapes):
    return lambda: [laid_out(array, layout) for array in floats(*shapes)()]


def layer(layout, x, w, x_type=np.float32, w_type=np.float32):
    return lambda: [laid_out(random(x, x_type), layout), random(w, w_type, 1), random(w[:1], seed=2)]


def byte_matrices(a, b, a_type=np.uint8):
    return lambda: [random(a, a_type), random(b, np.int8, 1)]


def conv(arrays, constant=1, dynamic=False, **options):
    def expected(x, w, bias):
        return references.conv2d(x, w, **options) + per_channel(bias)

    return SavedCall("conv2d", arrays, expected, options, constant, dynamic)


def qconv(arrays, zero_point, constant=1, **options):
    def expected(x, w, bias):
        return references.conv2d(wide(x) - zero_point, w, **options) / 1024 + per_channel(bias)

    return SavedCall(
        "qconv2d", arrays, expected, {"src_scale": 1 / 1024, "src_zero_point": zero_point, **options}, constant
    )


def reduction(shape, op, axis, dynamic=False):
    keywords = {"op": op, "axis": axis}
    return SavedCall("reduce", floats(shape), partial(references.reduce, **keywords), keywords, dynamic=dynamic)


def pool(kind, layout):
    keywords = {"size": 3, "stride": 2, "padding": 1}
    expected = partial(references.pool, kind=kind, **keywords)
    return SavedCall(f"{kind}_pool2d", images(layout, (1, 20, 9, 9)), expected, keywords)


def product(a, b):
    return wide(a) @ wide(b)


def softplus(x):
    return np.log1p(np.exp(x))


def hardsigmoid(x):
    return np.clip(x + 3, 0, 6) / 6


ACTIVATIONS = {
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": references.gelu,
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "hardsigmoid": hardsigmoid,
    "hardswish": lambda x: x * hardsigmoid(x),
    "mish": lambda x: x * np.tanh(softplus(x)),
    "relu": lambda x: np.maximum(x, 0),
    "silu": references.silu,
    "softplus": softplus,
}


def lstm_step(c_prev, c_next, d_gates, d_peephole, d_bias):
    peephole, bias = references.lstm_peephole_grad(c_prev, c_next, d_gates)
    return d_peephole + peephole, d_bias + bias


def norm(rows, length, dtype=np.float32, dynamic=False):
    arrays = floats((*rows, length), (length,), (length,), dtype=dtype)
    return SavedCall("layer_norm", arrays, references.layer_norm, dynamic=dynamic)


CALLS = {
    "elementwise": {
        **{name: SavedCall(name, floats((3, 16)), expected) for name, expected in ACTIVATIONS.items()},
        "quantize": SavedCall(
            "quantize", floats((5, 19)), lambda v: references.quantize(v, 1 / 32, 9), {"scale": 1 / 32, "zero_point": 9}
        ),
        "dequantize": SavedCall(
            "dequantize", floats((5, 19), dtype=np.uint8), lambda q: (wide(q) - 9) / 4, {"scale": 0.25, "zero_point": 9}
        ),
        "peephole": SavedCall(
            "peephole", floats((99,), (99,), (99,)), lambda c, gate, acc: acc + wide(c) * gate, dynamic=True
        ),
        "copy_to_nhwc": SavedCall(
            "copy", lambda: [random((1, 16, 4, 6)), image((1, 16, 4, 6), "nhwc")], lambda src, _: src
        ),
        "copy_to_blocks": SavedCall(
            "copy", lambda: [random((1, 20, 4, 4)), image((1, 20, 4, 4), "nChw16c")], lambda src, _: src
        ),
    },
    "rows": {
        "softmax": SavedCall("softmax", floats((9, 77)), references.softmax),
        "softmax_of_columns": SavedCall("softmax", floats((9, 32)), partial(references.softmax, axis=0), {"axis": 0}),
        "log_softmax": SavedCall("log_softmax", floats((5, 48)), lambda x: np.log(references.softmax(x))),
        "layer_norm": norm((9,), 77),
        "layer_norm_of_a_batch": norm((2, 5), 64, bfloat16),
        "layer_norm_of_short_rows": norm((64,), 3),
        "layer_norm_of_one_long_row": norm((), 2**18),
        "layer_norm_of_any_size": norm((9,), 77, dynamic=True),
        "layer_norm_transposed": SavedCall(
            "layer_norm", lambda: [random((24, 32)).T, random((24,)), random((24,))], references.layer_norm
        ),
        "rms_norm": SavedCall("rms_norm", floats((9, 77), (77,)), references.rms_norm),
    },
    "reductions": {
        "split_sum": reduction((2**20,), "sum", None),
        "swept_columns": reduction((300, 2048), "sum", 0),
        "channel_maxima": reduction((3, 8, 5, 7), "max", (0, 2, 3)),
        "row_norms_of_any_size": reduction((9, 77), "norm_lp_sum", 1, dynamic=True),
        "lstm_peephole_grad": SavedCall(
            "lstm_peephole_grad", floats((6, 16), (6, 16), (6, 4, 16), (3, 16), (4, 16)), lstm_step
        ),
    },
    "windows": {
        "lrn": SavedCall("lrn", images("nChw16c", (1, 32, 3, 4)), partial(references.lrn, **LRN), LRN),
        "lrn_training": SavedCall("lrn_training", images("nchw", (1, 7, 4, 4)), partial(references.lrn, **LRN), LRN),
        "lrn_backward": SavedCall(
            "lrn_backward", images("nhwc", *[(1, 16, 3, 4)] * 2), partial(references.lrn_backward, **LRN), LRN
        ),
        "max_pool2d": pool("max", "nhwc"),
        "avg_pool2d": pool("avg", "nChw8c"),
    },
    "products": {
        "packed": SavedCall("matmul", floats((48, 40), (40, 64)), product),
        "constant": SavedCall("matmul", floats((2, 12, 40), (40, 32)), product, constant=1),
        "of_any_size": SavedCall("matmul", floats((13, 9), (9, 21)), product, dynamic=True),
        "bfloat16": SavedCall("matmul", floats((12, 34), (34, 32), dtype=bfloat16), product, constant=1),
        "bytes": SavedCall("matmul", byte_matrices((12, 38), (38, 32)), product, constant=1),
        "signed_bytes": SavedCall("matmul", byte_matrices((12, 40), (40, 16), np.int8), product),
    },
    "convolutions": {
        "skipped_borders": conv(layer("nhwc", (1, 16, 5, 5), (16, 16, 3, 3)), padding=1),
        "padded_copy": conv(layer("nchw", (1, 3, 8, 8), (8, 3, 3, 3)), constant=None, padding=1),
        "blocked_pointwise": conv(layer("nChw16c", (1, 32, 3, 4), (16, 32, 1, 1))),
        "depthwise": conv(layer("nhwc", (1, 16, 5, 5), (16, 1, 3, 3)), padding=1, stride=2, groups=16),
        "pointwise_bytes": qconv(layer("nhwc", (1, 24, 3, 4), (16, 24, 1, 1), np.uint8, np.int8), 7),
        "bytes_with_borders": qconv(layer("nhwc", (1, 16, 4, 4), (16, 16, 3, 3), np.uint8, np.int8), 7, padding=1),
        "signed_bytes_padded": qconv(layer("nchw", (1, 4, 4, 4), (16, 4, 3, 3), np.int8, np.int8), -3, None, padding=1),
    },
}
