import gc
import pickle
import re
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from support.weights import packed_blocks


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
    (table,) = compiled._variant.executable().forms._tables.values()
    block = max(table.blocks.values(), key=len)
    watchers = weakref.ref(block), weakref.ref(np.asarray(constant).base)
    del constant, block, table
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


def test_kernels_and_sizes_share_a_packed_form(rng):
    x, w = rng.random((40, 64), np.float32), rng.random((64, 48), np.float32)
    constant, other = lw.constant(w), lw.kernel(lambda bias, weights, rows: np.tanh(rows @ weights + bias))
    by_heads = lw.kernel(lambda heads, w: heads.swapaxes(0, 1).reshape(-1, 64) @ w)
    calls = [
        (by_heads, (x.reshape(2, 40, 32), constant)),
        (product, (x, constant)),
        (product, (x[:36], constant)),
        (other, (0.5, constant, x)),
    ]
    compiled = [kernel.compile(*arguments) for kernel, arguments in calls]
    for each, (kernel, arguments) in zip(compiled, calls):
        plain = (w if argument is constant else argument for argument in arguments)
        np.testing.assert_allclose(each(*arguments), kernel.function(*plain), 1e-5)
    assert [block.nbytes for block in packed_blocks(*compiled)] == [w.nbytes]


def test_forms_that_differ_in_a_number_or_in_the_order_of_their_constants_stay_apart(rng):
    x, u, v = rng.random((3, 32, 32), np.float32)
    first, second = lw.constant(u), lw.constant(v)
    kernel = lw.kernel(lambda x, a, b, *, factor: x @ (np.exp(a) - factor * b))
    for a, b, factor in ((first, second, 2), (first, second, 3), (second, first, 3), (first, first, 3)):
        expected = x @ (np.exp(np.asarray(a)) - factor * np.asarray(b))
        np.testing.assert_allclose(kernel(x, a, b, factor=factor), expected, atol=1e-4)


def test_packing_runs_no_other_statement(rng):
    @lw.kernel
    def two_layers(x, count, first, second):
        count[...] += 1
        return (x @ first) @ second

    x, u, v = rng.random((3, 32, 32), np.float32)
    count = np.zeros(1)
    np.testing.assert_allclose(two_layers(x, count, lw.constant(u), lw.constant(v)), x @ u @ v, 1e-5)
    assert count == 1


def resident_bytes(array):
    """Of the mapping that starts where the array does."""
    maps = Path("/proc/self/smaps").read_text()
    return 1024 * int(re.search(rf"^{array.ctypes.data:x}-.*?^Rss: +(\d+)", maps, re.MULTILINE | re.DOTALL)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_large_constant_leaves_memory_once_it_is_packed(rng, cache_dir):
    cache_dir.mkdir()
    x, w = rng.random((30, 256), np.float32), rng.random((256, 256), np.float32)
    constant = lw.constant(w)
    view = np.asarray(constant)
    np.testing.assert_allclose(product(x, constant), x @ w, 1e-5)
    assert resident_bytes(view) == 0
    np.testing.assert_allclose(lw.kernel(lambda x, w: x @ w.T)(x, constant), x @ w.T, 1e-5)
    assert resident_bytes(view) == 0
    assert_array_equal(view, w)
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    assert not [path for path in cache_dir.iterdir() if path.is_file()]


def test_a_large_constant_stays_in_memory_without_a_folder_for_it(rng, monkeypatch, tmp_path):
    x, w = rng.random((30, 256), np.float32), rng.random((256, 256), np.float32)
    constant = lw.constant(w)
    compiled = product.compile(x, constant)
    compiled(x, lw.constant(w))
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "absent"))
    np.testing.assert_allclose(compiled(x, constant), x @ w, 1e-5)
    assert_array_equal(np.asarray(constant), w)
