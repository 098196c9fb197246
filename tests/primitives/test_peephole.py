import numpy as np
import pytest

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import random
from lanewise.primitives import lstm_peephole_grad, peephole
from support.assembly import count, innermost_loops
from support.primitives import CPU_TARGETS, assert_close, on, sampled

TYPES = ("float32", "bfloat16", "float16")


@pytest.mark.parametrize(
    "target, size, c_type, gate_type", sampled(CPU_TARGETS, (1, 15, 67, 1000, 4099), TYPES, TYPES, quick=10, heavy=30)
)
def test_peephole_accumulates_in_place(target, size, c_type, gate_type):
    c, gate, acc = random([size], c_type), random([size], gate_type, seed=1), random([size], seed=2)
    expected = acc + references.wide(c) * references.wide(gate)
    assert on(target, peephole)(c, gate, acc) is None
    assert_close(acc, expected)


@pytest.mark.parametrize(
    "target, batch, channels, dtype, with_bias",
    sampled(CPU_TARGETS, (0, 1, 7, 64), (1, 19, 100), TYPES, (True, False), quick=8, heavy=22),
)
def test_lstm_step_adds_each_gate_to_its_row(target, batch, channels, dtype, with_bias):
    c_prev, c_next = random([batch, channels], dtype), random([batch, channels], dtype, seed=1)
    d_gates = random([batch, 4, channels], dtype, seed=2)
    d_peephole, d_bias = np.ones((3, channels), np.float32), np.ones((4, channels), np.float32)
    on(target, lstm_peephole_grad)(c_prev, c_next, d_gates, d_peephole, d_bias if with_bias else None)
    to_peephole, to_bias = references.lstm_peephole_grad(c_prev, c_next, d_gates)
    assert_close(d_peephole, 1 + to_peephole)
    assert_close(d_bias, 1 + to_bias * with_bias)


def test_a_thousand_elements_are_an_unrolled_loop_of_fmas_and_one_masked_tail():
    array = lw.spec((1000,), np.float32)
    assembly = peephole.options(target="avx512", threads=1).compile(array, array, array).asm()
    (loop,) = [loop for loop in innermost_loops(assembly) if count(loop, "fmadd")]
    assert count(loop, r"vfmadd\w+ps\s+zmm") >= 2
    assert not count(loop, r"\{k\d\}")
    assert count(assembly, r"^vmov\w+\s+zmmword ptr .*\{k\d\}") == 1
    assert not count(assembly, r"^v(fmadd\d+|mul|add)ss")
