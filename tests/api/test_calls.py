"""Calling a kernel. Each call is made twice: Python checks the first and the native dispatcher the second."""

import gc
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw


def twice(function, *args, **kwargs):
    """The result of the second call, which must not have needed Python."""
    function(*args, **kwargs)
    before = lw.cache_info()
    result = function(*args, **kwargs)
    assert lw.cache_info() == before
    return result


@lw.kernel
def add(a, b):
    return a + b


@lw.kernel
def affine(x, scale=2.0, shift=None, *, power=1):
    y = x**power * scale
    return y if shift is None else y + shift


@lw.kernel
def both(a, b):
    return a + b, a - b


@lw.kernel
def axpy(a, x, y):
    y[...] += a * x


X = np.arange(20, dtype=np.float32)


def test_results_are_fresh_aligned_and_writable():
    first, second = twice(add, X, X), add(X, X)
    assert_array_equal(first, 2 * X)
    assert not np.shares_memory(first, second)
    assert first.ctypes.data % 64 == 0 and first.flags.writeable and first.flags.c_contiguous and first.flags.aligned


def test_a_result_takes_the_layout_of_its_first_argument():
    x = np.asfortranarray(X.reshape(4, 5))
    y = twice(add, x, x)
    assert y.flags.f_contiguous
    assert_array_equal(y, 2 * x)


def test_out_is_filled_and_returned():
    out = np.zeros(20, np.float64)
    assert twice(add, X, X, out=out) is out
    assert_array_equal(out, 2 * X)
    assert twice(add, X, X, out=(out,)) is out
    assert twice(add, X, X, out=None).dtype == np.float32


def test_several_results_with_some_given():
    out = np.zeros_like(X)
    total, difference = twice(both, X, X[::-1], out=(None, out))
    assert difference is out
    assert_array_equal([total, difference], [X + X[::-1], X - X[::-1]])
    total, difference = twice(both, X, X[::-1], out=(out, None))
    assert total is out
    assert_array_equal([total, difference], [X + X[::-1], X - X[::-1]])


def test_a_kernel_with_no_result_returns_none():
    y = np.zeros_like(X)
    assert twice(axpy, 1.5, X, y) is None
    assert_array_equal(y, 3 * X)


def test_keywords_defaults_and_none():
    assert_array_equal(twice(affine, X), 2 * X)
    assert_array_equal(twice(affine, X, 3.0, None), 3 * X)
    assert_array_equal(twice(affine, X, 3.0, 1.0), 3 * X + 1)
    assert_array_equal(twice(affine, shift=X, x=X, power=2), 2 * X**2 + X)
    assert_array_equal(twice(affine, power=3, x=X, shift=X), 2 * X**3 + X)
    assert_array_equal(twice(affine, X, scale=4.0), 4 * X)
    assert_array_equal(twice(affine, X, shift=4.0), 2 * X + 4)


def test_any_number_of_arguments():
    total = lw.kernel(lambda *terms, **options: sum(terms) * options["times"])
    for count in (2, 3, 40):
        assert_array_equal(twice(total, *[X] * count, times=2), 2 * count * X)


@pytest.mark.parametrize(
    "values",
    [(0.5, -3e9), (1, -7), (True, False), (np.float32(0.5), np.float32(3)), (np.int8(-1), np.int8(5))],
    ids=lambda values: type(values[0]).__name__,
)
def test_a_scalars_value_causes_no_work(values):
    twice(add, X, values[0])
    before = lw.cache_info()
    assert_array_equal(add(X, values[1]), X + values[1], strict=True)
    assert lw.cache_info() == before


def test_scalars_are_weak_or_strong_as_in_numpy():
    x = np.arange(5, dtype=np.uint8)
    for scalar in (3, 3.0, np.int16(3), np.float64(3), True, np.float16(3)):
        assert_array_equal(twice(add, x, scalar), x + scalar, strict=True)
    assert twice(add, X, ml_dtypes.bfloat16(1.5))[1] == 2.5


@pytest.mark.parametrize("value", [256, -1, 2**63, 2**70])
def test_an_integer_that_does_not_fit_is_refused(value):
    x, out = np.arange(5, dtype=np.uint8), np.zeros(5, np.uint8)
    twice(add, x, 0, out=out)
    with pytest.raises(OverflowError) as caught:
        add(x, value, out=out)
    assert isinstance(caught.value, lw.Error)
    assert_array_equal(out, x)


def test_the_largest_unsigned_integers():
    x = np.zeros(3, np.uint64)
    for value in (1, 2**64 - 1, 2**63, 2):
        assert_array_equal(add(x, value), x + value)


def test_compile_time_values_that_compare_equal_are_told_apart():
    shifted = lw.kernel(lambda x, *, by: x * by[0])
    x = np.arange(1, 4, dtype=np.int8)
    for _ in range(2):
        for value in (1, 1.0, True, 0.0, -0.0, np.float32(1), 300.5):
            assert shifted(x, by=(value,)).tobytes() == (x * value).tobytes()


def test_compile_time_values_are_compared_by_content():
    pick = lw.kernel(lambda x, *, op, axes: getattr(x, op)(tuple(axes)))
    x, axes = X.reshape(4, 5), [0]
    twice(pick, x, op="sum", axes=axes)
    before = lw.cache_info()
    pick(x, op="".join("sum"), axes=[0])
    assert lw.cache_info() == before
    axes[0] = 1
    assert_array_equal(pick(x, op="sum", axes=axes), x.sum(1))
    assert_array_equal(pick(x, op="max", axes=axes), x.max(1))


def test_a_mutable_compile_time_value_is_read_each_time():
    scale, settings = lw.kernel(lambda x, *, settings: x * settings["by"]), {}
    for settings["by"] in (2, 2, 3):
        assert_array_equal(scale(X, settings=settings), X * settings["by"])


def test_a_rebound_closure_variable_traces_again():
    def helper(x):
        return x * factor

    scale = lw.kernel(lambda x: helper(x))
    for factor in (2, 3, 2):
        assert_array_equal(twice(scale, X), X * factor)


def test_a_failed_check_leaves_the_output_alone():
    @lw.kernel
    def root(x, by):
        lw.require(by > 0, "by must be positive")
        return x / by

    out = np.zeros_like(X)
    twice(root, X, 1.0, out=out)
    for options in ({"out": out}, {}, {}):
        with pytest.raises(ValueError, match="by must be positive"):
            root(X, -1.0, **options)
    assert_array_equal(out, X)


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "text"),
    [
        ((X,), {}, TypeError, "missing.*'b'"),
        ((X, X, X), {}, TypeError, "too many"),
        ((X, X), {"c": 1}, TypeError, "'c'"),
        ((X, [1.0]), {}, TypeError, "'b' is a list"),
        ((X, "1"), {}, TypeError, "'b' is a str"),
        ((X, 1j), {}, TypeError, "'b' is a complex"),
        ((X, X.astype(complex)), {}, TypeError, "'b'.*complex128"),
        ((X, X.astype(object)), {}, TypeError, "'b'.*object"),
        ((X, X[:7]), {}, ValueError, "7"),
        ((X, lw.spec(20, np.float32)), {}, TypeError, "only in compile"),
        ((X, X), {"out": [X]}, TypeError, "`out` is a list of 1"),
        ((X, X), {"out": 1.0}, TypeError, "out must be an array"),
        ((X, X), {"out": ()}, ValueError, "out"),
        ((X, X), {"out": np.zeros(21, np.float32)}, ValueError, "out"),
        ((X, X), {"out": np.zeros(20, np.int32)}, TypeError, "int32"),
        ((X, X), {"out": lw.constant(X)}, ValueError, "constant"),
    ],
)
def test_bad_arguments_are_named(args, kwargs, error, text):
    twice(add, X, X)
    with pytest.raises(error, match=text) as caught:
        add(*args, **kwargs)
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize(
    "options",
    [{"target": "avx513"}, {"target": 2}, {"threads": 0}, {"threads": 1.5}, {"dynamic": 1}, {"schedule": [1]}],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(lw.Error):
        add.options(**options)


@pytest.mark.parametrize("function", [3, lambda x, out: x])
def test_what_cannot_be_a_kernel(function):
    with pytest.raises(lw.Error):
        lw.kernel(function)


def test_options_accumulate_and_leave_the_original_alone():
    portable = add.options(target="portable").options(threads=1)
    assert "target='portable' threads=1" in repr(portable)
    assert "target" not in repr(portable.options(target=None)) + repr(add)


def test_the_target_comes_from_the_environment(monkeypatch):
    monkeypatch.setenv("LANEWISE_TARGET", "sse4.1")
    assert add.compile(X, X).target.name == "sse4.1"


def test_reference_takes_what_the_call_takes():
    out = np.zeros_like(X)
    assert affine.reference(X, shift=1.0, power=2, out=out) is out
    assert_allclose(out, 2 * X**2 + 1)


def test_a_kernel_of_constants_is_still_inlined_after_a_real_call():
    weights = lw.constant(X)
    twice(add, weights, 1.0)
    assert_array_equal(lw.kernel(lambda x: x * add(weights, 1.0))(X), X * (X + 1))


def test_calls_leak_no_references():
    blocked, out = lw.blocked(X.reshape(1, 5, 2, 2), "nChw8c"), np.zeros_like(X)
    watched = [X, out, blocked, blocked.data, blocked._layout, X.dtype, np.dtype(np.uint8)]

    def call():
        both(X, X, out=(out, None))
        result = add(blocked, blocked)
        return weakref.ref(result.data.base)

    call()
    gc.collect()
    counts = list(map(sys.getrefcount, watched))
    assert not any(call()() for _ in range(100))
    assert list(map(sys.getrefcount, watched)) == counts
