"""Types and values are NumPy 2's, with the stated refinements."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import lanewise as lw
from lanewise.dsl.dtypes import DTYPES, NARROW_FLOATS, kind
from lanewise.dsl.numpy.ufuncs import UFUNCS
from support.language import WIDE_TYPES, assert_same, check, ir_of, sample

BINARY = [ufunc for ufunc in UFUNCS if ufunc.nin == 2]
UNARY = [ufunc for ufunc in UFUNCS if ufunc.nin == 1]
dtypes = st.sampled_from(list(DTYPES))
scalars = st.one_of(
    st.booleans(),
    st.sampled_from([0, 1, 3, -2, 127, 128, 300, -129, 2**31, 2**63, 2**64 - 1]),
    st.sampled_from([0.5, -1.5, 2.0]),
    dtypes.map(lambda name: DTYPES[name].type(1)),
)


def extremes(dtype):
    if kind(dtype) == "f":
        return np.array([0.0, -0.0, 1, -1, 0.5, -2.5, 3.5, np.inf, -np.inf, np.nan]).astype(DTYPES[dtype])
    if dtype == "bool":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, limits.max, limits.max - 1, limits.min, *([-1, -3] if limits.min else [])], dtype)


def agrees_or_both_refuse(function, *args):
    try:
        with np.errstate(all="ignore"):
            function(*args)
    except (TypeError, OverflowError) as error:
        with pytest.raises(OverflowError if isinstance(error, OverflowError) else TypeError) as refusal:
            lw.kernel(function).reference(*args)
        assert isinstance(refusal.value, lw.Error)
    else:
        check(function, *args)


@pytest.mark.parametrize("ufunc", UNARY, ids=lambda ufunc: ufunc.__name__)
def test_unary_functions_on_every_type(ufunc):
    for dtype in DTYPES:
        x = extremes(dtype)
        agrees_or_both_refuse(lambda x: ufunc(x), x[x != 0] if ufunc is np.reciprocal and kind(dtype) != "f" else x)


@pytest.mark.parametrize("ufunc", BINARY, ids=lambda ufunc: ufunc.__name__)
def test_binary_functions_on_extreme_values(ufunc):
    for dtype in ("bool", "int8", "uint8", "int64", "uint64", "float32", "float64"):
        x = y = extremes(dtype)
        y = y[y >= 0] if ufunc is np.power and kind(dtype) == "i" else y
        agrees_or_both_refuse(lambda x, y: ufunc(x[:, None], y), x, y)


@settings(max_examples=300)
@given(st.sampled_from(BINARY), dtypes, dtypes, hnp.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3))
def test_promotion_and_broadcasting(ufunc, first, second, shapes):
    x, y = sample(shapes.input_shapes[0], first), sample(shapes.input_shapes[1], second, seed=1)
    agrees_or_both_refuse(lambda x, y: ufunc(x, y), x, np.asarray(abs(y)) if ufunc is np.power else y)


@settings(max_examples=300)
@given(
    st.sampled_from(
        [operator.add, operator.sub, operator.mul, operator.truediv, operator.lt, operator.eq, operator.and_]
    ),
    st.sampled_from(WIDE_TYPES),
    scalars,
    st.booleans(),
    st.booleans(),
)
def test_scalars_promote_alike_as_arguments_and_as_literals(function, dtype, scalar, swapped, literal):
    def formula(x, s):
        s = scalar if literal else s
        return function(s, x) if swapped else function(x, s)

    if dtype != "bool" or not isinstance(scalar, int) or scalar < 2**63:
        agrees_or_both_refuse(formula, extremes(dtype), scalar)


@settings(max_examples=60)
@given(dtypes, dtypes)
def test_where_and_clip_promote(first, second):
    x, y = sample(6, first), sample(6, second, seed=1)
    if not NARROW_FLOATS & {first, second} or first == second:
        check(lambda x, y: np.where(x, x, y), x, y)
        check(lambda x, y: np.clip(x, y[0], y[1]), x, y)
    check(lambda x: (np.where(x > 0, x, 0), np.where(x > 0, x, 0.5)), sample(6, first))


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions_take_numpys_types(dtype):
    names = ("sum", "prod", "max", "min", "mean", "any", "all")
    check(lambda x: tuple(getattr(x, name)(axis=1) for name in names), sample((5, 2), dtype))


@pytest.mark.parametrize("source", DTYPES)
def test_astype_between_all_types(source):
    x = abs(sample(9, source))
    targets = [name for name in DTYPES if np.can_cast(x.dtype, DTYPES[name], "unsafe")]
    check(lambda x: tuple(x.astype(DTYPES[name]) for name in targets), x)


def test_integers_wrap_when_narrowed_and_compare_by_value():
    check(lambda x: tuple(x.astype(name) for name in WIDE_TYPES), extremes("int64"))
    check(lambda x, y: (x[:, None] < y, x[:, None] == y, y >= x[:, None]), extremes("int64"), extremes("uint64"))


def test_floats_saturate_into_integers():
    convert = lw.kernel(lambda x: (x.astype(np.uint8), x.astype(np.int32))).reference
    small, large = convert(np.float32([3e9, np.inf, -np.inf, np.nan, -1.9, 2.9]))
    assert small.tolist() == [255, 255, 0, 0, 0, 2]
    assert large.tolist() == [2**31 - 1, 2**31 - 1, -(2**31), 0, -1, 2]


def test_narrow_floats_round_only_when_written_or_converted():
    x = np.array([2048], np.float16)
    assert lw.kernel(lambda x: x + 1 - x).reference(x) == 1
    assert lw.kernel(lambda x: (x + 1).astype(np.float16) - x).reference(x) == 0
    assert lw.kernel(lambda x, s: x * s / s).reference(x, 1e3) == 2048

    def through_an_argument(x, y):
        y[...] = x + 1
        return y - x

    assert lw.kernel(through_an_argument).reference(x, x.copy()) == 0


def test_a_copy_of_equal_types_moves_bits():
    def copy(x, y):
        y[...] = x

    bits = np.arange(2**16, dtype=np.uint16)
    copied = np.zeros_like(bits)
    lw.kernel(copy).reference(bits.view(ml_dtypes.bfloat16), copied.view(ml_dtypes.bfloat16))
    assert (copied == bits).all()
    assert "extf" not in ir_of(copy, bits.view(np.float16), copied.view(np.float16))


def test_arithmetic_on_python_scalars_stays_weak():
    x = sample(4)
    check(lambda x, a, n: x * (a / n + 1) ** 2 - (n // 2) * (n > 1) + abs(-a) + n**-1, x, 0.5, 3)
    check(lambda x, a: x * np.sqrt(a), x, 2.0)
    check(lambda x, flag: x + (flag + flag), x, True)
    check(lambda x, seed: x + (seed - 1), np.uint64([1]), 2**64 - 5)
    check(lambda a, n: (a + n, n * 2, n > 1), 0.5, 3)


def test_an_integer_that_does_not_fit_is_refused_before_any_write():
    @lw.kernel
    def add(x, amount):
        x[...] += amount

    x = np.uint8([1, 2])
    for call in (add, add.reference):
        for amount in (256, -1):
            with pytest.raises(lw.Error, match="`amount` does not fit uint8") as refusal:
                call(x, amount)
            assert isinstance(refusal.value, OverflowError)
    assert x.tolist() == [1, 2]
    add(x, 255)
    assert x.tolist() == [0, 1]


def test_an_axis_must_fit_its_operand_too():
    @lw.kernel
    def ramp(x, start):
        (i,) = x.axes("i")
        return lw.array(x[i] + (i + start), i)

    assert ramp.reference(np.zeros(100, np.int8), 28)[-1] == 127
    with pytest.raises(OverflowError):
        ramp.reference(np.zeros(100, np.int8), 29)
    with pytest.raises(OverflowError, match="reaches 199"):
        lw.kernel(lambda x: lw.array(x[x.axes("i")] + x.axes("i")[0], *x.axes("i"))).reference(np.zeros(200, np.int8))


def test_clip_ignores_limits_beyond_the_type():
    x = extremes("uint8")
    assert_same(lw.kernel(lambda x: np.clip(x, -5, 300)).reference(x), x)
    assert_same(lw.kernel(lambda x, low, high: x.clip(low, high)).reference(x, -5, 300), x)
    check(lambda x: (x.clip(max=3), np.clip(x, 2, None)), x)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 5, -1, 0.5, -0.75])
def test_constant_powers(exponent):
    check(lambda x: x**exponent, extremes("float32"))
    if isinstance(exponent, int) and exponent >= 0:
        check(lambda x: x**exponent, extremes("int16"))


def test_negative_integer_powers_are_refused():
    for call in (lambda x, n: x**-1, lambda x, n: x**n):
        with pytest.raises(ValueError, match="negative integer powers"):
            lw.kernel(call).reference(np.int32([2]), -1)


def test_matmul_types():
    a, b = np.full((2, 300), 255, np.uint8), np.full((300, 2), -128, np.int8)
    assert_same(lw.kernel(lambda a, b: a @ b).reference(a, b), a.astype(np.int32) @ b)
    for dtype in ("bool", "int16", "float16", "bfloat16", "float64"):
        check(lambda a, b: a @ b, sample((2, 3), dtype), sample((3, 4), dtype))


def test_special_functions():
    x = np.linspace(0.1, 3, 7, dtype=np.float32)
    erf, sigmoid, rsqrt = lw.kernel(lambda x: (lw.erf(x), lw.sigmoid(x), x * lw.rsqrt(4.0))).reference(x)
    assert_same(erf, np.float32([math.erf(value) for value in x]))
    assert_same(sigmoid, 1 / (1 + np.exp(-x)))
    assert_same(rsqrt, x / 2)


def test_dtype_is_that_of_a_ufuncs_result():
    x = np.float32([0.5, 2, np.nan, np.inf])
    check(lambda x: (np.less(x, 1, dtype=bool), np.isnan(x, dtype=bool), np.equal(x, 2, dtype=bool)), x)
    check(lambda q: (np.matmul(q, q, dtype=np.int8), np.add(q, 100, dtype=np.int16)), np.full((3, 3), 100, np.int8))


def test_astype_without_a_copy_is_the_array_itself():
    def update(x):
        same, other = x.astype(np.float32, copy=False), x.astype(np.float64, copy=False)
        same += 1
        return other

    check(update, sample(5))


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("ddof", [1, 4, 7.5])
def test_a_variance_is_never_negative(ddof, dynamic):
    check(lambda x: x.var(ddof=ddof), np.float32([1, 2, 4, 8]), dynamic=dynamic)
