"""Clustering and small networks, as a NumPy user writes them, beside NumPy running the same function."""

import numpy as np
import pytest

import lanewise as lw
from support.same_as_numpy import assert_same_as_numpy

RNG = np.random.default_rng(0)


def normal(*shape):
    return (RNG.normal(size=shape) / 2).astype(np.float32)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def k_means(points, steps):
    k = 3
    centres = points[:k].copy()
    for _ in lw.range(steps):
        labels = np.argmin(((points[:, None] - centres) ** 2).sum(axis=2), axis=1)
        for j in lw.range(k):
            centres[j] = points[labels == j].mean(axis=0)
    return centres, labels


def softmax_regression(x, labels, rate):
    w, b = np.zeros((x.shape[1], 4), x.dtype), 0
    batch = 8
    for _ in lw.range(3):
        for start in lw.range(0, len(x), batch):
            rows, wanted = x[start : start + batch], labels[start : start + batch]
            p = softmax(rows @ w + b)
            p[np.arange(len(wanted)), wanted] -= 1
            w -= rate * rows.T @ p / batch
            b -= rate * p.mean(axis=0)
    return w, b


def rnn(tokens, embedding, wx, wh, bias):
    batch, length = tokens.shape
    h = np.zeros((batch, wh.shape[0]), dtype=np.float32)
    states = np.zeros((batch, length, wh.shape[0]), dtype=np.float32)
    for t in lw.range(length):
        h = np.tanh(embedding[tokens[:, t]] @ wx + h @ wh + bias)
        states[:, t] = h
    return states, h


def lstm(xs, w, h, c):
    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    state = (h, c)
    for t in lw.range(len(xs)):
        h, c = state
        i, f, g, o = np.split(np.concatenate([xs[t], h], axis=1) @ w, 4, axis=1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        state = (sigmoid(o) * np.tanh(c), c)
    return state


def convolutional_network(images, filters, bias, dense):
    n, height, width, _ = images.shape
    k = filters.shape[0]
    maps = np.empty((n, height - k + 1, width - k + 1, filters.shape[3]), dtype=np.float32)
    for i in lw.range(maps.shape[1]):
        for j in lw.range(maps.shape[2]):
            maps[:, i, j, :] = np.sum(images[:, i : i + k, j : j + k, :, np.newaxis] * filters, axis=(1, 2, 3))
    maps = np.maximum(maps + bias, 0)
    pooled = np.empty([n, maps.shape[1] // 2, maps.shape[2] // 2, maps.shape[3]], dtype=maps.dtype)
    for i in lw.range(pooled.shape[1]):
        for j in lw.range(pooled.shape[2]):
            pooled[:, i, j, :] = np.max(maps[:, 2 * i : 2 * i + 2, 2 * j : 2 * j + 2, :], axis=(1, 2))
    return softmax(pooled.reshape(n, -1) @ dense)


def causal_attention(q, k, v):
    out = np.zeros_like(v)
    for t in lw.range(len(q)):
        out[t] = softmax(k[: t + 1] @ q[t] / q.shape[1] ** 0.5) @ v[: t + 1]
    return out


def adam(x, y):
    w = np.zeros(x.shape[1])
    m = v = 0
    for t in lw.range(1, 9):
        gradient = x.T @ (x @ w - y) / len(y)
        m = 0.9 * m + 0.1 * gradient
        v = 0.999 * v + 0.001 * gradient**2
        w -= 0.01 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return w


PROGRAMS = {
    k_means: (normal(30, 2), 4),
    softmax_regression: (normal(21, 5), RNG.integers(0, 4, 21), 0.1),
    rnn: (RNG.integers(0, 9, (3, 6)), normal(9, 5), normal(5, 7), normal(7, 7), normal(7)),
    lstm: (normal(5, 2, 3), normal(9, 24), normal(2, 6), normal(2, 6)),
    convolutional_network: (normal(2, 8, 8, 3), normal(3, 3, 3, 4), normal(4), normal(36, 5)),
    causal_attention: (normal(9, 6), normal(9, 6), normal(9, 6)),
    adam: (normal(20, 5), normal(20)),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_matches_numpy(program):
    assert_same_as_numpy(program, *PROGRAMS[program])
