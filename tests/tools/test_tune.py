"""The clock is replaced by a rule on the schedule, so that no test depends on a timing."""

import io
import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.passes.schedule.steps import PLACEMENTS
from lanewise.primitives import lrn
from lanewise.schedule import unroll, vectorize
from lanewise.tuning import search
from lanewise.tuning.neighbours import Space
from lanewise.tuning.sandbox import Sandbox

pytestmark = pytest.mark.usefixtures("cache_dir")


@lw.kernel
def axpy(a, x, y):
    (i,) = x.axes("i")
    y[i] += a * x[i]


@lw.kernel
def product(a, b):
    i, k = a.axes("i k")
    k, j = b.axes("k j")
    return lw.array((a[i, k] * b[k, j]).sum(k), i, j)


@pytest.fixture
def clock(monkeypatch):
    """`rule(schedule)` is a call's time. Each candidate takes one second of the budget, and is noted in `timed`."""
    state = SimpleNamespace(rule=lambda schedule: 1.0, timed=[])

    def stopwatch(sandbox, compiled):
        state.timed.append(compiled.schedule)
        return SimpleNamespace(round=lambda: state.rule(compiled.schedule), round_seconds=1e-9)

    monkeypatch.setattr(Sandbox, "stopwatch", stopwatch)
    monkeypatch.setattr(search, "time", SimpleNamespace(perf_counter=lambda: len(state.timed)))
    return state


@pytest.fixture
def args(rng):
    return 0.5, *rng.standard_normal((2, 1000), np.float32)


def copies(schedule):
    return next((step.arguments[1] for step in schedule if step.kind == "unroll"), 1)


def test_it_climbs_to_the_fastest_and_remembers_it(clock, args):
    clock.rule = lambda schedule: 1 + abs(np.log2(copies(schedule) / 32))
    schedule = axpy.tune(*args, seconds=25).compile(*args).schedule
    assert copies(schedule) == 32 and len(clock.timed) == len(set(clock.timed)) <= 25

    clock.timed.clear()
    assert lw.kernel(axpy.function).tune(*args, seconds=25).compile(*args).schedule == schedule
    assert not clock.timed
    assert copies(axpy.tune(*args, seconds=26).compile(*args).schedule) == 32
    assert clock.timed[1] == schedule


def test_the_choice_belongs_to_one_cpu_thread_count_and_shape(clock, args, monkeypatch):
    def searches(kernel, *arguments):
        clock.timed.clear()
        kernel.tune(*arguments, seconds=0)
        return bool(clock.timed)

    assert searches(axpy, *args) and not searches(axpy, 2.0, *args[1:])
    assert searches(axpy, 0.5, args[1][:9], args[2][:9])
    assert searches(axpy.options(threads=77), *args)
    monkeypatch.setattr(search.llvm, "get_host_cpu_name", lambda: "another")
    assert searches(axpy, *args)


def test_it_keeps_the_automatic_schedule_unless_another_is_faster(clock, args):
    automatic = axpy.compile(*args).schedule
    clock.rule = lambda schedule: 1.0 if schedule == automatic else 0.99
    assert axpy.options(schedule=[]).tune(*args, seconds=5)._options.schedule is None


def test_a_lucky_winner_loses_the_last_race(clock, args):
    automatic, rounds = axpy.compile(*args).schedule, itertools.count()
    clock.rule = lambda schedule: 1.0 if schedule == automatic else 0.5 if next(rounds) < 14 else 1.5
    assert axpy.tune(*args, seconds=2)._options.schedule is None
    assert next(rounds) > 20


def test_a_given_schedule_takes_part(clock, args):
    given = [vectorize("i", 2), unroll("i", 11)]
    clock.rule = lambda schedule: 0.5 if schedule == given else 1.0
    tuned = axpy.options(schedule=given, threads=1).tune(*args, seconds=4)
    assert tuned._options.schedule == given and tuned._options.threads == 1


def test_a_candidate_with_another_result_never_wins(clock, args, monkeypatch):
    automatic, honest, checked = axpy.compile(*args).schedule, Sandbox.bound, []
    clock.rule = lambda schedule: 1.0 if schedule == automatic else 0.1
    monkeypatch.setattr(search, "time", SimpleNamespace(perf_counter=lambda: len(checked)))

    def bound(sandbox, compiled):
        checked.append(compiled)
        return honest(sandbox, compiled) if compiled.schedule == automatic else lambda: None

    monkeypatch.setattr(Sandbox, "bound", bound)
    assert axpy.tune(*args, seconds=4)._options.schedule is None and len(checked) == 4


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_the_check_sees_wrong_and_unwritten_elements(dtype, rng):
    x = rng.integers(1, 99, (5, 7)).astype(dtype)
    kernel = lw.kernel(lambda x: x * 2)
    sandbox = Sandbox(kernel.compile(x), (x,), {})
    assert sandbox.agrees(kernel.options(schedule=[]).compile(x))
    assert not sandbox.agrees(lambda x, out: None)
    assert not sandbox.agrees(lambda x, out: np.add(x * 2, np.eye(5, 7, 6, dtype), out=out))


def test_the_users_arrays_are_only_read(rng):
    memory = rng.standard_normal(3001, np.float32)
    blocked, out = (lw.blocked(rng.random((1, 20, 3, 3), np.float32), "nChw16c") for _ in range(2))
    before = [array.copy() for array in (memory, blocked.data, out.data)]
    x, y = memory[:-3:3], memory[:2:-3]  # They overlap, and one runs backwards.
    tuned = axpy.tune(0.5, x, y=y, seconds=0.3)
    lrn.tune(blocked, size=3, out=out, seconds=0.1)
    for array, original in zip((memory, blocked.data, out.data), before):
        np.testing.assert_array_equal(array, original)
    expected = y + 0.5 * x.astype(np.float64)
    tuned(0.5, x, y)
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_every_kind_of_step_is_varied_and_the_results_are_right(rng):
    a, b = rng.integers(-9, 9, (40, 33)).astype(np.float32), rng.integers(-9, 9, (33, 70)).astype(np.float32)
    compiled = product.options(schedule=[vectorize("j", 4), unroll("i", 2)]).compile(a, b)
    space = Space(compiled.build.module("schedule"), (), threads=2)
    assert space.schedule(space.start) == compiled.schedule
    kinds = set()
    for plans in itertools.islice(space.neighbours(space.start), 14):
        schedule = space.schedule(plans)
        kinds |= {step.kind for step in set(schedule) - set(compiled.schedule)}
        np.testing.assert_array_equal(product.options(schedule=schedule)(a, b), a @ b)
    assert kinds == set(lw.schedule.__all__) - {"Schedule", "Step", *PLACEMENTS}


def test_illegal_candidates_are_skipped(clock, rng, caplog):
    x = rng.random((1, 20, 3, 3), np.float32)
    with caplog.at_level("DEBUG", "lanewise.tune"):
        tuned = lrn.tune(x, size=3, seconds=8)
    assert "refused: lrn cannot follow" in caplog.text
    np.testing.assert_allclose(tuned(x, size=3), lrn.reference(x, size=3), rtol=1e-5)


@pytest.mark.parametrize("shape", [(), (0, 4), (1,)])
def test_there_may_be_nothing_to_search(shape):
    x = np.ones(shape, np.float32)
    np.testing.assert_array_equal(lw.kernel(lambda x: x + 1).tune(x, seconds=0.1)(x), x + 1)


@pytest.mark.parametrize("terminal", [False, True])
def test_only_a_terminal_gets_a_progress_bar(clock, args, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    axpy.tune(*args, seconds=3)
    assert "Tuning axpy" in stream.getvalue() if terminal else stream.getvalue() == ""


def test_refusals(args):
    for seconds, error in [(-1, ValueError), (np.nan, ValueError), (np.inf, ValueError), ("3", TypeError)]:
        with pytest.raises(error, match="seconds must be"):
            axpy.tune(*args, seconds=seconds)
    with pytest.raises(lw.Error, match="CPU targets"):
        axpy.options(target="opencl").tune(*args)
    with pytest.raises(lw.Error, match=r"lw\.spec"):
        axpy.tune(0.5, lw.spec([1000], np.float32), args[2])
    with pytest.raises(lw.Error, match="read-only"):
        axpy.tune(0.5, args[1], np.broadcast_to(args[2], 1000))
    with pytest.raises(lw.Error, match="cannot follow"):
        axpy.options(schedule=[vectorize("q", 4)]).tune(*args)
