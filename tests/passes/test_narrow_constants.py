"""A constant stays as narrow as it is stored, whatever spelling decodes it, and one packed form serves all sizes."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import conv2d, linear, quantized_linear
from lanewise.schedule import block, pack, reorder, unroll, vectorize
from support.assembly import count, hot_loop, spills
from support.guard_pages import guarded
from support.guarded_scratch import guarded_scratch
from support.primitives import assert_close, heavy
from support.weights import codes_of, dequantized, packed_blocks

LEVELS = np.tan(np.linspace(-1, 1, 16, dtype=np.float32))


def nibbles(w):
    return np.stack([w & 15, w >> 4], axis=-1).reshape(len(w), -1)


def by_axes(decode):
    def function(x, w, scales):
        (m, k), n = x.axes("m k"), lw.axis("n", len(w))
        return lw.array((x[m, k] * (decode(w, n, k) * scales[n, k // 32])).sum(k), m, n)

    return function


def whole_arrays(x, w, scales):
    return x @ (w.reshape(len(w), -1, 32).astype(np.float32) * scales[..., None]).reshape(w.shape).T


def shifted(w, n, k):
    return (w[n, k // 2] >> k % 2 * 4) & 15


# A kernel, the type of its codes, how many elements each holds, and their values.
SPELLINGS = {
    "shifts": (by_axes(lambda *at: shifted(*at).astype(np.float32) - 8), "uint8", 2, lambda w: nibbles(w) - 8.0),
    "table": (by_axes(lambda *at: np.asarray(LEVELS)[shifted(*at)]), "uint8", 2, lambda w: LEVELS[nibbles(w)]),
    "stacked": (lambda x, w, scales: whole_arrays(x, nibbles(w), scales), "uint8", 2, nibbles),
    "int4": (whole_arrays, "int4", 1, np.asarray),
    "words": (
        by_axes(lambda w, n, k: ((w[n, k // 8] >> k % 8 * 4) & 15).astype(np.float32)),
        "int32",
        8,
        lambda w: nibbles(w.view(np.uint8)),
    ),
    "fp8": (whole_arrays, "float8_e4m3fn", 1, np.asarray),
    "library": (quantized_linear.function, "int8", 1, np.asarray),
}


@pytest.mark.parametrize("name", [*list(SPELLINGS)[:4], *heavy(*list(SPELLINGS)[4:])])
def test_all_sizes_share_one_form_of_the_size_of_the_source(name, rng):
    function, dtype, each, values = SPELLINGS[name]
    w, scales = codes_of(rng, (80, 128 // each), dtype), rng.random((80, 4)).astype(np.float16)
    constants, kernel, compiled = (lw.constant(w), lw.constant(scales)), lw.kernel(function), []
    for rows, dynamic in ((1, False), (5, False), (41, name != "int4")):
        x = guarded(rng.standard_normal((rows, 128), np.float32))
        axis = "i" if name in ("stacked", "fp8") else "m"
        with guarded_scratch():
            compiled.append(kernel.options(dynamic=dynamic and axis).compile(x, *constants))
            assert_close(compiled[-1](x, *constants), x @ dequantized(values(w), scales).T)
    stored = w.nbytes // (2 if dtype == "int4" else 1)
    assert sorted(block.nbytes for block in packed_blocks(*compiled)) == [scales.nbytes, stored]
    assert ["_decoded" in each.ir(after="pack") for each in compiled] == [False, False, True]


@pytest.mark.parametrize("name", ["haswell", *heavy("cascadelake", "aarch64", "neoverse-v1")])
@pytest.mark.parametrize("dtype", ["int4", "int8", "bfloat16"])
def test_one_row_and_many_pack_alike(dtype, name):
    def forms(rows):
        x, w = lw.spec((rows, 576), np.float32), lw.constant(lw.spec((192, 576), dtype))
        scales = [] if dtype == "bfloat16" else [lw.constant(lw.spec((192, 18), np.float32))]
        kernel, options = (quantized_linear, {"quantize_activations": True}) if scales else (linear, {})
        executable = kernel.options(target=name).compile(x, w, *scales, **options)._variant.executable()
        return {digest: size for digest, (size,), *_ in executable.forms._forms}

    assert forms(1) == forms(64)
    assert max(forms(1).values()) == 192 * 576 * {"int4": 0.5, "int8": 1, "bfloat16": 2}[dtype]


def by_hand(x, steps, w, scales):
    (m, g), n, k = steps.axes("m g"), lw.axis("n", len(w)), lw.axis("k", 32)
    products = x[m, 32 * g + k].astype(np.int32) * (shifted(w, n, 32 * g + k).astype(np.int32) - 8)
    return lw.array((products.sum(k, dtype=np.int32).astype(np.float32) * (steps[m, g] * scales[n, g])).sum(g), m, n)


@pytest.mark.parametrize("rows", [1, 64])
@pytest.mark.parametrize("name, instruction", [("haswell", "vpmaddubsw"), ("cascadelake", "vpdpbusd")])
def test_sums_by_group_reach_the_dot_products_with_no_spills(name, instruction, rows):
    def loop(kernel, *arguments, **options):
        found = hot_loop(kernel.options(target=name).compile(*arguments, **options).asm(), instruction)
        assert count(found, instruction) >= 8 and not count(found, "vpmaddwd|vpmul") and not spills(found)
        return count(found, instruction), count(found, "[yz]mm")

    scales, steps = lw.constant(lw.spec((256, 16), np.float32)), lw.spec((rows, 16), np.float32)
    codes, halves = (lw.constant(lw.spec(*each)) for each in (((256, 512), "int4"), ((256, 256), np.uint8)))
    library = loop(quantized_linear, lw.spec((rows, 512), np.float32), codes, scales, quantize_activations=True)
    assert loop(lw.kernel(by_hand), lw.spec((rows, 512), np.int8), steps, halves, scales) == library


@pytest.mark.parametrize(
    "field",
    [
        lambda w: w >> 4,
        lambda w: (w.astype(np.int32) >> 2) & 63,
        lambda w: (w.view(np.int8) >> 5) & 15,
        lambda w: (w & 127).astype(np.int8) + 1,
        lambda w: (w & 3) - 2,
    ],
)
@pytest.mark.parametrize("x_type", ["int8", *heavy("uint8")])
def test_sums_of_bit_fields_are_exact(field, x_type, rng):
    def function(x, w):
        return x.astype(np.int32) @ field(w).astype(np.int32).T

    x, w = codes_of(rng, (9, 70), x_type), codes_of(rng, (11, 70), "uint8")
    x[0], x[1], w[0] = np.iinfo(x_type).min, np.iinfo(x_type).max, 255
    for columns in (64, 70):
        a, b = x[:, :columns], w[:, :columns]
        np.testing.assert_array_equal(lw.kernel(function).options(dynamic=False)(a, lw.constant(b)), function(a, b))


@pytest.mark.parametrize("packs", [[pack("w", "k")], [pack("w", "j")], [pack("w", "k"), pack("w", "i")]], ids=str)
def test_a_schedule_says_where_to_decode(packs, rng):
    x, w = rng.standard_normal((11, 9), np.float32), codes_of(rng, (43, 9), "bfloat16")
    steps = [reorder("j", "i"), vectorize("j", 8), unroll("j", 4), unroll("i", 2), block("i", 4), *packs]
    with guarded_scratch():
        assert_close(linear.options(schedule=steps)(x, lw.constant(w)), x @ w.astype(float).T)


@pytest.mark.parametrize("order", [(0, 2, 3, 1), *heavy((0, 1, 2, 3))])
def test_a_convolution_keeps_its_weights_narrow(order, rng):
    x = rng.standard_normal((2, 8, 20, 21), np.float32).transpose(order).copy().transpose(np.argsort(order))
    w = codes_of(rng, (16, 8, 3, 3), "bfloat16")
    compiled = conv2d.compile(x, constant := lw.constant(w), padding=1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    assert_close(compiled(x, constant, padding=1), np.einsum("nchwrs,ocrs->nohw", windows, w.astype(float)))
    assert sum(block.nbytes for block in packed_blocks(compiled)) <= w.nbytes


def test_one_row_asks_early_for_the_next_tile_of_short_streams():
    def hints(rows, length):
        x, w = lw.spec((rows, length), np.float32), lw.constant(lw.spec((256, length), "bfloat16"))
        return count(hot_loop(linear.options(target="znver3").compile(x, w).asm(), "fma"), "prefetch")

    assert hints(1, 512) and not hints(1, 8192) and not hints(12, 512)
