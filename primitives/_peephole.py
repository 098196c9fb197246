"""The gradient of an LSTM's peephole weights."""

import numpy as np

import lanewise as lw
from lanewise.primitives._checks import check_array, check_shape
from lanewise.primitives._types import Array

INPUT, FORGET, CANDIDATE, OUTPUT = range(4)
STATE_TYPES = ("float32", "bfloat16", "float16")


@lw.kernel
def peephole(c: Array, gate: Array, acc: Array) -> None:
    """acc += c · gate, in place in float32."""
    check_array("acc", acc, types=["float32"])
    for name, array in (("c", c), ("gate", gate)):
        check_array(name, array, types=STATE_TYPES)
        check_shape(name, array, acc.shape, "the shape of acc")
    acc[...] = lw.fma(c.astype(np.float32), gate.astype(np.float32), acc)


@lw.kernel
def lstm_peephole_grad(
    c_prev: Array, c_next: Array, d_gates: Array, d_peephole: Array, d_bias: Array | None = None
) -> None:
    """Add one time step's gradients to `d_peephole` (3, C) and `d_bias` (4, C). `d_gates` is (N, 4, C)."""
    check_array("c_prev", c_prev, "N C", STATE_TYPES)
    check_array("c_next", c_next, "N C", STATE_TYPES)
    check_array("d_gates", d_gates, "N 4 C", STATE_TYPES)
    check_array("d_peephole", d_peephole, "3 C", ["float32"])
    batch, channels = c_prev.shape
    check_shape("c_next", c_next, (batch, channels), "the shape of c_prev")
    check_shape("d_gates", d_gates, (batch, 4, channels), "the shape (N, 4, C)")
    check_shape("d_peephole", d_peephole, (3, channels), "the shape (3, C)")

    d_gates = d_gates.astype(np.float32)
    for row, (c, gate) in enumerate([(c_prev, INPUT), (c_prev, FORGET), (c_next, OUTPUT)]):
        d_peephole[row] += (c.astype(np.float32) * d_gates[:, gate]).sum(0)
    if d_bias is not None:
        check_array("d_bias", d_bias, "4 C", ["float32"])
        check_shape("d_bias", d_bias, (4, channels), "the shape (4, C)")
        for gate in (INPUT, FORGET, CANDIDATE, OUTPUT):
            d_bias[gate] += d_gates[:, gate].sum(0)
