"""A call gives what the function would give on NumPy now, whatever state it reads."""

import collections
import cProfile
import dataclasses
import enum
import functools
import gc
import logging
import os
import pickle
import random
import sys
import threading
import time
import types
import weakref

import numpy as np
import pytest

import lanewise as lw
from fuzz import histories
from lanewise.dsl.captures.watch import watched_call
from lanewise.runtime.native import cpython_layout

X = np.arange(1, 6, dtype=np.float32)
UNGUARDED = ("layer.computed", "globals()['number']")


@dataclasses.dataclass(frozen=True)
class Frozen:
    scale: float


@dataclasses.dataclass(frozen=True, slots=True)
class FrozenSlots:
    scale: float


Named = collections.namedtuple("Named", "scale")


class Mode(enum.Enum):
    ONE = 1
    TWO = 2


class Layer:
    def __init__(self, scale):
        self.scale, self.name = scale, "layer"

    def forward(self, x):
        return x * self.scale

    __call__ = forward

    @property
    def computed(self):
        return self.scale


class Dynamic:
    def __getattr__(self, name):
        return 2.0


def counts(run):
    """The traces, compiles or loads, and calls left to Python that running it takes."""
    before = lw.cache_info()
    run()
    after = lw.cache_info()
    loads = after.compiles + after.disk_hits - before.compiles - before.disk_hits
    return after.traces - before.traces, loads, (after.python_calls - before.python_calls) * cpython_layout.readable()


def agree(kernel, *args, **kwargs):
    np.testing.assert_array_equal(kernel(*args, **kwargs), kernel.function(*args, **kwargs), strict=True)


@pytest.mark.parametrize("reads, writes", histories.STATE[:-3], ids=lambda texts: texts[0])
def test_guards_hold_until_the_value_changes(reads, writes):
    """Every spelling with every change, in Python and in the dispatcher. The programs are all one, to compile once."""
    for read in reads:
        for write in writes:
            scope = {"__name__": __name__, "seen": []}
            exec(
                f"{histories.PRELUDE}\ndef get(): return {read}\ndef f(x): seen.append(float(get())); return -x", scope
            )
            kernel = lw.kernel(scope["f"])
            _, captures = watched_call(scope["get"], (), {})
            assert bool(captures.unguarded) == (read in UNGUARDED), (read, captures.unguarded)
            kernel(X)
            scope["unread"] = 5
            if read not in UNGUARDED:
                assert counts(functools.partial(kernel, X)) == (0, 0, 0), read
            exec(write.format(v=2.0), scope)
            kernel(X)
            assert scope["seen"][-1] == scope["get"](), (read, write)


def test_attributes_items_and_arrays_are_followed(target):
    cfg, layer, table, zero_d = types.SimpleNamespace(eps=1), Layer(1), [1], np.array(1, np.float32)
    functions = [lambda x: x * cfg.eps, layer.forward, layer, lambda x: x * table[0], lambda x: x * zero_d]
    inner = lw.kernel(layer.forward)
    kernels = [lw.kernel(each).options(target=target) for each in (*functions, lambda x: inner(x))]
    for value in (1, 5):
        cfg.eps = layer.scale = table[0] = zero_d[...] = value
        for kernel in kernels:
            np.testing.assert_array_equal(kernel(X), X * value)
            assert counts(functools.partial(kernel, X)) == (0, 0, 0)


def test_what_was_not_read_and_equal_values_cause_no_trace():
    layers, table, cfg = [Layer(1.5), Layer(2.5)], [0.5, 1], {"eps": 1000, "pair": (1.5, "a"), "mode": Mode.ONE}

    @lw.kernel
    def f(x):
        for layer in layers:
            x = layer(x)
        return x * table[0] + cfg["eps"] + cfg["pair"][0] + (cfg["mode"].value if cfg["mode"] is Mode.ONE else 0)

    agree(f, X)
    layers[0].name, table[1], cfg["other"] = "renamed", 2, 3
    layers[1].scale, cfg["eps"], cfg["pair"] = float("2.5"), int("1000"), (float("1.5"), "a")
    assert counts(lambda: agree(f, X)) == (0, 0, 0)
    cfg["mode"] = Mode.TWO
    agree(f, X)


def test_a_compile_time_object_is_followed(target):
    default, given = Layer(1.0), Layer(1.0)
    f = lw.kernel(lambda x, *, o=default: x * o.scale).options(target=target)
    for default.scale, given.scale in ((1.0, 1.0), (5.0, 1.0), (1.0, 5.0)):
        agree(f, X), agree(f, X, o=given)
        assert counts(lambda: (f(X), f(X, o=given))) == (0, 0, 0)


def test_a_kernels_own_defaults_are_followed():
    f = lw.kernel(lambda x, a=1.0, *, b=1.0: x * a + b)
    for a, b in ((1.0, 1.0), (5.0, 1.0), (5.0, 3.0)):
        f.function.__defaults__, f.function.__kwdefaults__["b"] = (a,), b
        agree(f, X)
        assert counts(lambda: f(X)) == (0, 0, 0)


def test_a_default_that_is_changed_in_place_is_followed():
    default = [1.0]
    f = lw.kernel(lambda x, *, table=default: x * table[0])
    for default[0] in (1.0, 1.0, 5.0):
        agree(f, X)


@pytest.mark.parametrize("record", [Frozen, FrozenSlots, Named])
def test_records_count_by_the_types_and_bits_of_their_fields(record, target):
    f, x = lw.kernel(lambda x, *, cfg: x * cfg.scale).options(target=target), np.uint8([100, 200])
    for scale in (2, 2.0):
        agree(f, x, cfg=record(scale))
    fresh = record(float("2"))
    assert counts(lambda: (agree(f, x, cfg=fresh), agree(f, x, cfg=record(2)))) == (0, 0, 0)


def test_a_random_number_is_drawn_in_each_call(target):
    f = lw.kernel(lambda x: x + np.random.normal()).options(target=target)
    np.random.seed(0)
    found = [f(X) for _ in range(2)]
    np.random.seed(0)
    np.testing.assert_array_equal(found, [f.function(X) for _ in range(2)])


LAYER, DYNAMIC, COUNTER, LARGE, LONG = Layer(2.0), Dynamic(), iter(range(99)), np.ones(10**5), [1] * 10**4


@pytest.mark.parametrize(
    "function, cause",
    [
        (lambda x: x * LAYER.computed, "property `Layer.computed`"),
        (lambda x: x * DYNAMIC.scale, "__getattr__"),
        (lambda x: x * (next(COUNTER) >= 0), "range_iterator"),
        (lambda x: x * (random.random() < 2), "Random"),
        (lambda x: x * (time.time() > 0), "time.time"),
        (lambda x: x * len(os.environ.get("LANEWISE_ABSENT", "a")), "os._Environ"),
        (lambda x: x * os.path.exists(__file__), "exists"),
        (lambda x: x * float(LARGE.max()), "65,536 bytes"),
        (lambda x: x * np.fromfile(__file__, np.uint8, 1)[0], "fromfile"),
        (lambda x: x * max(LONG), "4,096 items"),
    ],
)
def test_what_cannot_be_guarded_is_traced_again_and_explained(function, cause):
    f = lw.kernel(function)
    agree(f, X)
    assert counts(lambda: agree(f, X))[:2] == (1, 0)
    report = " ".join(f.compile(X).explain().split())
    assert cause in report.partition("traces again on each call")[2].partition("no guard")[0]
    assert f"test_captures.py:{function.__code__.co_firstlineno}" in report


def test_logs_and_counters_cause_no_trace_unless_they_are_read():
    log, tally, count, logger = [], {"n": 0}, 0, logging.getLogger(__name__)

    def f(x):
        nonlocal count
        count += 1
        tally["n"] += 1
        log.append(x.shape)
        logger.debug("tracing")
        return x + 1

    kernel = lw.kernel(f)
    kernel(X), kernel(X[1:]), kernel(X), kernel(X[1:])
    assert len(log) == tally["n"] == count == 2
    for read in (lambda: count, lambda: len(log), lambda: sum(tally.values())):
        reader = lw.kernel(lambda x: f(x) * read())  # noqa: B023
        for _ in range(2):
            before = count
            np.testing.assert_array_equal(reader(X), (X + 1) * (before + 1))


def test_settings_that_flip_are_compiled_once():
    layer, holder = Layer(1.25), [Layer(1.75)]
    f, g = lw.kernel(layer.forward), lw.kernel(lambda x: x - holder[0].scale)

    def flip():
        for layer.scale in (1.25, 1.75):
            holder[0] = Layer(layer.scale)
            agree(f, X), agree(g, X)
            gc.collect(0)

    flip()
    assert counts(flip)[:2] == (2, 0)


def test_a_replaced_object_is_released():
    holder = [Layer(1.0)]
    f, old = lw.kernel(lambda x: x * holder[0].scale), weakref.ref(holder[0])
    f(X)
    holder[0] = Layer(1.0)
    f(X)
    gc.collect()
    assert old() is None


@pytest.mark.parametrize("name", ["scale", "computed"])
def test_overlapping_calls_follow_captures(name):
    layer = Layer(1.0)

    @lw.kernel
    def f(x, y):
        x += getattr(layer, name)
        return y * 2

    for layer.scale in (1.0, 5.0):
        ours, theirs = X.copy(), X.copy()
        np.testing.assert_array_equal(f(ours[1:], ours[:-1]), f.function(theirs[1:], theirs[:-1]))


def scaled(x, *, o):
    return x * o.computed


def test_a_compiled_keeps_its_values():
    layer = Layer(2.0)
    compiled = lw.kernel(scaled).compile(X, o=layer)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(compiled))(X), X * 2)
    layer.scale = 3.0
    np.testing.assert_array_equal(compiled(X), X * 2)
    with pytest.raises(lw.Error, match="has changed"):
        pickle.dumps(compiled)


def test_a_pytorch_module_is_not_crawled():
    layer = pytest.importorskip("torch").nn.LayerNorm(4)
    _, captures = watched_call(lambda: layer.eps, (), {})
    assert captures.hold() and len(captures.guards) < 10
    f = lw.kernel(lambda x: x + layer.eps)
    for layer.eps in (1.0, 5.0):
        agree(f, X)
        assert counts(lambda: f(X)) == (0, 0, 0)


def by_match(x, n):
    match n:
        case True:
            return x
        case int():
            return x * 2
    return -x


@pytest.mark.parametrize(
    "function, value",
    [
        (lambda x, flag: x if flag is True else -x, True),
        (lambda x, flag: x if flag is not False else -x, False),
        (lambda x, n: x if (n > 0) is True else -x, 1),
        (lambda x, n: x if type(n) is int else -x, 1),
        (lambda x, n: x if isinstance(n, int | float) else -x, 1),
        (lambda x, n: x if isinstance(n, (int, str)) else -x, 1),
        (lambda x, n: x if n is None else -x, 1),
        (by_match, True),
        (by_match, 3),
        (by_match, 3.0),
    ],
)
def test_tests_of_a_run_time_scalar_are_right_or_refused(function, value):
    try:
        agree(lw.kernel(function), X, value)
    except lw.Error as error:
        assert "run time" in str(error) and "test_captures.py" in str(error)


def test_the_type_of_an_extent_stays_int():
    f = lw.kernel(lambda x: x if type(x.shape[0]) is int else -x)
    for size in range(2, 8):
        agree(f, np.ones(size, np.float32))


def test_a_cyclic_compile_time_argument_is_refused():
    cycle = [1]
    cycle.append(cycle)
    with pytest.raises(lw.Error, match="contains itself"):
        lw.kernel(lambda x, *, o: x)(X, o=cycle)


def test_a_trace_may_wait_for_a_thread_that_compiles():
    other, results = lw.kernel(lambda x: x * 7), []

    @lw.kernel
    def f(x):
        thread = threading.Thread(target=lambda: results.append(other(X)), daemon=True)
        thread.start()
        thread.join(60)
        return x + results[0][0]

    np.testing.assert_array_equal(f(X), X + 7)


def test_a_debuggers_hook_keeps_its_events():
    layer, events, previous = Layer(2.0), [], sys.gettrace()
    f = lw.kernel(layer.forward)
    f(X[1:])

    def hook(frame, event, argument):
        if frame.f_code is Layer.forward.__code__:
            events.append(event)
            return hook

    sys.settrace(hook)
    try:
        f(X)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(previous)
    assert events == ["call", "line", "return"]
    layer.scale = 3.0
    agree(f, X)


def test_a_profiler_that_starts_between_two_traces_hides_nothing():
    settings = {"scale": 2.0}

    def scaled(x):
        return x * settings["scale"]

    lw.kernel(scaled)(np.ones(3))
    kernel = lw.kernel(scaled)
    with cProfile.Profile():
        kernel(np.ones(3))
    settings["scale"] = 5.0
    assert kernel(np.ones(3))[0] == 5
