"""`pack` on a loop's axis, which copies a block at a time, and the operands that the scheduler packs."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.schedule import block, pack, parallel, reorder, unroll, vectorize
from support.guard_pages import SIDES, guarded
from support.targets import require_target

TILES = [reorder("n", "j", "i"), vectorize("j", 8), unroll("j", 2), unroll("i", 3)]


@lw.kernel
def products(a, b):
    n, i, k = a.axes("n i k")
    n, k, j = b.axes("n k j")
    return lw.array((a[n, i, k] * b[n, k, j]).sum(k), n, i, j)


def operands(rng, n, i, k, j):
    return (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((n, i, k), (n, k, j)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_tails_stay_inside_their_arrays(target, dynamic, rng):
    steps = [*TILES, block("j", 32), pack("b", "j"), parallel("j")]
    kernel = products.options(target=target, schedule=steps, dynamic=dynamic)
    for side in SIDES:
        a, b = (guarded(each, side) for each in operands(rng, 2, 7, 19, 75))
        np.testing.assert_array_equal(kernel(a, b), a.astype(np.float64) @ b)


@pytest.mark.parametrize(
    "packs",
    [
        [pack("b", "n")],
        [pack("a", "n"), pack("b", "j")],
        [pack("a", "k"), pack("b", "j")],
        [pack("b", "k"), pack("b", "j")],
        [pack("a", "i"), pack("b", "k"), block("i", 6)],
    ],
    ids=str,
)
def test_whole_copies_and_blocks_go_together(packs, rng):
    a, b = operands(rng, 3, 8, 5, 37)
    np.testing.assert_array_equal(products.options(schedule=[*TILES, *packs])(a, b), a.astype(np.float64) @ b)


def test_threads_pack_into_scratch_of_their_own(rng):
    a, b = operands(rng, 2, 40, 300, 2000)
    kernel = products.options(schedule=[*TILES, pack("b", "j"), parallel("j")], threads=2)
    np.testing.assert_array_equal(kernel(a, b), a.astype(np.float64) @ b)


def test_a_large_operand_that_few_rows_use_is_never_copied_whole(rng):
    a, b = operands(rng, 1, 48, 1000, 3001)
    assert "pack('b', 'j')" in str(products.compile(a, b).schedule)
    np.testing.assert_array_equal(products(a, b), a.astype(np.float64) @ b)


@pytest.mark.parametrize(
    "rows, columns, step", [(9001, 130, "pack('a', "), (30001, 33, "compute_at('a_packed', 'k'"), (100001, 4, "'k/")]
)
def test_a_tall_transposed_operand_is_packed_or_cut_into_parts(rows, columns, step, rng):
    x = rng.integers(-4, 5, (1, rows, columns)).astype(np.float32)
    assert step in str(products.compile(x.mT, x).schedule)
    np.testing.assert_array_equal(products(x.mT, x), x.mT.astype(np.float64) @ x)


def test_a_tall_operand_is_taken_in_blocks_of_rows(rng):
    a, b = operands(rng, 1, 2501, 500, 100)
    kernel = products.options(target=require_target("haswell"))
    assert "block('i', " in str(kernel.compile(a, b).schedule)
    np.testing.assert_array_equal(kernel(a, b), a.astype(np.float64) @ b)
