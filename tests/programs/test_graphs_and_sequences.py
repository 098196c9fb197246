"""Graphs, dynamic programming and sparse data, as a NumPy user writes them, beside NumPy running the same function."""

import numpy as np
import pytest

import lanewise as lw
from support.same_as_numpy import assert_same_as_numpy

RNG = np.random.default_rng(0)
N = 10
LINKED = RNG.random((N, N)) < 0.35
WEIGHTS = np.where(LINKED, RNG.random((N, N)), np.inf)
ROWS, COLUMNS = np.nonzero(LINKED)
STARTS = np.searchsorted(ROWS, np.arange(N + 1)).astype(np.int32)
WORDS = RNG.integers(0, 4, (2, 13))


def floyd_warshall(d):
    for k in lw.range(d.shape[0]):
        d[:] = np.minimum(d, np.add.outer(d[:, k], d[k, :]))


def floyd_warshall_paths(weights):
    d = weights
    via = np.full(d.shape, -1)
    for k in lw.range(len(d)):
        through = d[:, k, None] + d[None, k, :]
        via[through < d] = k
        d = np.minimum(d, through)
    return d, via


def bellman_ford(tails, heads, weights, source):
    distance = np.full(N, np.inf)
    distance[source] = 0
    for _ in lw.range(N - 1):
        np.minimum.at(distance, heads, distance[tails] + weights)
    return distance


def dijkstra(weights, source):
    n = len(weights)
    distance, done = np.full(n, np.inf), np.zeros(n, dtype=bool)
    distance[source] = 0
    for _ in lw.range(n):
        u = np.where(done, np.inf, distance).argmin()
        done[u] = True
        np.minimum(distance, distance[u] + weights[u], out=distance)
    return distance


def page_rank(tails, heads):
    degree = np.bincount(tails, minlength=N)
    rank = np.ones(N) / N
    for _ in lw.range(10):
        rank = 0.15 / N + 0.85 * np.bincount(heads, weights=rank[tails] / degree[tails], minlength=N)
    return rank


def csr_product(starts, columns, values, x):
    y = np.empty(starts.size - 1, values.dtype)
    for i in lw.range(starts.size - 1):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]
    return y


def csr_product_by_elements(starts, columns, values, x):
    y = np.zeros((len(starts) - 1, x.shape[1]))
    for i in lw.range(len(y)):
        for k in lw.range(starts[i], starts[i + 1]):
            y[i] += values[k] * x[columns[k]]
    return y


def viterbi(start, transition, emission, observed):
    length = len(observed)
    back = np.zeros((length, len(start)), dtype=np.intp)
    score = np.log(start) + np.log(emission[:, observed[0]])
    for t in lw.range(1, length):
        candidates = score[:, None] + np.log(transition)
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + np.log(emission[:, observed[t]])
    path = np.zeros(length, dtype=int)
    path[-1] = np.argmax(score)
    for t in lw.range(length - 2, -1, -1):
        path[t] = back[t + 1, path[t + 1]]
    return path, score.max()


def edit_distance(a, b):
    m, n = len(a), len(b)
    d = np.zeros((m + 1, n + 1), dtype=int)
    d[:, 0] = np.arange(m + 1)
    d[0, :] = np.arange(n + 1)
    for i in lw.range(1, m + 1):
        for j in lw.range(1, n + 1):
            cost = a[i - 1] != b[j - 1]
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[m, n]


def edit_distance_by_rows(a, b):
    offsets = np.arange(len(b) + 1)
    previous = offsets
    for i in lw.range(len(a)):
        current = previous + 1
        current[1:] = np.minimum(current[1:], previous[:-1] + (b != a[i]))
        previous = np.minimum.accumulate(current - offsets) + offsets
    return previous[-1]


def knapsack(weights, values):
    capacity = 20
    best = np.zeros(capacity + 1)
    for i in lw.range(len(weights)):
        w = weights[i]
        best[w:] = np.maximum(best[w:], best[: capacity + 1 - w] + values[i])
    return best[-1]


def largest_run(x):
    best, current = -np.inf, 0
    for i in lw.range(len(x)):
        current = max(x[i], current + x[i])
        best = max(best, current)
    return best


def counting_sort(keys):
    counts = np.bincount(keys, minlength=4)
    place = np.cumsum(counts) - counts
    order = np.empty_like(keys)
    for i in lw.range(len(keys)):
        order[place[keys[i]]] = i
        place[keys[i]] += 1
    return order


def crc16(data):
    crc = 0xFFFF
    for i in lw.range(len(data)):
        crc ^= data[i]
        for _ in lw.range(8):
            crc = (crc >> 1) ^ (0x8408 * (crc & 1))
    return crc


PROGRAMS = {
    floyd_warshall: (WEIGHTS,),
    floyd_warshall_paths: (WEIGHTS,),
    bellman_ford: (ROWS, COLUMNS, WEIGHTS[LINKED], 2),
    dijkstra: (WEIGHTS, 2),
    page_rank: (ROWS, COLUMNS),
    csr_product: (STARTS, COLUMNS, WEIGHTS[LINKED], RNG.random(N)),
    csr_product_by_elements: (STARTS, COLUMNS, WEIGHTS[LINKED], RNG.random((N, 5))),
    viterbi: (RNG.random(5), RNG.random((5, 5)), RNG.random((5, 4)), WORDS[0]),
    edit_distance: (WORDS[0], WORDS[1, :9]),
    edit_distance_by_rows: (WORDS[0], WORDS[1, :9]),
    knapsack: (WORDS[0] * 2 + 1, RNG.random(13)),
    largest_run: (RNG.normal(size=30),),
    counting_sort: (WORDS[0],),
    crc16: (WORDS[0] * 61,),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_matches_numpy(program):
    assert_same_as_numpy(program, *PROGRAMS[program])
