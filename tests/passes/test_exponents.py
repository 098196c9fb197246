"""An exponential that cannot overflow gets a shorter expansion, and no other does."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import attention


def top(x, axis=1):
    return x.max(axis, keepdims=True)


def normalized(x, axis=1):
    e = np.exp(x - top(x, axis))
    return e / e.sum(axis, keepdims=True)


def lower(x):
    return np.tri(*x.shape, dtype=bool)


def after_a_write(x):
    largest = top(x).copy()
    x += 70
    return np.exp(x - largest).sum(1)


BOUNDED = {
    "rows": lambda x: normalized(x),
    "columns": lambda x: normalized(x, 0),
    "scaled": lambda x: normalized(x * 0.3 + x[0]),
    "stored": lambda x: normalized(np.tanh(x) * 90),
    "masked": lambda x: normalized(np.where(lower(x), x, -np.inf)),
    "floored": lambda x: np.exp(x - np.maximum(top(x), 3)).sum(1),
}
UNBOUNDED = {
    "minimum": lambda x: np.exp(x - x.min(1, keepdims=True)).sum(1),
    "capped": lambda x: np.exp(x - np.minimum(top(x), 3)).sum(1),
    "negated": lambda x: np.exp(top(x) - x).sum(1),
    "another term": lambda x: np.exp(x * 2 - top(x)).sum(1),
    "another row": lambda x: np.exp(x[::-1] - top(x)).sum(1),
    "transposed": lambda x: np.exp(x.T - top(x)).sum(1),
    "a part": lambda x: np.exp(x - top(x[:, :3])).sum(1),
    "masked maximum": lambda x: np.exp(x - top(np.where(lower(x), x, -np.inf))).sum(1),
    "other mask": lambda x: np.where(lower(x).T, np.exp(x - top(np.where(lower(x), x, -np.inf))), 0).sum(1),
    "after a write": after_a_write,
}


@pytest.mark.parametrize("name", BOUNDED | UNBOUNDED)
def test_only_a_term_less_its_own_maximum_is_bounded(name, rng):
    function, x = (BOUNDED | UNBOUNDED)[name], rng.integers(-80, 80, (37, 37)).astype(np.float32)
    kernel = lw.kernel(function)
    assert ("exp.nonpositive" in kernel.compile(x).ir("bound-exponents")) == (name in BOUNDED)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(kernel(x.copy()), function(x.copy()), rtol=1e-4, atol=1e-37)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_is_bounded(causal):
    q = lw.spec((1, 2, 512, 64), np.float32)
    assert "exp.nonpositive" in attention.compile(q, q, q, causal=causal).ir("bound-exponents")


@pytest.mark.parametrize("dtype, least", [(np.float32, -110), (np.float64, -760)])
def test_the_bits_are_those_of_exp(target, dtype, least):
    x = np.zeros((4, 4096), dtype)
    x[0], x[1, 1:] = np.linspace(least, 0, 4096), -np.geomspace(np.finfo(dtype).tiny, 1e38, 4095)
    x[2, 1], x[3, 1] = -np.inf, np.nan
    bounded, plain = (
        lw.kernel(each).options(target=target) for each in (lambda x: np.exp(x - top(x)), lambda x: np.exp(x))
    )
    assert "exp.nonpositive" in bounded.compile(x).ir("bound-exponents")
    np.testing.assert_array_equal(bounded(x), plain(x - top(x)))
