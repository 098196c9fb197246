"""Classic solvers and factorizations, as a NumPy user writes them, beside NumPy running the same function."""

import numpy as np
import pytest

import lanewise as lw
from support.same_as_numpy import assert_same_as_numpy

RNG = np.random.default_rng(0)
N = 11
GENERAL, TALL, B = RNG.normal(size=(N, N)), RNG.normal(size=(N + 6, N)), RNG.normal(size=N)
DEFINITE = GENERAL @ GENERAL.T + 4 * N * np.eye(N)


def jacobi(a, b, steps):
    d = np.diag(a)
    r = a - np.diag(d)
    x = np.zeros_like(b)
    for _ in lw.range(steps):
        x = (b - r @ x) / d
    return x


def gauss_seidel(a, b, steps):
    x = np.zeros(len(b))
    for _ in lw.range(steps):
        old = x.copy()
        for i in lw.range(a.shape[0]):
            x[i] = (b[i] - np.dot(a[i, :i], x[:i]) - np.dot(a[i, i + 1 :], old[i + 1 :])) / a[i, i]
        change = np.linalg.norm(x - old, np.inf)
    return x, change


def conjugate_gradients(a, b, x, steps):
    r = b - a @ x
    p = r.copy()
    rs = r @ r
    history = np.zeros(8)
    for k in lw.range(steps):
        ap = a @ p
        alpha = rs / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        rs, previous = r @ r, rs
        p = r + (rs / previous) * p
        history[k] = np.sqrt(rs)
    return x, history


def levinson_durbin(r):
    y = np.empty_like(r)
    alpha = -r[0]
    beta = 1.0
    y[0] = -r[0]
    for k in lw.range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * y[:k][::-1]
        y[k] = alpha
    return y


def linear_prediction(r, order):
    a = np.zeros(len(r))
    a[0] = 1
    error = r[0]
    for m in lw.range(1, order + 1):
        k = -(a[:m] @ r[m:0:-1]) / error
        a[1 : m + 1] += k * a[m - 1 :: -1]
        error *= 1 - k**2
    return a, error


def thomas(lower, diagonal, upper, d):
    n = len(d)
    diagonal, d = diagonal.copy(), d.copy()
    for i in lw.range(1, n):
        w = lower[i - 1] / diagonal[i - 1]
        diagonal[i] -= w * upper[i - 1]
        d[i] -= w * d[i - 1]
    x = np.empty(n)
    x[-1] = d[-1] / diagonal[-1]
    for i in lw.range(n - 2, -1, -1):
        x[i] = (d[i] - upper[i] * x[i + 1]) / diagonal[i]
    return x


def power_iteration(a):
    v = np.ones(a.shape[1])
    for _ in lw.range(20):
        v = a @ v
        v /= np.linalg.norm(v)
    return v @ a @ v, v


def lu_with_pivoting(a):
    n = a.shape[0]
    order = np.arange(n)
    for k in lw.range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        a[[k, p]] = a[[p, k]]
        order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.tril(a, -1) + np.eye(n), np.triu(a), order


def gauss_jordan(a):
    n = len(a)
    m = np.hstack([a, np.eye(n)])
    for i in lw.range(n):
        m[i] = m[i] / m[i, i]
        factors = m[:, i].copy()
        factors[i] = 0
        m -= factors[:, None] * m[i]
    return m[:, n:]


def cholesky(a):
    n = a.shape[0]
    low = np.zeros_like(a)
    for i in lw.range(n):
        for j in lw.range(i):
            low[i, j] = (a[i, j] - low[i, :j] @ low[j, :j]) / low[j, j]
        low[i, i] = np.sqrt(a[i, i] - np.sum(low[i, :i] ** 2))
    return low


def gram_schmidt(a):
    m, n = a.shape
    q, r = np.zeros((m, n)), np.zeros((n, n))
    for j in lw.range(n):
        v = a[:, j]
        for i in lw.range(j):
            r[i, j] = q[:, i] @ v
            v = v - r[i, j] * q[:, i]
        r[j, j] = np.linalg.norm(v)
        q[:, j] = v / r[j, j]
    return q, r


def householder(a):
    m, n = a.shape
    r, q = a.copy(), np.eye(m)
    for k in lw.range(n):
        x = r[k:, k]
        v = x.copy()
        v[0] += np.copysign(np.linalg.norm(x), x[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        q[:, k:] -= 2 * (q[:, k:] @ v)[:, None] * v
    return q, r


def givens(a):
    m, n = a.shape
    for j in lw.range(n):
        for i in lw.range(m - 1, j, -1):
            h = np.hypot(a[i - 1, j], a[i, j])
            c, s = a[i - 1, j] / h, a[i, j] / h
            rotation = np.array([[c, s], [-s, c]])
            a[i - 1 : i + 1] = rotation @ a[i - 1 : i + 1]


def arnoldi(a, b):
    q, h = np.zeros((len(b), 5)), np.zeros((5, 4))
    q[:, 0] = b / np.linalg.norm(b)
    for k in lw.range(4):
        w = a @ q[:, k]
        h[: k + 1, k] = q[:, : k + 1].T @ w
        w -= q[:, : k + 1] @ h[: k + 1, k]
        h[k + 1, k] = np.linalg.norm(w)
        q[:, k + 1] = w / h[k + 1, k]
    return q, h


def bisection(c):
    low, high = np.zeros_like(c), np.maximum(c, 1)
    for _ in lw.range(40):
        middle = (low + high) / 2
        above = middle**3 > c
        high[above] = middle[above]
        low = np.where(above, low, middle)
    return middle


PROGRAMS = {
    jacobi: (DEFINITE, B, 7),
    gauss_seidel: (DEFINITE, B, 3),
    conjugate_gradients: (DEFINITE, B, np.zeros(N), 5),
    levinson_durbin: (0.5 ** np.arange(1, N) + 0.01 * B[1:],),
    linear_prediction: (0.5 ** np.arange(N) + 0.01 * B, 6),
    thomas: (B[1:], B + 9, B[:-1], GENERAL[0]),
    power_iteration: (DEFINITE,),
    lu_with_pivoting: (GENERAL,),
    gauss_jordan: (DEFINITE,),
    cholesky: (DEFINITE,),
    gram_schmidt: (TALL,),
    householder: (TALL,),
    givens: (TALL,),
    arnoldi: (GENERAL, B),
    bisection: (np.abs(B) * 5,),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_matches_numpy(program):
    assert_same_as_numpy(program, *PROGRAMS[program])
