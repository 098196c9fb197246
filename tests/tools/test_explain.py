"""Schedules are given wherever a sentence depends on one."""

import re

import numpy as np
import pytest

import lanewise as lw
from lanewise.explain import instructions
from lanewise.explain.facts import CodeFacts
from lanewise.primitives import lrn, peephole, softmax
from lanewise.schedule import interleave, pack, parallel, unroll, vectorize


@lw.kernel
def add(x, y):
    (i,) = x.axes("i")
    return lw.array(x[i] + y[i], i)


@lw.kernel
def product(a, b):
    i, k = a.axes("i k")
    k, j = b.axes("k j")
    wide = np.int32 if a.dtype.kind in "iu" else a.dtype
    return lw.array((a[i, k].astype(wide) * b[k, j]).sum(k, dtype=wide), i, j)


def floats(*shape, **layout):
    return lw.spec(shape, np.float32, **layout)


def told(kernel, *args, target="cascadelake", **options):
    """The sections by title, each on one line."""
    text = kernel.options(target=target, **options).compile(*args).explain()
    first, *rest = (part.split("\n", 1) for part in text.split("\n\n"))
    return {title: " ".join(body.split()) for title, body in [("Verdict", first[1]), *rest]}


def test_tiles_tails_and_registers():
    report = told(add, floats(1000), floats(1000), schedule=[vectorize("i", 16), unroll("i", 4)])
    assert "15 tiles of 64 (4 copies x 16 lanes), then a tail of 40 with 8 lanes masked off" in report["Loops"]
    assert "`i` repeats about 15 times" in report["Hot loop"] and "4 stores" in report["Hot loop"]
    assert re.search(r"uses \d of the 32 vector registers and has no spills", report["Hot loop"])
    assert "reads 7.8 KB and writes 3.9 KB" in report["Memory"]
    assert "return lw.array(x[i] + y[i], i)" in report["Busiest lines"]
    assert report["Left scalar"] == "Nothing."


def test_the_hot_loop_is_the_busiest_not_the_longest():
    @lw.kernel
    def two(short, long):
        i, j = *short.axes("i"), *long.axes("j")
        return lw.array(np.tanh(np.exp(short[i])), i), long[j].max(j)

    steps = [vectorize("i", 16), vectorize("j", 16), interleave("j", 2)]
    assert "over `j` repeats" in told(two, floats(64), floats(10**5), schedule=steps)["Hot loop"]
    assert "over `i` repeats" in told(two, floats(10**5), floats(10**5), schedule=steps)["Hot loop"]


def test_spills_are_counted_and_scratch_on_the_stack_is_none():
    def tile(rows):
        steps = [vectorize("j", 16), unroll("j", 4), unroll("i", rows)]
        return told(product, floats(120, 100), floats(100, 128), schedule=steps)

    assert "16 multiply-adds" in tile(4)["Hot loop"] and "no spills" in tile(4)["Hot loop"]
    assert re.search(r"has \d\d+ spills", tile(12)["Hot loop"]) and "unroll('i', 6)" in tile(12)["Try next"]
    report = told(softmax, floats(64, 1000), schedule=[vectorize(axis, 16) for axis in ("j", "j#2", "j#3")])
    assert "each thread reuses" in report["Memory"] and "no spills" in report["Hot loop"]


@pytest.mark.parametrize(
    ("kernel", "shapes", "verdict", "advice"),
    [
        (add, [[16]] * 2, "cost of a Python call", "more work in each call"),
        (add, [[10**8]] * 2, "Memory is the likely limit", "Move fewer bytes"),
        (product, [[512, 512]] * 2, "Arithmetic is the likely limit", "tune()"),
    ],
)
def test_the_likely_limit(kernel, shapes, verdict, advice):
    report = told(kernel, *(floats(*shape) for shape in shapes))
    assert verdict in report["Verdict"] and advice in report["Try next"]


def test_threads():
    def threads(size, *steps):
        return told(add, floats(size), floats(size), threads=4, schedule=[vectorize("i", 16), *steps])["Threads"]

    assert threads(10**7, parallel("i")).startswith("4 of the 4 allowed")
    assert "too small" in threads(1000, parallel("i"))
    assert "no `parallel` step" in threads(10**7)


def test_what_stays_scalar_has_its_reason():
    report = told(add, floats(10**4), floats(10**4), schedule=[])
    assert re.search(r"`i` \(test_explain.py:\d+\): the schedule has no `vectorize`", report["Left scalar"])
    assert "lw.schedule.vectorize" in report["Try next"]

    report = told(add, floats(10**4, strides=[400]), floats(10**4), schedule=[vectorize("i", 16)])
    assert "The elements of x move one at a time" in report["Left scalar"] and "store x with" in report["Try next"]

    integers = lw.spec([10**4], np.int64)
    report = told(lw.kernel(lambda a, b: a // b), integers, integers, schedule=[vectorize("i", 8)])
    assert report["Left scalar"] == "Nothing."  # x86 has no vector division of integers, so it is done in floats.


def test_a_function_with_no_vector_instruction_is_named():
    multiply = lw.kernel(lambda x: x * (x + 1)).options(target="aarch64")
    assert "`muli`" in multiply.compile(lw.spec([10**4], np.int64)).explain().partition("Left scalar")[2]


def test_constants_and_dot_products():
    a, b = lw.spec((64, 256), np.uint8), lw.spec((256, 64), np.int8)
    steps = [vectorize("j", 16), unroll("i", 8), pack("b", "k")]
    report = told(product, a, b, schedule=steps)
    assert "each step sums 4 products" in report["Loops"] and "`lw.constant(b)`" in report["Try next"]
    report = told(product, a, lw.constant(b), schedule=steps)
    assert "first call only: b_packed" in report["Memory"] and "lw.constant" not in report["Try next"]


def test_wide_types_are_pointed_out():
    doubles, scaled = lw.spec([10**4], np.float64), lw.kernel(lambda x, scale: (x * scale).astype(x.dtype))
    assert "If float32 is precise enough for x and y" in told(add, doubles, doubles)["Try next"]
    assert "computes in 64 bits" in told(scaled, floats(10**5), np.float64(2))["Try next"]
    assert "64 bits" not in told(scaled, floats(10**5), 2.0)["Try next"]


def test_a_partly_filled_block_is_a_tail():
    assert "6 lanes of padding masked off" in told(lrn, floats(1, 90, 9, 9, layout="nChw16c"))["Loops"]


@pytest.mark.parametrize("target", ["avx512", "sse4.1", "aarch64", "opencl"])
@pytest.mark.parametrize(("shape", "dynamic"), [((), False), ((0, 3), False), ((1,), False), ((5, 70), True)])
def test_any_kernel_can_be_explained_and_explored(target, shape, dynamic):
    kernel = lw.kernel(lambda x: (x + 1, x.sum())).options(target=target, dynamic=dynamic)
    compiled = kernel.compile(floats(*shape))
    assert "Try next" in compiled.explain() and "Try next" in compiled._repr_html_()


def test_a_kernel_that_does_nothing():
    compiled = lw.kernel(lambda x: None).compile(floats(3))
    assert "No loop dominates" in compiled.explain() and compiled._repr_html_()


def test_launches_of_a_gpu():
    report = told(lw.kernel(lambda x: x.sum()), floats(10**7), target="cuda")
    assert re.search(r"launch 1 [\d,]+ work-groups of \d+ work-items.*local memory.*writes result", report["Launches"])


@pytest.mark.parametrize("target", ["avx512", "avx2", "aarch64"])
def test_the_listing_is_the_code_that_runs(target):
    for kernel, args in [(peephole, [floats(1000)] * 3), (softmax, [floats(300, 1000)])]:
        compiled = kernel.options(target=target).compile(*args)
        listing = CodeFacts(compiled.build).listing
        lines = (" ".join(line.split()) for line in compiled.asm().splitlines())
        assert [row.text for row in listing.assembly if row.kind] == [
            line for line in lines if line and not line.startswith(".") and not line.endswith(":")
        ]
        assert [row.text for row in listing.llvm] == compiled.llvm().splitlines()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("vfmadd231ps zmm1, zmm2, zmmword ptr [rax]", "multiply-add"),
        ("{vex} vpdpbusd ymm1, ymm2, ymm3", "multiply-add"),
        ("vmovups zmmword ptr [rax] {k1}, zmm0", "store"),
        ("vpmovusdb xmmword ptr [rax], zmm0", "store"),
        ("vbroadcastss zmm0, dword ptr [rax]", "load"),
        ("vbroadcastss zmm0, xmm1", "shuffle"),
        ("movaps xmm0, xmm1", "register copy"),
        ("lea rax, [rcx + 4*rdx]", "loop control"),
        ("cmp qword ptr [rsp + 8], rax", "loop control"),
        ("prefetcht0 byte ptr [rax + 512]", "load"),
        ("stp q3, q7, [x14]", "store"),
        ("b.ne .LBB0_1", "loop control"),
    ],
)
def test_kinds_of_instruction(text, kind):
    assert instructions.describe(text, computes=False)[0] == kind


def test_a_range_holds_its_statements_and_counts_in_the_work():
    @lw.kernel
    def sweep(x):
        for t in lw.range(1, len(x)):
            x[t] += x[t - 1, ::-1]

    sections = told(sweep, floats(500, 4096), threads=1)
    assert re.search(r"in order, for t from 1 to 500 for \w+ < 4096", sections["Loops"])
    assert "writes 7.8 MB" in sections["Memory"]
    assert "run in order" in sections["Threads"]


def test_a_scatter_is_a_hot_loop_that_stays_scalar():
    sections = told(lw.kernel(lambda x: np.bincount(x, minlength=256)), lw.spec((50_000,), np.uint8))
    assert "`n` repeats about 12,000 times" in sections["Hot loop"] and "4 stores" in sections["Hot loop"]
    assert "run in order" in sections["Left scalar"]


def test_the_rows_of_a_sparse_product_are_shared_and_its_checked_steps_are_cold():
    @lw.kernel
    def sparse(starts, columns, x, y):
        for i in lw.range(len(y)):
            y[i] = x[columns[starts[i] : starts[i + 1]]].sum()

    starts, columns = (lw.spec((size,), np.int32) for size in (9001, 200_000))
    sections = told(sparse, starts, columns, floats(999), floats(9000), threads=2)
    assert "shared among threads" in sections["Loops"]
    assert "runs only from a step that may fail a check" in sections["Loops"]
    assert "The lookup in x" in sections["Left scalar"] and "run in order" not in sections["Left scalar"]
