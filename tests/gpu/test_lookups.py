"""Clamped indices from data."""

import numpy as np
import pytest

import lanewise as lw
from support.lookups import case, wild

# The rest differ from these only in what a CPU makes of them.
NAMES = ["bytes by bytes", "any length", "a matrix", "guarded by data", "centred rows", "one row"]


@pytest.mark.parametrize("name", NAMES)
def test_wild_indices_stay_inside(name, gpu, rng):
    text, arguments, expected = case(name, rng)
    np.testing.assert_array_equal(lw.from_ir(text, target=gpu)(*arguments), expected)


def centred(table, at):
    rows = table[at.clip(0, table.shape[0] - 1)]
    return rows - rows.max(axis=1, keepdims=True)


def scaled_row(table, at, position):
    return table[np.clip(position, 0, table.shape[0] - 1)] * at[0]


def test_clipped_indices_of_arrays_and_of_scalars(gpu, rng):
    table, at = rng.integers(0, 99, (9, 300)).astype(np.float32), wild(rng, "int32", 9, 20)
    np.testing.assert_array_equal(lw.kernel(centred).options(target=gpu)(table, at), centred(table, at))
    row = lw.kernel(scaled_row).options(target=gpu)
    for position in (-5, 4, 2**35):
        np.testing.assert_array_equal(row(table, table[0], position), scaled_row(table, table[0], position))


def test_an_integer_exponent_that_may_be_negative_is_refused(gpu):
    x = np.arange(-3, 5, dtype=np.int32)
    for function in (lambda x: x**x, lambda x: x ** (np.arange(len(x)) - 1)):
        with pytest.raises(lw.Error, match="negative"):
            lw.kernel(function).options(target=gpu)(x)
    for function in (lambda x: x ** np.maximum(x, 0), lambda x: x ** np.arange(len(x))[::-1]):
        np.testing.assert_array_equal(lw.kernel(function).options(target=gpu, dynamic=True)(x), function(x))


def append(cache, row, position):
    cache[position] = row
    for _ in lw.range(position):
        row *= 2
    return cache[position:].max(axis=0)


def test_the_host_checks_run_time_scalars(gpu, rng):
    kernel = lw.kernel(append).options(target=gpu)
    for position in (3, -2):
        cache, row = rng.standard_normal((5, 9), np.float32), rng.standard_normal(9, np.float32)
        ours, theirs = (cache.copy(), row.copy()), (cache, row)
        np.testing.assert_array_equal(kernel(*ours, position), append(*theirs, position))
        np.testing.assert_array_equal(np.vstack(ours), np.vstack(theirs))
    with pytest.raises(IndexError, match=r"index -6 .*`cache`"):
        kernel(cache, row, -6)
