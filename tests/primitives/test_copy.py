import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import BLOCKS, LAYOUTS, image, laid_out, logical, random
from lanewise.primitives import copy
from support.assembly import count, hot_loop
from support.primitives import CPU_TARGETS, on, sampled

TYPES = ("float32", "int32", "bfloat16", "float16", "int8", "uint8", "float8_e4m3fn", "float8_e5m2")
CONVERSIONS = [
    ("float32", "float32"),
    ("uint8", "uint8"),
    ("bfloat16", "bfloat16"),
    ("float32", "bfloat16"),
    ("float16", "float32"),
    ("int8", "float32"),
    ("float32", "float8_e4m3fn"),
]


def any_bits(shape, dtype, seed=0):
    return random([*shape[:-1], shape[-1] * np.dtype(dtype).itemsize], np.uint8, seed).view(dtype)


@pytest.mark.parametrize("target, dtype, columns", sampled(CPU_TARGETS, TYPES, (1, 3, 16, 67), quick=10, heavy=50))
def test_a_pitched_copy_moves_bits_and_leaves_the_gaps(target, dtype, columns):
    buffer, diff_src = any_bits([40, 80], dtype), any_bits([45, 96], dtype, seed=1)
    expected = diff_src.copy()
    expected[8:, 16 : 16 + columns] = buffer[:37, :columns]
    on(target, copy)(buffer[:37, :columns], diff_src[8:, 16 : 16 + columns])
    assert diff_src.tobytes() == expected.tobytes()


def test_one_compiled_copy_serves_every_block():
    buffer = any_bits([9, 80], np.float32)
    compiled = copy.options(dynamic=True).compile(buffer[:5, :20], np.zeros((9, 96), np.float32)[:5, :20])
    for rows, columns in np.ndindex(10, 71):
        dst, expected = np.zeros((2, 9, 96), np.float32)
        expected[:rows, :columns] = buffer[:rows, :columns]
        compiled(buffer[:rows, :columns], dst[:rows, :columns])
        assert dst.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "target, source, destination, channels, types",
    sampled(CPU_TARGETS, LAYOUTS, LAYOUTS, (1, 3, 16, 17, 40, 70), CONVERSIONS, quick=14, heavy=70),
)
def test_a_layout_change_converts_on_the_way(target, source, destination, channels, types):
    values = random([2, channels, 5, 7], types[0])
    dst = image(values.shape, destination, types[1])
    if destination in BLOCKS:
        dst.data[...] = 1
    on(target, copy)(laid_out(values, source), dst)
    np.testing.assert_array_equal(logical(dst), values.astype(types[1]))
    if destination in BLOCKS:
        assert dst.data.tobytes() == laid_out(values.astype(types[1]), destination).data.tobytes()


@pytest.mark.parametrize("target, dtype", sampled(CPU_TARGETS, ("float32", "uint8", "float16"), quick=3, heavy=12))
def test_a_transpose(target, dtype):
    src, dst = random([70, 45], dtype), np.zeros((45, 70), dtype)
    on(target, copy)(src.T, dst)
    np.testing.assert_array_equal(dst, src.T)


@pytest.mark.parametrize("source, destination", [("nchw", "nhwc"), ("nchw", "nChw16c"), ("nChw8c", "nchw")])
def test_layout_changes_are_transposes_in_registers(source, destination):
    # 55 x 55 leaves one pixel over, whose channels have no neighbours to be transposed with.
    for width, most_gathers in ((54, 0), (55, 1)):
        arrays = image((1, 96, 55, width), source), image((1, 96, 55, width), destination)
        compiled = copy.options(target="avx512", dynamic=False).compile(*arrays)
        assert count(hot_loop(compiled.asm()), "^v(perm|shuf|unpck|punpck)")
        assert not count(hot_loop(compiled.asm()), "gather|scatter")
        assert count(compiled.asm(), "gather|scatter") <= most_gathers
        assert "gather" not in str(compiled.explain())


def test_empty_and_zero_dimensional_arrays():
    copy(np.zeros((0, 3), np.float32), np.zeros((0, 3), np.float32))
    dst = np.zeros((), np.float32)
    copy(np.array(7, np.int8), dst)
    assert dst == 7


def test_blocked_agrees_with_numpys_reordering():
    values = random([2, 19, 3, 5])
    np.testing.assert_array_equal(lw.blocked(values, "nChw16c").data, laid_out(values, "nChw16c").data)
