"""Small corners where a kernel must do what Python and NumPy do, or refuse by name."""

import numpy as np
import pytest

import lanewise as lw
from support.same_as_numpy import assert_same_as_numpy

BASES, EXPONENTS = np.arange(1, 20), np.arange(19) % 5 - 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + len([0] * x.shape[0]),
        lambda x: x + sum(x.shape[0] * (1, 2)),
        lambda x: x + len("ab" * len(x)) + (x.shape[0] == [len(x)]),
    ],
)
def test_an_extent_repeats_a_sequence_even_once_it_is_dynamic(function):
    for length in range(2, 8):
        assert_same_as_numpy(function, np.ones(length))


def test_len_keeps_an_extent_dynamic():
    compiled = lw.kernel(lambda x: x / len(x)).options(dynamic=True).compile(np.ones(3))
    np.testing.assert_array_equal(compiled(np.ones(8)), np.ones(8) / 8)


def test_a_captured_masked_scalar_is_refused():
    hidden = np.ma.masked_array(2.0, mask=True)
    with pytest.raises(lw.Error, match="MaskedArray"):
        lw.kernel(lambda x: x * hidden)(np.ones(3))


def test_assigning_to_a_shape_is_refused():
    def flatten(x):
        x.shape = -1

    with pytest.raises(lw.Error, match="reshape"):
        lw.kernel(flatten)(np.ones((2, 3)))


@pytest.mark.parametrize("function", [lambda x, p: x**p, lambda x, p: 2**p, lambda x, p: np.power(x, p[0])])
def test_a_negative_exponent_from_an_array_raises(function):
    assert_same_as_numpy(function, BASES, EXPONENTS + 1)
    for run in (function, lw.kernel(function)):
        with pytest.raises(ValueError, match="negative integer powers"):
            run(BASES, EXPONENTS)


@pytest.mark.parametrize(
    "function", [lambda x, p: (x[p >= 0] ** p[p >= 0]).sum(), lambda x, p: np.power(x, p, out=x, where=p >= 0)]
)
def test_a_negative_exponent_that_a_mask_leaves_out_does_not_raise(function):
    assert_same_as_numpy(function, BASES, EXPONENTS)


def test_a_gpu_target_takes_an_exponent_from_an_array():
    power = lw.kernel(lambda x, p: x ** np.maximum(p, 0)).options(target="cuda")
    assert power.compile(BASES, EXPONENTS).asm().count(".entry") == 1


def _loop(x, index, n):
    for i in lw.range(n):
        x[i] += 1


def _scatter(x, index, n):
    x[index] = 1


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (_loop, "has lw.range"),
        (_scatter, "a scatter"),
        (lambda x, index, n: x[index], "a checked index"),
    ],
)
def test_a_gpu_target_names_what_it_cannot_run_and_its_line(function, words):
    with pytest.raises(lw.Error, match=f"{words}.*\n.*test_numpy_corners.py"):
        lw.kernel(function).options(target="cuda").compile(BASES, EXPONENTS, 3)


X = np.linspace(0.5, 3, 35, dtype=np.float32).reshape(5, 7)
K = (np.arange(35, dtype=np.int32).reshape(5, 7) - 9) * 6


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k, n: (np.subtract.reduce(x[n:]), np.divide.reduce(k[2:], 1, keepdims=True, initial=n)),
        lambda x, k, n: (np.gcd.reduce(k, None, where=x > 1), np.gcd.reduce(k[:1]), np.logaddexp2.reduce(x[:0])),
        lambda x, k, n: (np.r_[x[0], 0, n], np.c_[np.ones(5), x], np.c_[x[None], k[None]]),
        lambda x, k, n: (np.tril(x, n), np.triu(x, -n), np.eye(4, k=k[1, 2])),
    ],
    ids=["reduce in order", "reduce from an identity", "r_ and c_", "a run-time diagonal"],
)
def test_less_usual_spellings(function):
    assert_same_as_numpy(function, X, K, 2)


def test_scipys_softmax():
    special = pytest.importorskip("scipy.special")
    assert_same_as_numpy(lambda x: special.softmax(x, 1), X)


def test_assigning_through_a_view_of_another_type_says_how():
    def clear_signs(x):
        x.view(np.uint32)[...] &= 2**31 - 1

    with pytest.raises(lw.Error, match=r"value\.view\(x\.dtype\)"):
        lw.kernel(clear_signs)(X.copy())
