"""Extents and run-time scalars compute as Python's do, or raise."""

import itertools
import math
import numbers
import operator

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl.dtypes import DTYPES, NARROW_FLOATS
from lanewise.primitives import rms_norm
from lanewise.runtime.cache.counters import COUNTS
from support.language import check, ir_of

INTEGERS = [0, 1, -1, 2, -3, 63, 64, 3037000500, 2**53 + 1, 2**63 - 1, -(2**63), 2**63, 2**64 - 1]
FLOATS = [0.0, -0.0, 0.5, -2.0, 3.0, 1e300, 2.0**53, 2.0**63, 2.0**64, math.inf, -math.inf, math.nan]
NUMBERS = [*INTEGERS, *FLOATS, False, True]
BINARY = "add sub mul truediv floordiv mod pow lshift rshift and_ xor lt ge eq ne"


def same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.dtype == expected.dtype
    assert actual.tobytes() == expected.tobytes(), (actual, expected)


def pythons_or_refused(kernel, function, *scalars):
    """A refusal needs a reason: Python's own, or a number near the limits of 64 bits."""
    try:
        huge = function in (operator.pow, operator.lshift) and all(isinstance(each, int) for each in scalars)
        if huge and scalars[1] > 64 and scalars[0] not in ((0, 1, -1) if function is operator.pow else (0,)):
            raise OverflowError
        expected = function(*scalars)
    except (ArithmeticError, ValueError, TypeError) as error:
        expected = error
    try:
        actual = kernel(*scalars).item()
    except lw.Error as refusal:
        large = any(type(each) is int and abs(each) > 2**53 for each in (*scalars, expected))
        changes_type = function is operator.pow and type(expected) is not type(sum(scalars))
        assert large or changes_type or isinstance(refusal, type(expected)), (scalars, expected, refusal)
        return
    assert type(actual) is type(expected), (scalars, actual, expected)
    close = function is operator.pow and isinstance(actual, float) and actual and math.isclose(actual, expected)
    assert repr(actual) == repr(expected) or close, (scalars, actual, expected)


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_operators(name):
    function = getattr(operator, name)
    kernel = lw.kernel(lambda a, b: function(a, b))
    compiled = {}
    for a, b in itertools.product(NUMBERS, repeat=2):
        kinds = tuple((type(each), each in INTEGERS[-2:]) for each in (a, b))
        if (bool, False) in kinds and kinds[0] != kinds[1]:
            continue

        def call(a, b, kinds=kinds):
            if kinds not in compiled:
                compiled[kinds] = kernel.compile(a, b)
            return compiled[kinds](a, b)

        pythons_or_refused(call, function, a, b)


UNARY = {
    "neg": operator.neg,
    "abs": abs,
    "round": round,
    "floor": math.floor,
    "ceil": math.ceil,
    "root": lambda a: (a * 0.0) ** 0.5,
    "above": lambda a: a > 2**53 + 1,
    "below": lambda a: a < 2.0**63,
    "third": lambda a: divmod(a, 3)[1],
}


@pytest.mark.parametrize("name", UNARY)
def test_functions_of_one_scalar(name):
    kernel = lw.kernel(lambda a: UNARY[name](a))
    for a in NUMBERS:
        pythons_or_refused(kernel, UNARY[name], a)


def test_an_overflow_is_refused_before_any_write_and_never_recompiles(target):
    def scale(x, n):
        x += 1
        x *= 10**n

    kernel, x = lw.kernel(scale).options(target=target), np.zeros(3)
    kernel(x, 2)
    traces = COUNTS["traces"]
    kernel(x, 18)
    for n, error in ((19, OverflowError), (20, OverflowError), (-1, ValueError)):
        with pytest.raises(error) as refusal:
            kernel(x, n)
        assert isinstance(refusal.value, lw.Error)
    assert (x == 101e18).all()
    assert COUNTS["traces"] == traces


def test_checks_stand_before_the_loops():
    text = ir_of(lambda x, a, n: x * (a / (n * n)), np.ones(9), 1.0, 2)
    before, loop = text.split("lw.for" if "lw.for" in text else "lw.loop", 1)
    assert before.count("lw.require") == 2
    assert "cmp" not in loop


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: x * (m in {1, 2}),
        lambda x, m: x * {1: 5.0}.get(m, 1.0),
        lambda x, m: x * (m in [1, 2]),
        lambda x, m: x * (x.sum() in {3}),
        lambda x, m: x * sorted([m, 2])[0],
        lambda x, m: x * ~(m > 0),
        lambda x, m: x * round(x.sum()),
    ],
)
def test_what_needs_a_scalars_value_is_refused(function, target):
    with pytest.raises(lw.Error):
        lw.kernel(function).options(target=target)(np.ones(3), 1)


def test_stand_ins_take_numpys_branch():
    def kinds(x, s):
        tested = (np.ndarray, float, int, bool, np.generic, np.float32, numbers.Real, numbers.Integral)
        things = (x, x[...], x.sum(), s, s > 0, s * 2, x.shape[0], x.shape[0] / 2, np.where(s > 0, 1, 2))
        seen.append([[isinstance(thing, kind) for kind in tested] + [np.isscalar(thing)] for thing in things])
        return x

    for s in (1, 1.5, True, np.float32(1), np.float64(1), np.array(2.0)):
        seen = []
        check(kinds, np.ones(3, np.float32), s, dynamic=True)
        assert all(each == seen[0] for each in seen)


def over_lengths(formula, lengths, target=None):
    """The number of traces that giving NumPy's bits for each length took."""

    def function(x, a):
        return formula(x, a.shape[0])

    kernel, x, before = lw.kernel(function).options(target=target), np.float32([1, 3]), COUNTS["traces"]
    for length in lengths:
        a = np.broadcast_to(np.uint8(0), length)
        same_bits(kernel(x, a), function(x, a))
    return COUNTS["traces"] - before


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, n: x / (n * (n * n - 1)),
        lambda x, n: x * round(n / 3),
        lambda x, n: x * (2 if isinstance(n, int) else 3),
    ],
)
def test_the_fourth_length_changes_nothing(formula, target):
    over_lengths(formula, range(3_000_000, 3_000_005), target)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, n: x * ((1 << n) % 1000),
        lambda x, n: x * (3**n % 1000),
        lambda x, n: x * ~(n > 70),
        lambda x, n: x * n ** (72 - n),
        lambda x, n: x.astype(np.float64) * n**-0.3 * np.log(n),
        lambda x, n: x * int(np.log2(n)) * math.ceil(n / 7),
        lambda x, n: x * len(f"{n**4} {(n,)} {n / 7:.2f}" + str(n**5)),
        lambda x, n: x * (n / 2 in {36.5}) + (n in (73, 74)) + max(n, 72.5),
        lambda x, n: x * (hasattr(n, "dtype") + (n / 2).is_integer()),
    ],
)
@pytest.mark.filterwarnings("ignore:Bitwise inversion")
def test_an_extent_stays_static_where_a_formula_could_differ(formula):
    over_lengths(formula, range(69, 75))


def test_ordinary_arithmetic_leaves_an_extent_dynamic():
    assert over_lengths(lambda x, n: x * (1 / n) + n**2 / (n - 1) + abs(9 - n) + (n > 7) * 2, range(2, 12)) == 4


def test_a_dynamic_extent_that_outgrows_64_bits_traces_again():
    over_lengths(lambda x, n: x * (n * n * n) + (n * 2**30) / 7, [5, 6, 7, 8, 9, 3_000_000, 2**41, 10])


def test_an_extent_that_was_asked_to_be_dynamic_is_checked():
    def function(a):
        return a.shape[0] ** 3 // a.shape[0]

    compiled = lw.kernel(function).options(dynamic=True).compile(np.broadcast_to(np.uint8(0), 5))
    assert compiled(np.broadcast_to(np.uint8(0), 2_000_000)) == 4 * 10**12
    for length, error in ((3_000_000, OverflowError), (0, lw.Error)):
        with pytest.raises(error):
            compiled(np.broadcast_to(np.uint8(0), length))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_sentinel_equals_itself_in_a_narrow_float(dtype, target):
    x = np.array([-9999, 1], DTYPES[dtype])
    kernel = lw.kernel(lambda x, s: (x == -9999, x == s)).options(target=target)
    assert [mask.tolist() for mask in kernel(x, -9999)] == [[True, False]] * 2


@pytest.mark.parametrize("dtype", sorted(NARROW_FLOATS))
@pytest.mark.parametrize("scalar", [0.1, 301, 1 + 2**-8 + 2**-40, 1 + 2**-11 + 2**-40, 2**24 + 2**16 + 1])
def test_a_python_scalar_is_rounded_to_a_narrow_float(dtype, scalar):
    def function(x, s):
        filled = np.zeros_like(x)
        filled[0], filled[1] = s, scalar
        return x - s, x - scalar, x >= s, np.where(x < 0, x, s) == x, filled == x, np.full_like(x, s) == scalar

    with np.errstate(all="ignore"):
        x = np.array([scalar, scalar, 1], np.float64).astype(DTYPES[dtype])
        for actual, expected in zip(lw.kernel(function).reference(x, scalar), function(x, scalar)):
            np.testing.assert_array_equal(actual.astype(float), expected.astype(float))


def test_counts_and_the_librarys_constants_are_not_rounded():
    x = np.tile(np.float16([0, 1]), 35_000)
    assert lw.kernel(lambda x: (x.mean(), x.var()))(x) == (0.5, 0.25)

    zeros = np.zeros(4, DTYPES["float8_e4m3fn"])
    assert (rms_norm(zeros, zeros) == 0).all()


def test_an_integer_becomes_a_float32_through_a_python_float():
    x, n = np.ones(1, np.float32), 2**60 + 2**36 + 1
    for result in lw.kernel(lambda x, m: (x * m, x * n))(x, n):
        same_bits(result, x * n)


def test_unary_plus_on_bools_follows_the_installed_numpy(target):
    x, kernel = np.array([True, False]), lw.kernel(lambda x: +x).options(target=target)
    try:
        expected = +x
    except TypeError:
        with pytest.raises(lw.Error):
            kernel(x)
    else:
        same_bits(kernel(x), expected)


@pytest.mark.parametrize(
    ("function", "scalar"),
    [
        (lambda x, s: np.full_like(x, s), 300),
        (lambda x, s: np.add(x, s, dtype=np.uint8), 300),
        (lambda x, s: np.divide(x, s, dtype=np.uint8), 2),
        (lambda x, s: x.padded(s)[-1], 0.5),
        (lambda x, s: x.padded(300.0)[-1], 0),
        (lambda x, s: np.sum(x, out=x), 0),
        (lambda x, s: x.var(dtype=np.int32), 0),
    ],
)
def test_a_value_that_does_not_fit_is_refused(function, scalar):
    with pytest.raises(lw.Error):
        lw.kernel(function)(np.uint8([1, 2]), scalar)


def test_numpys_functions_keep_numpys_rules():
    check(lambda x, s: (*np.divmod(s, 0), np.round(x > 0), (x > 0) ** 2, x == None), np.uint8([1, 2]), 3)  # noqa: E711
    check(lambda x, s: np.copyto(x, s), np.uint8([1, 2]), 3)
    check(lambda x, y: np.sum(x, out=y), np.float32([2**24, 1]), np.zeros(()))
