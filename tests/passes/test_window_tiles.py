"""Which axes of a sliding window are unrolled."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from lanewise.primitives import conv2d


@lw.kernel
def box_sum(x, *, size):
    d, h, w, c = x.axes("d h w c")
    q, r, s = (lw.axis(name, size) for name in "qrs")
    reach = size // 2
    return lw.array(x.padded(0)[d + q - reach, h + r - reach, w + s - reach, c].sum((q, r, s)), d, h, w, c)


def unrolled(compiled):
    return set(re.findall(r"unroll\('(\w+)'", repr(compiled.schedule)))


@pytest.mark.parametrize("size", [3, 5])
def test_a_padded_window_of_three_axes_matches_numpy(target, size):
    x = np.random.default_rng(0).integers(-9, 9, (6, 7, 9, 16)).astype(np.float32)
    padded = np.pad(x, [(size // 2, size // 2)] * 3 + [(0, 0)])
    expected = sliding_window_view(padded, (size,) * 3, (0, 1, 2)).sum((4, 5, 6))
    np.testing.assert_array_equal(box_sum.options(target=target)(x, size=size), expected)


def test_a_window_too_large_to_unroll_whole_still_shares_the_loads_of_its_rows():
    assert unrolled(box_sum.options(target="znver3").compile(lw.spec((14, 14, 14, 16), np.float32), size=5)) == {
        "w",
        "s",
    }


@pytest.mark.parametrize(("size", "side", "axes"), [(3, 56, "hwrs"), (5, 11, "ws"), (7, 56, "ws")])
def test_a_pool_keeps_a_loop_over_its_rows_if_it_is_large_or_mostly_border(size, side, axes):
    x = lw.blocked(np.zeros((1, 32, side, side), np.float32), "nChw16c")
    pool = lw.primitives.max_pool2d.options(target="skylake-avx512")
    assert unrolled(pool.compile(x, size=size, stride=1, padding=size // 2)) == set(axes)


def test_a_long_window_keeps_its_loops():
    @lw.kernel
    def correlate(x, w):
        r, s = w.axes("r s")
        i, j = (lw.axis(name, x.shape[at] - w.shape[at] + 1) for at, name in enumerate("ij"))
        return lw.array((x[i + r, j + s] * w[r, s]).sum((r, s)), i, j)

    compiled = correlate.options(target="znver3").compile(
        lw.spec((40, 2**21), np.float32), lw.spec((3, 2**20), np.float32)
    )
    assert unrolled(compiled) <= {"i", "j"}


def test_a_window_of_a_dynamic_size_is_not_cut_like_a_long_axis():
    x, w = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((2, 5, 9, 11), (7, 5, 3, 2)))
    compiled = conv2d.options(dynamic=True).compile(x, w, padding=1)
    assert '"partials"' not in compiled.ir(after="pack")
    assert "reorder('r', 's', 'ic')" in str(compiled.schedule)
    windows = sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 2), (2, 3))
    np.testing.assert_allclose(compiled(x, w), np.einsum("nchwrs,ocrs->nohw", windows, w), atol=1e-4)
