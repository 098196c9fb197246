"""The named form, against NumPy written another way."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from support.language import assert_same, check, sample


@pytest.mark.parametrize("compiled", [False, True])
def test_softmax(compiled):
    def softmax(x):
        i, j = x.axes("i j")
        e = np.exp(x[i, j] - x[i, j].max(j))
        return lw.array(e / e.sum(j), i, j)

    check(softmax, sample((3, 21)), expected=lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), compiled=compiled)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_contraction_with_an_epilogue(compiled):
    def linear(a, b, scale):
        i, k = a.axes("i k")
        k, j = b.axes("k j")
        acc = (a[i, k].astype(np.int32) * b[k, j]).sum(k, dtype=np.int32)
        return lw.array(np.maximum(acc.astype(np.float32) * scale[j], 0), i, j)

    def expected(a, b, scale):
        return np.maximum((a.astype(np.int64) @ b).astype(np.float32) * scale, 0)

    check(linear, sample((5, 9), "uint8"), sample((9, 7), "int8"), sample(7), expected=expected, compiled=compiled)


@given(st.integers(0, 7), st.integers(1, 5), st.integers(1, 3), st.booleans(), st.sampled_from([None, True]))
def test_padded_windows(length, size, stride, computed, dynamic):
    def window(x, pad):
        source = np.tanh(x) if computed else x
        i, r = lw.axis("i", x.shape[0] // stride + 1), lw.axis("r", size)
        return lw.array(source[::-1].padded(pad)[stride * i + r - 2].sum(r), i)

    def expected(x, pad):
        source = np.pad((np.tanh(x) if computed else x)[::-1], (2, 9), constant_values=pad)
        return sliding_window_view(source, size).sum(1)[::stride][: length // stride + 1]

    check(window, sample(length), 1.5, expected=expected, dynamic=dynamic)


def test_padding_a_cheap_formula_pads_its_value_and_reads_nothing_outside():
    def shifted(x):
        i, j = x.axes("i j")
        inner = lw.array(x.padded(5)[i + 1, j] + j, i, j)
        return lw.array(inner.padded(-1)[i - 2, j + 1], i, j)

    def expected(x):
        inner = np.pad(x, ((0, 1), (0, 0)), constant_values=5)[1:] + np.arange(4, dtype=np.float32)
        return np.pad(inner, ((2, 0), (0, 1)), constant_values=-1)[:3, 1:]

    check(shifted, sample((3, 4)), expected=expected)


def test_a_view_is_padded_at_its_own_edges():
    def last(x):
        i = lw.axis("i", 4)
        return lw.array(x[1:3].padded(0)[i - 1], i), x.padded(9)[-1]

    assert_same(lw.kernel(last).reference(np.int8([1, 2, 3, 4])), (np.int8([0, 2, 3, 0]), np.int8(9)))


@pytest.mark.parametrize("dynamic", [None, True])
def test_grouped_channels(dynamic):
    def grouped(x, w, *, groups):
        n, (o, c) = lw.axis("n", x.shape[0]), w.axes("o c")
        return lw.array((x[n, o // (w.shape[0] // groups) * w.shape[1] + c] * w[o, c]).sum(c), n, o)

    def expected(x, w, *, groups):
        return np.einsum("ngc,goc->ngo", x.reshape(2, groups, -1), w.reshape(groups, -1, 4)).reshape(2, -1)

    check(grouped, sample((2, 12)), sample((6, 4)), groups=3, expected=expected, dynamic=dynamic)


def test_indices_with_division_reversal_and_numpy_integers():
    def shuffle(x):
        (i,) = x.axes("i")
        keys = (i // 2, i % 3, 6 - i, (i + 2) % 7, i - i // 2 * 2, np.int64(2) * (i // 3) + np.int32(1))
        return tuple(lw.array(x[key], i) for key in keys)

    def expected(x):
        i = np.arange(7)
        return x[i // 2], x[i % 3], x[::-1], np.roll(x, -2), x[i % 2], x[2 * (i // 3) + 1]

    check(shuffle, np.arange(7.0), expected=expected)


def test_axes_are_integers():
    def masks(x):
        i, j = x.axes("i j")
        formulas = (np.where(j <= i, x[i, j], 0), i != j, ~(i > j) & (j > 0), i * j - 1, x[i, j] * (i / 2), 2**j)
        return tuple(lw.array(formula, i, j) for formula in formulas)

    def expected(x):
        i, j = np.indices(x.shape)
        return np.tril(x), i != j, (i <= j) & (j > 0), i * j - 1, x * (i / 2).astype(np.float32), 2**j

    check(masks, sample((3, 4)), expected=expected)
    check(masks, sample((1, 4)), expected=expected, dynamic=True)


def test_reductions_over_several_or_all_axes():
    def sums(x):
        i, j, k = x.axes("i j k")
        v = x[i, j, k]
        return (
            lw.array(v.sum((i, k)), j),
            v.max(),
            lw.array(np.mean(v.min(k), axis=j), i),
            lw.array(x[0, 0, k].sum(j), k),
        )

    check(sums, sample((2, 3, 4)), expected=lambda x: (x.sum((0, 2)), x.max(), x.min(2).mean(1), 3 * x[0, 0]))


def test_an_array_broadcasts_reorders_and_is_indexed_again():
    def again(x):
        i, j = x.axes("i j")
        rows = lw.array(x[i, i].sum(j), j, i)
        return rows, lw.array(rows[i, j] + rows[-1, 0], i, j) * x

    def expected(x):
        rows = np.tile(3 * np.diag(x), (3, 1))
        return rows, (rows + rows[-1, 0]) * x

    check(again, sample((3, 3)), expected=expected)


def test_the_axes_of_a_vector_need_no_unpacking():
    def steps(x):
        i = x.axes("i")
        assert len(i) == 1 and (*i, 0) == i + (0,) and i[0].extent == 5  # noqa: RUF005
        return lw.array(np.where(i == 2, x[i].sum(i), x.padded(0)[1 + i] - x[i]), i)

    x = np.float32([1, 2, 4, 8, 16])
    assert lw.kernel(steps).reference(x).tolist() == [1, 2, 31, 8, -16]


def test_a_0d_array_or_reduction_mixes_with_indexed_values():
    def scaled(x, s):
        (i,) = x.axes()
        return lw.array(x[i] * s - x.sum(), i)

    check(scaled, sample(4), np.array(2, np.float32), expected=lambda x, s: x * s - x.sum())


def test_a_kernel_without_source_text():
    scope = {"lw": lw}
    exec("@lw.kernel\ndef double(x):\n    return x * 2", scope)
    assert scope["double"].reference(np.int8([3])) == 6
