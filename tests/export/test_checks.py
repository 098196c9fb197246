"""What an exported function refuses, and the code that it returns."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import lanewise as lw
from support.c_programs import loaded


@pytest.fixture(scope="module")
def doubled(tmp_path_factory):
    """Takes x, out, the two extents, and the four strides."""
    x = np.zeros((6, 10), np.int16)[:, ::2]
    compiled = lw.kernel(lambda x: x * 2).options(dynamic=True, target="portable").compile(x, out=x.base.copy()[:, ::2])
    return loaded(compiled, tmp_path_factory.mktemp("doubled"))


def call(function, x, out):
    return function(x, out, *x.shape, *x.strides, *out.strides)


def test_sizes_out_of_range_are_refused(doubled):
    x, out = np.ones((2, 4, 4), np.int16)
    huge = [(2**40, 2**40, 0, 0, 0, 0), (2**32, 1, 2**32, 2, 8, 2), (4, 4, 8, 2, -(2**63), 2), (2**62, 0, 8, 2, 8, 2)]
    for sizes in [(-1, 4, 8, 2, 8, 2), (4, -(2**63), 8, 2, 8, 2), *huge]:
        assert doubled(x, out, *sizes) == "BAD_SIZE"
    assert (out == 1).all()


def test_only_an_empty_array_may_be_null(doubled):
    x = np.ones((4, 4), np.int16)
    assert doubled(None, x, 4, 4, 8, 2, 8, 2) == doubled(x, None, 4, 4, 8, 2, 8, 2) == "NULL_POINTER"
    assert doubled(None, None, 4, 0, 8, 2, 0, 0) == "OK"


def test_the_overlaps_that_are_allowed(doubled):
    memory = np.arange(96, dtype=np.int16).reshape(8, 12)
    for x, out in [
        (memory, memory),
        (memory[:1], as_strided(memory, (1, 12), (2, 2))),
        (memory[:4], memory[4:]),
        (memory[:, 6:], memory[:, :6]),
        (memory[::-1, :5], memory[:, :6:-1]),
        (memory[:, ::2], memory[:, 1::2]),
        (memory[::2], memory[1::2]),
        (np.broadcast_to(memory[0, :3], (8, 3)), memory[:, 3:6]),
    ]:
        expected = x * 2
        assert call(doubled, x, out) == "OK"
        assert_array_equal(out, expected)


def test_any_views_give_numpys_answer_or_are_refused_with_no_write(doubled, rng):
    memory, statuses = np.zeros(400, np.uint8), []
    for _ in range(3000):
        memory[...] = rng.integers(0, 256, 400)
        shape, strides = rng.integers(1, 4, 2), rng.choice([-24, -6, -2, 0, 1, 2, 4, 6, 12, 24], (2, 2))
        x, out = (np.ndarray(shape, np.int16, memory, rng.integers(180, 220), each) for each in strides)
        before, expected = memory.copy(), x * 2
        starts = sorted(int(np.dot(at, out.strides)) for at in np.ndindex(*shape))
        statuses.append(call(doubled, x, out))
        if statuses[-1] == "OK":
            assert_array_equal(out, expected)
            assert all(later - earlier >= 2 for earlier, later in itertools.pairwise(starts))
            assert not np.shares_memory(x, out) or x.ctypes.data == out.ctypes.data
        else:
            assert statuses[-1] == "OVERLAP"
            assert_array_equal(memory, before)
    assert 1000 < statuses.count("OK") < 2500


def test_a_result_overlaps_nothing_and_inputs_anything(tmp_path):
    x, y = np.arange(16.0).reshape(2, 8)
    add = loaded(lw.kernel(lambda a, b: a + b[::-1]).compile(x, y), tmp_path)
    assert [add(x, y, x), add(x, y, y), add(x, x, x.base[7:]), add(x, x, y)] == ["OVERLAP"] * 3 + ["OK"]
    assert y.tolist() == [7] * 8


def test_code_compiled_for_overlapping_arguments_takes_any_overlap(tmp_path):
    memory = np.arange(20.0)
    shift = loaded(lw.kernel(lambda x: x + 1).compile(memory[:10], out=memory[1:11]), tmp_path)
    assert shift(memory[3:], memory[5:]) == "OK"
    assert_array_equal(memory[5:15], np.arange(4, 14))


def test_many_arrays(tmp_path):
    @lw.kernel
    def step(weights, gradients):
        for w, g in zip(weights, gradients):
            w -= g

    memory = np.arange(80.0).reshape(20, 4)
    rows = [memory[row] for row in np.random.default_rng(0).permutation(20)]
    exported = loaded(step.compile(rows[:10], rows[10:]), tmp_path)
    expected = [w - g for w, g in zip(rows[:10], rows[10:])]
    for written, other in [(0, 1), (9, 10), (3, 19)]:
        clashing = rows.copy()
        clashing[other] = rows[written][1:]
        assert exported(*clashing) == "OVERLAP"
    assert exported(*rows) == "OK"
    assert_array_equal(rows[:10], expected)
    assert exported(*rows[:10], *[rows[10]] * 10) == "OK"


def test_each_error_of_python_has_its_code(tmp_path):
    @lw.kernel
    def checked(table, picks, n, d):
        lw.require(len(picks) < 9, "too many picks")
        lw.require(n >= 0, "n is negative")
        return table[picks[2:]] + table[4] + n * n // d

    table, picks, out = np.arange(10.0), np.array([0, 0, -1, 3]), np.zeros(9)
    compiled = checked.options(dynamic=True).compile(table, picks, 4, 2)
    exported = loaded(compiled, tmp_path)
    for arguments, error, status in [
        ((table, np.array([0, 0, 1, 10]), 4, 2), IndexError, "INDEX_ERROR"),
        ((table, np.array([0, 0, -11]), 4, 2), IndexError, "INDEX_ERROR"),
        ((table[:4], picks, 4, 2), IndexError, "INDEX_ERROR"),
        ((table, picks[:1], 4, 2), ValueError, "BAD_SIZE"),
        ((table, np.zeros(9, int), 4, 2), ValueError, "BAD_SIZE"),
        ((table, picks, -1, 2), ValueError, "VALUE_ERROR"),
        ((table, picks, 2**40, 2), OverflowError, "OVERFLOW_ERROR"),
        ((table, picks, 4, 0), ZeroDivisionError, "ZERO_DIVISION_ERROR"),
    ]:
        with pytest.raises(error):
            compiled(*arguments)
        assert exported(*arguments, out, *map(len, arguments[:2])) == status
        assert f" LANEWISE_{status} " in (tmp_path / "exported.h").read_text().partition("*/")[0]
        assert not out.any()
    assert exported(table, picks, 4, 2, out, 10, 4) == "OK"
    assert_array_equal(out[:2], table[picks[2:]] + table[4] + 8)


def test_scratch_that_cannot_be_allocated(tmp_path):
    x = np.broadcast_to(1.0, 5)
    kernel = lw.kernel(lambda x: (x.cumsum()[::-1] * x.cumsum()).sum()).options(dynamic=True)
    total, out = loaded(kernel.compile(x), tmp_path), np.zeros(())
    assert total(x, out, 2**50, 0) == "OUT_OF_MEMORY"
    assert (total(x, out, 5, 0), out) == ("OK", 35)


def test_the_indices_of_hand_written_ir_cannot_overflow(tmp_path):
    text = """
        lw.kernel "cubes" version 1 {
          %n = lw.size "n"
          %y = lw.argument "y" int64[%n] written
          lw.loop %i < %n {
            %0 = lw.index %n * %n * %n * %i : i64
            lw.write %0, %y[%i] : i64
          }
        }
    """
    compiled, y = lw.from_ir(text), np.zeros(2**16, np.int64)
    cubes = loaded(compiled, tmp_path)
    with pytest.raises(lw.Error, match=r"2\*\*62"):
        compiled(y)
    assert (cubes(y, 2**16), cubes(y, 3)) == ("BAD_SIZE", "OK")
    assert y[:4].tolist() == [0, 27, 54, 0]
