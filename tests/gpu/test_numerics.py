"""The promises of docs/numerics.md, at the edges of each type, on each device at hand."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.accuracy import SPELLINGS, arguments, arity, expected, ulps
from support.expansions import all_pairs, assert_identical, neighbours, random_bits, special_floats
from support.ufuncs import on_floats, on_integers

NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_as_numpy(function, gpu, *operands):
    found = lw.kernel(function).options(target=gpu)(*operands)
    for actual, wanted in zip(found, function(*operands), strict=True):
        assert actual.dtype == wanted.dtype
        wider = np.float32 if actual.dtype in NARROW else actual.dtype
        assert_identical(actual.astype(wider), wanted.astype(wider), *operands)


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.heavy)])
def test_math_functions_are_within_4_ulp(gpu, dtype):
    unary = [name for name in SPELLINGS if arity(name) == 1]
    x = arguments(dtype, 1000)
    found = lw.kernel(lambda x: tuple(SPELLINGS[name](x) for name in unary)).options(target=gpu)(x)
    for name, actual in zip(unary, found, strict=True):
        errors = ulps(actual, expected(name, dtype, 1000)[1])
        assert errors.max() <= 4, (name, x[errors.argmax()])
    for name in ("atan2", "hypot", "powf"):
        operands, exact = expected(name, dtype, 1000)
        actual = lw.kernel(lambda x, y, *, f: f(x, y)).options(target=gpu)(*operands, f=SPELLINGS[name])
        assert ulps(actual, exact).max() <= 4, name


def test_short_formulas_and_run_time_exponents(gpu):
    x, y = all_pairs(special_floats(np.float32))
    assert_as_numpy(on_floats, gpu, x, y, np.arange(x.size, dtype=np.int32) % 600 - 300)
    assert_as_numpy(on_integers, gpu, a := random_bits(np.int32, 500), random_bits(np.int32, 500, 1) >> 20)
    for exponent, whole in ((2.0, 3), (0.5, 70), (-1.0, 0)):
        assert_as_numpy(lambda x, p, a, n: (x**p, a**n), gpu, x, exponent, a, whole)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_narrow_float_and_every_tie_converts_as_in_numpy(gpu, dtype):
    size = np.dtype(dtype).itemsize
    codes = np.arange(256**size).astype(f"u{size}").view(dtype)
    assert_as_numpy(lambda x: (x.astype(np.float32), x.astype(np.float64)), gpu, codes)
    values = codes.astype(np.float64)
    ties = ((values[1:] + values[:-1]) / 2).astype(np.float32)
    x = np.concatenate([neighbours(ties, 1), special_floats(np.float32), random_bits(np.float32, 1000)])
    assert_as_numpy(lambda x: (x.astype(dtype), x.astype(dtype).astype(np.float32)), gpu, x)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_copy_keeps_the_payload_of_nan(gpu, dtype):
    x = random_bits(dtype, 5000)
    assert lw.kernel(lambda x: x[::-1]).options(target=gpu)(x).tobytes() == x[::-1].tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_special_floats(gpu, dtype):
    def functions(a, b):
        extremes = np.maximum(a, b), np.minimum(a, b), np.fmax(a, b), np.clip(a, -1, 2)
        roundings = np.floor(a), np.ceil(a), np.trunc(a), np.rint(a)
        return *(abs(each) for each in extremes), *roundings, a / b, np.sqrt(a), np.copysign(a, b), a < b, a != b

    assert_as_numpy(functions, gpu, *all_pairs(special_floats(dtype)))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_at_their_limits(gpu, dtype):
    def functions(a, b):
        return a + b, a * b, a // b, a % b, a // 7, a << b, a >> b, abs(a), np.maximum(a, b), a.astype(np.float32)

    info = np.iinfo(dtype)
    near = [0, 1, 2, 7, info.bits - 1, info.bits, info.max // 2 + 1, info.max - 1, info.max]
    assert_as_numpy(functions, gpu, *all_pairs(np.concatenate([edges := np.array(near, dtype), ~edges])))


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_casts_to_integers_saturate(gpu, source):
    limits = np.array([sign * 2.0**power for sign in (1, -1) for power in (7, 8, 15, 16, 31, 32, 63, 64)], source)
    x = np.concatenate([special_floats(source), neighbours(limits)])
    found = lw.kernel(lambda x: tuple(x.astype(dtype) for dtype in INTEGERS)).options(target=gpu)(x)
    for actual, info in zip(found, map(np.iinfo, INTEGERS), strict=True):
        assert actual.tolist() == [
            int(min(max(each, info.min), info.max)) if each == each else 0 for each in x.tolist()
        ]
