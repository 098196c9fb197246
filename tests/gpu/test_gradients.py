"""Gradients on a device, against those of the interpreter."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives as p
from support.primitives import assert_close


def layers(x, w):
    y = p.max_pool2d(p.relu(p.conv2d(x, w, stride=2, padding=1)), size=2)
    return p.cross_entropy(y.reshape(2, -1), np.array([3, 1]))


def scans(x, w):
    return (x.cumsum(2) * x).sum() * w.cumsum(0).max()


@pytest.mark.parametrize("function", [layers, scans])
def test_same_as_the_interpreter(function, gpu, rng):
    x, w = rng.standard_normal((2, 2, 8, 8), np.float32), rng.standard_normal((4, 2, 3, 3), np.float32)
    kernel = lw.grad(function, "x w")
    for actual, expected in zip(kernel.options(target=gpu)(x, w), kernel.reference(x, w)):
        assert_close(actual, expected, looser=10)


def test_a_scatter_is_refused(gpu):
    with pytest.raises(lw.Error, match="only CPU targets"):
        lw.vjp(p.embedding, "table").options(target=gpu)(np.ones((9, 2)), np.arange(9), np.ones((50, 2)))
