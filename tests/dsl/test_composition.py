"""Kernels inside kernels, checks, and what a kernel captures."""

import functools
import types

import numpy as np
import pytest

import lanewise as lw
from support.language import assert_same, check, ir_of, sample

FACTOR = 2


@lw.kernel
def row_sums(x, weight=1.0, *, power=1):
    i, j = x.axes("i j")
    return lw.array((x[i, j] ** power).sum(j) * weight, i)


def test_each_inlined_call_has_fresh_axes():
    def both(x, w):
        return row_sums(x, w, power=2)[:, None] + row_sums(x=x.T)

    check(both, sample((3, 5)), 0.5, expected=lambda x, w: (x * x).sum(1, keepdims=True) * w + x.sum(0))


def test_an_inlined_kernel_fuses_with_its_caller():
    text = ir_of(lambda x: np.maximum(row_sums(x + 1), 0), sample((3, 5)))
    assert (text.count("lw.loop"), text.count("lw.alloc")) == (1, 0)


def test_an_inlined_kernel_takes_out_and_returns_no_view():
    same = lw.kernel(lambda x: x)

    def outer(x, y):
        kept = same(x)
        x += 1
        row_sums(x, out=y[0])
        return kept

    def expected(x, y):
        kept = x.copy()
        x += 1
        y[0] = x.sum(1)
        return kept

    check(outer, sample((3, 5)), sample((2, 3)), expected=expected)


def test_none_is_compile_time():
    def shifted(x, bias=None):
        return x if bias is None else x + bias

    check(shifted, sample(3))
    check(shifted, sample(3), sample(3))


@pytest.mark.parametrize("limit", [lambda value: value, np.float32, np.array], ids=["python", "numpy", "0-d"])
def test_require_runs_before_any_write(limit):
    @lw.kernel
    def bounded(x, high):
        x[...] = 0
        lw.require((high > 0) & np.isfinite(high), "high must be positive")

    x = np.ones(3)
    with pytest.raises(ValueError, match="high must be positive"):
        bounded(x, limit(-1.0))
    assert x.all()
    assert bounded(x, limit(1.0)) is None
    assert not x.any()


def test_captured_constants():
    weights, x = sample((5, 2)), sample((3, 5))
    w = lw.constant(weights)

    def named(x):
        (i, k), (_, j) = x.axes("i k"), w.axes("k j")
        return lw.array((x[i, k] * w[k, j]).sum(k), i, j), x @ w + np.exp(w.T).sum(1), row_sums(w * 2)

    expected = x @ weights, x @ weights + np.exp(weights).sum(0), 2 * weights.sum(1)
    assert_same(lw.kernel(named)(x), expected)
    assert_same(np.sum(w * 2, axis=0), 2 * weights.sum(0))


def factor():
    return FACTOR


class Settings:
    def scaled(self, x):
        return x * factor()


helpers = types.ModuleType("helpers")
helpers.factor = factor
settings = Settings()
inner = lw.kernel(lambda x: x * FACTOR)
partial = functools.partial(Settings.scaled, None)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * FACTOR,
        lambda x: x * factor(),
        lambda x: x * helpers.factor(),
        lambda x: settings.scaled(x),
        lambda x: Settings().scaled(x),
        lambda x: inner(x),
        lambda x: partial(x),
        lambda x: sum(x * FACTOR for _ in range(1)),
    ],
)
def test_rebinding_a_global_traces_again(function, monkeypatch):
    kernel, x = lw.kernel(function), np.ones(1)
    assert [kernel(x), kernel(x)] == [2, 2]
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert kernel(x) == 3


def test_rebinding_a_closure_variable_traces_again():
    offset = 1
    kernel = lw.kernel(lambda x: x + offset)
    assert kernel(np.zeros(1)) == 1
    offset = 5
    assert kernel(np.zeros(1)) == 5
