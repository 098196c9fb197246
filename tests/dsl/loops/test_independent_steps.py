"""A `lw.range` whose steps are independent runs as a parallel loop, and behaves as if they ran in order."""

import numpy as np
import pytest

import lanewise as lw
from support.guard_pages import guarded
from support.same_as_numpy import assert_same_as_numpy
from support.stages import interpret, stage_texts

RNG = np.random.default_rng(0)
INDEPENDENT, ORDERED = [], []


def listed(functions):
    return lambda function: functions.append(function) or function


@listed(INDEPENDENT)
def elements(a, b, index):
    for i in lw.range(1, len(a)):
        for j in lw.range(a.shape[1]):
            a[i, j] += 2 * b[i - 1, j]


@listed(INDEPENDENT)
def product_in_order(a, b, index):
    for i in lw.range(len(a)):
        for j in reversed(lw.range(len(a))):
            total = 0.0
            for k in lw.range(b.shape[1]):
                total += b[i, k] * b[j, k]
            a[i, j] = total


@listed(INDEPENDENT)
def triangle(a, b, index):
    for i in lw.range(len(a)):
        a[i, 0] = b[i, :i] @ b[0, :i]
        a[i, 1 : i + 1] = b[i, :i]


@listed(INDEPENDENT)
def rows_with_scratch(a, b, index):
    for i in lw.range(len(a)):
        e = np.exp(b[i, : i + 1] - b[i].max())
        a[i, : i + 1] = e / e.sum() + e[::-1]


@listed(INDEPENDENT)
def ragged(a, b, index):
    for i in lw.range(len(a)):
        a[i, : index[i]] = b[i, : index[i]] - b[i, index[i] :].sum()


@listed(INDEPENDENT)
def below_a_row(a, b, index):
    for i in lw.range(3, len(a)):
        a[i] -= a[i, 2] / 3 * a[2]


@listed(INDEPENDENT)
def interleaved(a, b, index):
    for i in lw.range(len(a) // 2):
        a[2 * i], a[2 * i + 1] = b[i] + a[2 * i + 1], b[i] * 2


@listed(ORDERED)
def neighbours(a, b, index):
    for i in lw.range(len(a) - 1):
        a[i] = a[i + 1] * b[i].sum()


@listed(ORDERED)
def shared_scratch(a, b, index):
    row = np.zeros(a.shape[1])
    for i in lw.range(len(a)):
        row[: index[i]] = b[i, : index[i]]
        a[i] = row * 2


@listed(ORDERED)
def stale_scratch(a, b, index):
    row = np.zeros(a.shape[1])
    for i in lw.range(len(a)):
        a[i] = row[::-1] + 1
        row[...] = b[i]


@listed(ORDERED)
def last_value(a, b, index):
    top = 0.0
    for i in lw.range(len(a)):
        a[i, 0] = top = b[i].max()
    return top


@listed(ORDERED)
def scattered(a, b, index):
    for i in lw.range(len(a)):
        a[index[i] % len(a)] += b[i]


def operands(rows=17, columns=19):
    return RNG.random((rows, columns)), RNG.random((rows, columns)), RNG.integers(0, columns, rows)


def assert_stages_agree(function, *arguments):
    kernel, expected = lw.kernel(function), [np.copy(each) for each in arguments]
    function(*expected)
    texts = stage_texts(kernel, *arguments)
    for stage in {"split-checks", "parallelize-ranges", "block", list(texts)[-1]} & {*texts}:
        actual = [each.copy() if np.ndim(each) else each for each in arguments]
        interpret(texts[stage], kernel, *actual)
        for one, other in zip(actual, expected):
            np.testing.assert_allclose(one, other, rtol=1e-5, err_msg=stage)
    return texts


@pytest.mark.parametrize("function", INDEPENDENT)
def test_independent_steps_become_a_loop(function):
    assert "lw.range" not in assert_stages_agree(function, *operands())["parallelize-ranges"]
    assert_same_as_numpy(function, *operands())


@pytest.mark.heavy
@pytest.mark.parametrize("function", INDEPENDENT)
def test_independent_steps_of_any_size(function):
    for shape in [(17, 19), (4, 4), (40, 67)]:
        assert_same_as_numpy(function, *operands(*shape), dynamic=True)


@pytest.mark.parametrize("function", ORDERED)
def test_steps_that_meet_stay_in_order(function):
    assert "parallelize-ranges" not in stage_texts(lw.kernel(function), *operands())
    assert_same_as_numpy(function, *operands())


def test_steps_that_meet_through_overlapping_arguments():
    memory, _, index = operands()
    expected = memory.copy()
    elements(expected, expected, index)
    lw.kernel(elements)(memory, memory, index)
    np.testing.assert_array_equal(memory, expected)


def by_slices(starts, columns, values, x, y):
    for i in lw.range(len(y)):
        row = slice(starts[i], starts[i + 1])
        y[i] += values[row] @ x[columns[row]]


def by_elements(starts, columns, values, x, y):
    for i in lw.range(len(y)):
        total = x.dtype.type(0)
        for k in lw.range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] += total


def sparse(rows, index_type=np.int32, dtype=np.float32):
    starts = np.r_[0, RNG.integers(0, 40, rows).cumsum()].astype(index_type)
    columns = RNG.integers(0, 50, starts[-1]).astype(index_type)
    return starts, columns, *(RNG.integers(1, 9, size).astype(dtype) for size in (starts[-1], 50, rows))


def test_a_sparse_product(target):
    assert_same_as_numpy(by_slices, *sparse(21), target=target)


@pytest.mark.parametrize(
    ("function", "dynamic", "types"),
    [
        (by_slices, True, (np.int32, np.float64)),
        pytest.param(by_slices, False, (np.int64, np.int32), marks=pytest.mark.heavy),
        pytest.param(by_elements, True, (), marks=pytest.mark.heavy),
    ],
)
def test_other_sparse_products(function, dynamic, types):
    assert "split-checks" in assert_stages_agree(function, *sparse(9, *types))
    assert_same_as_numpy(function, *sparse(21, *types), dynamic=dynamic)


def test_the_sum_of_a_sparse_row_does_its_check():
    text = stage_texts(lw.kernel(by_slices), *sparse(21))["parallelize-ranges"]
    parallel, _, _ = text.partition("lw.range")
    assert (parallel.count("lw.read %columns"), parallel.count("lw.check")) == (1, 0)


@pytest.mark.parametrize("function", [by_slices, by_elements])
def test_an_error_and_the_writes_before_it_are_the_same_on_any_threads(function):
    starts, columns, values, x, y = sparse(3000)
    for threads in (1, 3):
        kernel = lw.kernel(function).options(threads=threads)
        assert "lw.parallel" in kernel.compile(starts, columns, values, x, y).ir(after="block")
        wild, actual, expected = columns.copy(), guarded(y), y.copy()
        wild[[starts[1200], starts[2900]]] = 50, -(2**31)
        with pytest.raises(IndexError, match="index 50 is out of bounds for dimension 0 of `x`"):
            kernel(starts, guarded(wild), values, guarded(x), actual)
        with pytest.raises(IndexError):
            by_slices(starts, wild, values, x, expected)
        np.testing.assert_array_equal(actual, expected)


def test_negative_indices_and_nan_are_no_errors():
    starts, columns, values, x, y = sparse(21)
    columns[starts[9] :: 3] -= 50
    assert_same_as_numpy(by_slices, starts, columns, values, x, y)
    values[starts[4]] = np.nan
    assert_same_as_numpy(by_slices, starts, columns, values, x, y)


def test_a_wild_bound_is_not_run_to_its_end():
    starts, *rest = sparse(21, np.int64)
    starts[5::2] = 2**39
    with pytest.raises(IndexError, match="`values`"):
        lw.kernel(by_elements)(starts, *rest)


def test_a_check_that_an_access_relies_on():
    def windows(x, y, starts):
        for i in lw.range(len(y)):
            y[i] = x[starts[i] : starts[i] + 5] @ x[:5]

    x, y, starts = RNG.random(30), np.zeros(20), np.arange(20)
    assert "split-checks" in assert_stages_agree(windows, x, y, starts)
    starts[11] = 29
    with pytest.raises(ValueError, match="different length"):
        lw.kernel(windows)(guarded(x), y, starts)
    assert y[:11].all() and not y[11:].any()


def test_a_run_time_count():
    def rows(y, table, index, count):
        for i in lw.range(count):
            y[i] = table[index[i]]

    y, table, index = operands(19, 19)
    assert "split-checks" in assert_stages_agree(rows, y, table, index, 12)
    for count in (-1, 0, 12, 19):
        assert_same_as_numpy(rows, y, table, index, count)
    with pytest.raises(IndexError, match="index 19 is out of bounds"):
        lw.kernel(rows)(y, table, index, 2**39)
    np.testing.assert_array_equal(y, table[index])
