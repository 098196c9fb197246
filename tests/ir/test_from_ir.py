"""`lw.from_ir` on saved and hand-written text.

Users have saved text like that in version_1/, so those files never change: a new format gets a new folder.
"""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.guard_pages import SIDES, guarded


def saved(name, target):
    return lw.from_ir((Path(__file__).parent / "version_1" / f"{name}.mlir").read_text(), target=target)


def written(body, target):
    return lw.from_ir(f'lw.kernel "k" version 1 {{\n{body}\n}}', target=target)


def test_saved_reductions_over_run_time_sizes(target, rng):
    rows = saved("rows", target)
    for shape in ((1, 1), (5, 131)):
        x = rng.standard_normal(shape, np.float32)
        e = np.exp(x.astype(np.float64))
        np.testing.assert_allclose(rows(x), e / e.sum(1, keepdims=True), rtol=1e-5)


def test_a_saved_window_over_blocks(target, rng):
    x = rng.standard_normal((1, 37, 2, 3), np.float32)
    squares = np.pad(x.astype(np.float64) ** 2, ((0, 0), (2, 2), (0, 0), (0, 0)))
    result = saved("blocked_window", target)(lw.blocked(x, "nChw16c"))
    np.testing.assert_allclose(result, x * (1 + sum(squares[:, r : r + 37] for r in range(5))) ** -0.75, rtol=1e-5)


def test_a_saved_contraction_with_a_constant(target, rng):
    x, w = rng.integers(0, 256, (9, 22), np.uint8), rng.integers(-128, 128, (19, 3, 22), np.int8)
    padded = np.pad(x.astype(np.int64), ((1, 1), (0, 0)), constant_values=3)
    expected = sum(padded[r : r + 9] @ w[:, r].T for r in range(3))
    np.testing.assert_array_equal(saved("int8_window", target)(x, lw.constant(w)), expected)


def test_a_saved_update_with_a_requirement_and_two_results(target):
    update, x, y = saved("update", target), np.arange(-20, 20).astype(ml_dtypes.bfloat16)[::-2], np.ones(20, np.float32)
    with pytest.raises(lw.Error, match="a must be positive"):
        update(np.float32(0), x, y)
    any_positive, thirds = update(np.float32(2), x, y)
    assert any_positive
    assert thirds.tolist() == [value // 3 for value in range(19, -20, -2)]
    assert y.tolist() == [1 + 2 * value for value in range(19, -20, -2)]


@pytest.mark.parametrize("side", SIDES)
def test_nested_loops_with_private_scratch(target, side, rng):
    body = """
    %n = lw.size  %x = lw.argument int32[%n, 21]  %y = lw.result int32[%n, 21]
    lw.loop %i < %n {
      %row = lw.alloc int32[21]
      lw.loop %j < 21 { %v = lw.read %x[%i, %j] : i32  lw.write %v, %row[20 - %j] : i32 }
      lw.loop %j < 21 {
        %v = lw.read %row[%j] : i32  %next = lw.read %row[%j + 1] if %j < 20 : i32
        %d = arith.subi %v, %next : i32
        lw.write %d, %y[%i, %j] : i32
      }
    }"""
    x = rng.integers(0, 99, (19, 21), np.int32)
    np.testing.assert_array_equal(written(body, target)(guarded(x, side)), -np.diff(x[:, ::-1], append=0))


@pytest.mark.parametrize("side", SIDES)
def test_extents_that_depend_on_an_outer_axis(target, side, rng):
    body = """
    %x = lw.argument int32[37, 37]  %sums = lw.result int32[37]  %lower = lw.argument int32[37, 37] written
    lw.loop %i < 37 {
      %s = lw.reduce addi %k < %i + 1 : i32 { %v = lw.read %x[%i, %k] : i32  lw.yield %v }
      lw.write %s, %sums[%i] : i32
    }
    lw.loop %i < 37 { lw.loop %j < %i + 1 { %v = lw.read %x[%i, %j] : i32  lw.write %v, %lower[%i, %j] : i32 } }"""
    x, lower = rng.integers(0, 99, (37, 37), np.int32), guarded(np.zeros((37, 37), np.int32), side)
    np.testing.assert_array_equal(written(body, target)(guarded(x, side), lower), np.tril(x).sum(1))
    np.testing.assert_array_equal(lower, np.tril(x))


def test_a_guarded_write_and_a_read_that_follows_it(target):
    body = """
    %x = lw.argument float32[50] written  %y = lw.result float32[50]
    %zero = arith.constant 0.0 : f32
    lw.loop %i < 50 {
      lw.write %zero, %x[%i] if %i mod 3 < 1 : f32
      %v = lw.read %x[%i] : f32
      lw.write %v, %y[%i] : f32
    }"""
    x = np.ones(50, np.float32)
    assert written(body, target)(x).tolist() == x.tolist() == [float(i % 3 > 0) for i in range(50)]


def test_sizes_that_would_overflow_are_refused_at_the_call():
    body = """%n = lw.size  %x = lw.argument int8[%n]  %t = lw.alloc int8[%n, %n, %n, %n]
    lw.loop %i < %n { %v = lw.read %x[%i] : i8  lw.write %v, %t[%i, %i, %i, %i] : i8 }"""
    kernel = written(body, None)
    kernel(np.zeros(3, np.int8))
    with pytest.raises(lw.Error, match=r"2\*\*62"):
        kernel(np.zeros(2**16, np.int8))


def test_a_module_is_compiled_without_being_shared():
    x = np.arange(8, dtype=np.float32)
    module = lw.dialect.parse(lw.kernel(lambda a: a * 2).compile(x).ir())
    text = lw.dialect.to_text(module)
    compiled = lw.from_ir(module)
    assert lw.dialect.to_text(module) == text

    module.body.block.first_op.detach()
    assert compiled.ir() == text
    np.testing.assert_array_equal(compiled(x), x * 2)
    with pytest.raises(lw.Error, match=r"one lw\.kernel"):
        lw.from_ir(module)
