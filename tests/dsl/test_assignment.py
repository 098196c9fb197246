"""Statements act in order, each reading its whole right side first, however the arrays overlap."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from support.language import assert_same, check, ir_of, sample


def accumulate(x, y):
    y[...] += 2 * x


def rows(x, y):
    y[0] += x[1]
    y[1] -= y[0] * x[0]
    y[2, 1:] = 7
    y[3, 3] *= 2


def shift(x, y):
    y[1:] = y[:-1]
    x[:, ::-1] += x


def transpose(x, y):
    y[...] = y.T


def swap(x, y):
    x[...], y[...] = copy.deepcopy(y), copy.copy(x)


def views_follow_and_values_do_not(x, y):
    view, value, element = x[1:], x[1:] * 1, x[0, 1]
    x += 10
    return view + value + element


def old_and_new(x, y):
    old, total = np.exp(y), y.sum(0)
    y[...] = x
    y[...] += old
    return y + old * total


def centre(x, y):
    x -= x.mean(0)
    y /= y[0] + 9
    y[...] -= y[1, 1]


def shared_work(x, y):
    e = np.exp(x)
    y[...] = e + y
    x[...] = e * y.T
    return e


def local_arrays(x, y):
    z = x * 2
    alias = z[1:]
    z += 1
    z[0] = y[0]
    before = z.sum()
    alias[...] *= z[:-1]
    return z, alias, before, z


def built_in_pieces(x, y):
    z = np.exp(x)
    total = z.sum(1)
    z[1:3] = y[:2]
    return z, total, np.exp(x).T


def numpy_outs(x, y):
    np.multiply(x, 2, out=y)
    np.sum(y, axis=0, out=x[0])
    np.copyto(y[1], x[0])
    x @= y


PROGRAMS = [accumulate, rows, shift, transpose, swap, views_follow_and_values_do_not, old_and_new, centre]
PROGRAMS += [shared_work, local_arrays, built_in_pieces, numpy_outs]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"compiled": True}], ids=str)
def test_statements(program, options):
    check(program, sample((4, 4)), sample((4, 4), seed=1), **options)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("second", [np.s_[:4], np.s_[1:], np.s_[:0:-1]], ids=["same", "shifted", "reversed"])
def test_overlapping_arguments(program, second):
    ours, theirs = sample((5, 4), "float64"), sample((5, 4), "float64")
    assert_same(lw.kernel(program)(ours[:4], ours[second]), program(theirs[:4], theirs[second]))
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x * 2,
        lambda x: x.T + 1,
        lambda x: x @ x,
        lambda x: x - x.sum(1, keepdims=True),
        lambda x: x - x.sum(0)[:, None],
        lambda x: np.exp(x.T) / np.exp(x.T).sum(1, keepdims=True),
        lambda x: x + np.exp(x[0]).sum(),
    ],
)
def test_out_may_be_the_input(formula):
    x = sample((16, 16))
    expected = formula(x)
    assert_same(lw.kernel(formula)(x, out=x), expected)


def test_results_are_all_read_before_any_out_is_written():
    x, y = sample(5), sample(5, seed=1)
    expected = y + 1, x.copy()
    assert_same(lw.kernel(lambda x, y: (y + 1, x))(x, y, out=(x, y)), expected)


@settings(max_examples=120)
@given(st.data(), st.booleans())
def test_random_statements(data, aliased):
    square = st.sampled_from([np.s_[:3, :3], np.s_[1:, 1:], np.s_[:0:-1, :3], np.s_[1:, 2::-1]])
    pick = st.integers(0, 20)
    steps = data.draw(st.lists(st.tuples(st.integers(0, 6), pick, pick, square, square), min_size=1, max_size=8))

    def program(x, y):
        arrays = [x, y]
        for action, first, second, here, there in steps:
            a, b = arrays[first % len(arrays)], arrays[second % len(arrays)]
            match action:
                case 0:
                    a[here] = b[there]
                case 1:
                    a += b.T
                case 2:
                    a[here] -= b[there].max(0)
                case 3:
                    arrays.append(a * b // 3)
                case 4:
                    arrays.append(a.T)
                case 5:
                    arrays.append(a @ b % 5)
                case 6:
                    a[...] = b - b.sum(1, keepdims=True)
        return tuple(arrays[-2:])

    ours, theirs = sample((2, 4, 4), "int64"), sample((2, 4, 4), "int64")
    assert_same(lw.kernel(program).reference(ours[0], ours[1 - aliased]), program(theirs[0], theirs[1 - aliased]))
    assert_same(ours, theirs)


def test_indexed_assignment():
    def scatter(x, y, z):
        i, j = x.axes("i j")
        y[2 * i + 1, j] += x[i, j]
        y[0, j] = x[i, j].sum(i)
        z[4 * i + j] = x[i, 3 - j]
        k = lw.axis("k", 12)
        x[k // 4, k % 4] = k

    def expected(x, y, z):
        y[1::2] += x
        y[0] = x.sum(0)
        z[...] = x[:, ::-1].ravel()
        x[...] = np.arange(12).reshape(3, 4)

    for dynamic in (None, True):
        check(scatter, sample((3, 4)), sample((6, 4)), sample(12), expected=expected, dynamic=dynamic)


def test_filling_a_new_array_takes_no_scratch():
    def filled(x):
        i, j = x.axes("i j")
        y, z = np.empty_like(x), np.zeros_like(x)
        y[i, j] = x[i, j] + 1
        z[1:] = x[1:]
        return y, z

    check(filled, sample((3, 4)), expected=lambda x: (x + 1, x * np.float32([[0], [1], [1]])))
    assert "lw.alloc" not in ir_of(filled, sample((3, 4)))


def test_assignment_converts_as_astype_does():
    def assign(x, y):
        y[...] = x

    y = np.zeros(3, np.uint8)
    lw.kernel(assign).reference(np.float32([[1.9, -4, 1e9]]), y)
    assert y.tolist() == [1, 0, 255]


def test_updates_of_separate_elements_need_no_scratch():
    def separate(x):
        x[0] += x[1]
        x[:, ::2] *= x[:, 1::2]

    check(separate, sample((3, 6)))
    assert "lw.alloc" not in ir_of(separate, sample((3, 6)))
