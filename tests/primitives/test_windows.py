"""Pooling, and a stencil that the library does not hold."""

import numpy as np
import pytest

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import LAYOUTS, laid_out, logical, random
from lanewise.primitives import avg_pool2d, max_pool2d
from support.assembly import count, innermost_loops
from support.primitives import CPU_TARGETS, assert_close, on, sampled

WINDOWS = ((2, None, 0), (3, 2, 1), (3, 1, 1), ((2, 5), (1, 3), (1, 2)), (1, 2, 0))


@pytest.mark.parametrize(
    "kind, window, layout, target, channels, dtype",
    sampled(("max", "avg"), WINDOWS, LAYOUTS, CPU_TARGETS, (1, 19, 32), ("float32", "bfloat16"), quick=12, heavy=48),
)
def test_pooling(kind, window, layout, target, channels, dtype):
    size, stride, padding = window
    values = (random([2, channels, 9, 37]) - 3).astype(dtype)  # Negative, so that a padding of zeros would win.
    kernel = on(target, max_pool2d if kind == "max" else avg_pool2d)
    result = kernel(laid_out(values, layout), size=size, stride=stride, padding=padding)
    assert result.dtype == values.dtype
    assert_close(result, references.pool(values, kind, size, stride or size, padding))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float8_e4m3fn"])
def test_max_pooling_of_types_without_infinity(dtype):
    values = random([1, 70, 6, 6], dtype)
    result = max_pool2d(laid_out(values, "nhwc"), size=3, stride=2, padding=1)
    assert result.dtype == values.dtype
    np.testing.assert_array_equal(references.wide(logical(result)), references.pool(values, "max", 3, 2, 1))


@lw.kernel
def laplacian(u):
    i, j = u.axes("i j")
    near = u.padded(0)
    return lw.array(near[i - 1, j] + near[i + 1, j] + near[i, j - 1] + near[i, j + 1] - 4 * u[i, j], i, j)


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_a_stencil_is_right_at_its_borders(target):
    u = random([13, 203])
    near = np.pad(references.wide(u), 1)
    expected = near[:-2, 1:-1] + near[2:, 1:-1] + near[1:-1, :-2] + near[1:-1, 2:] - 4 * u
    assert_close(on(target, laplacian)(u), expected)


def test_a_stencils_interior_is_vector_code_with_no_predicate():
    assembly = laplacian.options(target="avx512").compile(lw.spec((500, 1003), np.float32)).asm()
    plain = [loop for loop in innermost_loops(assembly) if not count(loop, r"\{k\d\}") and count(loop, "^j") == 1]
    assert any(count(loop, r"^vaddps\s+zmm") >= 3 for loop in plain)
    assert not count(assembly, "gather|^vaddss")
