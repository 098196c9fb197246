"""Extents and strides that are run-time values."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.trace import trace
from support.language import assert_same, sample


def linear(a, b, bias):
    i, k = a.axes("i k")
    k, j = b.axes("k j")
    return lw.array((a[i, k] * b[k, j]).sum(k) + bias[j], i, j)


def described(*shape, varying=()):
    x = np.empty(shape, np.float32)
    return ArrayArgument("float32", x.shape, x.strides, varying_extents=frozenset(varying))


def sizes(program):
    return [slot.name for slot, source in zip(program.signature.slots, program.sources) if source.dimension is not None]


@pytest.mark.parametrize(
    ("dynamic", "expected"),
    [
        ("i", ["a.shape[0]"]),
        ("j", ["b.shape[1]"]),
        ("k, j", ["a.shape[1]", "b.shape[1]"]),
        (True, ["a.shape[0]", "a.shape[1]", "a.strides[0]", "b.shape[1]", "b.strides[0]"]),
    ],
)
def test_extents_that_must_agree_are_one_size(dynamic, expected):
    program = trace(linear, {"a": described(3, 3), "b": described(3, 3), "bias": described(3)}, dynamic=dynamic)
    assert sizes(program) == expected
    assert not program.conditions


def test_one_compile_serves_every_extent_of_a_named_axis():
    compiled = lw.kernel(linear).options(dynamic="i j").compile(sample((1, 3)), sample((3, 5)), sample(5))
    for rows, columns in ((4, 2), (0, 7), (9, 1)):
        a, b, bias = sample((rows, 3)), sample((3, columns)), sample(columns)
        assert_same(compiled(a, b, bias), a @ b + bias)
    with pytest.raises(lw.Error):
        compiled(sample((2, 4)), sample((4, 5)), sample(5))


def test_whole_array_axes_have_names_too():
    assert sizes(trace(lambda x: x.sum(1), {"x": described(3, 4)}, dynamic="j")) == ["x.shape[1]"]
    with pytest.raises(ValueError, match="names no axis `n`; the axes are: i, j"):
        trace(lambda x: x.sum(1), {"x": described(3, 4)}, dynamic="n")


def test_extents_have_arithmetic():
    def formula(x):
        n = x.shape[0]
        return x[: n // 2] * n**-0.5 + x[n - 1] / np.sqrt(n).astype(np.float32) + x.mean() * (n > 4)

    def expected(x):
        n = len(x)
        return x[: n // 2] * n**-0.5 + x[n - 1] / math.sqrt(n) + x.mean() * (n > 4)

    compiled = lw.kernel(formula).options(dynamic=True).compile(sample(6))
    for length in (1, 4, 41):
        assert_same(compiled(sample(length)), expected(sample(length)))
    with pytest.raises(lw.Error):
        compiled(sample(0))


def test_a_kernel_traces_again_when_an_assumption_fails():
    def formula(x, y):
        return x[2:5] * y

    kernel = lw.kernel(formula).options(dynamic=True)
    for length, other in ((9, 3), (4, 2), (1, 1), (9, 1), (3, 5)):
        assert_same(kernel(sample(length), sample(other)), formula(sample(length), sample(other)))
    with pytest.raises(ValueError, match=r"shape \(3,\) with `y` of shape \(2,\)"):
        kernel(sample(9), sample(2))


NEEDS_THE_VALUE = [
    lambda x: x * 2 if x.shape[0] > 2 else x,
    lambda x: sum(x[row] for row in range(x.shape[0])),
    lambda x: x / len(range(x.shape[0])),
    lambda x: x * {3: 2.0}.get(x.shape[0], 1.0),
    lambda x: x / math.sqrt(x.shape[0] / 2),
    lambda x: x / np.median(x.shape[:1]),
]


@pytest.mark.parametrize("function", NEEDS_THE_VALUE)
def test_needing_a_value_keeps_it_static_unless_it_was_asked_for(function):
    assert sizes(trace(function, {"x": described(3, 4, varying=(0, 1))})) == ["x.shape[1]"]
    with pytest.raises(lw.Error, match=r"needs the Python value of x.shape\[0\](.|\n)*lambda x"):
        trace(function, {"x": described(3, 4)}, dynamic=True)


def test_comparing_two_shapes_keeps_them_dynamic():
    def add(x, y):
        assert x.shape == y.shape
        return x + y

    assert sizes(trace(add, {"x": described(3), "y": described(3)}, dynamic=True)) == ["x.shape[0]"]


def test_python_that_cannot_take_a_symbolic_extent_gets_a_plain_one():
    assert not sizes(trace(lambda x: x * x.shape[0].bit_length(), {"x": described(3, varying=(0,))}))


def test_require_tests_extents_at_run_time():
    @lw.kernel
    def pairs(x):
        lw.require(x.shape[0] % 2 == 0, "x must have an even length")
        return x[::2] + x[1::2]

    compiled = pairs.options(dynamic=True).compile(sample(4))
    assert_same(compiled(sample(10)), sample(10)[::2] + sample(10)[1::2])
    for call in (compiled, pairs):
        with pytest.raises(ValueError, match="x must have an even length"):
            call(sample(5))
