"""Each mistake gets an error that names its cause, and nothing is written."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives as p


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


X, W = ones(1, 6, 5, 5), ones(4, 6, 1, 1)
Q, QW = ones(1, 6, 5, 5, dtype=np.uint8), ones(4, 6, 1, 1, dtype=np.int8)
ROWS, IMAGE, RESULT = (3, 8), X.shape, (1, 4, 5, 5)
C, STEPS = ones(6), (ones(2, 3, 5), ones(3, 8), ones(8, 5), ones(8, 8))

# What the message says, the built-in that the error also is, the shape and type of `out`, and the call.
MISTAKES = [
    (r"gate has shape \(1, 8\)", ValueError, ROWS, "f4", lambda out: p.peephole(ones(3, 8), ones(1, 8), out)),
    ("acc must be float32", TypeError, ROWS, "f8", lambda out: p.peephole(ones(3, 8), ones(3, 8), out)),
    ("d_gates has shape", ValueError, ROWS, "f4", lambda out: p.lstm_peephole_grad(*ones(2, 5, 8), ones(5, 3, 8), out)),
    (
        "d_bias has shape",
        ValueError,
        ROWS,
        "f4",
        lambda out: p.lstm_peephole_grad(*ones(2, 5, 8), ones(5, 4, 8), out, ones(3, 8)),
    ),
    ("dst has shape", ValueError, ROWS, "f4", lambda out: p.copy(ones(8), out)),
    ("complex64", TypeError, ROWS, "f4", lambda out: p.copy(ones(3, 8, dtype=np.complex64), out)),
    ("op must be one of", ValueError, (3,), "f4", lambda out: p.reduce(ones(3, 8), op="median", axis=1, out=out)),
    ("axis", ValueError, (3,), "f4", lambda out: p.reduce(ones(3, 8), axis=2, out=out)),
    ("p must be positive", ValueError, (), "f4", lambda out: p.reduce(ones(3), op="norm_lp_sum", p=0, out=out)),
    ("empty|zero", ValueError, (3,), "f4", lambda out: p.reduce(ones(3, 0), op="max", axis=1, out=out)),
    ("x must be float32", TypeError, ROWS, "f4", lambda out: p.softmax(ones(3, 8, dtype=np.int32), out=out)),
    ("out", ValueError, ROWS, "f4", lambda out: p.softmax(ones(3, 9), out=out)),
    ("shift has shape", ValueError, ROWS, "f4", lambda out: p.layer_norm(ones(3, 8), ones(8), ones(1), out=out)),
    ("scale has shape", ValueError, ROWS, "f4", lambda out: p.rms_norm(ones(3, 8), ones(3), out=out)),
    ("size must be at least 1", ValueError, IMAGE, "f4", lambda out: p.lrn(X, size=0, out=out)),
    ("alpha must be one number", ValueError, IMAGE, "f4", lambda out: p.lrn(X, X, out=out)),
    ("None for `alpha`", TypeError, IMAGE, "f4", lambda out: p.lrn(X, None, out=out)),
    ("None for `x`", TypeError, IMAGE, "f4", lambda out: p.relu(None, out=out)),
    (r"^relu\(x\): missing", TypeError, IMAGE, "f4", lambda out: p.relu(out=out)),
    ("size must be an integer", TypeError, IMAGE, "f4", lambda out: p.lrn(X, size=2.5, out=out)),
    (r"\(N, C, H, W\)", ValueError, ROWS, "f4", lambda out: p.lrn(ones(3, 8), out=out)),
    ("workspace has shape", ValueError, IMAGE, "f4", lambda out: p.lrn_backward(X, X, ones(1, 6, 5, 1), out=out)),
    ("workspace has shape", ValueError, IMAGE, "f4", lambda out: p.lrn_backward(X, X, 1e-4, out=out)),
    ("dy has shape", ValueError, IMAGE, "f4", lambda out: p.lrn_backward(X, X[:, :5], out=out)),
    ("layout", ValueError, IMAGE, "f4", lambda out: p.lrn(lw.blocked(X, "nChw16"), out=out)),
    ("nChw16c", ValueError, IMAGE, "f4", lambda out: p.lrn(lw.Blocked(ones(1, 1, 5, 5, 8), "nChw16c", IMAGE), out=out)),
    ("size must be at least 1", ValueError, IMAGE, "f4", lambda out: p.max_pool2d(X, size=(1, 0), out=out)),
    ("more than half", ValueError, IMAGE, "f4", lambda out: p.max_pool2d(X, size=3, padding=2, out=out)),
    ("does not fit", ValueError, IMAGE, "f4", lambda out: p.avg_pool2d(X, size=6, out=out)),
    ("4.*5|5.*4", ValueError, ROWS, "f4", lambda out: p.matmul(ones(3, 4), ones(5, 8), out=out)),
    ("x has 6 channels", ValueError, RESULT, "f4", lambda out: p.conv2d(X, W[:, :5], out=out)),
    ("groups=4 does not divide the 6", ValueError, RESULT, "f4", lambda out: p.conv2d(X, W, groups=4, out=out)),
    ("groups=3 does not divide the 4", ValueError, RESULT, "f4", lambda out: p.qconv2d(Q, QW, groups=3, out=out)),
    ("stride must be at least 1", ValueError, RESULT, "f4", lambda out: p.conv2d(X, W, stride=0, out=out)),
    ("one integer or a pair", ValueError, RESULT, "f4", lambda out: p.conv2d(X, W, padding=(0, 0, 0), out=out)),
    ("needs a stride of 1", ValueError, RESULT, "f4", lambda out: p.conv2d(X, W, padding="same", stride=2, out=out)),
    ('must be "same"', ValueError, RESULT, "f4", lambda out: p.conv2d(X, W, padding="full", out=out)),
    ("before, after", ValueError, RESULT, "f4", lambda out: p.conv1d(X[0], W[..., 0], padding=(1, 2, 3), out=out)),
    (r"\(N, C, D, H, W\)", ValueError, RESULT, "f4", lambda out: p.conv3d(X, W, out=out)),
    ("but w takes 4", ValueError, RESULT, "f4", lambda out: p.conv_transpose2d(X, W, out=out)),
    (
        "output_padding 1",
        ValueError,
        IMAGE,
        "f4",
        lambda out: p.conv_transpose2d(X[:, :4], W, output_padding=1, out=out),
    ),
    ("leaves nothing", ValueError, IMAGE, "f4", lambda out: p.conv_transpose2d(X[:, :4], W, padding=3, out=out)),
    ("ceil_mode must be True", TypeError, IMAGE, "f4", lambda out: p.avg_pool2d(X, size=1, ceil_mode="no", out=out)),
    ("no pixels", ValueError, IMAGE, "f4", lambda out: p.adaptive_avg_pool2d(X[:, :, :0], size=5, out=out)),
    ("variance has shape", ValueError, IMAGE, "f4", lambda out: p.batch_norm(X, C, ones(1), C, C, out=out)),
    (r"\(N, C, \.\.\.\)", ValueError, (6,), "f4", lambda out: p.batch_norm(C, C, C, C, C, out=out)),
    ("no values", ValueError, IMAGE, "f4", lambda out: p.batch_norm_training(X[:0], C, C, out=(out, None, None))),
    ("groups=5 does not divide", ValueError, IMAGE, "f4", lambda out: p.group_norm(X, C, C, groups=5, out=out)),
    ("groups=0|groups must", ValueError, IMAGE, "f4", lambda out: p.channel_shuffle(X, groups=0, out=out)),
    ("slope has shape", ValueError, IMAGE, "f4", lambda out: p.prelu(X, ones(5), out=out)),
    ('or "bilinear"', ValueError, IMAGE, "f4", lambda out: p.interpolate(X, size=5, mode="trilinear", out=out)),
    ("no meaning", ValueError, IMAGE, "f4", lambda out: p.interpolate(X, size=5, align_corners=True, out=out)),
    ("labels must be int", TypeError, (), "f4", lambda out: p.cross_entropy(ones(3, 8), ones(3), out=out)),
    ("labels has shape", ValueError, (), "f4", lambda out: p.cross_entropy(ones(3, 8), np.arange(8), out=out)),
    (r"w_ih.*\(3H, C\)", ValueError, ROWS, "f4", lambda out: p.gru(*STEPS, None, None, out=(None, out))),
    ("nonlinearity", ValueError, ROWS, "f4", lambda out: p.rnn(*STEPS, None, nonlinearity="elu", out=(None, out))),
    ("bias has shape", ValueError, RESULT, "f4", lambda out: p.conv2d(X, W, ones(1), out=out)),
    ("x must be uint8 or int8", TypeError, RESULT, "f4", lambda out: p.qconv2d(X, QW, out=out)),
    ("weight_scale has shape", ValueError, RESULT, "f4", lambda out: p.qconv2d(Q, QW, weight_scale=ones(6), out=out)),
    ("src_scale must be one", ValueError, RESULT, "f4", lambda out: p.qconv2d(Q, QW, src_scale=ones(5), out=out)),
    ("src_zero_point.*0 to 255", ValueError, RESULT, "f4", lambda out: p.qconv2d(Q, QW, src_zero_point=256, out=out)),
    ("src_zero_point.*0 to 255", ValueError, RESULT, "f4", lambda out: p.qconv2d(Q, QW, src_zero_point=-1, out=out)),
    (
        "dst_zero_point.*-128 to 127",
        ValueError,
        RESULT,
        "i1",
        lambda out: p.qconv2d(Q, QW, dst_zero_point=128, dtype=np.int8, out=out),
    ),
    ("dst_scale needs an integer", ValueError, RESULT, "f4", lambda out: p.qconv2d(Q, QW, dst_scale=0.5, out=out)),
    ("zero_point must be an integer", ValueError, IMAGE, "u1", lambda out: p.quantize(X, 1.0, 0.5, out=out)),
    ("zero_point.*0 to 255", ValueError, IMAGE, "f4", lambda out: p.dequantize(Q, 1.0, 2**40, out=out)),
    ("dtype must be", TypeError, IMAGE, "f4", lambda out: p.quantize(X, 1.0, dtype=np.float32, out=out)),
]


@pytest.mark.parametrize("message, builtin, shape, dtype, call", MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_is_named_and_writes_nothing(message, builtin, shape, dtype, call):
    out = np.full(shape, 77, dtype)
    with pytest.raises(lw.Error) as raised:
        call(out)
    assert isinstance(raised.value, builtin)
    assert re.search(message, str(raised.value).partition("\n")[0])
    assert (out == 77).all()


def test_a_read_only_accumulator():
    acc = ones(8)
    acc.flags.writeable = False
    with pytest.raises(lw.Error, match="read-only"):
        p.peephole(ones(8), ones(8), acc)


def test_a_compiled_kernel_checks_each_calls_zero_point():
    compiled = p.quantize.compile(X, 1.0, 3)
    assert (compiled(X, 1.0, 254) == 255).all()
    with pytest.raises(lw.Error, match="zero_point"):
        compiled(X, 1.0, 256)
