"""Indices and slice bounds that come from data, beside NumPy running the same function."""

import numpy as np
import pytest

import lanewise as lw
from support.guard_pages import SIDES, guarded
from support.same_as_numpy import assert_same_as_numpy

RNG = np.random.default_rng(0)
X = RNG.standard_normal((7, 5, 6)).astype(np.float32)
ROWS, COLUMNS = RNG.integers(-5, 5, 19), RNG.integers(-5, 5, 19).astype(np.int32)


def log_softmax(x):
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


GATHERS = {
    "rows": lambda x, r, c: x[r],
    "pairs": lambda x, r, c: x[r, c],
    "middle": lambda x, r, c: x[:, r],
    "last": lambda x, r, c: x[..., c],
    "apart": lambda x, r, c: x[r, :, c],
    "apart by an integer": lambda x, r, c: x[1, :, c],
    "apart by nothing": lambda x, r, c: x[:, r, ..., c],
    "outer": lambda x, r, c: x[r[:, None], c[None, :4], 1:4],
    "new axes": lambda x, r, c: x[None, ::-1, r, None],
    "of a view": lambda x, r, c: x.T[1:][r],
    "of a reshape": lambda x, r, c: x.transpose(1, 0, 2).reshape(35, 6)[r * 3],
    "of a formula": lambda x, r, c: (x * 2 + x[0])[r, c],
    "of a dear formula": lambda x, r, c: np.tanh(x)[r],
    "of a sum": lambda x, r, c: x.sum(axis=2)[r, c],
    "cross entropy": lambda x, r, c: -log_softmax(x[0])[np.arange(5), r[:5]].mean(),
    "twice": lambda x, r, c: x[r[c]][c],
    "a list": lambda x, r, c: x[[0, -1, 3], [1, 2, 2]],
    "no indices": lambda x, r, c: x[r[:0]],
    "a diagonal": lambda x, r, c: x[np.arange(5), np.arange(5) - 2],
    "clipped": lambda x, r, c: x[np.clip(r * 9, 0, 6)],
    "a remainder": lambda x, r, c: x[r * 9 % 7],
    "bytes": lambda x, r, c: x.ravel()[(c + 5).astype(np.uint8) * 20],
    "computed": lambda x, r, c: x[(abs(x[0]) % 1 * 7).astype(np.int64)],
    "one element": lambda x, r, c: x[r[0], c[1], r[2]],
    "one row": lambda x, r, c: x[r[3]] + x[:, c[3]].sum(),
    "a slice": lambda x, r, c: x[r[0] : c[0]].sum(axis=0) + x[: r[1]].sum(axis=0) + x[c[2] :: -2].sum(axis=0),
    "within a slice": lambda x, r, c: x[: 5 + abs(r[0])][c],
}


@pytest.mark.parametrize("name", GATHERS)
def test_a_gather_gives_what_numpy_does(name, target):
    assert_same_as_numpy(GATHERS[name], X, ROWS, COLUMNS, target=target)


@pytest.mark.parametrize("name", GATHERS)
def test_a_gather_takes_dynamic_sizes(name):
    assert_same_as_numpy(GATHERS[name], X, ROWS, COLUMNS, dynamic=True)


def rows(x, r, c):
    x[r] = c[:, None, None]


def pairs(x, r, c):
    x[r, :, c] = np.exp(x[0, :, 0])


def from_itself(x, r, c):
    x[r] = x[c]


def updated(x, r, c):
    x[:, r] += x[:, c] * 2


def indices_that_change(x, r, c):
    r[r] = c


def one_hot(x, r, c):
    y = np.zeros((19, 5), np.float32)
    y[np.arange(19), r] = 1
    return y


def repeated_without_data(x, r, c):
    x[np.arange(19) // 3, 0, 0] = r


def crossed(x, r, c):
    x[r[:, None], np.arange(3) + c[:, None] % 2, np.arange(3)] = r[:, None] * np.arange(3)


def one_row(x, r, c):
    x[r[0]] = x[c[0]] + 1
    x[0, c[1] : r[1]] = 0


@pytest.mark.parametrize(
    "function",
    [rows, pairs, from_itself, updated, indices_that_change, one_hot, repeated_without_data, crossed, one_row],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_last_of_a_scatter_wins(function, dynamic):
    assert_same_as_numpy(function, X, ROWS, COLUMNS, dynamic=dynamic)


def test_named_axes_take_indices_from_data(target):
    @lw.kernel
    def named(x, y, r, shift):
        i, j = lw.axis("i", len(r)), lw.axis("j", 5)
        y[r[i], j] = x[r[i], j]
        near = x[np.clip(j + 3, 0, 6), np.maximum(j - 1, 0)] + x[shift, np.minimum(2 * j, 4)]
        return lw.array(x.padded(9)[r[i], j + shift], i, j), lw.array(near, j), lw.array(x[j * j % 7, j - shift], j)

    x, y, j = X[..., 0], np.zeros((7, 5), np.float32), np.arange(5)
    padded, near, squares = named.options(target=target)(x, y, ROWS, 2)
    np.testing.assert_array_equal(y, x * np.isin(np.arange(7), ROWS % 7)[:, None])
    np.testing.assert_array_equal(padded, np.pad(x, 5, constant_values=9)[ROWS + 5, 7:12])
    np.testing.assert_array_equal(near, x[np.clip(j + 3, 0, 6), np.maximum(j - 1, 0)] + x[2, np.minimum(2 * j, 4)])
    np.testing.assert_array_equal(squares, x[j * j % 7, j - 2])


def append(cache, row, position):
    cache[position] = row
    return cache[: position + 1].mean(axis=0)


def test_a_run_time_scalar_indexes_and_bounds():
    for position in (0, 3, 6, -2):
        assert_same_as_numpy(append, X, X[0] * 2, position)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("wild", [7, -8, 2**31, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_names_the_array_and_the_value_before_any_write(wild, side):
    def gathers(table, y, r, position):
        y[...] = 1
        y[0] = table[r].sum(axis=0)

    def scatters(y, table, r, position):
        y[...] = 1
        table[r] = 2

    def by_a_scalar(table, y, r, position):
        y[...] = 1
        table[position] = 2

    r = np.array([0, wild, 1] * 9)
    for function in (gathers, scatters, by_a_scalar):
        table, y = guarded(X.copy(), side), guarded(X.copy(), side)
        with pytest.raises(IndexError, match=f"index {wild} is out of bounds for dimension 0 of `table`") as raised:
            lw.kernel(function)(table=table, y=y, r=guarded(r, side), position=wild)
        assert isinstance(raised.value, lw.Error)
        np.testing.assert_array_equal([table, y], [X, X])


def test_an_index_that_cannot_leave_its_array_is_not_checked():
    table, data = np.zeros(256, np.float32), np.zeros(99, np.int64)
    for function in (lambda t, i: t[i.astype(np.uint8)], lambda t, i: t[i.clip(0, 255)], lambda t, i: t[i & 31]):
        assert "lw.check" not in lw.kernel(function).compile(table, data).ir()
    assert "lw.check" in lw.kernel(lambda t, i: t[i & 256]).compile(table, data).ir()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_an_index_confined_to_a_dynamic_extent_is_not_checked(dtype):
    wild = (ROWS * 99).astype(dtype)
    for function in (
        lambda x, r: x[r.clip(0, len(x) - 1)],
        lambda x, r: x[r % len(x)],
        lambda x, r: x.take(r, 0, mode="clip"),
    ):
        kernel = lw.kernel(function)
        for rows in range(2, 8):
            np.testing.assert_array_equal(kernel(guarded(X[:rows]), wild), function(X[:rows], wild))
        assert "lw.check" not in kernel.options(dynamic=True).compile(X, wild).ir()
    with pytest.raises(IndexError, match="index 7 "):
        lw.kernel(lambda x, r: x[r.clip(0, len(x))]).options(dynamic=True)(X, wild)


def test_an_exponent_from_axes_cannot_be_negative():
    with pytest.raises(ValueError, match="negative"):
        lw.kernel(lambda r: r ** (np.arange(len(r)) - 1))(ROWS)


def test_slices_of_different_lengths_are_an_error_when_met():
    @lw.kernel
    def put(x, y, start):
        x[start : start + 4] = y

    x = np.zeros(6)
    put(x, np.ones(4), 2)
    with pytest.raises(ValueError, match="different length"):
        put(guarded(x), np.ones(4), 3)
    assert x.tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, r: x[: r[0]], "shape of a result cannot depend on data"),
        (lambda x, r: list(x[: r[0]]), "depends on data"),
        (lambda x, r: x[x[0, 0]], "must be an integer, not float32"),
        (lambda x, r: x[r, r[1:]], "do not fit together"),
        (lambda x, r: x[r, r, r, r], "too many indices"),
        (lambda x, r: x[r, lw.axis("j", 5), 0], "whole array and an axis"),
        (lambda x, r: x[:0][r], "out of bounds"),
    ],
)
def test_what_cannot_be_looked_up_is_refused(function, message):
    with pytest.raises(lw.Error, match=message):
        lw.kernel(function)(X, ROWS)


def test_an_index_that_wraps_outside_a_parallel_loop_and_is_clamped_inside():
    @lw.kernel
    def add_row(x, table, position):
        return x + table[position + np.arange(1)]

    x, table = np.ones((600, 600), np.float32), np.arange(3000, dtype=np.float32).reshape(5, 600)
    for position in (3, -2):
        np.testing.assert_array_equal(add_row(x, table, position), x + table[position])


@pytest.mark.parametrize("dynamic", [False, True])
def test_long_counts_are_unrolled_and_keep_their_order(target, dynamic, rng):
    kernel = lw.kernel(lambda r: np.bincount(r, minlength=3)).options(target=target, dynamic=dynamic)
    for length, side in zip((1000, 1001, 1002, 1003, 2), SIDES * 3):
        r = guarded(rng.integers(0, 3, length).astype(np.uint8), side)
        np.testing.assert_array_equal(kernel(r), np.bincount(r, minlength=3))
        if length > 2:
            assert kernel.compile(r).ir(after="block").count("lw.load %r[") >= 4
            r[-3:-1] = 7, 9
            with pytest.raises(IndexError, match="index 7 "):
                kernel(r)


def test_counting_reads_each_index_once_unless_a_write_comes_first():
    def count(r, y):
        y[...] = np.bincount(r, minlength=7)

    def clear_and_count(r, y):
        y[...] = 0
        count(r, y)

    y = np.ones(7, np.int64)
    for function, reads in ((count, 1), (clear_and_count, 2)):
        kernel = lw.kernel(function)
        assert kernel.compile(np.zeros(40, np.int32), y).ir().count("lw.read %r[") == reads
        for wild, error in ((7, IndexError), (2**31 - 1, IndexError), (-1, ValueError), (-(2**31), ValueError)):
            with pytest.raises(error):
                kernel(guarded(np.int32([3] * 39 + [wild])), y)
        assert y.all()


def test_a_slice_that_can_never_fit_is_described_by_its_greatest_length():
    def append(cache, rows, position):
        cache[position : position + len(rows)] = rows

    with pytest.raises(ValueError, match=r"\(9, 2\) to a view of `cache` of shape \(at most 4, 2\)"):
        lw.kernel(append)(np.zeros((4, 2)), np.zeros((9, 2)), 0)


def test_a_0d_index_array_gives_a_copy_and_a_scalar_a_view():
    def bump(x, at):
        row = x[at]
        row += 1
        x[0] = 0
        return row

    for at in (np.array(2), np.int64(2), np.array(0)):
        assert_same_as_numpy(bump, np.arange(12.0).reshape(4, 3), at)
