"""`qconv2d`, `quantize` and `dequantize`."""

import math
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import LAYOUTS, image, laid_out, logical, random
from lanewise.primitives import dequantize, qconv2d, quantize
from support.assembly import count, hot_loop, spills
from support.primitives import CPU_TARGETS, assert_close, on, sampled
from support.targets import require_target


def check_exact_sums(data, target):
    draw, small = data.draw, st.integers(1, 3)
    groups = draw(st.sampled_from([1, 1, 1, 2, 19]))
    inputs, outputs = (draw(st.integers(1, 70 // groups)) for _ in range(2))
    window = draw(st.sampled_from([(1, 1), (1, 1), (3, 3), (2, 3)]))
    options = {"stride": draw(small), "padding": draw(small) - 1, "dilation": draw(small), "groups": groups}
    sides = [options["dilation"] * (size - 1) + draw(st.integers(1, 11)) for size in window]
    x = random([draw(small), groups * inputs, *sides], draw(st.sampled_from(["uint8", "int8"])))
    w = random([groups * outputs, inputs, *window], np.int8, seed=1) // draw(st.sampled_from([1, 1, 2]))
    zero_point = draw(st.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max))
    arrays = laid_out(x, draw(st.sampled_from(["nhwc", *LAYOUTS]))), lw.constant(w) if draw(st.booleans()) else w
    result = on(target, qconv2d)(*arrays, src_zero_point=zero_point, dtype=np.int32, **options)
    np.testing.assert_array_equal(logical(result), references.conv2d(x.astype(np.int64) - zero_point, w, **options))


@pytest.mark.parametrize("target", CPU_TARGETS)
@settings(max_examples=5)
@given(data=st.data())
def test_sums_are_exact(target, data):
    check_exact_sums(data, target)


@pytest.mark.heavy
@pytest.mark.parametrize("target", CPU_TARGETS)
@settings(max_examples=25)
@given(data=st.data())
def test_sums_are_exact_on_many_shapes(target, data):
    check_exact_sums(data, target)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_groups_that_straddle_a_block(target):
    x, w = random([1, 34, 2, 2], np.uint8), random([22, 17, 1, 1], np.int8, seed=1)
    options = {"stride": 2, "padding": 2, "groups": 2}
    result = on(target, qconv2d)(laid_out(x, "nChw16c"), w, dtype=np.int32, **options)
    np.testing.assert_array_equal(logical(result), references.conv2d(x.astype(np.int64), w, **options))


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("target", CPU_TARGETS)
def test_extreme_values_do_not_saturate(target, constant):
    kernel, x = on(target, qconv2d), laid_out(np.full((1, 68, 3, 5), 255, np.uint8), "nhwc")
    for weight in (64, -64, 65, 127, -128, 1):
        w = np.full((35, 68, 1, 1), weight, np.int8)
        assert (kernel(x, lw.constant(w) if constant else w, dtype=np.int32) == 68 * 255 * weight).all()


def test_the_longest_sum_that_always_fits():
    length = 65_793
    x, w = np.full((1, length, 1, 1), 255, np.uint8), np.full((1, length, 1, 1), -128, np.int8)
    assert qconv2d(x, w, dtype=np.int32).item() == -255 * 128 * length
    assert 255 * 128 * (length + 1) > 2**31


def test_padding_counts_as_the_zero_point():
    x, w = np.full((1, 1, 1, 1), 130, np.uint8), np.full((1, 1, 1, 1), 2, np.int8)
    assert qconv2d(x, w, src_zero_point=128, padding=1)[0, 0].tolist() == [[0, 0, 0], [0, 4, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    "target, dtype, bias_type, per_channel",
    sampled(
        CPU_TARGETS,
        ("float32", "bfloat16", "uint8", "int8", "int32"),
        ("float32", "int32", "int8", "uint8"),
        (False, True),
        quick=8,
        heavy=22,
    ),
)
def test_scales_bias_and_zero_points(target, dtype, bias_type, per_channel):
    # Powers of two make every step exact, so even a tie has one right answer.
    x, w = random([1, 21, 5, 7], np.uint8), random([35, 21, 1, 1], np.int8, seed=1)
    bias = (random([35], np.uint8, seed=2) // 2).astype(bias_type)
    scales = 2.0 ** -(np.arange(35, dtype=np.float32) % 3 + 5) if per_channel else 2.0**-5
    v = references.conv2d(x - 9.0, w) / 8 * references.per_channel(scales) + references.per_channel(bias)
    kernel, arguments = on(target, qconv2d), (laid_out(x, "nhwc"), lw.constant(w), bias, 0.125, scales, 9)
    if "float" in dtype:
        assert_close(kernel(*arguments, dtype=np.dtype(dtype)), v)
    else:
        result = kernel(*arguments, 2.0, 5, dtype=np.dtype(dtype))
        np.testing.assert_array_equal(result, references.quantize(v, 2, 5, dtype), strict=True)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_quantize_rounds_ties_to_even_and_saturates(target):
    v = np.float32([0.25, 0.75, 1.25, -0.75, 3e9, np.inf, -np.inf, np.nan])
    assert on(target, quantize)(v, 0.5, 3).tolist() == [3, 5, 5, 1, 255, 255, 0, 0]
    assert on(target, quantize)(v, 0.5, -3, dtype=np.int8).tolist() == [-3, -1, -1, -5, 127, 127, -128, 0]


def test_quantize_adds_an_int32_zero_point_exactly():
    v = np.float32([1, -2, 2**24 + 2, 3e9])
    assert quantize(v, 1.0, 2**24 + 1, dtype=np.int32).tolist() == [2**24 + 2, 2**24 - 1, 2**25 + 3, 2**31 - 1]


@pytest.mark.parametrize("dtype, zero_point", [(np.uint8, 255), (np.int8, -128), (np.int8, np.int32(127))])
def test_dequantize_subtracts_in_int32_and_quantize_undoes_it(dtype, zero_point):
    q = np.arange(256).astype(dtype)
    v = dequantize(q, 0.1, zero_point)
    assert v.dtype == np.float32
    assert_close(v, (q.astype(np.int64) - zero_point) * 0.1)
    np.testing.assert_array_equal(quantize(v, 0.1, zero_point, dtype=dtype), q)


@lw.kernel
def bottleneck_tail(x, w, bias, scales, skip):
    v = qconv2d(x, w, bias, weight_scale=scales) + dequantize(skip, 0.5, 3)
    return quantize(np.maximum(v, 0), 0.25)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_a_residual_sum_in_place(target):
    x, w = laid_out(random([1, 21, 5, 7], np.uint8), "nhwc"), random([67, 21, 1, 1], np.int8, seed=1)
    skip = laid_out(random([1, 67, 5, 7], np.uint8, seed=2), "nhwc")
    v = references.conv2d(x, w) / 1024 - 40 + (skip - 3.0) / 2
    bias, scales = np.full(67, -40, np.float32), np.full(67, 1 / 1024, np.float32)
    on(target, bottleneck_tail)(x, lw.constant(w), bias, scales, skip, out=skip)
    np.testing.assert_array_equal(skip, references.quantize(np.maximum(v, 0), 0.25))


def allocated_elements(compiled):
    """The size of each scratch array in the final IR."""
    shapes = re.findall(r'lw\.alloc "[^"]*" \w+\[([^]]*)\]', compiled.ir(after=compiled.stages[-1]))
    return [math.prod(map(int, re.findall(r"\d+", shape))) for shape in shapes]


@pytest.mark.parametrize("window", [1, 3])
def test_scratch_does_not_grow_with_the_image(window):
    """So there is no array between the convolution and its epilogue, and no im2col buffer."""

    @lw.kernel
    def layer(x, w, scales, skip):
        v = qconv2d(x, w, weight_scale=scales, padding=window // 2) + dequantize(skip, 0.5, 3)
        return quantize(np.maximum(v, 0), 0.25)

    w, scales = lw.constant(random([64, 64, window, window], np.int8)), random([64])
    x = image((1, 64, 448, 448), "nhwc", np.uint8)
    sizes = allocated_elements(layer.options(target="cascadelake").compile(x, w, scales, x))
    assert 64 * 64 * window**2 // 4 <= sum(sizes) < x.size // 50


@lw.kernel
def own_spelling(weights, pixels, gain):
    o, c = weights.axes("o c")
    p, c = pixels.axes("p c")
    acc = (weights[o, c] * pixels[p, c].astype(np.int32)).sum(c, dtype=np.int32)
    return lw.array(np.abs(acc.astype(np.float32)) * gain[o], p, o)


@pytest.mark.parametrize(
    "target, dot", [("cascadelake", "vpdpbusd"), ("haswell", "vpmaddwd"), ("alderlake", "vpdpbusd")]
)
def test_a_users_spelling_has_the_librarys_inner_loop(target, dot):
    w, x = random([256, 512], np.int8), image((1, 512, 24, 24), "nhwc", np.uint8)
    library = qconv2d.options(target=target).compile(x, lw.constant(w[:, :, None, None]), weight_scale=random([256]))
    loop = hot_loop(library.asm(), dot)
    assert count(loop, dot) >= (24 if target == "cascadelake" else 8)
    assert not spills(loop)
    for weights in (w, np.asfortranarray(w)):
        own = own_spelling.options(target=target).compile(
            lw.constant(weights), lw.spec((576, 512), np.uint8), random([256])
        )
        own_loop = hot_loop(own.asm(), dot)
        assert count(own_loop, dot) == count(loop, dot)
        assert not spills(own_loop)


def test_the_saturating_instruction_needs_weights_that_prove_it_safe():
    w, x = random([64, 64, 1, 1], np.int8), image((1, 64, 8, 8), "nhwc", np.uint8)
    kernel = qconv2d.options(target="haswell")
    assert "vpmaddubsw" in kernel.compile(x, lw.constant(w // 2)).asm()
    assert "vpmaddubsw" not in kernel.compile(x, w // 2).asm()


@pytest.mark.parametrize("name", ["skylake-avx512", "x86-64-v3"])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_window_widens_each_byte_once(name, stride):
    x, w = image([1, 64, 28, 28], "nhwc", np.uint8), lw.constant(random([64, 64, 3, 3], np.int8))
    compiled = qconv2d.options(target=name, dynamic=False).compile(x, w, stride=stride, padding=1)
    assert f'"x_packed" int32[{28 * 28 * 32}]' in compiled.ir(after="pack")
    loops = [block for block in re.split(r"\n\.LBB\w+:", compiled.asm()) if "vpmaddwd" in block]
    assert loops and not any(re.search(r"vpslld|vpmovzx|cmov|blend", loop.partition("\tjne")[0]) for loop in loops)


def test_a_masked_tail_of_dot_products_spills_nothing(rng):
    x = rng.integers(0, 256, (2, 28, 28, 112), np.uint8).transpose(0, 3, 1, 2)
    w = rng.integers(-128, 128, (9, 112, 5, 5), np.int8)
    kernel = lw.primitives.qconv2d.options(target=require_target("icelake-server"))
    assert "has no spills" in " ".join(kernel.compile(x, lw.constant(w), padding=2, dtype=np.int32).explain().split())
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)]), (5, 5), (2, 3))
    expected = np.einsum("nchwrs,ocrs->nohw", windows, w, dtype=np.int64)
    np.testing.assert_array_equal(kernel(x, lw.constant(w), padding=2, dtype=np.int32), expected)
