"""`matmul`, and `conv2d` on floats."""

import numpy as np
import pytest

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import LAYOUTS, laid_out, random
from lanewise.primitives import conv2d, matmul
from support.primitives import CPU_TARGETS, assert_close, on, sampled

SHAPES = [
    ((7, 3), (3, 17)),
    ((1, 130), (130, 70)),
    ((37, 67), (67, 1)),
    ((13, 33), (33, 131)),
    ((3, 1, 9, 21), (2, 21, 35)),
    ((45,), (45, 19)),
    ((5, 0), (0, 4)),
    ((70, 1100), (1100, 90)),
]
# Inputs, outputs, the window, and the options.
CONVOLUTIONS = [
    (19, 35, (1, 1), {}),
    (16, 70, (1, 1), {"stride": 2}),
    (5, 33, (3, 3), {"padding": 1}),
    (3, 16, (7, 7), {"stride": 2, "padding": 3}),
    (6, 9, (2, 3), {"stride": (1, 2), "padding": (0, 3), "dilation": (3, 2)}),
    (12, 18, (3, 3), {"groups": 3, "padding": 1}),
    (35, 35, (3, 3), {"groups": 35, "padding": 1}),
    (5, 10, (3, 1), {"groups": 5, "stride": 2}),
]
BOTH = (False, True)


@pytest.mark.parametrize(
    "shapes, dtype, target, constant, transposed",
    sampled(SHAPES, ("float32", "float64", "bfloat16", "float16"), CPU_TARGETS, BOTH, BOTH, quick=12, heavy=52),
)
def test_float_matmul(shapes, dtype, target, constant, transposed):
    a, b = random(shapes[0], dtype), random(shapes[1], dtype, seed=1)
    b = b.mT.copy().mT if transposed else b
    result = on(target, matmul)(a, lw.constant(b) if constant else b)
    assert result.dtype == (a @ b).dtype
    assert_close(result, references.wide(a) @ references.wide(b))


@pytest.mark.parametrize(
    "shapes, a_type, b_type, target, constant",
    sampled(SHAPES, ("uint8", "int8"), ("int8", "int8", "uint8"), CPU_TARGETS, BOTH, quick=10, heavy=46),
)
def test_integer_matmul_is_exact(shapes, a_type, b_type, target, constant):
    a, b = random(shapes[0], a_type), random(shapes[1], b_type, seed=1)
    result = on(target, matmul)(a, lw.constant(b) if constant else b)
    assert result.dtype == np.int32
    np.testing.assert_array_equal(result, a.astype(np.int64) @ b.astype(np.int64))


def test_a_stale_output_is_overwritten():
    out = np.full((7, 17), np.nan, np.float32)
    assert matmul(np.ones((7, 3), np.float32), np.ones((3, 17), np.float32), out=out) is out
    assert (out == 3).all()


@pytest.mark.parametrize(
    "convolution, layout, target, dtype, constant",
    sampled(
        CONVOLUTIONS, ("nhwc", *LAYOUTS), CPU_TARGETS, ("float32", "float32", "bfloat16"), BOTH, quick=12, heavy=52
    ),
)
def test_conv2d(convolution, layout, target, dtype, constant):
    inputs, outputs, window, options = convolution
    x, bias = random([2, inputs, 9, 13], dtype), random([outputs], dtype, seed=2)
    w = random([outputs, inputs // options.get("groups", 1), *window], dtype, seed=1)
    result = on(target, conv2d)(laid_out(x, layout), lw.constant(w) if constant else w, bias, **options)
    assert result.dtype == x.dtype
    assert_close(result, references.conv2d(x, w, **options) + references.per_channel(bias))


@pytest.mark.parametrize("groups, outputs", [(2, 6), (6, 6)])
def test_groups_with_dynamic_extents(groups, outputs):
    w = random((outputs, 6 // groups, 2, 2), "float32", seed=1)
    compiled = conv2d.options(dynamic=True).compile(random((2, 6, 5, 7), "float32"), w, groups=groups)
    x = random((3, 6, 4, 9), "float32")
    np.testing.assert_allclose(compiled(x, w), conv2d.reference(x, w, groups=groups), atol=1e-5)
