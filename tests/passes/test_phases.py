"""The taps that a stride zeroes are not run, however that is spelled, and no result changes."""

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import random
from lanewise.primitives import conv2d, conv_transpose2d
from lanewise.schedule import unroll, vectorize

SPELLINGS = {
    "term": lambda at, x, w: np.where(at % 2 == 0, x[at // 2] * w, 0),
    "truth": lambda at, x, w: np.where(at % 2, 0, x[at // 2] * w),
    "bits": lambda at, x, w: np.where(at & 1 != 1, x[at >> 1] * w, 0),
    "round trip": lambda at, x, w: np.where(at // 2 * 2 == at, x[at // 2] * w, 0),
    "factor": lambda at, x, w: np.where(at % 2 == 0, x[at // 2], 0) * w,
    "stuffed": lambda at, x, w: np.stack([x, np.zeros_like(x)], axis=1).ravel()[at] * w,
}


def upsampling(spelling):
    return lw.kernel(lambda x, w: SPELLINGS[spelling](np.arange(40)[:, None] + np.arange(4), x, w).sum(1))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_half_the_taps_are_left_and_an_infinite_weight_gives_numpys_answer(spelling):
    kernel, x, w = upsampling(spelling), np.arange(1.0, 23), np.array([1, np.inf, 2, 3])
    compiled = kernel.compile(x, w)
    text = compiled.ir(after="split-phases")
    assert "lw.reduce addf %j < 2" in text and "floordiv" not in text
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(compiled(x, w), kernel.function(x, w))
    w[1] = 5
    np.testing.assert_array_equal(compiled(x, w), kernel.function(x, w))


@pytest.mark.parametrize("size", [1, 3, 4])
def test_a_deconvolution_and_a_data_gradient_read_without_dividing(size):
    small, large, w = (
        lw.spec((1, 8, 6, 6), "f4"),
        lw.spec((1, 8, 10 + size, 10 + size), "f4"),
        random([8, 8, size, size]),
    )
    for kernel, arguments in ((conv_transpose2d, (small, w)), (lw.vjp(conv2d, "x"), (small, large, w))):
        text = kernel.options(target="sse4.1").compile(*arguments, stride=2).ir(after="split-phases")
        assert '"h/2"' in text or '"k/2"' in text
        assert not any("floordiv" in line for line in text.splitlines() if "lw.read" in line)


def test_a_schedule_for_the_split_axes_or_for_the_whole_ones():
    kernel, x, w = upsampling("term"), np.arange(22.0), np.arange(4.0)
    for axis in ("i/2", "i"):
        compiled = kernel.options(schedule=[vectorize(axis, 4), unroll("j", 2)]).compile(x, w)
        assert ("mod 2" in compiled.ir(after="schedule")) == (axis == "i")
        np.testing.assert_array_equal(compiled(x, w), kernel.function(x, w))
