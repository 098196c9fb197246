import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def product(a, b):
    return a @ b


@pytest.fixture
def a(rng):
    return rng.integers(0, 256, (30, 64), np.uint8)


def weights(rng, bound):
    return rng.integers(-bound, bound + 1, (64, 48), np.int8)


def exact(a, w):
    return a.astype(np.int64) @ np.asarray(w)


def test_it_is_a_private_copy(rng, a):
    w = weights(rng, 127)
    constant, expected = lw.constant(w), exact(a, w)
    w[...] = 0
    assert_array_equal(product(a, constant), expected)
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(constant).flags.writeable = True
    assert_array_equal(product(a, pickle.loads(pickle.dumps(constant))), expected)


def test_each_constant_keeps_its_own_packed_form(rng, a, target):
    kernel, constants = product.options(target=target), [lw.constant(weights(rng, 127)) for _ in range(5)]
    for _ in range(2):
        before = lw.cache_info()
        for constant in constants:
            assert_array_equal(kernel(a, constant), exact(a, constant))
    assert lw.cache_info() == before


def test_a_new_constant_at_a_dead_ones_address_is_packed_anew(rng, a):
    for _ in range(20):
        w = weights(rng, 127)
        assert_array_equal(product(a, lw.constant(w)), exact(a, w))


def test_one_packed_form_serves_every_batch_size_and_dies_with_its_constant(rng, a):
    constant = lw.constant(weights(rng, 127))
    compiled = product.options(dynamic=True).compile(a, constant)
    for rows in (30, 7, 30, 12):
        assert_array_equal(compiled(a[:rows], constant), exact(a[:rows], constant))
    ((block, _),) = compiled._variant.executable()._packed.values()
    watchers = weakref.ref(block), weakref.ref(np.asarray(constant).base)
    del constant, block
    gc.collect()
    assert [watcher() for watcher in watchers] == [None, None]


def test_code_for_small_weights_never_sees_large_ones(rng, a, target):
    kernel = product.options(target=target)
    small, large = lw.constant(np.full((64, 48), 64, np.int8)), lw.constant(np.full((64, 48), 65, np.int8))
    a[...] = 255
    for constant in (small, small, large, large):
        assert_array_equal(kernel(a, constant), exact(a, constant))
    with pytest.raises(lw.Error, match="within ±64"):
        kernel.compile(a, small)(a, large)
    assert_array_equal(kernel.compile(a, large)(a, small), exact(a, small))


def test_code_for_a_constant_refuses_an_array(rng, a):
    w = weights(rng, 127)
    compiled = product.compile(a, lw.constant(lw.spec(w.shape, w.dtype)))
    assert_array_equal(compiled(a, lw.constant(w)), exact(a, w))
    with pytest.raises(lw.Error, match=r"'b' must be a lw\.constant"):
        compiled(a, w)


def test_kernels_that_capture_different_constants_share_code_but_not_weights(rng, a):
    def layer(constant):
        return lw.kernel(lambda a: a @ constant), exact(a, constant)

    layers = [layer(lw.constant(weights(rng, 127))) for _ in range(3)]
    before = lw.cache_info().compiles
    for kernel, expected in layers * 2:
        assert_array_equal(kernel(a), expected)
    assert lw.cache_info().compiles - before <= 1


def test_a_blocked_constant(rng):
    x = rng.random((1, 11, 2, 2))
    assert_array_equal(np.asarray(lw.kernel(lambda x: -x)(lw.constant(lw.blocked(x, "nChw8c")))), -x)
