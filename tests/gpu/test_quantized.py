"""Narrow weights are decoded where they are used."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import quantize_weights, quantized_linear
from support.primitives import assert_close, heavy
from support.weights import dequantized, rounded_rows


@pytest.mark.parametrize("form", [("int4", True), *heavy(("int4", False), ("float8_e4m3fn", False))], ids=str)
def test_a_quantized_layer(form, gpu, rng):
    dtype, rounds = form
    x, w = rng.standard_normal((3, 24), np.float32), rng.standard_normal((5, 24), np.float32)
    q, scales = quantize_weights.options(target=gpu)(w, dtype=dtype, group_size=8)
    assert np.abs(dequantized(q, scales) - w).max() <= np.abs(w).max() / 14 * 1.001
    y = quantized_linear.options(target=gpu)(x, lw.constant(q), scales, quantize_activations=rounds)
    assert_close(y, (rounded_rows(x, 3) if rounds else x) @ dequantized(q, scales).T)
