import numpy as np
import pytest

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import bfloat16, laid_out
from lanewise.primitives import conv2d
from support.guard_pages import guarded


def layer(batch, inputs, outputs, height, width, dtype=np.float32):
    rng = np.random.default_rng(0)
    shapes = (batch, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def error(given, x, w, bias, padding):
    expected = references.conv2d(x, w, 1, padding) + references.per_channel(bias)
    assert given.shape == expected.shape
    return np.abs(np.asarray(given, np.float64) - expected).max() / np.abs(expected).max()


def test_ragged_tiles_and_channels_between_guard_pages():
    x, w, bias = layer(2, 5, 11, 9, 6)
    given = conv2d(guarded(x, "end"), guarded(w, "end"), bias, padding=1, algorithm="winograd")
    assert error(given, x, w, bias, 1) < 1e-5


def test_a_large_layer_has_the_stated_error():
    x, w, bias = layer(1, 64, 64, 58, 54)
    compiled = conv2d.compile(x := laid_out(x, "nhwc"), constant := lw.constant(w), bias, algorithm="winograd")
    assert error(given := compiled(x, constant, bias), x, w, bias, 0) < 2e-5
    assert given.strides[1] == given.itemsize


@pytest.mark.heavy
@pytest.mark.parametrize(("dtype", "most"), [(np.float64, 1e-13), (bfloat16, 1e-2)])
def test_other_types_on_every_target(target, dtype, most):
    x, w, bias = layer(1, 3, 9, 5, 7, dtype)
    given = conv2d.options(target=target)(x, w, bias, padding=2, algorithm="winograd")
    assert given.dtype == dtype
    assert error(given, x, w, bias, 2) < most


@pytest.mark.parametrize(
    ("side", "options", "message"),
    [
        (3, {"algorithm": "fft"}, 'must be "direct" or "winograd"'),
        (3, {"algorithm": "winograd", "stride": 2}, "a stride, a dilation and groups of 1"),
        (5, {"algorithm": "winograd"}, "needs 3×3 weights"),
    ],
)
def test_what_it_cannot_do_is_refused(side, options, message):
    with pytest.raises(lw.Error, match=message):
        conv2d(np.ones((1, 2, 8, 8), np.float32), np.ones((2, 2, side, side), np.float32), **options)
