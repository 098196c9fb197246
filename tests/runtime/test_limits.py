"""Below the limits, compiling takes work in proportion to the kernel. Work is counted in function calls, not timed."""

import cProfile
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl import limits
from lanewise.dsl.captures import watch

X = lw.spec((64, 1000), np.float32)


def operations(count):
    def chain(x, _):
        for step in range(5 * count):
            x = np.maximum(x * (1 + step / 1024) + 0.5, x)
        return x

    return chain


def reductions(count):
    def rescale(x, _):
        for step in range(count):
            x = x / (x * x + step).sum(1, keepdims=True)
        return x

    return rescale


def statements(count):
    def update(x, y):
        for step in range(count):
            y[...] += x[::-1] * (y * (step + 1.5)).max(0)

    return update


def calls_made_by(function, *args):
    profile = cProfile.Profile()
    profile.runcall(function, *args)
    return sum(entry.callcount for entry in profile.getstats())


def calls_to_compile(function):
    return calls_made_by(lw.kernel(function).compile, X, X)


@pytest.mark.parametrize("kernel_of", [operations, reductions, statements])
def test_ten_times_the_kernel_is_about_ten_times_the_work(kernel_of, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "0")
    lw.kernel(kernel_of(1)).compile(X, X)  # Imports the compiler.
    assert calls_to_compile(kernel_of(30)) < 15 * calls_to_compile(kernel_of(3))


def descent(count):
    def step(*arrays):
        for p, g in zip(arrays[:count], arrays[count:]):
            p -= 0.1 * g

    return step, [np.ones(8, np.float32) for _ in range(2 * count)]


def recurrence(count, row=(8,)):
    def scan(x, y):
        for t in range(1, count + 1):
            y[t] = y[t - 1] * 0.9 + x[t]

    return scan, [np.ones((count + 1, *row), np.float32) for _ in range(2)]


def scalar_recurrence(count):
    return recurrence(count, row=())


@pytest.mark.parametrize(
    ("call_of", "count"),
    [
        (descent, 12),
        (recurrence, 20),
        pytest.param(descent, 40, marks=pytest.mark.heavy),
        pytest.param(recurrence, 90, marks=pytest.mark.heavy),
        pytest.param(scalar_recurrence, 90, marks=pytest.mark.heavy),
    ],
)
def test_ten_times_the_updates_are_about_ten_times_the_first_call(call_of, count, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "0")
    _, few, many = (calls_made_by(lw.kernel(f), *arrays) for f, arrays in map(call_of, (2, count, 10 * count)))
    assert many < 12 * few


def test_the_highest_rank_runs_and_the_next_is_refused(rng):
    negate, x = lw.kernel(lambda x: -x.T), rng.random((2,) * limits.RANK)
    for _ in range(2):
        np.testing.assert_array_equal(negate(x), -x.T)
    with pytest.raises(lw.Error, match=f"at most {limits.RANK} dimensions"):
        negate(x[None])


def test_too_much_unrolling_is_refused():
    @lw.kernel
    def double(x):
        (i,) = x.axes("i")
        return lw.array(x[i] * 2, i)

    with pytest.raises(lw.Error, match="unroll"):
        double.options(schedule=[lw.schedule.unroll("i", 2**24)]).compile(lw.spec(2**30, np.float32))


def test_more_arguments_than_the_dispatcher_holds_are_checked_in_python():
    total = lw.kernel(lambda *terms: sum(terms))
    for _ in range(2):
        assert total(np.ones(1), *[1.0] * 400) == 401


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the hook stays on where switching it costs more")
def test_the_trace_hook_is_spared_the_tracers_own_calls(monkeypatch):
    def chain(x):
        for _ in range(200):
            x = np.maximum(x + 1, x)
        raise StopIteration

    events, on_call = [], watch._Watcher._on_call
    monkeypatch.setattr(watch._Watcher, "_on_call", lambda *event: events.append(None) or on_call(*event))
    with pytest.raises(StopIteration):
        lw.kernel(chain).compile(X)
    assert 400 < len(events) < 10 * 400
