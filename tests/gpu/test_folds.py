"""Folds, searches and scans."""

import numpy as np
import pytest

import lanewise as lw


def searches(x):
    return x.argmax(0), x.argmin(1), x.argmax(), x[:, :5].argmax(1)


def scans(x):
    return x.cumsum(0), np.maximum.accumulate(x, 1), x[0].cumsum()


@pytest.mark.parametrize("function", [searches, scans])
def test_same_as_numpy(function, gpu, rng):
    x = rng.integers(-9, 9, (6, 400)).astype(np.float32)
    for actual, expected in zip(lw.kernel(function).options(target=gpu)(x), function(x)):
        np.testing.assert_array_equal(actual, expected)


def test_a_long_fold_keeps_its_order(gpu, rng):
    last_number = lw.kernel(lambda x: lw.fold(lambda old, new: np.where(new == 0, old, new), x, 0, -1))
    x = rng.integers(1, 999, 1500, np.int32) * (np.arange(1500) < 1100)
    assert last_number.options(target=gpu)(x) == x[1099]


def test_top_k_is_refused(gpu):
    with pytest.raises(lw.Error, match="only CPU targets"):
        lw.kernel(lambda x: lw.top_k(x, 2)).options(target=gpu)(np.ones((3, 9), np.float32))
