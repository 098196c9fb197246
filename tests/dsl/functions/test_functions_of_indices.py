"""The functions that take indices from data, and everyday functions inside `lw.range`, beside NumPy."""

import numpy as np
import pytest

import lanewise as lw
from support.language import check, sample

INDICES = np.array([[3, 0, 0, -1, 2], [1, 1, -4, 2, 2], [0, 3, 2, 1, 0], [-2, -2, 3, 3, 1]], np.int32)
EDGES = np.array([-1.5, -1, -1, 0.25, 0.5, 2])


def with_nans(x):
    return np.where(x == 1, np.nan, x)


FORMULAS = {
    "take": lambda x, k: (np.take(x, k), x.take(k[0], 0), np.take(x, k, axis=-1), np.take(x, 2, 1), np.take(x, [1, 7])),
    "take, by mode": lambda x, k: (np.take(x, k * 9, 1, mode="wrap"), np.take(x, (k * 9).astype("i1"), mode="clip")),
    "take from a table": lambda x, k: (np.take(EDGES, k), EDGES.take(k), EDGES[k], np.array([2, 7, 1, 8])[k]),
    "along an axis": lambda x, k: (np.take_along_axis(x, k, 0), np.take_along_axis(x, k[:1, :2], 1)),
    "along all": lambda x, k: np.take_along_axis(x, k[0] * 5, None),
    "put": lambda x, k: (np.put(x, k[0] * 5, k[1]), x.T.put(k[1], [7, 8]), np.put(x[0], [9, -9], 4.5, mode="clip")),
    "put along an axis": lambda x, k: (np.put_along_axis(x, k, k * 2, 1), np.put_along_axis(x, k[:1], 9, 0)),
    "at": lambda x, k: (np.add.at(x, k[0], x[0] * 2), np.maximum.at(x, (k, k.T[:4, :1]), 1), np.negative.at(x, k[1])),
    "at a mask": lambda x, k: np.subtract.at(x, k > 0, 2),
    "choose": lambda x, k: (
        np.choose(k % 3, [x, 2, x[0]]),
        k.choose(x, mode="wrap"),
        np.choose(k, [1], mode="clip"),
    ),
    "bincount": lambda x, k: (np.bincount(abs(k[1]), minlength=6), np.bincount(k.ravel() % 4, x.ravel(), 4)),
    "searchsorted": lambda x, k: tuple(np.searchsorted(EDGES, with_nans(x), side) for side in ("left", "right")),
    "searchsorted, computed": lambda x, k: np.searchsorted(np.arange(x.shape[1]) * x.max() - 4, k),
    "digitize": lambda x, k: (np.digitize(x, EDGES), np.digitize(x, EDGES[::-1], right=True)),
    "interp": lambda x, k: (np.interp(with_nans(x), EDGES[1:], x[0]), np.interp(x, [0], [3], left=-1, right=x.max())),
    "histogram": lambda x, k: (*np.histogram(with_nans(x), 6, (-1, 2)), *np.histogram(k, 7), *np.histogram(x * 0, 2)),
    "histogram by edges": lambda x, k: (*np.histogram(x, EDGES, weights=k), *np.histogram(x, 3, None, True, abs(x))),
    "delete": lambda x, k: (np.delete(x, 1, 0), np.delete(x, [0, -2], 1), np.delete(x, slice(None))),
    "repeat": lambda x, k: np.repeat(x, [2, 0, 1, 3], 0),
    "roll": lambda x, k: np.roll(x, k[0, 0], 1),
    "a known mask": lambda x, k: (x[np.array([True, False, True, True])], x[:, [False, True, True, False, True]]),
    "a range as indices": lambda x, k: x[np.arange(x.shape[0]), k[:, 0]],
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dynamic", [None, True])
def test_formula(name, dynamic):
    check(FORMULAS[name], sample((4, 5)), INDICES, dynamic=dynamic)


@pytest.mark.parametrize("name", ["along an axis", "bincount", "interp", "histogram"])
def test_compiled(name):
    check(FORMULAS[name], sample((4, 5)), INDICES, compiled=True)


def test_histogram_agrees_at_the_edges():
    edges = np.linspace(-0.3, 1.1, 50, dtype=np.float32)
    values = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    check(lambda x: np.histogram(x, 49, (-0.3, 1.1)), values)


OF_A_GROWING_SLICE = {
    "einsum": lambda v, x: np.einsum("ij,ik->", v, v),
    "norm": lambda v, x: np.linalg.norm(v) + np.linalg.norm(v, np.inf),
    "concatenate": lambda v, x: np.concatenate([v, x, v]).sum(),
    "pad": lambda v, x: np.pad(v, 1, "edge").sum() + np.pad(v, 1, constant_values=2).sum(),
    "roll": lambda v, x: (np.roll(v, 1, 0) * v).sum(),
    "triangle": lambda v, x: np.tril(v).sum() + np.trace(v),
    "diff": lambda v, x: abs(np.diff(v, axis=0)).sum(),
    "new arrays": lambda v, x: (np.arange(v.shape[0]) + np.ones(v.shape[0])) @ v[:, 0],
    "masks": lambda v, x: v[v > 0].sum() + np.nanmean(v) + np.average(v, weights=abs(v) + 1),
    "take": lambda v, x: np.take(v, [0, 5, -3], 0, mode="wrap").sum(),
    "searchsorted": lambda v, x: np.searchsorted(np.arange(v.shape[0]), x).sum(),
    "repeat": lambda v, x: np.repeat(v, 2, 0)[::3].sum() + np.tile(v, (2, 1)).sum(),
}


@pytest.mark.parametrize("name", OF_A_GROWING_SLICE)
def test_in_a_loop(name):
    function = OF_A_GROWING_SLICE[name]

    def formula(x):
        results = np.zeros(len(x))
        for i in lw.range(len(x)):
            results[i] = function(x[: i + 1], x)
        return results

    check(formula, sample((4, 5), "float64"))


def test_known_arrays_in_a_loop():
    def formula(x):
        count, weights, sums, total = np.zeros(2), np.array([1, 5, 2, 4]), np.zeros(4), np.ones(5)
        for i in lw.range(4):
            sums[i] = count[0] * weights[i] + sum(weights[k] for k in np.arange(2))
            count[0] += 1
            count += 2
            total = total * 2 + EDGES[i : i + 2].sum()
            fresh = np.zeros(3)
            fresh[1] = 3
            sums[i] += fresh @ x[i, :3]
        return count, sums, total

    check(formula, sample((4, 5), "float64"))


def test_an_assignment_that_changes_nothing_in_the_first_step():
    def formula(x):
        state = np.zeros(2)
        for i in lw.range(4):
            state[1] = state[0]
            state[0] = x[i, 0]
        return state

    check(formula, sample((4, 5), "float64"))


def counts_in_a_real_array(x, k):
    counts = EDGES * 0
    for _ in lw.range(9):
        counts += 1
    return counts


REFUSALS = [
    (counts_in_a_real_array, ValueError, "np.array"),
    (lambda x, k: np.take(x, k * 9), IndexError, "out of bounds"),
    (lambda x, k: np.put(x, k * 9, 0), IndexError, "out of bounds"),
    (lambda x, k: np.take(x, x), TypeError, "must be integers"),
    (lambda x, k: np.take_along_axis(x, k[0], 0), ValueError, "cannot index"),
    (lambda x, k: np.choose(k, [x, x]), ValueError, "no choice"),
    (lambda x, k: np.bincount(k[2]), TypeError, "minlength"),
    (lambda x, k: np.bincount(k[2], minlength=3), IndexError, "out of bounds"),
    (lambda x, k: np.bincount(k[0], minlength=9), ValueError, "negative"),
    (lambda x, k: np.histogram(x, "auto"), TypeError, "depends on data"),
    (lambda x, k: np.histogram(x / 0), ValueError, "finite"),
    (lambda x, k: np.histogram(x, x[0]), ValueError, "must increase"),
]


@pytest.mark.parametrize(("mistake", "builtin", "message"), REFUSALS)
def test_refusal(mistake, builtin, message):
    x = sample((4, 5))
    with pytest.raises(builtin, match=message) as refusal:
        lw.kernel(mistake).reference(x, INDICES)
    assert isinstance(refusal.value, lw.Error)
    assert (x == sample((4, 5))).all()


@pytest.mark.parametrize(
    "mask",
    [
        lambda: np.tril(np.ones((20, 23), bool)),
        lambda: ~np.tril(np.ones((20, 23), bool), -3),
        lambda: np.triu(np.full((1, 20, 23), -np.inf, np.float32), 1),
        lambda: np.tril(np.triu(np.ones((20, 23), np.float16), -2), 4),
        lambda: np.tril(np.ones((20, 23), bool), 2) == np.triu(np.ones((20, 23), bool), -2),
        lambda: np.tril(np.ones((20, 23), bool), 2) != np.triu(np.ones((20, 23), bool), -2),
    ],
)
def test_a_known_band_is_a_test_of_the_axes_and_no_table(mask):
    def masked(x):
        return x + mask()

    x = sample((20, 23))
    check(masked, x)
    assert "lw.test" in (text := lw.kernel(masked).compile(x).ir())
    assert "captured" not in text
