import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw

PITCHED = np.random.default_rng(0).random((60, 80), np.float32)


def normalize(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def programs():
    info = lw.cache_info()
    return info.compiles + info.disk_hits + info.memory_hits


SIZES = {
    "lengths": lambda n, rng: rng.random(n + 1, np.float32),
    "rows": lambda n, rng: rng.random((n, 19), np.float32),
    "both axes": lambda n, rng: rng.random((n // 40 + 1, n % 40 + 1), np.float32),
    "at random": lambda n, rng: rng.random(rng.integers(1, 7, 4), np.float32),
    "one axis after another": lambda n, rng: rng.random([2 + (n >> 2 * k) % 4 for k in range(5)], np.float32),
    "windows": lambda n, rng: PITCHED[: n % 59 + 2, : 80 - n // 59],
    "pitches": lambda n, rng: rng.random((5, 9 + n), np.float32)[:, :9],
    "fortran": lambda n, rng: rng.random((n % 30 + 1, n // 30 + 1), np.float32).T,
}


@pytest.mark.parametrize("make", SIZES.values(), ids=SIZES)
def test_a_thousand_sizes_cost_at_most_six_compiles(make, rng):
    kernel, before, in_python = lw.kernel(normalize), programs(), lw.cache_info().python_calls
    for n in range(1000):
        x = make(n, rng)
        assert np.allclose(kernel(x), normalize(x.astype(np.float64)), rtol=1e-5, atol=0)
    assert programs() - before <= 6
    assert lw.cache_info().python_calls - in_python <= 30


def test_dynamic_false_keeps_every_size_fixed():
    kernel, before = lw.kernel(lambda x: -x).options(dynamic=False), programs()
    for length in list(range(2, 9)) * 2:
        assert_array_equal(kernel(np.arange(length)), -np.arange(length))
    assert programs() - before == 7


def test_a_size_with_its_own_code_keeps_its_bits(rng):
    total, x = lw.kernel(lambda x: x.sum(1)), rng.random((50, 3), np.float32)
    first = total(x)
    for width in range(4, 12):
        total(rng.random((50, width), np.float32))
        assert total(x).tobytes() == first.tobytes()


def test_mismatched_sizes_are_still_refused_and_ones_still_broadcast():
    add = lw.kernel(lambda a, b: a + b)
    for length in range(2, 9):
        add(np.ones(length), np.ones(length))
    with pytest.raises(ValueError, match="7"):
        add(np.ones(9), np.ones(7))
    assert_array_equal(add(np.arange(9.0), np.ones(1)), np.arange(1, 10))


def test_an_extent_whose_value_is_needed_stays_fixed():
    kernel = lw.kernel(lambda x: x * (2 if x.shape[0] % 2 else 3))
    for length in range(2, 9):
        assert_allclose(kernel(np.ones(length)), 2 if length % 2 else 3)


def test_a_dropped_kernel_frees_its_code():
    kernel = lw.kernel(lambda x: x * 4099)
    compiled = kernel.compile(np.ones(3))
    for function in (kernel, kernel, compiled, compiled):
        function(np.ones(3))
    code = weakref.ref(compiled._variant.executable()._linked)
    del kernel, compiled, function
    gc.collect()
    assert code() is None
