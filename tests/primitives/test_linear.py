"""Linear layers in each format, against float64."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.primitives import linear, quantize_weights, quantized_linear
from support.guard_pages import SIDES, guarded
from support.guarded_scratch import guarded_scratch
from support.primitives import CPU_TARGETS, assert_close, heavy, on, sampled
from support.stages import interpret, stage_texts
from support.weights import codes_of, dequantized, rounded_rows

# Rows, channels, groups and a group's length.
SIZES = [(1, 37, 3, 32), (5, 9, 2, 7), (19, 53, 3, 10), (35, 21, 2, 64), (3, 70, 1, 45), (17, 3, 5, 2), (2, 1, 4, 1)]
# The type of the codes, that of any zero points, and whether the activations are rounded.
FORMATS = [
    *((dtype, None, rounds) for dtype in ("int4", "int8") for rounds in (False, True)),
    *((dtype, dtype, rounds) for dtype in ("uint4", "uint8") for rounds in (False, True)),
    ("float8_e4m3fn", None, False),
    ("float8_e5m2", None, False),
]


def operands(rng, size, dtype, zero_type=None):
    rows, channels, groups, length = size
    scales = rng.uniform(0.5, 1, (channels, groups) if groups > 1 else channels).astype(np.float32)
    x, w = rng.standard_normal((rows, groups * length), np.float32), codes_of(rng, (channels, groups * length), dtype)
    return x, w, scales, zero_type and codes_of(rng, scales.shape, zero_type), rng.random(channels, np.float32)


def expected(x, w, scales, zero_points, bias, rounds):
    x = rounded_rows(x, scales.size // len(w)) if rounds else x.astype(np.float64)
    return x @ dequantized(w, scales, zero_points).T + bias


def check(kernel, arrays, rounds, constant, side="end"):
    x, *weights, bias = (None if array is None else guarded(array, side) for array in arrays)
    weights = [lw.constant(array) if constant and array is not None else array for array in weights]
    with guarded_scratch():
        assert_close(kernel(x, *weights, bias, quantize_activations=rounds), expected(*arrays, rounds))


@pytest.mark.parametrize("number", range(len(FORMATS)), ids=lambda number: "-".join(map(str, FORMATS[number])))
@pytest.mark.parametrize("name", [*CPU_TARGETS[:-1], *heavy(CPU_TARGETS[-1])])
def test_each_format_on_each_target(number, name, rng):
    (dtype, zero_type, rounds), turn = FORMATS[number], number + 3 * CPU_TARGETS.index(name)
    arrays = operands(rng, SIZES[turn % len(SIZES)], dtype, zero_type)
    check(on(name, quantized_linear), arrays, rounds, constant=turn % 4 > 0, side=SIDES[turn % 2])


@pytest.mark.parametrize(
    "form, size, name, constant, dynamic",
    sampled(FORMATS, SIZES, CPU_TARGETS, (True, True, False), (False, "m", True), quick=3, heavy=40),
)
def test_ragged_and_dynamic_sizes(form, size, name, constant, dynamic, rng):
    check(on(name, quantized_linear).options(dynamic=dynamic), operands(rng, size, *form[:2]), form[2], constant)


@pytest.mark.parametrize("name", ["haswell", *heavy("cascadelake", "neoverse-v1", "neoverse-n1")])
@pytest.mark.parametrize("dtype", ["int4", *heavy("int8")])
def test_the_last_stage_runs_in_the_interpreter(name, dtype, rng):
    x, w, scales, _, bias = arrays = operands(rng, (17, 19, 2, 32), dtype)
    kernel, arguments = quantized_linear.options(target=name), (x, lw.constant(w), lw.constant(scales), None, bias)
    *_, text = stage_texts(kernel, *arguments, quantize_activations=True).values()
    assert_close(interpret(text, kernel, *arguments, quantize_activations=True), expected(*arrays, True))


@pytest.mark.parametrize("dtype, code", [("uint4", 15), ("int8", -128)])
def test_the_largest_products_are_summed_exactly(dtype, code, target):
    x, w = np.full((2, 256), 127, np.float32) * [[1], [-1]], np.full((16, 256), code).astype(dtype)
    y = on(target, quantized_linear)(x.astype("f4"), lw.constant(w), np.ones((16, 2), "f4"), quantize_activations=True)
    assert_array_equal(y, x @ w.astype(float).T)


@pytest.mark.parametrize("shape", [(24,), (2, 3, 24), (0, 24)])
def test_x_has_any_leading_dimensions(shape, rng):
    _, w, scales, _, bias = operands(rng, (1, 5, 3, 8), "int4")
    x = rng.standard_normal(shape, np.float32)
    y = quantized_linear(x, lw.constant(w), scales, None, bias, quantize_activations=True)
    assert_close(y, expected(x, w, scales, None, bias, True))


@pytest.mark.parametrize(
    "x_type, w_type, size, name",
    sampled(
        ("float32", "bfloat16", "float64"), ("bfloat16", "float16", "float32"), SIZES, CPU_TARGETS, quick=5, heavy=10
    ),
)
def test_linear(x_type, w_type, size, name, rng):
    x, w, _, _, bias = operands(rng, size, w_type)
    x = guarded(x.astype(x_type))
    with guarded_scratch():
        y = on(name, linear)(x, lw.constant(w), bias)
    assert y.dtype == x.dtype
    assert_close(y, x.astype(float) @ w.astype(float).T + bias)


@pytest.mark.parametrize(
    "dtype, group, name",
    sampled(("int4", "int8", "float8_e4m3fn", "float8_e5m2"), (None, 7, 3), CPU_TARGETS, quick=5, heavy=10),
)
def test_weights_go_to_the_nearest_code(dtype, group, name, rng):
    w = rng.standard_normal((6, 21), np.float32)
    w[0], w[1, :7], w[2] = 0, 0, w[2] * 1e-42
    q, scales = on(name, quantize_weights)(guarded(w), dtype=dtype, group_size=group)
    groups = w.reshape(6, -1, group or 21)
    largest = np.float32((ml_dtypes.iinfo if "int" in dtype else ml_dtypes.finfo)(dtype).max)
    assert (q.dtype, scales.shape) == (dtype, groups.shape[: 2 if group else 1])
    assert_array_equal(scales.ravel(), np.abs(groups).max(-1).ravel() / largest)
    codes = (groups / np.where(scales == 0, 1, scales).reshape(6, -1, 1)).reshape(w.shape)
    nearest = np.rint(codes).clip(-largest - 1, largest) if "int" in dtype else codes.clip(-largest, largest)
    assert_array_equal(q.view(np.uint8), nearest.astype(dtype).view(np.uint8))
    assert not q[0].astype(float).any()


def test_rows_of_zeros_and_of_nan_stay_so(rng):
    x, w, scales, _, _ = operands(rng, (3, 9, 2, 8), "int4")
    x[0], x[1, 3] = 0, np.nan
    y = quantized_linear(x, lw.constant(w), scales, quantize_activations=True)
    assert not y[0].any() and np.isnan(y[1]).all() and np.isfinite(y[2]).all()


X, W, SCALES = np.ones((2, 12), np.float32), np.ones((5, 12), np.int8), np.ones((5, 3), np.float32)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: quantize_weights(X, dtype="int4", group_size=5), "group_size=5 does not divide"),
        (lambda: quantize_weights(X, dtype="int4", group_size=0), "group_size must be at least 1"),
        (lambda: quantize_weights(X, dtype="uint8"), "dtype must be"),
        (lambda: quantize_weights(W, dtype="int8"), "w must be"),
        (lambda: quantized_linear(X, W, SCALES[:4]), "scales has shape"),
        (lambda: quantized_linear(X, W, SCALES[None]), "scales has shape"),
        (lambda: quantized_linear(X, W, np.ones((5, 5))), "scales has shape .* 5 groups do not divide 12"),
        (lambda: quantized_linear(X, W, SCALES[:, :0]), "scales has shape"),
        (lambda: quantized_linear(X, W, 0.5), "scales"),
        (lambda: quantized_linear(X, W, SCALES, W[:, :2]), "zero_points has shape"),
        (lambda: quantized_linear(X, W, SCALES, SCALES), "zero_points must be"),
        (lambda: quantized_linear(X, W, SCALES, None, X[0]), "bias has shape"),
        (lambda: quantized_linear(X[:, :8], W, SCALES), "x has rows of 8"),
        (lambda: quantized_linear(X, W.astype("f4"), SCALES), "w must be"),
        (lambda: quantized_linear(X, W.astype("float8_e5m2"), SCALES, quantize_activations=True), "w must be"),
        (lambda: linear(X, X[0]), "w must have the dimensions"),
        (lambda: linear(np.float32(1), X), "x must"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises(lw.Error, match=message):
        call()
