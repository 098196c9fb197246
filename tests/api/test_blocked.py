import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw

X = np.arange(2 * 19 * 3 * 5, dtype=np.float32).reshape(2, 19, 3, 5)


@lw.kernel
def successor(x):
    return x + 1


def test_the_memory_is_laid_out_as_the_name_says():
    blocked = lw.blocked(X, "nChw16c")
    padded = np.pad(X, [(0, 0), (0, 13), (0, 0), (0, 0)])
    assert_array_equal(blocked.data, padded.reshape(2, 2, 16, 3, 5).transpose(0, 1, 3, 4, 2))
    assert (blocked.shape, blocked.ndim, blocked.dtype, blocked.layout) == (X.shape, 4, np.float32, "nChw16c")


@pytest.mark.parametrize("layout", ["nChw8c", "nChw3c", "nhwC16c", "OIhw4i2o", "abcD4d"])
def test_any_layout_goes_through_a_kernel_and_back(layout):
    blocked = lw.blocked(X, layout)
    assert_array_equal(np.asarray(blocked), X)
    for _ in range(2):
        result = successor(blocked)
        assert (result.layout, result.shape) == (layout, X.shape)
        assert_array_equal(np.asarray(result), X + 1)
        assert np.count_nonzero(result.data) == X.size


def test_repeated_calls_need_no_python():
    blocked, out = lw.blocked(X, "nChw16c"), lw.blocked(X, "nChw8c")
    for _ in range(2):
        before = lw.cache_info()
        successor(blocked)
        assert successor(blocked, out=out) is out
    assert lw.cache_info() == before
    assert_array_equal(np.asarray(out), X + 1)


def test_the_same_memory_with_fewer_channels_is_another_array():
    data = lw.blocked(X, "nChw16c").data
    for kernel in (successor, successor.options(dynamic=True)):
        for channels in (19, 19, 17, 19):
            result = kernel(lw.Blocked(data, "nChw16c", (2, channels, 3, 5)))
            assert_array_equal(np.asarray(result), X[:, :channels] + 1)


def test_wrapping_takes_no_copy_and_pickles():
    data = np.zeros((1, 1, 2, 2, 8), np.int8)
    blocked = lw.Blocked(data, "nChw8c", (1, 5, 2, 2))
    assert blocked.data is data
    assert repr(pickle.loads(pickle.dumps(blocked))) == "<lanewise.Blocked int8[1, 5, 2, 2] in nChw8c>"


@pytest.mark.parametrize("layout", ["nchw", "nChw", "nchw16c", "nChw0c", "nChw16c16c", "nCCw8c", "nXhw8x", "", 16])
def test_an_unknown_layout_is_refused(layout):
    with pytest.raises(lw.Error, match="layout"):
        lw.blocked(X, layout)


def test_memory_must_match_its_layout():
    with pytest.raises(lw.Error, match="4 axes"):
        lw.blocked(X[0], "nChw16c")
    with pytest.raises(lw.Error, match=r"needs data of shape \(2, 2, 3, 5, 16\)"):
        lw.Blocked(np.zeros((2, 1, 3, 5, 16), np.float32), "nChw16c", X.shape)


def test_memory_that_was_reshaped_afterwards_is_refused():
    blocked = lw.blocked(X, "nChw16c")
    successor(blocked)
    blocked.data.resize((2, 2, 5, 3, 16), refcheck=False)
    with pytest.raises(lw.Error, match="needs data of shape"):
        successor(blocked)
