"""`sweep`, which runs a reduced axis outside a loop."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.schedule import block, interleave, pack, parallel, reorder, sweep, unroll, vectorize
from support.guard_pages import SIDES, guarded

# A sum that may be long is cut into parts, and the loop around a part is the second `j`.
IN_PARTS = "j#2"


def rows(j="j"):
    return [vectorize(j, 8), unroll(j, 2), sweep("k", j), unroll("k", 4)]


def blocks(j="j"):
    return [*rows(j), block(j, 32), block("k", 16), parallel(j)]


@lw.kernel
def columns(x, *, how="sum"):
    k, j = x.axes("k j")
    return lw.array(getattr(x[k, j], how)(k), j)


@lw.kernel
def product(a, b):
    i, k = a.axes("i k")
    k, j = b.axes("k j")
    return lw.array((a[i, k] * b[k, j]).sum(k), i, j)


@lw.kernel
def spread(x):
    k, j = x.axes("k j")
    (m,) = x[:, 0].axes("m")
    return lw.array((x[m, j] - x[k, j].min(k)).max(m), j)


def whole_numbers(rng, shape, dtype=np.float32):
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("steps", [rows, blocks])
def test_tails_stay_inside_their_arrays(target, steps, dynamic, rng):
    kernel = columns.options(target=target, schedule=steps(IN_PARTS if dynamic else "j"), dynamic=dynamic)
    for side in SIDES:
        x = guarded(whole_numbers(rng, (43, 75)), side)
        out = guarded(np.zeros(75, np.float32), side)
        np.testing.assert_array_equal(kernel(x, out=out), x.sum(0, np.float64))


@pytest.mark.parametrize(
    "how, dtype", [("max", "float32"), ("min", "int8"), ("sum", "uint8"), ("any", "bool"), ("all", "bool")]
)
def test_other_reductions(how, dtype, rng):
    x = rng.integers(0, 40, (21, 37)).astype(dtype) if how != "any" else rng.random((21, 37)) < 0.03
    np.testing.assert_array_equal(columns.options(schedule=blocks())(x, how=how), getattr(x, how)(0))


def test_no_rows_give_the_identity():
    kernel = columns.options(schedule=blocks(IN_PARTS), dynamic=True)
    for count in (5, 0):
        np.testing.assert_array_equal(kernel(np.ones((count, 9), np.float32)), np.full(9, count))


def test_a_long_sum_stays_accurate():
    x = np.full((200_000, 16), 0.1, np.float32)
    np.testing.assert_allclose(columns.options(schedule=rows(IN_PARTS))(x), x.sum(0, np.float64), rtol=1e-5)


def test_a_sweep_may_use_the_result_of_another(rng):
    x, steps = whole_numbers(rng, (19, 21)), [vectorize("j", 4), sweep("k", "j"), sweep("m", "j")]
    np.testing.assert_array_equal(spread.options(schedule=steps)(x), np.ptp(x, axis=0))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int32])
def test_a_contraction_keeps_totals_for_every_loop_that_it_passes(dtype, rng):
    a, b = whole_numbers(rng, (5, 39), dtype), whole_numbers(rng, (39, 53), dtype)
    steps = [reorder("j", "i"), unroll("i", 2), *blocks()]
    expected = (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)
    np.testing.assert_array_equal(product.options(schedule=steps)(a, b), expected)


@pytest.mark.parametrize(
    "steps, reason",
    [
        ([sweep("j", "i")], "is not reduced"),
        ([sweep("k", "k")], "the loops around it are 'i', 'j'"),
        ([sweep("k", "j"), sweep("k", "i")], "already sweeps 'k'"),
        ([sweep("k", "j"), vectorize("k", 4)], "cannot also be vectorized or interleaved"),
        ([sweep("k", "j"), interleave("k", 2)], "cannot also be vectorized or interleaved"),
        ([sweep("k", "j"), pack("b", "j")], "packs a block at a time"),
    ],
)
def test_refusals_name_the_reason(steps, reason):
    with pytest.raises(lw.Error, match=reason):
        product.options(schedule=steps).compile(lw.spec((5, 9), np.float32), lw.spec((9, 7), np.float32))


def test_a_sweep_cannot_wait_for_a_reduction_that_comes_after_it():
    with pytest.raises(lw.Error, match="a reduction that is not swept"):
        spread.options(schedule=[sweep("m", "j")]).compile(lw.spec((9, 7), np.float32))


@pytest.mark.parametrize("shape, is_swept", [((300, 1024), True), ((3001, 3001), True), ((50, 1000), False)])
def test_the_scheduler_sweeps_what_is_slow_by_columns(shape, is_swept, rng):
    x = rng.standard_normal(shape, np.float32)
    assert ("sweep" in str(columns.compile(x).schedule)) == is_swept
    one, two = (columns.options(threads=threads)(x) for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    np.testing.assert_allclose(one, x.sum(0, np.float64), atol=1e-3)


def test_a_saved_schedule_keeps_its_sweep(rng):
    x = whole_numbers(rng, (64, 1024))
    compiled = columns.compile(x)
    again = columns.options(schedule=lw.schedule.Schedule.parse(str(compiled.schedule))).compile(x)
    assert again.asm() == compiled.asm() and "whole rows are read" in again.explain()
