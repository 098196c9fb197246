"""The faults that the fuzzer has found, each widened to its kind."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.backend import targets
from lanewise.backend.llvm.compiler import compile_llvm
from support.targets import require_target


@pytest.mark.parametrize("length", [17, 33])
@pytest.mark.parametrize("dtype", ["int8", "int16", "bfloat16", "float8_e4m3fn"])
def test_a_narrowing_store_of_one_lane_writes_one_element(target, dtype, length):
    """LLVM turns a truncating store with one lane in its mask into a store of the untruncated element."""

    @lw.kernel
    def narrow(x, y):
        y[...] = x

    memory = np.full(length + 8, 5, dtype)
    narrow.options(target=target)(np.ones(length, "float32" if "float" in dtype else "int32"), memory[:length])
    assert memory.tolist() == [1] * length + [5] * 8


def test_guards_on_blocked_run_time_extents_compile(target):
    """Peeling them nests `min` and `max` deeply, and the proofs about such bounds once had no end."""

    @lw.kernel
    def window(x, y):
        i, j = y.axes("i j")
        y[i, j] = x.padded(0)[i + j - 2] + x.padded(0)[3 * i - 17] + x.padded(1)[2 * j - 2]

    steps = [
        lw.schedule.block("i", 4),
        lw.schedule.block("j", 16),
        lw.schedule.unroll("j", 2),
        lw.schedule.parallel("j"),
    ]
    x, y = np.arange(40, dtype=np.int32), np.zeros((21, 35), np.int32)
    window.options(target=target, dynamic=True, schedule=steps)(x, y)
    (i, j), zeros, ones = np.indices(y.shape), np.pad(x, 50), np.pad(x, 50, constant_values=1)
    np.testing.assert_array_equal(y, zeros[i + j + 48] + zeros[3 * i + 33] + ones[2 * j + 48])


def test_the_reference_zeroes_padding_lanes():
    out = lw.Blocked(np.full((1, 16), np.nan, np.float32), "A16a", (3,))
    lw.kernel(lambda x: np.exp(x)).reference(np.zeros(3, np.float32), out=out)
    assert out.data.tolist() == [[1] * 3 + [0] * 13]


def test_saved_ir_whose_shapes_rely_on_a_requirement_opens():
    x = np.arange(5, dtype=np.float32)
    text = lw.kernel(lambda x: x[1:] - x[:-1]).options(dynamic=True).compile(x).ir()
    assert lw.from_ir(text)(np.tile(x, 2)).tolist() == [1, 1, 1, 1, -4, 1, 1, 1, 1]


def test_an_interleaved_store_of_constants_compiles():
    """It comes from transposing a tile that is all padding, and LLVM's own rewrite of such stores aborts on it."""
    picks = ", ".join(f"i32 {lane + 16 * part}" for lane in range(16) for part in range(4))
    text = f"""define void @store(ptr %to) {{
      %mixed = shufflevector <32 x i8> zeroinitializer, <32 x i8> splat (i8 1), <64 x i32> <{picks}>
      store <64 x i8> %mixed, ptr %to, align 1
      ret void
    }}"""
    assert compile_llvm(text, targets.resolve("avx2"))


def test_saved_ir_that_reads_odd_columns_and_writes_even_ones_opens():
    @lw.kernel
    def update(a):
        i, j = lw.axis("i", 15), lw.axis("j", 100)
        a[i, 2 * j] = a.padded(3)[2 * i - 1, 2 * j + 1] * a[i, 2 * j]

    a = np.arange(3000, dtype=np.float32).reshape(15, 200) % 7
    expected = a.copy()
    expected[:, ::2] *= np.pad(a, ((1, 14), (0, 0)), constant_values=3)[::2, 1::2]
    lw.from_ir(update.compile(a).ir())(a)
    np.testing.assert_array_equal(a, expected)


def test_a_long_reduction_that_loads_nothing():
    @lw.kernel
    def counts(x):
        (j,), k = x.axes("j"), lw.axis("k", 1000)
        return lw.array((x[j] + k).sum(k), j)

    x = np.arange(100)
    np.testing.assert_array_equal(counts(x), 1000 * x + 499_500)


@pytest.mark.parametrize("rows, columns", [(0, 40), (40, 0)])
def test_an_empty_product_of_a_tall_transposed_operand(rows, columns):
    a, b = np.ones((20_000, 64), np.float32)[:, :rows].T, np.ones((20_000, 64), np.float32)[:, :columns]
    assert lw.primitives.matmul(a, b).shape == (rows, columns)


def test_a_pack_of_one_column_at_a_time():
    """The copy's source is contiguous only along a loop that stands outside it."""

    @lw.kernel
    def weighted(x, w):
        i, j = x.axes("i j")
        return lw.array((x[i, j] * w[i]).sum(i), j)

    x, w = np.arange(500, dtype=np.float32).reshape(100, 5), np.ones(100, np.float32)
    np.testing.assert_array_equal(weighted.options(schedule=[lw.schedule.pack("x", "j")])(x, w), x.sum(0))


@pytest.mark.parametrize("lanes", [4, 8])
def test_spilled_masks_of_a_few_bytes_keep_their_upper_lanes_off(lanes):
    """Eight masks are more than there are registers, and each serves both bytes and wider lanes."""
    steps = [lw.schedule.vectorize("j", lanes), lw.schedule.unroll("j", 8)]
    kernel = lw.kernel(lambda x: (x.sum(0), x.min(0)))
    kernel = kernel.options(target=require_target("avx512"), dynamic=True, schedule=steps)
    for columns in range(2, 70, 3):
        x, memory = np.ones((31, columns), np.int8), np.full(columns + 80, 9, np.int8)
        out = np.zeros(columns, np.int64), memory[:columns]
        kernel(x, out=out)
        assert memory.tolist() == [1] * columns + [9] * 80
    assert not re.search(r"kmov[bwd]\tk\d, k\d", kernel.compile(x, out=out).asm())


@pytest.mark.parametrize("source", ["int64", "float64"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "float8_e4m3fn"])
def test_the_upper_half_of_four_narrowed_lanes_can_be_cleared(target, source, dtype):
    """With AVX-512, LLVM takes that half to be zero already."""

    @lw.kernel
    def narrow(x):
        i = lw.axis("i", 4)
        return lw.array((x[i] + 3).astype(dtype), i)

    @lw.kernel
    def first_half(x):
        i = lw.axis("i", 4)
        return lw.array(narrow(x)[:2].padded(0)[i], i)

    x = np.arange(4, dtype=source)
    assert first_half.options(target=target)(x).tolist() == [3, 4, 0, 0]
    shifted = lw.kernel(lambda x: (x + 3).astype(dtype)).options(target=target)
    assert shifted(lw.blocked(x[:2], "A4a")).data.ravel().tolist() == [3, 4, 0, 0]


def test_a_loop_up_to_a_remainder_opens_again():
    def fill(a, u):
        for i in lw.range(len(a)):
            a[i, i] = 7
            for k in lw.range(i % len(u)):
                a[i, k] = u[k]

    a, u = np.zeros((9, 9)), np.arange(9.0)
    lw.from_ir(lw.kernel(fill).options(dynamic=True).compile(a, u).ir())(a, u)
    np.testing.assert_array_equal(a, np.tril(np.tile(u, (9, 1)), -1) + 7 * np.eye(9))
