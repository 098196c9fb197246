"""Kernels that should read an array once, or write one without reading it."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.backend import targets
from support.assembly import hot_loop, spills
from support.stages import interpret
from support.targets import require_target

LARGE = 2**22 + 21


@lw.kernel
def moments(x):
    return x.sum(0), (x * x).sum(0), x.min(0), x.max(0)


@lw.kernel
def affine(x):
    return 2 * x + 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(1, 70), (37, 101), (700, 67)])
def test_reductions_that_share_a_loop(target, shape, dynamic, rng):
    x = rng.integers(-9, 9, shape).astype(np.float32)
    for found, expected in zip(moments.options(target=target, dynamic=dynamic)(x), moments.function(x.astype(int))):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("columns", [960, 1024], ids=["by columns", "swept"])
def test_column_statistics_load_each_element_once_and_spill_nothing(columns):
    compiled = moments.options(target="skylake-avx512").compile(lw.spec((50, columns), np.float32))
    assert compiled.ir("join-loops").count("lw.load %x") == 1
    # A sweep's totals lie on the stack too, but they are indexed.
    assert not re.search(r"\[rsp( [+-] \d+)?]", compiled.asm().partition("vfmadd")[2].partition("\tj")[0])


@lw.kernel
def centred_sums(x, y, *, axis):
    centred = x - x.mean(axis, keepdims=True)
    return (centred * centred).sum(axis) + (centred * y).sum(axis) + y.sum(axis)


@pytest.mark.parametrize(("shape", "axis"), [((9, 1000), 1), ((3, 9001), 1), ((20_000, 24), 0)], ids=str)
def test_sums_that_share_a_pass_are_right(shape, axis, target, rng):
    x, y = rng.standard_normal((2, *shape), np.float32)
    expected = centred_sums.__wrapped__(x.astype(np.float64), y.astype(np.float64), axis=axis)
    np.testing.assert_allclose(centred_sums.options(target=target)(x, y, axis=axis), expected, rtol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((64, 1024), 1), ((32_768, 16), 0)], ids=str)
def test_sums_that_wait_for_the_same_mean_share_one_pass(shape, axis):
    x = lw.spec(shape, np.float32)
    compiled = centred_sums.options(target="haswell").compile(x, x, axis=axis)
    assert compiled.ir("join-loops").count("lw.load %x") == 2


def test_joined_rows_run_in_the_interpreter(rng):
    x, y = rng.standard_normal((2, 2, 300), np.float32)
    text = centred_sums.options(target="haswell").compile(x, y, axis=1).ir("join-loops")
    assert re.search(r"%\d+, %\d+ = lw.tile", text)
    found = interpret(text, centred_sums, x, y, axis=1)
    np.testing.assert_allclose(found, centred_sums.__wrapped__(x, y, axis=1), rtol=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("skipped", [0, 1, 4])
def test_a_large_output_at_any_alignment(skipped, dynamic, rng):
    x = rng.integers(-99, 99, LARGE).astype(np.float32)
    memory = affine(np.zeros(LARGE + 8, np.float32))  # A result starts on a cache line.
    out = memory[skipped : skipped + LARGE]
    affine.options(target=require_target("avx512"), dynamic=dynamic, threads=2)(x, out=out)
    np.testing.assert_array_equal(out, 2 * x + 1)
    assert (memory[:skipped] == 1).all() and (memory[skipped + LARGE :] == 1).all()


def test_only_a_large_out_bypasses_the_caches():
    kernel = affine.options(target="skylake-avx512")
    large, small = lw.spec([LARGE], np.float32), lw.spec([10**5], np.float32)
    text = kernel.compile(large, out=large).asm()
    assert "vmovntps" in text and "sfence" in text
    assert "vmovnt" not in kernel.compile(large).asm() + kernel.compile(small, out=small).asm()


def test_every_sweep_of_a_short_row_is_a_transpose():
    compiled = lw.primitives.softmax.options(target="skylake-avx512").compile(lw.spec((4000, 10), np.float32))
    assert "one at a time" not in compiled.explain()
    assert "gather" not in compiled.asm() and "scatter" not in compiled.asm()


def test_on_ice_lake_a_register_tile_makes_no_more_loads_than_half_its_fmas():
    x = np.zeros((1, 28, 28, 128), np.float32).transpose(0, 3, 1, 2)
    w = lw.constant(np.zeros((128, 128, 3, 3), np.float32))
    schedule = repr(lw.primitives.conv2d.options(target="icelake-server").compile(x, w, padding=1).schedule)
    rows, vectors = (int(re.search(rf"unroll\('{axis}', (\d+)", schedule)[1]) for axis in ("w", "oc"))
    assert 2 * (rows + vectors) <= rows * vectors


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_weights_that_are_packed_as_several_streams(dtype, rng):
    a, b = (
        rng.integers(-3, 4, shape).astype(dtype) for shape in ((1, 4099), (4099, 16_411 // np.dtype(dtype).itemsize))
    )
    found = lw.primitives.matmul.options(target=require_target("icelake-server"))(a, lw.constant(b))
    np.testing.assert_array_equal(found, a.astype(np.float32) @ b.astype(np.float32))


@pytest.mark.parametrize(("name", "is_hinted"), [("icelake-server", True), ("skylake-avx512", False)])
def test_only_ice_lake_gets_hints_for_an_array_in_its_third_cache(name, is_hinted):
    x = lw.spec([targets.resolve(name).l2], np.float32)
    assert ("prefetcht0" in affine.options(target=name).compile(x).asm()) == is_hinted


@pytest.mark.parametrize("name", ["icelake-server", "znver4"])
@pytest.mark.parametrize(("rows", "terms", "columns"), [(548, 3568, 62), (101, 5000, 30), (28, 4000, 32)])
def test_no_version_of_a_ragged_product_spills_in_its_loop(name, rows, terms, columns):
    a, b = lw.spec((rows, terms), np.float32), lw.spec((terms, columns), np.float32)
    blocks = lw.primitives.matmul.options(target=name).compile(a, b).asm().split("\n.LBB")
    loops = [block.partition("\tj")[0] for block in blocks if "vfmadd" in block]
    assert loops and not any("zmmword ptr [rsp" in loop or "cmov" in loop for loop in loops)


def test_no_border_of_a_small_pooled_image_keeps_its_guards():
    x = lw.blocked(np.zeros((2, 176, 11, 11), np.float32), "nChw16c")
    compiled = lw.primitives.max_pool2d.options(target="skylake-avx512").compile(x, size=5, stride=1, padding=2)
    loads = [line for line in compiled.ir("unroll").splitlines() if "lw.load %x" in line]
    assert loads and not any(" if " in line for line in loads)


@pytest.mark.parametrize("name", ["icelake-server", "znver4"])
@pytest.mark.parametrize(("rows", "terms", "columns"), [(592, 3664, 56), (138, 3361, 41), (1788, 1766, 33)])
def test_a_long_product_wastes_lanes_rather_than_transposing_or_running_along_its_sum(name, rows, terms, columns):
    a, b = lw.spec((rows, terms), np.float32), lw.spec((terms, columns), np.float32)
    assert "vectorize('j', 16)" in repr(lw.primitives.matmul.options(target=name).compile(a, b).schedule)


def test_neighbouring_integer_windows_share_the_maxima_of_their_rows():
    x = lw.blocked(np.zeros((2, 16, 20, 20), np.uint8), "nChw16c")
    compiled = lw.primitives.max_pool2d.options(target="skylake-avx512").compile(x, size=5, stride=1, padding=2)
    blocks = compiled.asm().split("\n.LBB")
    busiest = max(blocks, key=lambda block: block.count("vpmaxub"))
    results = len(re.findall(r"vmovdq\w+\s+xmmword ptr \[[^]]*\], xmm", busiest))
    assert 0 < busiest.count("vpmaxub") <= 16 * results  # A window on its own takes 24.


@pytest.mark.parametrize(("outputs", "is_taller"), [(64, False), (1024, True)])
def test_on_ice_lake_weights_that_overflow_the_first_cache_get_a_taller_tile(outputs, is_taller):
    @lw.kernel
    def layer(x, w, bias, scales):
        return lw.primitives.quantize(np.maximum(lw.primitives.qconv2d(x, w, bias, 0.5, scales), 0), 0.1)

    x = np.zeros((1, 14, 14, 256), np.uint8).transpose(0, 3, 1, 2)
    w, each = lw.constant(np.zeros((outputs, 256, 1, 1), np.int8)), np.ones(outputs, np.float32)
    schedule = repr(layer.options(target="icelake-server").compile(x, w, each, each).schedule)
    assert (int(re.search(r"unroll\('h\*w', (\d+)", schedule)[1]) > 4) == is_taller


@pytest.mark.parametrize("name", ["avx2", "sse4.1"])
def test_ragged_bytes_at_a_border_do_not_go_through_the_stack(name):
    x = np.zeros((2, 35, 35, 50), np.uint8).transpose(0, 3, 1, 2)
    compiled = lw.primitives.max_pool2d.options(target=name).compile(x, size=3, stride=1, padding=1)
    assert "lw.alloc" not in compiled.ir("partial-accesses")


@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_spills_are_aligned(name):
    steps = [lw.schedule.vectorize("i", 8 if name == "avx2" else 16), lw.schedule.unroll("i", 16)]
    kernel = lw.kernel(lambda x: x * lw.erf(x)).options(target=name, schedule=steps)
    stores = [line for line in spills(hot_loop(kernel.compile(lw.spec((4096,), np.float32)).asm())) if "], " in line]
    assert stores and all(line.startswith(("vmovaps", "vmovdqa")) for line in stores)
