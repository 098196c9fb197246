"""Kinds of fault that users have reported against other kernel libraries and JIT compilers, on every CPU target."""

import gc
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw
from lanewise import primitives
from lanewise.dsl.dtypes import DTYPES
from lanewise.runtime.native import threads
from support.guard_pages import SIDES, guarded
from support.processes import run_python

FACTOR = 2


@pytest.fixture
def on(target):
    """Compiles a primitive or a function for the target."""
    return lambda function, **options: lw.kernel(function).options(target=target, **options)


@pytest.mark.parametrize("wrap", [np.asarray, lw.constant])
@pytest.mark.parametrize(
    ("dtype", "value", "weight", "expected"),
    [(np.uint8, 255, 127, 129540), (np.uint8, 255, -128, -130560), (np.uint8, 255, 64, 65280), (np.int8, 1, 1, 4)],
    ids=["16-bit saturation", "negative saturation", "largest small weight", "halved weights"],
)
def test_int8_sums_are_exact(on, wrap, dtype, value, weight, expected):
    x, w = np.full((1, 4, 1, 1), value, dtype), np.full((1, 4, 1, 1), weight, np.int8)
    assert on(primitives.qconv2d)(x, wrap(w), dtype=np.int32).item() == expected


def test_padding_counts_as_the_zero_point(on):
    x, w = np.full((1, 1, 1, 1), 130, np.uint8), np.full((1, 1, 1, 1), 2, np.int8)
    y = on(primitives.qconv2d)(x, w, src_zero_point=128, padding=1, dtype=np.int32)
    assert_array_equal(y[0, 0], [[0, 0, 0], [0, 4, 0], [0, 0, 0]])


def test_overflow_before_the_clamp(on):
    assert_array_equal(on(primitives.quantize)(np.float32([3e9, np.inf, -np.inf]), 1.0), [255, 255, 0])


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_no_tail_passes_the_end(on, dtype):
    larger = on(lambda x, y: np.maximum(x, y), dynamic=True)
    for length in range(1, 131):
        x, y = (np.arange(length) % 3).astype(dtype), (np.arange(length) % 2).astype(dtype)
        for side in SIDES:
            out = larger(guarded(x, side), guarded(y, side), out=guarded(np.zeros_like(x), side))
            assert_array_equal(out.astype(np.float64), np.maximum(x.astype(np.float64), y.astype(np.float64)))


@pytest.mark.heavy
@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.bfloat16, np.float32, np.float64])
def test_no_fixed_tail_passes_the_end(on, dtype):
    larger = on(lambda x: np.maximum(x, 1), dynamic=False)
    for length in range(1, 131):
        x = (np.arange(length) % 3).astype(dtype)
        for side in SIDES:
            out = larger(guarded(x, side), out=guarded(np.zeros_like(x), side))
            assert_array_equal(out.astype(np.float64), np.maximum(np.arange(length) % 3, 1))


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [(np.float32, ml_dtypes.bfloat16), (np.int32, np.uint8), (np.int16, np.int8), (np.int64, np.int32)],
)
def test_a_tail_of_one_narrowed_element(on, wide, narrow):
    memory = np.full(80, 99, narrow)
    on(lambda x: (x + 1).astype(narrow))(np.arange(65).astype(wide), out=memory[:65])
    assert_array_equal(memory.astype(np.int64), [*range(1, 66), *[99] * 15])


def test_a_stale_output_is_overwritten(on):
    out = np.full((7, 17), np.nan, np.float32)
    on(primitives.matmul)(np.ones((7, 3), np.float32), np.ones((3, 17), np.float32), out=out)
    assert_array_equal(out, np.full((7, 17), 3))


def test_block_padding_stays_zero(on):
    y = on(lambda x: np.exp(x))(lw.blocked(np.zeros((1, 3, 1, 1), np.float32), "nChw16c"))
    assert_array_equal(y.data.ravel(), [1] * 3 + [0] * 13)


def test_an_even_window(on):
    y = on(primitives.lrn)(np.float32([1, 2, 3]).reshape(1, 3, 1, 1), 2.0, 1.0, size=2, beta=1)
    assert_allclose(y.ravel(), [1 / 6, 1 / 7, 0.3], rtol=1e-6)


def test_the_gradient_with_a_large_alpha(on):
    x = np.float32([1, 2]).reshape(1, 2, 1, 1)
    dx = on(primitives.lrn_backward)(x, np.ones_like(x), alpha=3.0, k=0.0, size=3, beta=1)
    assert_allclose(dx.ravel(), [-0.04, -0.28], rtol=1e-5)


@pytest.mark.parametrize("op", ["max", "min"])
def test_nan_at_any_position_wins(on, op):
    reduce = on(primitives.reduce)
    for position in range(35):
        x = np.ones(35, np.float32)
        x[position] = np.nan
        assert np.isnan(reduce(x, op=op))


def test_the_identity_of_max_is_not_finite(on):
    assert on(lambda x: x.max())(np.full(17, -np.inf, np.float32)) == -np.inf


def test_an_empty_axis(on):
    x = np.empty((3, 0), np.float32)
    assert_array_equal(on(lambda x: x.sum(1))(x), [0, 0, 0])
    with pytest.raises(lw.Error):
        on(lambda x: x.max(1))(x)


def test_an_axis_that_becomes_empty(on):
    largest = on(lambda x: x.max(1), dynamic=True)
    for _ in range(2):
        assert_array_equal(largest(np.ones((3, 5), np.float32)), [1, 1, 1])
    with pytest.raises(lw.Error):
        largest(np.ones((3, 5), np.float32)[:, :0])


def test_a_long_sum(on):
    x = np.concatenate([np.full(256, 2**24, np.float32), np.ones(2**20, np.float32)])
    assert_allclose(on(lambda x: x.sum())(x), 2**32 + 2**20, rtol=1e-5)


@pytest.mark.heavy
def test_offsets_past_32_bits(on):
    x = np.zeros(2**31 + 17, np.uint8)
    x[-1] = 7
    assert on(lambda x: x.sum())(x) == 7


def test_strides_past_32_bits(on):
    pages = mmap.mmap(-1, 2**32 + 4096, flags=mmap.MAP_PRIVATE)  # Only the pages that are touched take memory.
    x = np.ndarray((3, 17), np.uint8, pages, strides=(2**31, 1))
    x[...] = np.arange(51).reshape(3, 17)
    assert_array_equal(on(lambda x: x.sum(1))(x[::-1]), [714, 425, 136])


def test_fp8_overflow(on):
    y = on(lambda x: x.astype(ml_dtypes.float8_e4m3fn))(np.float32([470, 464, -470]))
    assert_array_equal(y.astype(np.float32), [np.nan, 448, np.nan])


def test_masked_scores(on):
    assert_array_equal(on(primitives.softmax)(np.float32([-np.inf] * 64 + [0, 0])), [0] * 64 + [0.5, 0.5])


def test_negative_strides(on):
    assert_array_equal(on(lambda x: x + 1)(np.arange(6).reshape(3, 2)[::-1, 0]), [5, 3, 1])


def test_aliasing(on):
    a = np.array([1, 2, 3])
    on(lambda a, b: a + 2 * b)(a, 10, out=a)
    assert_array_equal(a, [21, 22, 23])


def test_a_read_only_output(on, tmp_path):
    path, x = tmp_path / "data", np.ones(100, np.float32)
    x.tofile(path)
    double = on(lambda x: x * 2)
    double(x, out=np.memmap(tmp_path / "other", np.float32, "w+", shape=100))
    with pytest.raises(lw.Error, match="read-only"):
        double(x, out=np.memmap(path, np.float32, "r"))
    assert path.read_bytes() == x.tobytes()


def test_a_fork_after_using_threads(target):
    script = """
        import os, sys, numpy as np, lanewise as lw
        total = lw.kernel(lambda x: x.sum()).options(target=sys.argv[1], threads=4)
        ones = np.ones(2**20, np.float32)
        total(ones)
        if os.fork() == 0:
            print(int(total(ones)), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(script, target) == "1048576"


def test_threads_do_not_share_scratch(on, rng):
    @on
    def centred(x):
        e = np.exp(x)
        return e[::-1] - e.mean()

    def work(x):
        expected = np.exp(x)[::-1] - np.exp(x).mean()
        for _ in range(30):
            assert_allclose(centred(x), expected, atol=1e-12)

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(work, rng.random((4, 50_000))))


def test_a_cpu_quota(tmp_path, monkeypatch):
    for name, text in [("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/cpu.max", "200000 100000\n")]:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    quota = threads.cpu_quota(tmp_path)
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert threads.default_threads() == 2


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]],
    ids=["truncated", "one byte flipped"],
)
def test_a_damaged_cache_entry(on, cache_dir, damage):
    def compiles():
        gc.collect()
        before = lw.cache_info().compiles
        assert_array_equal(on(lambda x: x * 977)(np.arange(3)), [0, 977, 1954])
        return lw.cache_info().compiles - before

    assert compiles() == 1
    for entry in cache_dir.glob("*/*"):
        entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [1, 0]


def test_a_stale_capture(on, monkeypatch):
    scale, x = on(lambda x: x * FACTOR), np.arange(4)
    for _ in range(2):
        assert_array_equal(scale(x), 2 * x)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert_array_equal(scale(x), 3 * x)


def test_disabled_features():
    script = """
        import llvmlite.binding as llvm, numpy as np, lanewise as lw
        flags = {name: not name.startswith(("avx512", "avx10", "amx")) for name in llvm.get_host_cpu_features()}
        llvm.get_host_cpu_features = lambda: flags
        llvm.get_host_cpu_name = lambda: "skylake-avx512"
        compiled = lw.kernel(lambda x: x * x).compile(lw.spec(1000, np.float32))
        print(compiled.target.name, "ymm" in compiled.asm(), "zmm" in compiled.asm())
    """
    if os.uname().machine != "x86_64":
        pytest.skip("this CPU has no x86 feature flags")
    assert run_python(script) == "avx2 True False"


@pytest.mark.heavy
def test_dropped_kernels_free_their_memory(target):
    script = """
        import gc, resource, sys, numpy as np, lanewise as lw
        x, peaks = np.ones(8, np.int32), []
        for number in range(1000):
            assert lw.kernel(lambda x: x + number).options(target=sys.argv[1])(x)[0] == number + 1
            if number % 50 == 49:
                gc.collect()
                peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        print((peaks[-1] - peaks[4]) // (1024 if sys.platform == "darwin" else 1))
    """
    assert int(run_python(script, target, timeout=600)) < 3000  # Kilobytes: less than one page for each kernel.


def test_float16_needs_no_helper(on):
    assert on(lambda x: x.astype(np.float16))(np.float32([1.5])).view(np.uint16)[0] == 0x3E00
