"""The interpreter against NumPy, whatever the size of its batches."""

import math
import tracemalloc

import numpy as np
import pytest

from lanewise.ir.errors import InvalidValue, OutOfMemory
from lanewise.ir.interpreter import machine
from lanewise.ir.text import from_text

RANDOM = np.random.default_rng(0)


def run(body, *slots):
    machine.run(from_text(f'lw.kernel "k" version 1 {{\n{body}\n}}'), list(slots))


@pytest.fixture(params=[1, 3, 16, 2**16])
def any_batch(request, monkeypatch):
    monkeypatch.setattr(machine, "BATCH_ITERATIONS", request.param)


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_a_contraction_over_run_time_sizes_and_strides(any_batch, rows):
    a, b = RANDOM.integers(-99, 99, (rows, 14))[::-1, ::2], RANDOM.integers(-99, 99, (7, 6))
    c = np.zeros((rows, 6), np.int64)
    body = """
    %n = lw.size  %step = lw.size signed
    %a = lw.argument int64[%n, 7] strides [%step, 16]  %b = lw.argument int64[7, 6]  %c = lw.result int64[%n, 6]
    lw.loop %i < %n, %j < 6 {
      %sum = lw.reduce addi %k < 7 : i64 {
        %x = lw.read %a[%i, %k] : i64  %y = lw.read %b[%k, %j] : i64
        %p = arith.muli %x, %y : i64
        lw.yield %p
      }
      lw.write %sum, %c[%i, %j] : i64
    }"""
    run(body, rows, a.strides[0], a, b, c)
    np.testing.assert_array_equal(c, a @ b)


def test_ragged_loops_and_carried_values(any_batch):
    x, y = RANDOM.integers(1, 9, 9), np.zeros((2, 9), np.int64)
    body = """
    %x = lw.argument int64[9]  %y = lw.result int64[2, 9]
    %zero = arith.constant 0 : i64  %ten = arith.constant 10 : i64
    lw.loop %i < 9 {
      %product = lw.reduce muli %k < %i : i64 { %v = lw.read %x[%k] : i64  lw.yield %v }
      %digits = lw.for %k = %i to 9 carry(%sofar = %zero) : i64 {
        %v = lw.read %x[%k] : i64
        %shifted = arith.muli %sofar, %ten : i64  %next = arith.addi %shifted, %v : i64
        lw.yield %next
      }
      lw.write %product, %y[0, %i] : i64
      lw.write %digits, %y[1, %i] : i64
    }"""
    run(body, x, y)
    assert y[0].tolist() == [math.prod(x[:i]) for i in range(9)]
    assert y[1].tolist() == [int("".join(map(str, x[i:]))) for i in range(9)]


def test_scratch_is_private_to_each_iteration(any_batch):
    x, y = RANDOM.integers(0, 99, (7, 5)), np.zeros((7, 5), np.int64)
    body = """
    %x = lw.argument int64[7, 5]  %y = lw.result int64[7, 5]
    lw.parallel %begin, %end in 7 work 1 {
      %row = lw.alloc int64[5]
      lw.for %i = %begin to %end {
        lw.loop %j < 5 { %v = lw.read %x[%i, %j] : i64  lw.write %v, %row[4 - %j] : i64 }
        lw.tile %j < 5 {
          %cell = lw.alloc int64[]
          %v = lw.read %row[%j] : i64  lw.write %v, %cell[] : i64
          %w = lw.read %cell[] : i64  lw.write %w, %y[%i, %j] : i64
        }
      }
    }"""
    run(body, x, y)
    np.testing.assert_array_equal(y, x[:, ::-1])


def test_masked_vectors_at_unaligned_offsets(any_batch):
    x, y = RANDOM.integers(1, 255, 41, np.uint8), np.full(12, -1, np.int32)
    body = """
    %x = lw.argument uint8[41]  %y = lw.result int32[12]
    lw.loop %t < 3 {
      %v = lw.load %x[16 * %t + 4 * lane + 1] if 4 * %t + lane < 10 : vector<4xi32>
      %i = lw.index 4 * %t + lane : vector<4xi32>
      %mixed = vector.shuffle %v, %i [0, 1, 2, 7] : vector<4xi32>, vector<4xi32>
      lw.store %mixed, %y[16 * %t + 4 * lane] if 4 * %t + lane >= 1 : vector<4xi32>
    }"""
    run(body, x, y)
    expected = np.append(x[1:].view(np.int32), [0, 0])
    expected[3::4], expected[0] = [3, 7, 11], -1
    np.testing.assert_array_equal(y, expected)


def test_a_blocked_array_is_indexed_logically(any_batch):
    data, y = RANDOM.integers(0, 99, (2, 3, 4)), np.zeros((6, 3), np.int64)
    body = """
    %x = lw.argument int64[6, 3] strides [96, 32] block {axis = 0, size = 4, stride = 8}  %y = lw.result int64[6, 3]
    lw.loop %c < 6, %w < 3 { %v = lw.read %x[%c, %w] : i64  lw.write %v, %y[%c, %w] : i64 }"""
    run(body, data, y)
    np.testing.assert_array_equal(y, data.transpose(0, 2, 1).reshape(8, 3)[:6])


def test_a_long_sum_is_pairwise_in_bounded_memory():
    count, y = 2**24, np.zeros((), np.float32)
    body = f"""
    %x = lw.argument float32[{count}] strides [0]  %y = lw.result float32[]
    %sum = lw.reduce addf %i < {count} : f32 {{ %v = lw.read %x[%i] : f32  %k = lw.index %i mod 2 : i32
      %f = arith.sitofp %k : i32 to f32  %s = arith.addf %v, %f : f32  lw.yield %s }}
    lw.write %sum, %y[] : f32"""
    tracemalloc.start()
    run(body, np.broadcast_to(np.float32(0.1), count), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y == pytest.approx(0.6 * count, rel=1e-6)
    assert peak < 2**24


def test_unwritten_scratch_is_nan():
    y = np.zeros((), np.float32)
    run("%y = lw.result float32[]  %t = lw.alloc float32[]  %v = lw.read %t[] : f32  lw.write %v, %y[] : f32", y)
    assert np.isnan(y)


@pytest.mark.parametrize(
    ("access", "message"),
    [
        ("lw.read %x[0, %i + 1] : f32", "axis 1 at index 3 lies outside x"),
        ("lw.read %x[%i - 1, 0] if %i < 2 : f32", "axis 0 at index -1 lies outside x"),
        ("lw.load %x[4 * lane] : vector<4xf32>", "byte offset 12 lies outside x"),
        ("lw.load %x[8] : f64", "byte offset 8 lies outside x"),
        ("lw.load %x[16 * %i] : f32", "byte offset 32 lies outside x"),
        ("lw.load %x[-1] : i8", "byte offset -1 lies outside x"),
    ],
)
def test_an_access_outside_the_elements_raises(any_batch, access, message):
    body = f"%x = lw.argument float32[2, 3] strides [16, 4]\nlw.loop %i < 3 {{ %v = {access} }}"
    with pytest.raises(InvalidValue, match=f"<ir>:3:18: .*{message}"):
        run(body, np.zeros((2, 4), np.float32)[:, :3])


def test_a_failed_requirement_writes_nothing():
    y = np.zeros((), np.int8)
    body = """%flag = lw.scalar bool  %y = lw.result int8[]
    %ok = arith.trunci %flag : i8 to i1  lw.require %ok, "needs the flag"  lw.write %flag, %y[] : i8"""
    with pytest.raises(InvalidValue, match=r"^needs the flag$"):
        run(body, np.False_, y)
    assert y == 0
    run(body, np.True_, y)
    assert y == 1


def test_slots_that_do_not_fit_are_refused():
    with pytest.raises(InvalidValue, match="does not have the layout"):
        run("%y = lw.result int8[9]", np.zeros(8, np.int8))
    with pytest.raises(InvalidValue, match="y is read-only"):
        run("%y = lw.result int8[1]", np.frombuffer(b"a", np.int8))
    with pytest.raises(InvalidValue, match="takes 1 sizes, scalars and arrays, not 0"):
        run("%y = lw.result int8[9]")
    with pytest.raises(OutOfMemory):
        run(f"%t = lw.alloc int8[{2**61}]")
