"""The paths that depend on values: ordinary angles, and a power or a division by one run-time scalar."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.text import from_text, to_text
from lanewise.ir.verify.rules import verify
from support.accuracy import WIDER, arguments, ulps
from support.expansions import MACHINES, Loop, assert_identical, neighbours, random_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
in_both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
INTEGERS = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]


@in_both_floats
def test_a_lane_does_not_depend_on_its_neighbours_or_the_tail(dtype, target):
    kernel = lw.kernel(lambda x: (np.sin(x), np.cos(x), np.tan(x))).options(target=target)
    x = np.random.default_rng(0).uniform(-4000, 4000, 1003).astype(dtype)
    mixed = np.roll(x, 5)
    mixed[::3] = np.resize([1e30, np.inf, np.nan, -3e12], 335)
    kept = np.arange(x.size) % 3 != 0
    for alone, among_large in zip(kernel(x), kernel(mixed), strict=True):
        assert_identical(among_large[kept], np.roll(alone, 5)[kept])


@pytest.mark.parametrize("machine", MACHINES[1:3])
@in_both_floats
def test_the_nearest_misses_of_quarter_turns(dtype, machine):
    counts = np.concatenate([np.arange(1, 90_000), np.random.default_rng(0).integers(1, 2**30, 10_000)])
    x = neighbours((counts * 2 * np.arctan(np.longdouble(1))).astype(dtype), 1)
    assert ulps(Loop(machine, "tan", [dtype], dtype)(x), np.tan(x.astype(WIDER[dtype]))).max() <= 4


def sine_and_cosine():
    return Loop(("avx2", 8), lambda b, x: b.apply("addf", b.apply("sin", x), b.apply("cos", x)), ["f"], "f").module


def test_a_sine_and_a_cosine_share_their_reduction():
    assert sum(isinstance(op, ops.WhereOp) for op in sine_and_cosine().walk()) == 1


def test_a_branch_survives_printing():
    text = to_text(sine_and_cosine())
    assert to_text(from_text(text)) == text


@pytest.mark.parametrize(
    ("pattern", "replacement", "reason"),
    [
        (r"lw.where \S+ rare else (\S+),", r"lw.where \1 rare else \1,", "mask must be of i1"),
        (r"else (\S+), (\S+) :", r"else \2, \1 :", "like its `else` values"),
        (r"lw.yield (\S+), ", "lw.yield ", "must yield values like its results"),
    ],
)
def test_a_broken_branch_is_refused(pattern, replacement, reason):
    with pytest.raises(InvalidValue, match=reason):
        verify(from_text(re.sub(pattern, replacement, to_text(sine_and_cosine()))))


@in_both_floats
def test_a_run_time_exponent(dtype, target):
    kernel, x = lw.kernel(lambda x, p: x**p).options(target=target), arguments(dtype, 101)
    for exponent, exact in ((2.0, x * x), (0.5, np.sqrt(x)), (-1.0, 1 / x), (1.0, x), (0.0, np.ones_like(x))):
        assert_identical(kernel(x, exponent), exact, x)
        assert_identical(kernel.reference(x, exponent), exact, x)
    x = np.where(np.isnan(x), dtype(np.nan), x)
    for exponent in (3.0, -2.0, 1.7, -0.5, 7.0, np.inf, np.nan):
        exact = np.power(x.astype(WIDER[dtype]), np.full(x.size, dtype(exponent), WIDER[dtype]))
        assert ulps(kernel(x, exponent), exact).max() <= 4, exponent


@pytest.mark.parametrize("integer", ["int8", "uint16", "int64"])
def test_a_run_time_integer_exponent(integer, target):
    kernel, x = lw.kernel(lambda x, p: x**p).options(target=target), random_bits(integer, 203)
    for exponent in (*range(9), 31, 32, 63, 64, 65, 127, np.iinfo(integer).max):
        assert_identical(kernel(x, exponent), x**exponent, x)


def hard_divisors(integer):
    if integer.itemsize == 1:
        return np.arange(256).astype(integer)
    powers = np.left_shift(1, np.arange(8 * integer.itemsize).astype(integer), dtype=integer)
    others = random_bits(integer, 100) >> np.arange(100).astype(integer) % (8 * integer.itemsize)
    sizes = np.concatenate([powers, powers - 1, powers + 1, others])
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("integer", INTEGERS, ids=str)
def test_a_run_time_divisor(integer, target):
    kernel, limits = lw.kernel(lambda x, d: (x // d, x % d)).options(target=target), np.iinfo(integer)
    edges = np.array([0, 1, limits.max, limits.min, limits.min + 1], integer)
    x = np.concatenate([edges, np.arange(256).astype(integer), random_bits(integer, 60)])
    for divisor in hard_divisors(integer):
        multiples = x // divisor * divisor
        dividends = np.concatenate([x, multiples, multiples - 1, multiples + 1])
        for actual, wanted in zip(kernel(dividends, divisor), np.divmod(dividends, divisor), strict=True):
            assert_identical(actual, wanted, dividends)


def test_a_divisor_for_each_row(target):
    x, divisors = random_bits(np.int32, 9 * 75).reshape(9, 75), np.arange(-4, 5, dtype=np.int32)[:, None]
    np.testing.assert_array_equal(lw.kernel(lambda x, d: x // d).options(target=target)(x, divisors), x // divisors)


@pytest.mark.parametrize("integer", INTEGERS, ids=str)
def test_a_run_time_divisor_is_inverted_once(integer):
    compiled = lw.kernel(lambda x, d: (x // d, x % d)).options(target="avx2").compile(lw.spec((999,), integer), 7)
    divisions = re.findall(r"^\t(v?i?div\w*)", compiled.asm(), re.MULTILINE)
    # LLVM gives each of the two 64-bit divisions a 32-bit twin for small operands.
    assert set(divisions) == {"div"} and len(divisions) <= (4 if integer.itemsize == 8 else 2)
