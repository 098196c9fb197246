"""An array that each step updates from its neighbours alternates between two copies."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.text import to_text
from support import stages
from support.same_as_numpy import assert_same_as_numpy

GRID = np.random.default_rng(0).random((11, 19))


def smooth(u):
    u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] - 3 * u[1:-1, 1:-1])


def plain(u, steps):
    for _ in lw.range(steps):
        smooth(u)


def with_borders_and_readers(start, steps):
    u, total = start.T.copy(), 0.0
    for t in lw.range(2, steps):
        u[0] = u[1, ::-1]
        total += u[3, 3]
        smooth(u)
        u[t % 11, t % 7] = total
    return u, total


def twice_in_a_nest(u, steps):
    for _ in lw.range(2):
        u *= 0.5
        for _ in lw.range(steps):
            smooth(u)
            smooth(u)


@pytest.mark.parametrize("function", [plain, with_borders_and_readers, twice_in_a_nest])
def test_no_step_copies(function):
    text = to_text(stages.traced(lw.kernel(function), GRID, 5))
    assert "copies" in text and "staged" not in text
    lw.from_ir(text)
    for steps in (-1, 0, 1, 4, 7):
        assert_same_as_numpy(function, GRID, steps)


def test_any_size_and_layout():
    kernel = lw.kernel(plain).options(dynamic=True)
    for grid in (np.asfortranarray(GRID), np.asfortranarray(GRID[:3, :5])):
        expected, actual = grid.copy(), grid.copy("F")
        plain(expected, 3)
        kernel(actual, 3)
        np.testing.assert_array_equal(actual, expected)


def test_an_error_leaves_the_earlier_steps_in_an_argument():
    def driven(u, steps):
        for t in lw.range(steps):
            smooth(u)
            u[t, 0] = 1

    expected, actual = GRID.copy(), GRID.copy()
    for function, u in ((driven, expected), (lw.kernel(driven), actual)):
        with pytest.raises(IndexError):
            function(u, 13)
    np.testing.assert_array_equal(actual, expected)


def test_arrays_with_no_interior_trade_places():
    def diffuse(old, new):
        for _ in lw.range(3):
            new[1:-1] = old[2:] + old[:-2]
            old, new = new, old
        return old

    assert_same_as_numpy(diffuse, GRID[0, :2], GRID[1, :2])
