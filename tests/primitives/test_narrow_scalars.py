"""The library is written in the public language, and keeps its scalars unrounded beside narrow floats."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import primitives

CALLS = [
    primitives.gelu,
    primitives.gelu_tanh,
    lambda x: primitives.rms_norm(x, x[0, 0, 0], eps=0.013),
    lambda x: primitives.layer_norm(x, x[0, 0, 0], x[0, 0, 1], eps=0.013),
    lambda x: primitives.lrn(x, 0.3, 1.1, beta=0.7),
    lambda x: primitives.reduce(x, op="norm_lp_sum", p=1.7, eps=0.1),
]


@pytest.mark.parametrize("call", CALLS)
def test_an_inlined_primitive_keeps_its_type_and_rounds_nothing(call):
    x = np.random.default_rng(0).normal(size=(1, 6, 3, 4)).astype(ml_dtypes.bfloat16)
    narrow, unrounded = lw.kernel(lambda x: (call(x), call(x).astype(np.float32))).reference(x)
    assert narrow.dtype == x.dtype
    np.testing.assert_array_equal(unrounded, lw.kernel(lambda x: call(x)).reference(x.astype(np.float32)))


def test_a_primitive_takes_an_indexed_value():
    x = np.linspace(-3, 3, 20).astype(ml_dtypes.bfloat16)
    indexed = lw.kernel(lambda x: lw.array(primitives.gelu(x[x.axes("i")]), x.axes("i")))
    np.testing.assert_array_equal(indexed.reference(x), primitives.gelu.reference(x))
