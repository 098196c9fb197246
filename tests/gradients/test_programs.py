"""Gradients of views, reductions, lookups, assignments and loops, against finite differences of NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from support.gradients import check_named, check_vjp, normals

ROWS = np.array([2, 0, 2, -1, 1])
WHOLE_ARRAYS = {
    "identity": lambda x, y: x,
    "unused": lambda x, y: np.ones(3),
    "broadcast": lambda x, y: x[:, :1] * y[0] + x[0, 0],
    "broadcast_to": lambda x, y: np.broadcast_to(x[0], (2, 3, 6)) * 2,
    "transpose": lambda x, y: x.T @ y,
    "slices": lambda x, y: x[::-2, 1::3] * y[1:3, :2],
    "many_slices": lambda x, y: sum(x[i] * y[i - 1] for i in range(4)),
    "reshape": lambda x, y: np.sin(x).reshape(3, 8) * y.T.reshape(3, 8),
    "ravel": lambda x, y: x.ravel()[3:19:2] * y.T.ravel()[:8],
    "regroup": lambda x, y: (x * y).reshape(2, 2, 3, 2).transpose(2, 0, 3, 1).reshape(4, 6),
    "diagonal": lambda x, y: np.diagonal(x, 1) * np.trace(y),
    "roll": lambda x, y: np.roll(x * y, (1, -2), (0, 1)),
    "tile": lambda x, y: np.tile(x, (2, 2)) * np.repeat(np.repeat(y, 2, 0), 2, 1),
    "windows": lambda x, y: sliding_window_view(x, (2, 3))[::2, ::2] * y[:2, :3],
    "pad": lambda x, y: [np.pad(x * y, 2, mode) for mode in ("constant", "edge", "reflect", "wrap", "mean")],
    "concatenate": lambda x, y: np.sin(np.concatenate([x, x * y, y[:1]])),
    "stack": lambda x, y: np.stack([x, y], 1).sum(2),
    "triangle": lambda x, y: np.tril(x) @ np.triu(y).T,
    "sums": lambda x, y: (x.sum(), (x * y).mean(0), y.sum(1, keepdims=True) * x),
    "extremes": lambda x, y: (x.max(), (x * y).min(0), np.ptp(y, 1)),
    "product": lambda x, y: (x.prod(1), np.where(y > 0, x, 0).prod(0)),
    "moments": lambda x, y: (x.var(1), y.std(), np.linalg.norm(x, axis=0), np.cov(x)),
    "einsum": lambda x, y: np.einsum("ij,kj,kl->il", x, y, x),
    "chain": lambda x, y: np.tanh(x @ y.T) @ x,
    "convolve": lambda x, y: np.convolve(x[0], y[1, :3]),
    "differences": lambda x, y: (np.diff(x, 2), np.gradient(y, axis=0)),
    "rows": lambda x, y: x[ROWS] * np.exp(y)[ROWS],
    "elements": lambda x, y: x[np.arange(4), (y[:, 0] > 0) * 3],
    "pairs": lambda x, y: (x * y)[ROWS[:, None], ROWS],
    "take_along": lambda x, y: np.take_along_axis(x, y.argmax(1, keepdims=True), 1),
    "top_k": lambda x, y: lw.top_k(x, 2)[0] if lw.range(1) != range(1) else np.sort(x)[:, :-3:-1],
    "interp": lambda x, y: np.interp(x[0], np.arange(-3.0, 3), y[0]),
    "mask": lambda x, y: x[y > 0].mean() + np.sum(x * y, where=x > 0),
    "cumsum": lambda x, y: (np.cumsum(x * y, 1), np.cumsum(x)),
    "cumprod": lambda x, y: np.cumprod(x, 0) * np.maximum.accumulate(y, 1),
    "clip": lambda x, y: np.clip(x, -0.5, y.max()),
}


@pytest.mark.parametrize("function", WHOLE_ARRAYS.values(), ids=WHOLE_ARRAYS)
def test_whole_arrays(function):
    check_vjp(function, *normals((4, 6), (4, 6)))


def overwrite(x, y):
    z = x * y
    z[1:] = z[:-1] * z[1:]
    z[:, ::2] *= y[:, 1::2]
    old = z.copy()
    z[0] = np.sin(z[2])
    return z * old


def unrolled(x, y):
    z = np.zeros(x.shape)
    for t in range(1, 4):
        z[t] = np.tanh(z[t - 1] * y[t] + x[t])
    return z


def scatters(x, y):
    z = y * 2
    np.add.at(z, ROWS[:4], x * y)
    np.maximum.at(z, ROWS[1:], x)
    z[ROWS[:4]] *= x
    return z


def masked_update(x, y):
    z = x.copy()
    z[y > 0] *= y[y > 0]
    return z


def carried(x, y):
    state, total = x[0], 0.0
    for t in lw.range(len(x)):
        state = np.tanh(state * y[t] + x[t] @ y.T @ x)
        total += (state * state).sum()
    return state, total


def recurrence(x, y):
    z = np.zeros(x.shape)
    z[0] = x[0]
    inputs = np.exp(x)
    for t in lw.range(1, len(x)):
        z[t] = np.sin(z[t - 1]) * y[t] + inputs[t]
    return z


def substitution(x, y):
    z = np.zeros(4)
    for i in lw.range(4):
        z[i] = (y[i, 0] - x[i, :i] @ z[:i]) / (3 + x[i, i])
    return z


def cholesky(x, y):
    a = x @ x.T + np.eye(4)
    for k in lw.range(4):
        a[k, k] = np.sqrt(a[k, k])
        a[k + 1 :, k] /= a[k, k]
        for j in lw.range(k + 1, 4):
            a[j:, j] -= a[j:, k] * a[j, k]
    return np.tril(a)


def diffusion(x, y):
    old, new = x.copy(), x.copy()
    for _ in lw.range(3):
        new[1:-1, 1:-1] = y[1:-1, 1:-1] * (old[2:, 1:-1] + old[:-2, 1:-1] * old[1:-1, 2:]) + old[1:-1, :-2]
        old, new = new, old
    return old


def chase(x, y):
    row, total = np.int64(0), np.float64(1)
    for t in reversed(lw.range(0, 6, 2)):
        row = (x[:, t] * total).argmax()
        total = np.sin(total) + y[row, t]
    return total


def later_change(x, y):
    z, total = x * y, np.zeros(6)
    z[0] = 1
    for t in lw.range(4):
        total += z[t] ** 2
    z[1] = total
    return z


STATEMENTS = [overwrite, unrolled, scatters, masked_update, carried, recurrence, substitution, cholesky, diffusion]
STATEMENTS += [chase, later_change]


@pytest.mark.parametrize("function", STATEMENTS)
def test_statements_and_loops(function):
    check_vjp(function, *normals((4, 6), (4, 6)))


@pytest.mark.parametrize("function", [overwrite, scatters, carried, cholesky, diffusion])
def test_compiled(function):
    check_vjp(function, *normals((4, 6), (4, 6)), compiled=True)


@pytest.mark.parametrize("function", [carried, recurrence, WHOLE_ARRAYS["chain"], WHOLE_ARRAYS["concatenate"]])
def test_dynamic_extents(function):
    check_vjp(function, *normals((4, 6), (4, 6)), options={"dynamic": True})


@pytest.mark.parametrize(
    ("stride", "dilation", "taps"), [(1, 1, 3), (2, 1, 3), (3, 2, 2), (2, 2, 3), (3, 1, 2), (4, 3, 4)]
)
def test_windows(stride, dilation, taps):
    def window(x, w):
        i, r = lw.axis("i", 13 // stride), lw.axis("r", taps)
        at = stride * i + dilation * r - 2
        weighted = (x.padded(0)[at] * w[r]).sum(r)
        return lw.array(weighted + np.sin(x).padded(w[0])[at].max(r) + x[np.clip(at, 0, 10)].sum(r), i)

    check_named(window, *normals(11, taps))


def test_a_padded_lookup():
    def lookup(x, at):
        i, j = at.axes("i"), lw.axis("j", 4)
        return lw.array(x.padded(2.0)[at[i], j - 1] ** 2, i, j)

    check_named(lookup, *normals((40, 3)), np.array([3, -1, 39, 40, 3, 0, 7]))


def test_folds():
    def folds(x, y):
        def compose(left, right):
            return left[0] * right[0], left[1] * right[0] + right[1]

        def scaled(left, right):
            return left + right + y[0, 0] * left * right

        return lw.fold(compose, (x, y), 1, (1.0, y[:, 0]))[1], lw.fold(scaled, np.sin(x), None, 0.0)

    check_named(folds, *normals((3, 4), (3, 4)))


@pytest.mark.parametrize(
    "function",
    [
        WHOLE_ARRAYS["chain"],
        WHOLE_ARRAYS["rows"],
        overwrite,
        recurrence,
        pytest.param(diffusion, marks=pytest.mark.heavy),
    ],
)
def test_second_derivatives(function):
    def loss(x, y):
        return np.sin(function(x, y)).sum()

    first = lw.grad(loss, "x y")
    check_vjp(first, *normals((4, 6), (4, 6)), forward=first.reference, tolerance=2e-5)
