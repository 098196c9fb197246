"""Packed pixels, periodic stencils and misaligned rows: NumPy's answer, in few instructions."""

import numpy as np
import pytest

import lanewise as lw
from support.assembly import count, hot_loop, innermost_loops
from support.guard_pages import SIDES, guarded
from support.stages import interpret, stage_texts
from support.targets import require_target


def gray(pixels, *, wide):
    values = pixels.astype(wide)
    return 3 * values[..., 0] + 5 * values[..., 1] + values[..., -1]


def reverse_channels(pixels):
    return pixels[..., ::-1].copy()


def pack(planes):
    return planes.transpose(1, 2, 0).copy()


def periodic(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 2, 1) + np.roll(u, -1, 1) - 4 * u


def pixels_of(rng, shape, dtype):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("dtype", "wide", "channels"),
    [
        ("uint8", "uint8", 3),
        ("uint8", "uint16", 3),
        ("uint8", "float32", 4),
        ("int8", "float32", 3),
        ("int8", "int64", 2),
        ("int16", "int32", 3),
    ],
)
def test_channels_are_widened_and_no_byte_past_them_is_read(target, dtype, wide, channels, rng):
    kernel = lw.kernel(gray).options(target=target, dynamic=False)
    for side in SIDES:
        pixels = guarded(pixels_of(rng, (3, 128, channels), dtype), side)
        np.testing.assert_array_equal(kernel(pixels, wide=wide), gray(pixels, wide=wide))


@pytest.mark.parametrize("name", ["znver3", "skylake-avx512", "aarch64"])
@pytest.mark.parametrize("channels", [3, 4])
def test_no_gap_between_cropped_rows_is_read(name, channels, rng):
    """The interpreter raises for a byte that belongs to no element."""
    kernel, cropped = lw.kernel(gray).options(target=name), pixels_of(rng, (2, 70, channels), "uint8")[:, 1:65]
    text = stage_texts(kernel, cropped, wide="int32")["lower-accesses"]
    np.testing.assert_array_equal(interpret(text, kernel, cropped, wide="int32"), gray(cropped, wide="int32"))


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("int16", 2), ("uint8", 4)])
def test_channels_are_interleaved(target, dtype, channels, rng):
    planes = pixels_of(rng, (channels, 2, 131), dtype)
    pixels = lw.kernel(pack).options(target=target)(planes)
    np.testing.assert_array_equal(pixels, pack(planes))
    np.testing.assert_array_equal(lw.kernel(reverse_channels).options(target=target)(pixels), pixels[..., ::-1])


@pytest.mark.parametrize(("wide", "shuffles"), [("float32", 1), ("uint16", 2), ("uint8", 3)])
def test_each_channel_of_packed_bytes_takes_few_shuffles(wide, shuffles):
    compiled = lw.kernel(gray).options(target="znver3").compile(lw.spec((64, 256, 3), np.uint8), wide=wide)
    loop = hot_loop(compiled.asm())
    results = count(loop, r"vmov\w+ ymmword ptr")
    assert 0 < count(loop, r"vp(shuf|erm|unpck|movzx|alignr)") <= 3 * shuffles * results


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_periodic_stencil_has_no_mask_in_its_interior(target, dynamic, rng):
    kernel = lw.kernel(periodic).options(target=target, dynamic=dynamic)
    u = rng.integers(-9, 9, (43, 331)).astype(np.float32)
    np.testing.assert_array_equal(kernel(u), periodic(u))
    bodies = [loop.partition("}")[0] for loop in kernel.compile(u).ir("unroll").split("lw.for %j")[1:]]
    assert any(" if " not in body and ("* %i" in body or "%i * " in body) for body in bodies)


def seven_points(u):
    faces = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
    return faces + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:] - 6 * u[1:-1, 1:-1, 1:-1]


@pytest.mark.parametrize(("side", "unrolled"), [(34, {"i", "j"}), (162, {"i"})], ids=["cached", "from memory"])
def test_rows_of_shifted_slices_share_loads_unless_they_share_a_page(side, unrolled, rng):
    u = rng.normal(size=(18, side, 194)).astype(np.float32)
    compiled = lw.kernel(seven_points).options(target="znver3").compile(u)
    assert {step.arguments[0] for step in compiled.schedule if step.kind == "unroll"} == unrolled
    loop = hot_loop(compiled.asm())
    assert count(loop, r", ymmword ptr") <= 6 * count(loop, r"vmov\w+ ymmword ptr")
    np.testing.assert_array_equal(lw.kernel(seven_points)(u), seven_points(u))


@pytest.mark.parametrize("name", ["haswell", "skylake-avx512"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_rows_at_every_alignment_are_updated_once(name, dynamic, dtype, rng):
    @lw.kernel
    def add(x, y):
        y += x

    kernel = add.options(target=require_target(name), dynamic=dynamic, threads=2)
    memory, x = (rng.integers(0, 99, (67, 1211)).astype(dtype) for _ in range(2))
    expected = memory.copy()
    for source, rows in ((x, memory), (memory, memory)):
        expected[:, 3:-5] += (x if source is x else expected)[:, 3:-5]
        kernel(source[:, 3:-5], rows[:, 3:-5])
        np.testing.assert_array_equal(memory, expected)
    assert "lw.misalignment" in kernel.compile(x[:, 3:-5], memory[:, 3:-5]).ir("hoist")


def test_aligning_a_copy_adds_nothing_to_its_loop():
    x = np.zeros((40, 1014), np.float32)[:, :1001]
    compiled = lw.primitives.copy.options(target="skylake-avx512").compile(x, x.copy())
    assert "lw.misalignment" in compiled.ir("hoist") and "copy" in compiled.explain()
    assert [count(loop, "zmm") / len(loop) > 0.7 for loop in innermost_loops(compiled.asm())] == [True]
