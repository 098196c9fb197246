"""Elementwise arithmetic has NumPy's bits, fusion happens only where it is asked for, and long sums stay accurate."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives
from lanewise.backend import targets

FORMULAS = {
    "multiply-add": lambda a, b, c: a * b + c,
    "subtract a product": lambda a, b, c: c - a * b,
    "two products": lambda a, b, c: a * b - c * a,
    "horner": lambda a, b, c: ((a * 0.3 + 0.7) * a - 1.1) * b + c / a,
    "norm": lambda a, b, c: np.sqrt(a * a + b * b) > c * c + 0.1,
}


def count_fmas(compiled):
    return len(re.findall(r"vfn?m(?:add|sub)|fml[as]|fma\.rn", compiled.asm()))


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_elementwise_arithmetic_has_numpys_bits(dtype, target, rng):
    def every(a, b, c):
        return tuple(formula(a, b, c) for formula in FORMULAS.values())

    operands = rng.standard_normal((3, 1003)).astype(dtype)
    for ours, theirs in zip(lw.kernel(every).options(target=target)(*operands), every(*operands)):
        assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("fma", [False, True])
def test_a_softmax_subtracts_the_very_value_that_it_took_the_maximum_of(fma, target, rng):
    masked = lw.kernel(lambda s, keep: softmax(np.where(keep, s, -1e30) * 128**-0.5)).options(target=target, fma=fma)
    assert (masked(rng.standard_normal(64, np.float32), np.zeros(64, bool)) == 1 / 64).all()

    x = rng.standard_normal((50, 77), np.float32)
    for spelling in (softmax, primitives.softmax):
        sharp = lw.kernel(lambda x, t, *, spelling=spelling: spelling(x * t)).options(target=target, fma=fma)
        np.testing.assert_array_equal(sharp(x, 1e9), softmax(x * 1e9))


def test_equal_products_cancel(target, rng):
    c = rng.standard_normal(1001, np.float32)
    assert not lw.kernel(lambda c, b: np.sqrt(c * c - b * b)).options(target=target)(c, c.copy()).any()


@pytest.mark.parametrize("name", ["avx512", "avx2", "aarch64", "cuda"])
def test_a_multiply_fuses_only_in_a_sum_or_on_request(name):
    x = lw.spec(1024, np.float32)

    def fmas(function, **options):
        return count_fmas(lw.kernel(function).options(target=name, **options).compile(x, x, x))

    assert not fmas(FORMULAS["multiply-add"])
    assert fmas(FORMULAS["multiply-add"], fma=True)
    assert fmas(lambda a, b, c: lw.fma(a, b, c))
    assert fmas(primitives.peephole)
    assert name == "cuda" or fmas(lambda a, b, c: (a * b).sum())


def test_opencl_devices_may_not_contract():
    assert (
        "ContractionOff"
        in lw.kernel(FORMULAS["multiply-add"]).options(target="opencl").compile(*[np.ones(8)] * 3).asm()
    )


@pytest.mark.parametrize("spelling", [lambda a, b, c: lw.fma(a, b, -c), lambda a, b, c: a * b - c])
def test_a_fused_multiply_add_rounds_once_where_the_target_can(spelling, target, rng):
    a, b = rng.standard_normal((2, 101), np.float32)
    result = lw.kernel(spelling).options(target=target, fma=True)(a, b, a * b)
    error = (a.astype(np.float64) * b - a * b).astype(np.float32)
    np.testing.assert_array_equal(result, error if targets.resolve(target).has_fma else 0)


@pytest.mark.parametrize(
    "operands",
    [
        (np.int8([3, -7]), np.int8([100, 5]), 9),
        (np.int32([3, -7]), np.int32([100, 5]), np.float32([0.5, 1])),
        (np.float16([3, -7]), 0.5, np.float32([[1], [2]])),
        (np.float32([3, -7]), np.float32([0.25, 5]), np.float64([0.1, 1])),
        (2, 1.5, np.float32([3, -7])),
        (np.array([True, False]), True, False),
    ],
)
def test_fma_is_typed_and_broadcast_as_its_formula(operands):
    result, expected = lw.kernel(lambda a, b, c: lw.fma(a, b, c))(*operands), FORMULAS["multiply-add"](*operands)
    np.testing.assert_array_equal(result, expected, strict=True)


def test_the_fma_option_is_a_flag():
    with pytest.raises(lw.Error, match="fma takes True or False"):
        primitives.relu.options(fma="yes")


@pytest.mark.parametrize(("rows", "dynamic"), [(64, False), (13, True), (1, False)])
def test_a_long_contraction_is_as_accurate_as_blas(rows, dynamic, target):
    length = 10**6 if rows < 64 or target == targets.host().name else 10**5
    x = np.full((rows, length), 0.1, np.float32)
    gram = lw.kernel(lambda x: x @ x.T).options(target=target, dynamic=dynamic)
    np.testing.assert_allclose(gram(x), length * float(x[0, 0]) ** 2, rtol=1e-5)


def test_a_deep_convolution_is_summed_in_blocks(target):
    x, w = np.full((1, 8192, 5, 5), 0.1, np.float32), np.full((8, 8192, 3, 3), 0.1, np.float32)
    y = primitives.conv2d.options(target=target)(x, lw.constant(w), padding=1)
    taps = np.outer([2, 3, 3, 3, 2], [2, 3, 3, 3, 2])
    np.testing.assert_allclose(y[0, 0], taps * 8192 * float(w.flat[0]) ** 2, rtol=1e-5)


@pytest.mark.parametrize("value", [101325.3, -0.1, 3e30])
def test_the_layer_norm_of_a_constant_row_is_its_shift(value, target):
    x, scale, shift = np.full((3, 768), value, np.float32), np.ones(768, np.float32), np.zeros(768, np.float32)
    assert not primitives.layer_norm.options(target=target)(x, scale, shift).any()


def test_constants_that_differ_only_in_a_nans_sign_get_their_own_code(target):
    x = np.ones(5, np.float32)
    positive = lw.kernel(lambda x: np.where(x > 0, np.nan, x)).options(target=target)
    negative = lw.kernel(lambda x: np.where(x > 0, -np.nan, x)).options(target=target)
    both = lw.kernel(lambda x: (np.where(x > 0, np.nan, x), np.where(x > 0, -np.nan, x))).options(target=target)
    assert [np.signbit(y).tolist() for y in (positive(x), negative(x), *both(x))] == [[False] * 5, [True] * 5] * 2
