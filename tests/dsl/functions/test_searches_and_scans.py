import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from support.guard_pages import guarded

TYPES = [bool, np.int8, np.uint16, np.uint32, np.int64, np.uint64, np.float16, ml_dtypes.bfloat16, np.float64]


def with_ties(rng, shape, dtype=np.float32):
    """Few distinct values, the type's extremes among them, and NaN in a few places."""
    if dtype is bool:
        return guarded(rng.random(shape) < 0.3)
    if np.issubdtype(dtype, np.integer):
        info = np.iinfo(dtype)
        return guarded(
            rng.choice(np.array([info.min, 0, 1, 7, info.max], dtype), shape, p=[0.02, 0.3, 0.3, 0.36, 0.02])
        )
    x = np.rint(rng.normal(0, 2, shape))
    x.flat[rng.integers(0, x.size, 6)] = [np.nan, -np.nan, np.nan, np.inf, -np.inf, -np.inf]
    return guarded(x.astype(dtype))


def assert_same(function, *arguments, **options):
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    for actual, wanted in zip(lw.kernel(function).options(**options)(*arguments), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("shape", [(13, 5), (19, 70), (9, 777)])
def test_argmax_and_argmin(target, rng, shape):
    assert_same(
        lambda x: (x.argmax(0), np.argmin(x, 0), np.argmax(x, -1), x.argmin(1)), with_ties(rng, shape), target=target
    )


@pytest.mark.parametrize("dtype", TYPES)
def test_searches_of_every_kind_of_type(rng, dtype):
    assert_same(lambda x: (x.argmax(0), x.argmin(1), x.argmax()), with_ties(rng, (20, 33), dtype))


def test_searches_of_views_and_long_rows(rng):
    def searches(x):
        whole = x.argmax(keepdims=True), np.abs(x[2:]).argmin(), x.T.argmax(), x[0, 0].argmax()
        return *whole, x[::-1, ::2].argmin(1, keepdims=True), np.exp(x).argmax(1), np.full_like(x, -np.inf).argmax(0)

    assert_same(searches, guarded(np.rint(rng.normal(0, 2, (41, 1001))).astype(np.float32)))


def test_searches_that_skip_nan(rng):
    x = with_ties(rng, (9, 40))
    assert_same(lambda x: (np.nanargmax(x, 0), np.nanargmin(x, 1), np.nanargmax(x)), x)
    x[3] = np.nan
    with pytest.raises(ValueError, match="only NaN"):
        lw.kernel(lambda x: np.nanargmax(x, 1))(x)


def test_named_axes(rng):
    @lw.kernel
    def nearest(points, centres):
        (n, d), (c, _) = points.axes("n d"), centres.axes("c d")
        distances = ((points[n, d] - centres[c, d]) ** 2).sum(d)
        return lw.array(distances.argmin(c), n), lw.array(points[n, d].cumsum(n), d, n)

    points, centres = rng.integers(0, 9, (50, 3)), rng.integers(0, 9, (7, 3))
    labels, totals = nearest(points, centres)
    np.testing.assert_array_equal(labels, ((points[:, None] - centres) ** 2).sum(-1).argmin(1))
    np.testing.assert_array_equal(totals, points.cumsum(0).T)


def test_inside_a_loop(rng):
    def pivots(x):
        found, totals = np.zeros((len(x), 2), np.int64), np.zeros(x.shape, x.dtype)
        for k in lw.range(len(x)):
            found[k, 0] = k + np.abs(x[k:, k]).argmax()
            found[k, 1] = x[: k + 1].argmin(0).sum()
            totals[k, :k] = x[k, :k].cumsum()
        return found, totals

    assert_same(pivots, rng.integers(-9, 9, (23, 23)))


def sorted_top(x, k, axis):
    order = (
        x.shape[axis]
        - 1
        - np.argsort(np.flip(x if x.dtype.kind != "V" else x.astype(float), axis), axis, kind="stable")
    )
    indices = np.flip(order, axis).take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


@lw.kernel
def top(x, *, k, axis):
    return lw.top_k(x, k, axis)


def assert_top(results, x, k, axis):
    for actual, expected in zip(results, sorted_top(x, k, axis)):
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.astype(float), expected.astype(float), strict=True)
    np.testing.assert_array_equal(results[0].view(np.uint8), expected_bits(x, results[1], axis))


def expected_bits(x, indices, axis):
    return np.take_along_axis(x, indices, axis).view(np.uint8)


@pytest.mark.parametrize(
    ("shape", "k", "axis"), [((7, 9), 9, 1), ((5, 1003), 4, -1), ((515, 11), 3, 0), ((3, 4), 0, 1)]
)
def test_top_k(target, rng, shape, k, axis):
    x = with_ties(rng, shape)
    assert_top(top.options(target=target)(x, k=k, axis=axis), x, k, axis)


@pytest.mark.parametrize("dtype", TYPES)
def test_top_k_of_every_kind_of_type(rng, dtype):
    x = with_ties(rng, (3, 301), dtype)
    assert_top(top(x, k=5, axis=1), x, 5, 1)


def test_top_k_agrees_with_pytorch(rng):
    torch = pytest.importorskip("torch")
    x = rng.permutation(5000).astype(np.float32)
    for actual, expected in zip(top(x, k=20, axis=0), torch.topk(torch.from_numpy(x), 20)):
        np.testing.assert_array_equal(actual, expected.numpy())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_program_serves_every_size(rng, dtype):
    def along_rows(x):
        return x.argmax(1), x.argmin(0), x.cumsum(1), *lw.top_k(x, 3)

    compiled = lw.kernel(along_rows).options(dynamic=True).compile(with_ties(rng, (9, 900), dtype))
    for shape in [(2, 3), (5, 17), (9, 129), (35, 1000)]:
        x = with_ties(rng, shape, dtype)
        with np.errstate(all="ignore"):
            expected = x.argmax(1), x.argmin(0), x.cumsum(1), *sorted_top(x, 3, 1)
        for actual, wanted in zip(compiled(x), expected):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("shape", [(19, 37), (3, 21, 10), (1, 5)])
def test_scans_round_as_numpy_does(target, rng, shape):
    x = guarded(rng.normal(size=shape).astype(np.float32))
    assert_same(lambda x: (x.cumsum(0), np.cumsum(x, 1), x.cumprod(-1), x.cumsum()), x, target=target)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int64, np.float64])
def test_scans_have_numpys_types(rng, dtype):
    def scans(x):
        running = np.maximum.accumulate(x), np.logical_xor.accumulate(x, 1), np.add.accumulate(x, -1)
        return *running, np.nancumsum(x, 1), np.nancumprod(x, 0), np.cumsum(x > 0, 1, np.uint8)

    assert_same(scans, with_ties(rng, (9, 12), dtype))


def test_narrow_floats_are_scanned_in_float32(rng):
    x = rng.random((3, 500)).astype(np.float16)
    expected = x.cumsum(1, np.float32).astype(np.float16)
    np.testing.assert_array_equal(lw.kernel(lambda x: x.cumsum(1))(x), expected, strict=True)


def test_other_forms_of_scans(rng):
    def scans(x):
        starting = np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(x[0], include_initial=True)
        empty = x[:0].cumsum(0), x[:0].cumsum(1), np.cumulative_sum(x[:, :0], axis=1, include_initial=True)
        others = np.subtract.accumulate(x, 1), np.divide.accumulate(x), x[0, 0].cumsum(), x[:, ::-1].cumsum(1)[:, ::-1]
        y = x.copy()
        np.cumsum(y, 1, out=y)
        return *starting, *empty, *others, y, x.cumsum(0).cumsum(1)

    assert_same(scans, rng.normal(size=(10, 11)))


def test_the_thread_count_changes_no_bit(rng):
    x = rng.normal(size=(300, 700)).astype(np.float32)
    for threads in (1, 3):
        assert_same(lambda x: (x.cumsum(0), x.cumsum(1), x.argmax(0), x.argmax()), x, threads=threads)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:0].argmax(0), "is empty"),
        (lambda x: x.argmax((0, 1)), "one axis"),
        (lambda x: x.argmin(2), "out of bounds"),
        (lambda x: x[x.axes("i j")].argmax(), "needs one of them"),
        (lambda x: lw.top_k(x, 5), "cannot take 5 elements"),
        (lambda x: lw.top_k(x, -1), "cannot take -1 elements"),
        (lambda x: lw.top_k(x, x[0, 0]), "must be known when the kernel is traced"),
        (lambda x: lw.top_k(x[0, 0], 1), "out of bounds"),
        (lambda x: np.cumulative_sum(x), "needs `axis=`"),
        (lambda x: np.less.accumulate(x), "cannot accumulate"),
        (lambda x: np.add.accumulate(x, None), "one axis"),
    ],
)
def test_bad_calls_are_refused(function, message):
    with pytest.raises(lw.Error, match=message):
        lw.kernel(function)(np.ones((3, 4), np.int32))
