"""Reductions on each device at hand, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import reduce

P, EPS = 3, 0.5
REFERENCES = {
    "sum": np.sum,
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "mul": np.prod,
    "norm_lp_max": lambda x, axis: np.maximum((abs(x) ** P).sum(axis), EPS) ** (1 / P),
    "norm_lp_sum": lambda x, axis: ((abs(x) ** P).sum(axis) + EPS) ** (1 / P),
    "norm_lp_power_p_max": lambda x, axis: np.maximum((abs(x) ** P).sum(axis), EPS),
    "norm_lp_power_p_sum": lambda x, axis: (abs(x) ** P).sum(axis) + EPS,
}


@lw.kernel
def over_each_axis(x, *, op):
    return tuple(reduce(x, op=op, axis=axis, p=P, eps=EPS) for axis in range(x.ndim))


@pytest.mark.parametrize("op", REFERENCES)
def test_every_operation_over_each_axis_of_a_ragged_array(gpu, op, rng):
    x = rng.uniform(0.8, 1.25, (11, 19, 133)).astype(np.float32) * rng.choice(np.float32([-1, 1]), (11, 19, 133))
    for axis, found in enumerate(over_each_axis.options(target=gpu)(x, op=op)):
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, REFERENCES[op](x.astype(np.float64), axis), rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1,), 0),
        ((300_007,), 0),
        ((100_003, 3), 0),
        ((2, 70_001), 1),
        ((1031, 3), 1),
        ((1301, 259), 0),
        ((17, 5, 29, 27), (0, 2, 3)),
        ((301, 2, 301, 3), (0, 2)),
        ((3, 0), 1),
        ((0, 3), 1),
    ],
)
def test_sums_of_small_integers_are_exact(gpu, shape, axis, rng):
    x = rng.integers(-3, 4, shape).astype(np.float32)
    np.testing.assert_array_equal(reduce.options(target=gpu)(x, axis=axis), x.sum(axis, np.float64), strict=False)


@pytest.mark.parametrize("axis", [0, 1, pytest.param(None, marks=pytest.mark.heavy)])
def test_one_compile_serves_every_size(gpu, axis, rng):
    compiled = reduce.options(target=gpu, dynamic=True).compile(np.ones((5, 7), np.float32), axis=axis)
    sizes = [(2, 2), (2, 3), (33, 31), (257, 5), (5, 257), (129, 1025), (70_001, 3), (3, 70_001), (0, 4), (4, 0)]
    for shape in sizes:
        x = rng.integers(-3, 4, shape).astype(np.float32)
        np.testing.assert_array_equal(compiled(x), x.sum(axis), err_msg=str(shape))


def test_a_long_sum_is_accurate_and_the_same_every_time(gpu, rng):
    total = reduce.options(target=gpu, dynamic=False)
    x = np.concatenate([np.full(256, 2**24, np.float32), np.ones(2**20, np.float32)])
    assert total(x) == pytest.approx(2**32 + 2**20, rel=1e-5)
    assert total(np.broadcast_to(np.float32(0.1), 2**27)) == pytest.approx(0.1 * 2**27, rel=1e-5)
    x[:] = rng.standard_normal(x.size)
    assert len({total(x).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("op", ["max", "min"])
def test_nan_wins_at_every_position_and_infinity_is_kept(gpu, op):
    x = np.where(np.eye(301, 300), np.nan, -np.inf if op == "max" else np.inf).astype(np.float32)
    np.testing.assert_array_equal(reduce.options(target=gpu)(x, op=op, axis=1), REFERENCES[op](x, 1))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int64, np.float16, ml_dtypes.bfloat16, np.float64])
def test_each_kind_of_element(gpu, dtype, rng):
    @lw.kernel
    def summary(x):
        return x.sum(1), x.max(0), (x != 0).all(1)

    x = rng.integers(-1, 100, (5, 67)).astype(dtype)
    total, largest, full = summary.options(target=gpu)(x)
    exact = x.astype(np.int64).sum(1)
    np.testing.assert_array_equal(total, exact.astype(total.dtype))
    np.testing.assert_array_equal(largest, x.max(0), strict=True)
    np.testing.assert_array_equal(full, (x != 0).all(1), strict=True)


@pytest.mark.heavy
@pytest.mark.parametrize("gpu", ["opencl", "opencl lockstep", "cuda"], indirect=True)  # Too long to simulate.
def test_offsets_are_64_bit(gpu):
    x = np.zeros(2**31 + 17, np.uint8)
    x[-1] = 7
    assert reduce.options(target=gpu)(x) == 7
