import numpy as np
import pytest

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import BLOCKS, LAYOUTS, image, laid_out, logical, random
from lanewise.primitives import lrn, lrn_backward, lrn_training
from support.assembly import count, instructions
from support.primitives import CPU_TARGETS, assert_close, on, sampled

CHANNELS, SIZES = range(1, 71), range(1, 10)
BETAS = (0.75, 0.75, 0.6, 1.0, 0.5)
TYPES = ("float32", "float32", "bfloat16", "float16")
WITHIN = (False, False, False, True)
ALPHA, K = 2.0, 0.5


def poisoned(values, layout):
    """In that layout, with NaN in any padding lanes."""
    x = laid_out(values, layout)
    if layout in BLOCKS:
        x.data[laid_out(np.ones(values.shape, bool), layout).data == 0] = np.nan
    return x


def assert_padding_is_zero(result, layout):
    if layout in BLOCKS:
        np.testing.assert_array_equal(result.data, laid_out(logical(result), layout).data)


@pytest.mark.parametrize(
    "channels, size, layout, target, beta, dtype, within",
    sampled(CHANNELS, SIZES, LAYOUTS, CPU_TARGETS, BETAS, TYPES, WITHIN, quick=20, heavy=120),
)
def test_forward(channels, size, layout, target, beta, dtype, within):
    values = random([2, channels, 3, 6], dtype)
    y = on(target, lrn)(poisoned(values, layout), ALPHA, K, size=size, beta=beta, within=within)
    assert y.dtype == values.dtype
    assert_close(y, references.lrn(values, ALPHA, K, size, beta, within))
    assert_padding_is_zero(y, layout)


def finite_differences(x, dy, *parameters):
    """The gradient of Σ y · dy, from the float64 forward pass alone."""
    step = 1e-6
    nudges = step * np.eye(x.size).reshape(x.size, *x.shape[1:])
    change = references.lrn(x + nudges, *parameters) - references.lrn(x - nudges, *parameters)
    return (change * dy).sum((1, 2, 3)).reshape(x.shape) / (2 * step)


@pytest.mark.parametrize(
    "channels, size, layout, target, beta, dtype, within, saved",
    sampled(CHANNELS, SIZES, LAYOUTS, CPU_TARGETS, BETAS, TYPES, WITHIN, (True, False), quick=12, heavy=70),
)
def test_backward_matches_finite_differences(channels, size, layout, target, beta, dtype, within, saved):
    x_values, dy_values = random([1, channels, 2, 3], dtype), random([1, channels, 2, 3], dtype, seed=1)
    x, dy, workspace = poisoned(x_values, layout), poisoned(dy_values, layout), None
    options = {"size": size, "beta": beta, "within": within}
    if saved:
        y, workspace = on(target, lrn_training)(x, ALPHA, K, **options)
        assert_close(y, references.lrn(x_values, ALPHA, K, **options))
    dx = on(target, lrn_backward)(x, dy, workspace, ALPHA, K, **options)
    assert dx.dtype == x_values.dtype
    assert_close(dx, finite_differences(*map(references.wide, (x_values, dy_values)), ALPHA, K, *options.values()))
    assert_padding_is_zero(dx, layout)


def test_an_even_window_reaches_further_after():
    x = np.float32([1, 2, 3]).reshape(1, 3, 1, 1)
    assert_close(lrn(x, 2.0, 1.0, size=2, beta=1).ravel(), [1 / 6, 1 / 7, 0.3])


def test_a_gradient_worked_by_hand():
    x = np.float32([1, 2]).reshape(1, 2, 1, 1)
    assert_close(lrn_backward(x, np.ones_like(x), None, 3.0, 0.0, size=3, beta=1).ravel(), [-0.04, -0.28])


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_zero_infinite_and_huge_sums(target):
    x = np.float32([0, 1e-15, 1, 1e18, 1e30]).reshape(1, 5, 1, 1)
    expected = [np.nan, 1e-15**-0.5, 1, 1e18**-0.5, 0]
    np.testing.assert_allclose(on(target, lrn)(x, 1.0, 0.0, size=1).ravel(), expected, 1e-5)


@pytest.mark.parametrize("layout, size", [("nChw16c", 5), ("nChw16c", 37), ("nChw8c", 7), ("nhwc", 5)])
def test_a_window_along_the_vector_needs_no_gather(layout, size):
    values = random([1, 90, 5, 5])
    lines = instructions(lrn.options(target="avx512").compile(image(values.shape, layout), size=size).asm())
    assert count(lines, r"^vfmadd\w+ps")
    assert not count(lines, r"gather|^v(fmadd\d+|mul)ss\s.*ptr \[r(?!ip|sp|di)")
    assert_close(lrn(poisoned(values, layout), ALPHA, K, size=size), references.lrn(values, ALPHA, K, size, 0.75))


@pytest.mark.parametrize("channels", [40, 80, 96, 144])
@pytest.mark.parametrize("target", ["skylake-avx512", "haswell", "sse4.1"])
def test_which_blocks_a_window_reaches_is_known_while_compiling(target, channels):
    text = lrn.options(target=target).compile(image((1, channels, 27, 27), "nChw16c")).ir(after="hoist")
    assert not [line for line in text.splitlines() if "%c" in line.partition(" if ")[2]]


@pytest.mark.parametrize("block", [3, 4, 32])
def test_any_block_size(block):
    values = random([1, 37, 2, 3])
    assert_close(lrn(lw.blocked(values, f"nChw{block}c"), ALPHA, K), references.lrn(values, ALPHA, K, 5, 0.75))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_numpy_scalars_leave_the_type_of_the_result_alone(dtype):
    x, scalars = random((1, 3, 2, 2), dtype), (np.float64(ALPHA), np.float32(K))
    assert lrn.reference(x, *scalars).dtype == lrn_training.reference(x, *scalars)[0].dtype == x.dtype
