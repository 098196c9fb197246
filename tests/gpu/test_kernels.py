"""Users' kernels and arrays of every kind, on each device at hand."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((37, 301), 0), ((37, 301), 1), ((1031, 67), 1), ((3, 15_001), 1), ((401, 70), 0), ((2, 70_001), 1)],
)
def test_softmax(gpu, shape, axis, rng):
    x = normal(rng, *shape)
    x[0, :64] = -np.inf
    powers = np.exp(x.astype(np.float64))
    close(primitives.softmax.options(target=gpu)(x, axis=axis), powers / powers.sum(axis, keepdims=True), 1e-6)


def test_a_reduction_that_needs_another(gpu, rng):
    x, scale, shift = normal(rng, 9, 1001) + 100, normal(rng, 1001), normal(rng, 1001)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5) * scale + shift
    close(primitives.layer_norm.options(target=gpu)(x, scale, shift), expected, 2e-4)


def test_a_row_is_read_whole_before_it_is_overwritten(gpu, rng):
    @lw.kernel
    def rescale(x, totals):
        totals[...] += x.sum(1)
        x[...] = (x - x[:, :1]) * totals[:, None] + (x > 0).any(1, keepdims=True)

    x, totals = rng.integers(-3, 4, (41, 777)).astype(np.float32), np.ones(41, np.float32)
    expected = (x - x[:, :1]) * (1 + x.sum(1, keepdims=True)) + 1, 1 + x.sum(1)
    rescale.options(target=gpu)(x, totals)
    np.testing.assert_array_equal(x, expected[0])
    np.testing.assert_array_equal(totals, expected[1])


def test_one_fused_compile_serves_any_number_of_rows(gpu, rng):
    @lw.kernel
    def shares(x):
        i, j = x.axes("i j")
        powers = np.exp(x[i, j])
        return lw.array(powers / powers.sum(j), i, j)

    compiled = shares.options(target=gpu, dynamic="i").compile(lw.spec((5, 333), np.float32))
    for rows in (0, 2, 9, 1001):
        powers = np.exp((x := normal(rng, rows, 333)).astype(np.float64))
        close(compiled(x), powers / powers.sum(1, keepdims=True), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_the_peephole_update(gpu, dtype, rng):
    c, gate, acc = normal(rng, 4099).astype(dtype), normal(rng, 4099).astype(dtype), normal(rng, 4099)
    expected = acc + c.astype(np.float64) * gate.astype(np.float64)
    assert primitives.peephole.options(target=gpu)(c, gate, acc) is None
    close(acc, expected)


def test_the_whole_peephole_gradient(gpu, rng):
    c_prev, c_next, gates = normal(rng, 19, 131), normal(rng, 19, 131), normal(rng, 19, 4, 131)
    d_peephole, d_bias = normal(rng, 3, 131), normal(rng, 4, 131)
    wide = gates.astype(np.float64)
    products = [c_prev * wide[:, 0], c_prev * wide[:, 1], c_next * wide[:, 3]]
    expected = d_peephole + np.sum(products, 1), d_bias + wide.sum(0)
    primitives.lstm_peephole_grad.options(target=gpu)(c_prev, c_next, gates, d_peephole, d_bias)
    close(d_peephole, expected[0])
    close(d_bias, expected[1])


def test_a_prologue_an_epilogue_and_nested_reductions(gpu, rng):
    def loss(x, y, margin):
        return np.log1p(np.maximum(np.sqrt(np.square(np.tanh(x) - y).sum(1)) - margin, 0).mean())

    x, y = normal(rng, 13, 517), normal(rng, 517)
    close(lw.kernel(loss).options(target=gpu)(x, y, 1.5), loss(x.astype(np.float64), y, 1.5))


def test_math_functions(gpu, rng):
    def functions(x):
        return np.sin(x) * np.exp(-abs(x)) + np.log(abs(x) + 1) + np.rint(x) + abs(x) ** 0.3, x.astype(np.int32) // 3

    x = 8 * normal(rng, 1001)
    found, expected = lw.kernel(functions).options(target=gpu)(x), functions(x.astype(np.float64))
    close(found[0], expected[0])
    np.testing.assert_array_equal(found[1], expected[1])


def test_two_casts_in_a_row(gpu, rng):
    def casts(x):
        kinds = (np.bool_, np.uint8, np.int8, np.uint16, np.int16, np.uint32, np.int64)
        rounded = (x % 256).astype(np.float64).astype(ml_dtypes.bfloat16).astype(np.float32)
        return rounded, *(x.astype(first).astype(second) for first in kinds for second in kinds[1::2])

    x = rng.integers(-(2**62), 2**62, 67)
    for found, expected in zip(lw.kernel(casts).options(target=gpu)(x), casts(x), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_contraction_and_a_padded_window(gpu, rng):
    @lw.kernel
    def smoothed_product(a, b):
        product = a @ b
        i, j = product.axes("i j")
        r = lw.axis("r", 3)
        return lw.array(product.padded(0)[i, j + r - 1].sum(r), i, j)

    a, b = rng.integers(-128, 128, (7, 45), np.int8), rng.integers(-128, 128, (45, 130), np.int8)
    product = np.pad(a.astype(np.int64) @ b, [(0, 0), (1, 1)])
    expected = product[:, :-2] + product[:, 1:-1] + product[:, 2:]
    np.testing.assert_array_equal(smoothed_product.options(target=gpu)(a, b), expected)


def test_a_value_is_read_before_the_statement_that_overwrites_it(gpu):
    @lw.kernel
    def normalize(x):
        x[...] = x / x[0] - x.max()

    x = np.arange(2, 5002, dtype=np.float32)
    expected = x / 2 - 5001
    normalize.options(target=gpu)(x)
    close(x, expected)


def test_any_strides_and_the_bytes_between_elements_stay(gpu, rng):
    @lw.kernel
    def combine(x, y, z):
        z[...] = (x * y).sum(0)

    x, y = normal(rng, 40, 30).T[::-1, ::2], np.broadcast_to(normal(rng, 20), (30, 20))
    records = np.zeros(20, [("tag", np.uint8), ("value", np.float32)])
    records["tag"] = 7
    combine.options(target=gpu)(x, y, records["value"])
    close(records["value"], (x.astype(np.float64) * y).sum(0))
    assert (records["tag"] == 7).all()


def test_overlapping_arrays_give_numpys_answer(gpu):
    add = lw.kernel(lambda a, b: a + 2 * b).options(target=gpu)
    x = np.arange(3001, dtype=np.float32)
    expected = x[:-1] + 2 * x[:0:-1]
    add(x[:-1], x[:0:-1], out=x[1:])
    np.testing.assert_array_equal(x, [0, *expected])


def test_blocked_arrays_get_zero_padding(gpu, rng):
    x = normal(rng, 2, 19, 3, 5)
    blocked = lw.blocked(x, "nChw16c")
    blocked.data[:, 1, ..., 3:] = np.nan
    found = lw.kernel(lambda x: np.exp(x - x.max(1, keepdims=True))).options(target=gpu)(blocked)
    close(found, np.exp(x - x.max(1, keepdims=True)))
    assert not found.data[:, 1, ..., 3:].any()


def test_a_failed_check_writes_nothing(gpu):
    @lw.kernel
    def divide(x, by):
        lw.require(by != 0, "cannot divide by zero")
        x[...] /= by

    x, kernel = np.ones(5, np.float32), divide.options(target=gpu)
    kernel(x, 4.0)
    with pytest.raises(lw.Error, match="cannot divide by zero"):
        kernel(x, 0.0)
    assert (x == 0.25).all()
