"""A `lw.range` around independent rows moves inside them."""

import numpy as np
import pytest

import lanewise as lw
from support.same_as_numpy import assert_same_as_numpy
from support.stages import interpret, stage_texts


def held(a, b):
    state, y = b[:, 0].copy(), np.zeros(a.shape, a.dtype)
    for t in lw.range(a.shape[1]):
        state = a[:, t] * state + b[:, t]
        y[:, t] = state
    return y, state


def second_order(a, b):
    for t in lw.range(2, a.shape[1]):
        a[:, t] = b[0, t] * a[:, t - 1] - a[:, t - 2] / 2


def backwards(a, b):
    for t in lw.range(a.shape[1] - 2, -1, -1):
        a[:, t] -= b[:, t] * a[:, t + 1]


def iterated(a, b):
    for _ in lw.range(7):
        a[...] = a * a / 2 + b


def coupled(a, b):
    for t in lw.range(1, a.shape[1]):
        a[1:, t] = a[:-1, t - 1] + b[1:, t]


def shared_row(a, b):
    for t in lw.range(1, a.shape[1]):
        a[:, t] = a[0, t - 1] * b[:, t]


def batched(a, b):
    y = a[:, :, None] * np.arange(70, dtype=a.dtype)
    for t in lw.range(1, a.shape[1]):
        y[:, t] += y[:, t - 1] * b[:, t, None]
    return y


def operands(rng, shape, dtype=np.float32):
    return [rng.uniform(-0.5, 0.5, shape).astype(dtype) for _ in range(2)]


@pytest.mark.parametrize("function", [held, second_order, backwards, iterated, batched])
def test_independent_rows(target, rng, function):
    assert_same_as_numpy(function, *operands(rng, (19, 21)), target=target)


@pytest.mark.parametrize("function", [held, second_order, iterated])
def test_every_stage_and_any_size(rng, function):
    a, b = operands(rng, (9, 11), np.float64)
    kernel, expected = lw.kernel(function), a.copy()
    returned = function(expected, b)
    texts = stage_texts(kernel, a, b)
    assert "lw.range" not in texts["sink-ranges"]
    assert "carry(" in texts["forward-writes"]
    for text in texts.values():
        np.testing.assert_equal(interpret(text, kernel, changed := a.copy(), b), returned)
        np.testing.assert_array_equal(changed, expected)
    for shape in [(9, 11), (1, 1), (3, 2), (21, 35)]:
        assert_same_as_numpy(function, *operands(rng, shape), dynamic=True)


@pytest.mark.parametrize("function", [coupled, shared_row])
def test_rows_that_meet_stay_inside_the_steps(rng, function):
    a, b = operands(rng, (19, 21))
    assert "sink-ranges" not in stage_texts(lw.kernel(function), a, b)
    assert_same_as_numpy(function, a, b)


def test_arguments_that_overlap(rng):
    (memory, _), kernel = operands(rng, (20, 21)), lw.kernel(backwards)
    expected = memory.copy()
    backwards(expected[1:], expected[:-1])
    kernel(memory[1:], memory[:-1])
    np.testing.assert_array_equal(memory, expected)
