"""Reads see the writes before them and none after, however the statements are joined and the arguments overlap."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives
from lanewise.runtime.cache.counters import COUNTS
from support.guard_pages import guarded
from support.guarded_scratch import guarded_scratch
from support.language import ir_of


def assert_like_numpy(kernel, function, memory, views):
    """The second call takes the native entry point."""
    expected_memory = memory.copy()
    expected = function(*views(expected_memory))
    for _ in range(2):
        given = guarded(memory)
        np.testing.assert_equal(kernel(*views(given)), expected)
        np.testing.assert_array_equal(given, expected_memory)


def keeps_the_old(x, y):
    v = x * 2
    x[...] = v
    old = y.copy()
    y[...] = v
    return old


def test_a_write_does_not_join_another_ahead_of_a_read(target):
    kernel, memory = lw.kernel(keeps_the_old).options(target=target), np.float32([[1] * 19, [0] * 19])
    assert_like_numpy(kernel, keeps_the_old, memory, tuple)
    assert_like_numpy(kernel.reference, keeps_the_old, memory, tuple)


def reads_again(x, y):
    x += y
    return y * 2


def returns_the_same_expression(x, y):
    x[...] = y * 2
    return y * 2


def sums_before_and_after(x, y):
    before = (y * y).sum()
    x[0] = before
    return before + y.sum()


def updates_elements(x, y):
    x[0] = y[0] + y[1]
    x[1] = y[0] + y[1]
    return y[0] + y[1]


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (reads_again, 4),
        (reads_again, 1000),
        (returns_the_same_expression, 1000),
        (sums_before_and_after, 100),
        (updates_elements, 4),
    ],
)
def test_a_write_shows_through_another_argument(target, function, size):
    kernel, memory = lw.kernel(function).options(target=target), np.arange(1, size + 2, dtype=np.float32)
    assert_like_numpy(kernel, function, memory, lambda a: (a[:-1], a[:-1]))
    assert_like_numpy(kernel, function, memory, lambda a: (a, a[:-1]) if size == 100 else (a[1:], a[:-1]))


def test_overlapping_booleans_are_read_before_they_are_written(target, rng):
    def toggle(x, y):
        x ^= y

    kernel = lw.kernel(toggle).options(target=target)
    assert_like_numpy(kernel, toggle, rng.random(300) < 0.5, lambda a: (a[1:], a[:-1]))


def test_a_returned_prefix_is_no_home_for_the_whole_value(target):
    def prefix(x):
        e = np.sqrt(x)
        return e[:3], e + e[::-1]

    with guarded_scratch():
        kernel = lw.kernel(prefix).options(target=target)
        assert_like_numpy(kernel, prefix, np.arange(100, dtype=np.float32), lambda a: (a,))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 + 1,
        lambda x: x - x.sum(0)[:, None],
        lambda x: primitives.softmax(x),
        lambda x: primitives.layer_norm(x, np.ones_like(x[0]), np.zeros_like(x[0])),
    ],
)
def test_an_output_that_is_the_input_needs_no_second_program(function, dynamic, rng):
    kernel, x = lw.kernel(function).options(dynamic=dynamic), rng.random((67, 67), np.float32)
    expected = np.empty_like(x)
    kernel(x, out=expected)
    traces = COUNTS["traces"]
    np.testing.assert_array_equal(kernel(x, out=x), expected)
    assert COUNTS["traces"] == traces


def one_against_some(x):
    e = np.exp(x)
    return e[:3] - e[0]


def overlapping_sums(x):
    s = x.reshape(100, 10).sum(1)
    return s[:9] - s[0]


def windows(x):
    e, i, r = np.exp(x), lw.axis("i", 5), lw.axis("r", 3)
    return lw.array(e[i + r].max(r), i)


def halves(x):
    e = np.exp(x)
    return e[:500] * e[500:]


def evens_and_odds(x):
    e = np.exp(x)
    return e[::2] * e[1::2]


@pytest.mark.parametrize("function", [one_against_some, overlapping_sums])
def test_a_rounded_value_equals_itself(target, function, rng):
    kernel = lw.kernel(function).options(target=target)
    assert not any(kernel(rng.standard_normal(1000, np.float32))[0] for _ in range(20))


@pytest.mark.parametrize(
    ("function", "is_stored"),
    [(one_against_some, True), (overlapping_sums, True), (windows, True), (halves, False), (evens_and_odds, False)],
)
def test_a_rounded_value_is_stored_unless_its_uses_are_disjoint(function, is_stored):
    text = ir_of(function, np.zeros(1000, np.float32))
    assert ("lw.alloc" in text) == is_stored
    assert text.count("math.exp") + text.count("lw.reduce addf") == (1 if is_stored else 2)
