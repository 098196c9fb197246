import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as shapes

from benchmarks import references
from benchmarks.arrays import laid_out, random
from lanewise.primitives import reduce
from support.primitives import CPU_TARGETS, assert_close, on, sampled

NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
OPS = ("sum", "mean", "max", "min", "mul", *NORMS)


def near_one(shape, dtype="float32"):
    """Of either sign, and close enough to 1 in size that a long product stays finite."""
    values = random(shape)
    return (np.copysign(1, values) + values / 50).astype(dtype)


@pytest.mark.parametrize(
    "op, axis, target, dtype",
    sampled(OPS, (0, 1, 2, (0, 2), None), CPU_TARGETS, ("float32", "float64", "bfloat16"), quick=18, heavy=72),
)
def test_each_operation_on_each_axis(op, axis, target, dtype):
    x = near_one([5, 19, 35], dtype)
    result = on(target, reduce)(x, op=op, axis=axis)
    assert result.dtype == x.dtype
    assert_close(result, references.reduce(x, op, axis), looser=4)


@pytest.mark.parametrize("op, p", list(zip(NORMS, (1, 3, 2.5, 0.5))))
def test_p_and_eps(op, p):
    x = random([9, 21])
    x[::2] = 0
    assert_close(reduce(x, op=op, axis=1, p=p, eps=0.25), references.reduce(x, op, 1, p=p, eps=0.25))


@settings(max_examples=6)
@given(data=st.data(), shape=shapes.array_shapes(min_dims=0, max_dims=4, max_side=19), keepdims=st.booleans())
def test_any_shape_order_and_axes(target, data, shape, keepdims):
    x = random(shape).transpose(data.draw(st.permutations(range(len(shape)))))
    axes = data.draw(shapes.valid_tuple_axes(x.ndim))
    op = data.draw(st.sampled_from(["sum", "max", "norm_lp_sum"]))
    result = on(target, reduce)(x, op=op, axis=axes, keepdims=keepdims)
    assert_close(result, references.reduce(x, op, axes, keepdims), looser=10)


@pytest.mark.parametrize("axis", [1, (0, 2, 3)])
def test_padding_lanes_are_never_read(axis):
    values = random([2, 19, 3, 5])
    x = laid_out(values, "nChw16c")
    x.data[:, -1, :, :, 3:] = np.nan
    assert_close(reduce(x, op="max", axis=axis), values.max(axis))


def test_integers_do_not_wrap():
    x = np.full((3, 70), -128, np.int8)
    assert reduce(x, axis=1).tolist() == [-128 * 70] * 3
    assert reduce(x, op="norm_lp_power_p_sum", axis=1).tolist() == [128**2 * 70] * 3


def test_an_empty_axis_sums_to_zero():
    assert reduce(np.zeros((3, 0), np.float32), axis=1).tolist() == [0, 0, 0]
