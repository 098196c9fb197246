"""The math functions through the public API, on a length that leaves a tail."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.backend import targets
from lanewise.ir.errors import Unavailable
from support.accuracy import SPELLINGS, arity, expected, ulps
from support.expansions import all_pairs, assert_identical, random_bits, special_floats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(params=["avx512", "avx2", "sse4.1", "portable"])
def call(request):
    try:
        targets.check_runnable(targets.resolve(request.param))
    except Unavailable as error:
        pytest.skip(str(error))
    return lambda function, *arrays: lw.kernel(function).options(target=request.param)(*arrays)


@pytest.mark.parametrize("count", [1, 2])
def test_functions(count, call):
    """All that take as many operands share one kernel."""
    formulas = {name: formula for name, formula in SPELLINGS.items() if arity(name) == count}
    formulas |= {exponent: lambda x, y=exponent: x**y for exponent in (-0.75, -0.6, 7) if count == 1}
    cases = [expected(name, np.float32, 301) for name in formulas]
    rows = [np.stack(column) for column in zip(*(operands for operands, _ in cases))]

    def each_on_its_row(x, y):
        return tuple(formula(*(x[row], y[row])[:count]) for row, formula in enumerate(formulas.values()))

    for name, actual, (_, exact) in zip(formulas, call(each_on_its_row, rows[0], rows[-1]), cases, strict=True):
        assert ulps(actual, exact).max() <= 4, name


def test_remainders(call):
    x, y = all_pairs(special_floats(np.float64))
    for actual, wanted in zip(call(lambda x, y: (x // y, x % y), x, y), (x // y, x % y)):
        assert_identical(actual, wanted, x, y)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64])
def test_integers(dtype, call):
    def formulas(a, b):
        return a // b, a % b, a << b, a >> b, a ** (b & 15)

    a, b = random_bits(dtype, 1001), (random_bits(np.int8, 1001, 1) // 4).astype(dtype)
    for actual, wanted in zip(call(formulas, a, b), formulas(a, b), strict=True):
        assert_identical(actual, wanted, a, b)


def test_casts_at_their_limits(call):
    def casts(x):
        return tuple(x.astype(dtype) for dtype in (np.uint8, np.int32, np.float16, ml_dtypes.float8_e4m3fn))

    as_bytes, as_words, halves, eighths = call(casts, np.array([3e9, np.inf, -np.inf, np.nan, 1.5, 470], np.float32))
    assert as_bytes.tolist() == [255, 255, 0, 0, 1, 255]
    assert as_words.tolist() == [2**31 - 1, 2**31 - 1, -(2**31), 0, 1, 470]
    assert halves.view(np.uint16)[4] == 0x3E00
    assert np.isnan(eighths).tolist() == [True, True, True, True, False, True]


def test_a_maximum_finds_nan_anywhere(call):
    rows = np.ones((136, 135), np.float32)
    np.fill_diagonal(rows, np.nan)
    for extreme in call(lambda x: (x.max(axis=1), x.min(axis=1)), rows):
        np.testing.assert_array_equal(extreme, [*[np.nan] * 135, 1])
