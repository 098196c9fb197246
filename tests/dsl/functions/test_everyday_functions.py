"""Lookups under a mask, insertion, conversions of indices and bits, and a positional `out`, beside NumPy."""

import numpy as np
import pytest

import lanewise as lw
from support.language import check, sample

INDICES = np.array([[3, 0, 99, -1, 2], [1, 1, -4, 2, 77], [0, 3, 2, 1, 0], [-2, -2, 3, 3, 1]], np.int32)
TABLE = np.array([2.0, 7, 1, 8])


def into(function, like, *before, after=()):
    out = np.zeros_like(like)
    function(*before, out, *after)
    return out


FORMULAS = {
    "lookup under a mask": lambda x, k: (x[:, 0][k[k < 4]].sum(), TABLE[k[k < 4]].max(), x[k[k < 4]].mean(0)),
    "lookup along columns": lambda x, k: (x[:, k[k < 4]].sum(1), x[1, k[k < 4]].sum(), x[..., None, k[k < 4]].min(-1)),
    "lookup by two": lambda x, k: x[k[m := k < 4], abs(k[m])].sum(),
    "lookup by rows": lambda x, k: (x[k[(k < 4).all(1)]].sum((0, 2)), x[k[:, (k < 4).all(0)]].sum(1)),
    "lookup of nothing": lambda x, k: x[k[k > 100]].sum(0),
    "lookup, assigned": lambda x, k: x.__setitem__(m := k < 4, TABLE[k[m]] * x[m]),
    "take under a mask": lambda x, k: (np.take(x, k[k < 4]).sum(), x.take(k[k < 4], 1).sum(1)),
    "bitwise": lambda x, k: (np.bitwise_and.reduce(k | 6), np.bitwise_or.reduce(k, 1), np.bitwise_xor.reduce(k, None)),
    "xor": lambda x, k: (np.bitwise_xor.reduce(k > 0), np.bitwise_xor.reduce(k, 1, initial=5, where=x > 0)),
    "reduce under a mask": lambda x, k: (np.bitwise_xor.reduce(k[x > 0]), np.maximum.reduce(x[k > 0])),
    "reduce rows": lambda x, k: (np.add.reduce(x[k[:, 0] > 0]), np.bitwise_or.reduce(k[x[:, 0] > 0], keepdims=True)),
    "insert": lambda x, k: (np.insert(x, 2, 9), np.insert(x, -1, k[0], 0), np.insert(x, 5, k[:, 0], 1)),
    "insert a block": lambda x, k: (
        np.insert(x, [1], k[:, :2], 1),
        np.insert(x[0], 0, k[0]),
        np.insert(x, 1, k[:2, :4], 1),
    ),
    "insert at several": lambda x, k: (np.insert(x[0], [5, 1, 1], k[0, :3]), np.insert(k, slice(0, 4, 2), 2.5, 0)),
    "insert nothing": lambda x, k: (
        np.insert(x, [], 1, 0),
        np.insert(x[0, :0], 0, 4),
        np.insert(x[0], slice(1, 2), k[0]),
    ),
    "out of reductions": lambda x, k: (
        into(np.sum, x[0], x, 0, None),
        into(x.max, x[:1], 0, after=[True]),
        into(np.var, x[0], x, 0, None, after=[1]),
        into(np.any, x[0] > 0, x > 1, 0),
        into(np.add.reduce, x[0], x, 0, None),
        x.mean(1, None, None, True),
    ),
    "out of others": lambda x, k: (
        into(np.clip, x, x, 0, 1),
        into(np.dot, x[:, 0], x, x[0]),
        into(np.take, x[0], x[0], k[0], 0, after=["clip"]),
        into(np.concatenate, x, [x[:1], x[1:]], 0),
        into(np.round, x, x / 3, 1),
        into(np.cumsum, x, x, 1, None),
        into(np.multiply, x, x, 2),
    ),
    "compress": lambda x, k: (np.compress([0, 1, 1], x, 1), x.compress([True, False, True])),
    "resize": lambda x, k: (np.resize(x, (3, 9)), np.resize(x, 3), np.resize(x[:0], (2, 2))),
    "rollaxis": lambda x, k: (np.rollaxis(x[None], 2), np.rollaxis(x[None], 0, 3), np.rollaxis(x[None], 0, -1)),
    "unravel": lambda x, k: (*np.unravel_index(abs(k), (5, 4, 6)), *np.unravel_index(x.argmax(), x.shape, "F")),
    "ravel": lambda x, k: (
        np.ravel_multi_index((k % 4, 2), x.shape),
        np.ravel_multi_index(k[:2], (3, 7), ("clip", "wrap"), "F"),
    ),
    "ix_": lambda x, k: (x[np.ix_(k[2], k[3])], x[np.ix_([True, False, True, True], k[2])]),
    "indices from": lambda x, k: (
        x[np.triu_indices_from(x, 1)],
        x[np.tril_indices_from(x)],
        x[np.diag_indices_from(x[:, :4])],
    ),
    "packbits": lambda x, k: (np.packbits(x > 0), np.packbits(k, 0, "little"), np.packbits(k, -1)),
    "unpackbits": lambda x, k: tuple(
        np.unpackbits(k.astype("u1"), *rest) for rest in ((), (0, 35), (1, -3, "little"), (None, 0))
    ),
    "polynomials": lambda x, k: (np.polyadd(x[0], k[0, :2]), np.polysub([1, 2], x[0]), np.polyder(x[0], 2)),
    "vander": lambda x, k: (np.vander(x[0]), np.vander(k[0], 3, True)),
    "ediff1d": lambda x, k: (np.ediff1d(x), np.ediff1d(k, [7, 8], k[0, 0])),
    "unwrap": lambda x, k: (np.unwrap(x * 3), np.unwrap(k, axis=0, period=4), np.unwrap(k, 3, period=5)),
    "spaces": lambda x, k: (np.logspace(x[0], 2, 4), np.logspace(0, 1, 3, base=abs(x[0]) + 1, axis=1)),
    "geomspace": lambda x, k: (np.geomspace(abs(x[0]) + 1, 100, 4), np.geomspace(-1, -k[0, 0], 3, False)),
    "real numbers": lambda x, k: (np.isreal(x), np.iscomplex(k), np.angle(x), np.angle(k, True)),
    "array_equiv": lambda x, k: (np.where(np.array_equiv(x, x[0]), x, 0), np.where(np.array_equiv(x, x.T), x, 0)),
    "piecewise": lambda x, k: (
        np.piecewise(x, [x < 0, x > 1], [np.square, 5, lambda v: -v]),
        np.piecewise(k[0], k[0] > 0, [2]),
    ),
    "devices": lambda x, k: np.from_dlpack(x).to_device("cpu") + 1,
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dynamic", [None, True])
def test_formula(name, dynamic):
    check(FORMULAS[name], sample((4, 5)), INDICES, dynamic=dynamic)


@pytest.mark.parametrize("name", ["lookup under a mask", "insert at several", "packbits"])
def test_compiled(name):
    check(FORMULAS[name], sample((4, 5)), INDICES, compiled=True)


def test_xor_reduces_on_every_target(target, rng):
    x = rng.integers(0, 2**16, (37, 203), np.uint16)
    kernel = lw.kernel(lambda x: [np.bitwise_xor.reduce(x, axis) for axis in (0, 1, None)]).options(target=target)
    for axis, result in zip((0, 1, None), kernel(x)):
        np.testing.assert_array_equal(result, np.bitwise_xor.reduce(x, axis))


def test_add_at_takes_the_indices_that_an_assignment_refuses():
    @lw.kernel
    def pairs(y, x):
        (i,) = x.axes("i")
        np.add.at(y, i // 2, x[i])

    x, y = sample(6), np.zeros(3, np.float32)
    pairs(y, x)
    np.testing.assert_array_equal(y, x[::2] + x[1::2])


def halve(x):
    while x.max() > 1:
        x = x / 2


REFUSALS = [
    (lambda x, k: x[k[k > 3]].sum(), IndexError, "99|77"),
    (lambda x, k: x[k[k < 4]], IndexError, "can only be reduced"),
    (lambda x, k: x[k[k > 0] > 1].sum(), IndexError, "join the masks"),
    (lambda x, k: x[k[k < 4], k[k < 3]].sum(), IndexError, "the very same mask"),
    (lambda x, k: x.__setitem__(k[k < 4], 0), IndexError, "can only be reduced"),
    (lambda x, k: np.insert(x, k[0, 0], 1), TypeError, "plain numbers"),
    (lambda x, k: np.insert(x, 6, 1, 1), IndexError, "out of bounds"),
    (lambda x, k: np.insert(x, [1, 2], k[0, :3]), ValueError, "broadcast"),
    (lambda x, k: np.unravel_index(k, (3, 3)), ValueError, "out of bounds"),
    (lambda x, k: np.ravel_multi_index(k[:2], (3, 3)), ValueError, "out of bounds"),
    (lambda x, k: np.packbits(x), TypeError, "booleans or integers"),
    (lambda x, k: np.bitwise_xor.reduce(x), TypeError, "float32"),
    (lambda x, k: x.sum(0, None, x[0], out=x[1]), TypeError, "`out`"),
    (lambda x, k: halve(x), TypeError, "`while`.*lw.range"),
    (lambda x, k: x[k > 0].argmax(), IndexError, r"fill\).argmax"),
    (lambda x, k: np.where(k > 0), TypeError, "the mask itself"),
    (lambda x, k: x.nonzero(), TypeError, "np.where"),
    (lambda x, k: np.compress(k[0] > 0, x), TypeError, "np.where"),
    (lambda x, k: np.unique(k), TypeError, "np.bincount"),
    (lambda x, k: np.median(x), TypeError, "outside the kernel"),
]


@pytest.mark.parametrize(("mistake", "builtin", "message"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_refusal(mistake, builtin, message):
    with pytest.raises(builtin, match=message) as refusal:
        lw.kernel(mistake).reference(sample((4, 5)), INDICES)
    assert isinstance(refusal.value, lw.Error)
