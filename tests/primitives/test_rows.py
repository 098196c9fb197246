"""Softmaxes, norms and activations."""

import numpy as np
import pytest

from benchmarks import references
from benchmarks.arrays import random
from lanewise import primitives
from support.primitives import CPU_TARGETS, assert_close, on, sampled

TYPES = ("float32", "float32", "float64", "bfloat16", "float16")
SHAPES = ((1,), (5, 3), (9, 77), (2, 3, 130), (3, 1000))
ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "elu": lambda x: np.where(x > 0, x, np.exp(np.minimum(x, 0)) - 1),
    "gelu": references.gelu,
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "silu": references.silu,
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "softplus": lambda x: np.where(x > 20, x, np.logaddexp(0, x)),
    "hardswish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hardsigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
}


@pytest.mark.parametrize("name, target, dtype", sampled(ACTIVATIONS, CPU_TARGETS, TYPES, quick=18, heavy=45))
def test_activations(name, target, dtype):
    x = np.concatenate([np.linspace(-9, 9, 301), [-200, -25, 0, 19.5, 25, 200, np.nan]]).astype(dtype)
    result = on(target, getattr(primitives, name))(x)
    assert result.dtype == x.dtype
    with np.errstate(invalid="ignore"):
        assert_close(result, ACTIVATIONS[name](references.wide(x)))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_keeps_its_type(name):
    for dtype in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"):
        assert getattr(primitives, name).reference(np.ones(3, dtype)).dtype == dtype


@pytest.mark.parametrize(
    "target, shape, dtype, axis, log",
    sampled(CPU_TARGETS, SHAPES, TYPES, (-1, -1, 0), (False, True), quick=10, heavy=30),
)
def test_softmaxes(target, shape, dtype, axis, log):
    x = (random(shape) * 4 + 100).astype(dtype)
    result = on(target, primitives.log_softmax if log else primitives.softmax)(x, axis=axis)
    assert result.dtype == x.dtype
    assert_close(result, np.log(references.softmax(x, axis)) if log else references.softmax(x, axis))


def test_masked_scores():
    x = np.full((2, 66), -np.inf, np.float32)
    x[0, -2:] = 0
    np.testing.assert_array_equal(primitives.softmax(x), [[0] * 64 + [0.5, 0.5], [np.nan] * 66])


@pytest.mark.parametrize("target, shape, dtype", sampled(CPU_TARGETS, SHAPES, TYPES, quick=5, heavy=20))
def test_norms(target, shape, dtype):
    x, scale, shift = random(shape, dtype), random(shape[-1:], dtype, seed=1), random(shape[-1:], dtype, seed=2)
    assert_close(on(target, primitives.layer_norm)(x, scale, shift), references.layer_norm(x, scale, shift))
    assert_close(on(target, primitives.rms_norm)(x, scale, eps=0.5), references.rms_norm(x, scale, 0.5))


def test_the_variance_survives_a_large_mean():
    x, scale, shift = random([4, 1000]) + 10_000, np.ones(1000, np.float32), np.zeros(1000, np.float32)
    np.testing.assert_allclose(
        primitives.layer_norm(x, scale, shift), references.layer_norm(x, scale, shift), atol=5e-3
    )
