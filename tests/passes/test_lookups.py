"""Lookups as vector code: wild indices between guard pages, and the instructions that they become."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lanewise as lw
from lanewise.backend import targets
from lanewise.explain.facts import CodeFacts
from lanewise.ir.dialect.ops import AccessOp, LoadOp, kernel_of
from lanewise.ir.index import lane
from lanewise.ir.interpreter import machine
from lanewise.ir.signature import Size
from lanewise.ir.text import from_text
from lanewise.passes.core.rebuild import walk
from lanewise.schedule import vectorize
from support.assembly import count
from support.guard_pages import SIDES, guarded
from support.lookups import CASES, case, elements
from support.same_as_numpy import assert_same_as_numpy


def check_between_guard_pages(compiled, arguments, expected):
    for side in SIDES:
        np.testing.assert_array_equal(compiled(*(guarded(each, side) for each in arguments)), expected)


def check_the_last_stage(compiled, arguments, expected):
    """The interpreter also watches the gaps between elements."""
    module, result = from_text(compiled.ir(compiled.stages[-1])), np.zeros_like(expected)
    sizes = [slot for slot in kernel_of(module).signature.slots if isinstance(slot, Size)]
    machine.run(module, [*(len(expected), len(arguments[0]))[: len(sizes)], *arguments, result])
    np.testing.assert_array_equal(result, expected)
    assert "ret" in compiled.asm()


@pytest.mark.parametrize("name", CASES)
def test_wild_indices_stay_inside(name, target, rng):
    text, arguments, expected = case(name, rng)
    check_between_guard_pages(lw.from_ir(text, target=target), arguments, expected)


@pytest.mark.parametrize("name", CASES)
def test_avx512_in_the_interpreter(name, rng):
    text, arguments, expected = case(name, rng)
    check_the_last_stage(lw.from_ir(text, target="icelake-server"), arguments, expected)


@given(
    st.sampled_from(["avx2", "sse4.1", "skylake-avx512", "icelake-server", "aarch64"]),
    st.sampled_from(["uint8", "int16", "float32", "int64"]),
    st.sampled_from(["uint8", "int8", "uint16", "int32", "int64"]),
    st.sampled_from([2, 3, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, None]),
    st.sampled_from([2, 4, 8, 16, 32, 64]),
)
def test_any_table_index_and_number_of_lanes(processor, dtype, index, entries, lanes):
    text, arguments, expected = elements(np.random.default_rng(0), dtype, index, entries, count=2 * lanes + 3)
    compiled = lw.from_ir(text, target=processor, schedule=[vectorize("i", lanes)])
    check_the_last_stage(compiled, arguments, expected)
    if targets.resolve(processor).features <= targets.host().features and processor != "aarch64":
        check_between_guard_pages(compiled, arguments, expected)


def take(table, at):
    return table[at]


def bilinear(image, x, y):
    height, width = image.shape[:2]
    left, top = np.clip(x, 0, width - 1), np.clip(y, 0, height - 1)
    right, bottom = np.minimum(left + 1, width - 1), np.minimum(top + 1, height - 1)
    return image[top, left] + 2 * image[top, right] + 4 * image[bottom, left] + 8 * image[bottom, right]


def blur(x):
    i, r = lw.axis("i", x.shape[0]), lw.axis("r", 5)
    return lw.array(x[np.clip(i + r - 2, 0, x.shape[0] - 1)].sum(r), i)


def compiled_for(processor, function, *specs, **options):
    return lw.kernel(function).options(target=processor, **options).compile(*(lw.spec(*each) for each in specs))


@pytest.mark.parametrize(
    ("processor", "dtype", "entries", "instruction"),
    [
        ("haswell", np.uint8, 256, "pshufb"),
        ("icelake-server", np.uint8, 256, "vperm[it]2b"),
        ("aarch64", np.uint8, 256, "tbl"),
        ("haswell", np.float32, 16, "vperm(ps|d)"),
        ("skylake-avx512", np.float32, 64, "vperm[it]2ps"),
        ("skylake-avx512", np.float32, 1000, "vgatherdps"),
    ],
)
def test_the_instruction_for_a_table(processor, dtype, entries, instruction):
    compiled = compiled_for(processor, take, ((entries,), dtype), ((4096,), np.uint8))
    assert count(compiled.asm(), instruction)
    assert ("is a gather" in compiled.explain()) == ("gather" in instruction)


def test_whole_rows_are_contiguous_loads():
    compiled = compiled_for("haswell", take, ((50000, 100), np.float32), ((64,), np.int64))
    assert lw.schedule.vectorize("j", 8) in compiled.schedule
    assert "lw.gather" not in compiled.ir("lower-gathers") and count(compiled.asm(), "prefetcht0")


def test_explain_says_what_to_change_about_a_gather():
    text = " ".join(compiled_for("haswell", take, ((1000,), np.float32), ((4096,), np.int32)).explain().split())
    assert "The lookup in table (test_lookups.py" in text
    assert "whole rows" in text and "at most 32 elements" in text


def test_neighbours_share_a_gather():
    indices = (4096,), np.int32
    text = compiled_for("skylake-avx512", bilinear, ((99, 77), np.float32), indices, indices).ir("lower-gathers")
    gathers = [line for line in text.splitlines() if "lw.gather" in line]
    assert gathers and all("xf64>" in line for line in gathers)


@pytest.mark.parametrize("shape", [(30, 41), (40, 2), (40, 1), (9, 11, 3)])
def test_an_interpolation_reaches_every_edge(shape, target, rng):
    x, y = (rng.integers(-3, extent + 3, 333, np.int32) for extent in shape[1::-1])
    assert_same_as_numpy(bilinear, rng.random(shape, np.float32), x, y, target=target)


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_interior_of_a_clamped_window_is_contiguous(dynamic):
    compiled = compiled_for("haswell", blur, ((10_000,), np.float32), dynamic=dynamic)
    hot = CodeFacts(compiled.build).hot.op
    loads = [op for op in walk(hot, AccessOp) if op.results]
    assert loads and all(isinstance(op, LoadOp) and op.offset.step(lane(8)) == 4 for op in loads)


def test_a_permutation_of_any_length_is_vector_code(rng):
    kernel = lw.kernel(lambda x, at: np.exp(x[at]) + x).options(target="haswell", dynamic=True)
    assert "lw.gather" in kernel.compile(np.ones(500, np.float32), rng.permutation(500)).ir("vectorize")


def test_a_blocked_table(target, rng):
    table, at = rng.random((1, 37, 2, 3), np.float32), rng.integers(-37, 37, 99)
    kernel = lw.kernel(lambda table, at: table[0, at, 1, 2]).options(target=target, schedule=[vectorize("i", 8)])
    np.testing.assert_array_equal(kernel(lw.blocked(table, "nChw16c"), at), table[0, at, 1, 2])
