"""Roundabout ways to captured state, and tests of type that a stand-in could get wrong."""

import importlib.util
import math
import sys
from collections.abc import Iterable

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl.captures.watch import watched_call

PRELUDE = """
import builtins, math, statistics, types, typing
import numpy as np
import lanewise as lw

number, numbers, array, thing = 1.0, [1.0], np.ones(2), types.SimpleNamespace()
view, kernel, blocked = array[:1], lw.kernel(abs), lw.Blocked(np.ones((1, 8)), "A8a", (8,))
kernel.scale = 1.0

@typing.runtime_checkable
class HasScale(typing.Protocol):
    scale: float

def spliced():
    local = []
    local[:] = numbers
    return local[0]
"""


@pytest.mark.parametrize(
    "read, change",
    [
        ("spliced()", "numbers[0] = 2.0"),
        ("view.base[1]", "array[1] = 2"),
        ("spliced.__globals__['number']", "number = 2.0"),
        ("kernel.scale", "kernel.scale = 2.0"),
        ("blocked.data[0, 0]", "blocked.data[0, 0] = 2"),
        ("np.asarray(blocked).sum()", "blocked.data[0, 0] = 2"),
        ("isinstance(thing, (int, HasScale))", "thing.scale = 1.0"),
        ("statistics.NormalDist().samples(1)", ""),
        ("math.setting", "math.setting = 2.0"),
        ("setting", "builtins.setting = 2.0"),
    ],
)
def test_a_change_is_noticed(read, change, monkeypatch):
    for module in (math, sys.modules["builtins"]):
        monkeypatch.setattr(module, "setting", 1.0, raising=False)
    scope = {"__name__": __name__}
    exec(f"{PRELUDE}\ndef get(): return {read}", scope)
    _, captures = watched_call(scope["get"], (), {})
    exec(change, scope)
    assert not captures.hold()


def test_what_cannot_change_is_guarded():
    scope = {"__name__": __name__}
    exec(f"{PRELUDE}\ndef get(): return blocked.shape[0] * np.pi, kernel.function, np.newaxis, np.float32", scope)
    assert watched_call(scope["get"], (), {})[1].hold()


@pytest.mark.parametrize("name", ["statistics", "code", "_types"])
def test_a_users_module_may_have_a_standard_name(name, tmp_path, monkeypatch):
    (tmp_path / f"{name}.py").write_text("factor = 1.0\ndef scaled(x): return x * factor\n")
    spec = importlib.util.spec_from_file_location(name, tmp_path / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, name, module)
    _, captures = watched_call(lambda: module.scaled(2), (), {})
    assert captures.hold()
    module.factor = 2.0
    assert not captures.hold()


TESTS = [lambda n: hasattr(n, "__len__"), lambda n: isinstance(n, (str, Iterable))]


@pytest.mark.parametrize("test", [*TESTS, lambda n: hasattr(n, "astype")])
def test_an_extent_passes_the_tests_that_an_int_does(test):
    kernel = lw.kernel(lambda x: x * test(x.shape[0]))
    for size in range(2, 7):
        assert not kernel(np.ones(size)).any()


@pytest.mark.parametrize("test", TESTS)
def test_a_run_time_scalar_is_not_taken_for_a_sequence(test):
    with pytest.raises(lw.Error, match="run time"):
        lw.kernel(lambda x, n: x * test(n))(np.ones(2), 1.0)


@pytest.mark.parametrize("test", [lambda x: type(x) is np.ndarray, lambda x: np.ndarray == type(x)])  # noqa: E721
def test_the_exact_type_of_an_array_is_refused(test):
    with pytest.raises(lw.Error, match="use isinstance"):
        lw.kernel(lambda x: x * test(x))(np.ones(2))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_captured_matrix_is_refused_by_name():
    matrix = np.matrix(np.ones((2, 2)))
    for function in (lambda x: matrix * x, lambda x: x * matrix, lambda x: matrix * (x + 1)):
        with pytest.raises(lw.Error, match="cannot use this matrix"):
            lw.kernel(function)(np.ones((2, 2)))
