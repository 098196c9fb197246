"""A function gives a view exactly when NumPy's does."""

import copy
import random

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime.cache.counters import COUNTS
from support.language import assert_same, check


def some_order(rng, letters="CFAK"):
    return rng.choice("C" + letters)


def random_view(rng, x):
    order = rng.sample(range(x.ndim), x.ndim)
    key = tuple(rng.choice([np.s_[:], np.s_[:], np.s_[:], np.s_[::-1], np.s_[::2], np.s_[1:]]) for _ in x.shape)
    return rng.choice([lambda x: x.transpose(order), lambda x: x[key], lambda x: x[key].transpose(order)])


def random_reshape(rng, x):
    shape, order = [], some_order(rng, "CFA")
    while rng.random() < 0.6 and len(shape) < 3:
        shape.append(rng.choice([n for n in (1, 2, 3, 4, 6) if x.size // np.prod(shape, dtype=int) % n == 0]))
    shape.insert(rng.randint(0, len(shape)), -1)
    return lambda x: x.reshape(shape, order=order)


def random_step(rng, x):
    order, axis, view = some_order(rng), rng.randrange(x.ndim), random_view(rng, x)
    steps = [
        *[view, random_reshape(rng, x)] * 4,
        lambda x: x.ravel(order),
        lambda x: x.flatten(order),
        lambda x: x.astype(x.dtype, order=order, copy=False),
        lambda x: x.astype(x.dtype, order=order),
        lambda x: x.copy(),
        lambda x: copy.copy(x),
        lambda x: np.copy(x, order),
        lambda x: np.ones_like(x, order=order),
        lambda x: +x,
        lambda x: x.round(),
        lambda x: x.clip(3, 50),
        lambda x: x + x.copy("F"),
        lambda x: np.where(x > 4, x.sum(axis, keepdims=True), x),
        lambda x: np.expand_dims(x, axis).max(-1),
        lambda x: np.broadcast_to(x, (2, *x.shape)) * 2,
        lambda x: np.broadcast_to(x, (2, *x.shape)).copy("K"),
        lambda x: x @ np.ones_like(x, shape=(x.shape[-1], 2)),
        lambda x: np.flip(x, axis),
    ]
    return rng.choice(steps)


def random_program(seed):
    """A function that writes through the last of a chain of arrays and returns them all, and its argument's maker."""
    rng = random.Random(seed)
    dtype, view = rng.choice(["int64", "float64"]), random_view(rng, np.empty((2, 3, 4)))

    def argument():
        return view(np.arange(48, dtype=dtype).reshape(4, 3, 4))

    steps, x = [], argument()
    for make in (*[random_step] * rng.randrange(4), rng.choice([random_reshape, random_step])):
        if x.size and x.ndim < 5:
            steps.append(make(rng, x))
            x = steps[-1](x)

    def function(x):
        chain = [x]
        for step in steps:
            chain.append(step(chain[-1]))
        chain[-1] += 100
        return tuple(chain)

    return function, argument


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_chains_of_views_and_copies(first):
    for seed in range(first, first + 100):
        function, argument = random_program(seed)
        kernel = lw.kernel(function).options(dynamic=seed % 4 == 0)
        assert_same(kernel.reference(argument()), function(argument()))


def centre(x):
    y = x.ravel()
    y -= y.mean()
    return y


def test_ravel_copies_a_strided_array(target):
    m = np.arange(12.0).reshape(3, 4)
    result = lw.kernel(centre).options(target=target)(m[:, :2])
    assert (m.ravel() == np.arange(12)).all()
    assert_same(result, centre(m[:, :2]))


def test_astype_without_a_copy_updates_a_narrow_float(target):
    def increment(x):
        y = x.astype(np.float16, copy=False)
        y += 1

    x = np.float16([1, 2])
    lw.kernel(increment).options(target=target)(x)
    assert x.tolist() == [2, 3]


def test_astype_without_a_copy_still_rounds():
    def whole(x):
        return (x + 1).astype(np.float16, copy=False) - x

    def in_pieces(x):
        y = x + 1
        y[0] = 0
        return y.astype(np.float16, copy=False) - x

    for function in (whole, in_pieces):
        check(function, np.float16([2048, 2048]))


def through_reshape(x):
    y = x.reshape(-1)
    x += 1
    return y


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("function", [centre, through_reshape])
def test_dynamic_sizes_decide_anew(function, dynamic):
    kernel = lw.kernel(function).options(dynamic=dynamic)
    for rows, pitch in [(3, 3), (4, 4), (5, 5), (6, 6), (7, 2), (1, 5), (3, 7), (4, 2)]:
        ours, theirs = (np.arange(rows * pitch * 1.0).reshape(rows, pitch) for _ in range(2))
        assert_same(kernel(ours[:, :2]), function(theirs[:, :2]))
        assert_same(ours, theirs)


def test_without_a_write_any_strides_share_one_program():
    kernel, before = lw.kernel(lambda x: x.ravel() * 2).options(dynamic=True), COUNTS["traces"]
    for pitch in (5, 2, 9):
        x = np.arange(3.0 * pitch).reshape(3, pitch)[:, :2]
        assert_same(kernel(x), x.ravel() * 2)
    assert COUNTS["traces"] == before + 1


def test_reshape_takes_copy():
    x = np.arange(6.0).reshape(2, 3)
    with pytest.raises(ValueError, match="copy=False"):
        lw.kernel(lambda x: x.T.reshape(6, copy=False))(x)
    lw.kernel(lambda x: x.reshape(6, copy=True).fill(0))(x)
    assert x.any()
    lw.kernel(lambda x: x.reshape(6, copy=False).fill(0))(x)
    assert not x.any()


def test_a_copy_of_a_broadcast_view_is_writable():
    check(lambda x: centre(np.broadcast_to(x, (2, 3))), np.arange(3.0))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.copy(),
        lambda x: x.astype(np.float32),
        lambda x: np.zeros_like(x[()]),
        lambda x: np.copy(x[()]),
        lambda x: np.where(x > 0, x, 0),
        lambda x: x[()].copy(),
        lambda x: x[()].T,
        lambda x: np.flip(x),
        lambda x: x.squeeze(),
        lambda x: +x,
    ],
)
def test_a_0d_array_is_updated_in_place_and_a_scalar_is_not(make):
    def function(x):
        y = alias = make(x)
        y += np.float64(1)
        return y, alias

    check(function, np.array(2, np.float32))


def test_a_computed_0d_array_accumulates_indexed_values():
    def function(x):
        (i,) = x.axes("i")
        total = np.where(x[0] > 0, 1.0, 2.0)
        total += x[i]
        return lw.array(total, i)

    check(function, np.arange(3.0), expected=lambda x: x + 2)
