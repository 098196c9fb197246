import functools

import numpy as np
import pytest

import lanewise as lw
from support.guard_pages import guarded
from support.stages import interpret, stage_texts


def in_python(combine, values, axis, initial):
    planes = (np.moveaxis(each, axis, 0) for each in np.broadcast_arrays(*values))
    return functools.reduce(combine, zip(*planes), initial)


def compose(first, then):
    """Affine maps of wrapping integers, which are exact and do not commute."""
    return first[0] * then[0], first[1] * then[0] + then[1]


def merge_moments(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / np.maximum(count, 1)
    return count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share


def merge_exponentials(a, b):
    peak = np.maximum(a[0], b[0])
    return peak, a[1] * np.exp(a[0] - peak) + b[1] * np.exp(b[0] - peak)


@lw.kernel
def composed(a, b, *, axis):
    return lw.fold(compose, (a, b), axis, (3, 5))


@lw.kernel
def moments(x, *, axis):
    count, mean, squares = lw.fold(merge_moments, (np.float32(1), x, np.float32(0)), axis, (0, 0, 0), commutative=True)
    return mean, squares / count


@lw.kernel
def total(x, start, *, axis):
    return lw.fold(np.add, x, axis, start, commutative=True)


def odd_maps(rng, shape):
    return [guarded(rng.integers(0, 2**31, shape, np.int32) | 1) for _ in range(2)]


def check_composed(kernel, a, b, axis):
    planes = (np.moveaxis(each, axis, 0)[..., None] for each in (a, b))
    expected = functools.reduce(compose, zip(*planes), (np.int32([3]), np.int32([5])))
    for actual, wanted in zip(kernel(a, b, axis=axis), expected):
        np.testing.assert_array_equal(actual, wanted[..., 0])


@pytest.mark.parametrize(("shape", "axis"), [((21, 37), 0), ((21, 37), 1), ((1501,), 0), ((2, 700), 1), ((3, 1, 9), 1)])
def test_a_fold_keeps_its_order_and_uses_initial_once(target, rng, shape, axis):
    check_composed(composed.options(target=target), *odd_maps(rng, shape), axis)


@pytest.mark.parametrize("shape", [(999, 1030), (40000, 20)])
def test_long_columns_are_folded_in_parts(rng, shape):
    a, b = odd_maps(rng, shape)
    assert "partials" in stage_texts(composed, a, b, axis=0)["lower-folds"]
    check_composed(composed, a, b, 0)


def test_several_axes_are_folded_in_c_order(rng):
    a, b = (each.transpose(1, 0, 2) for each in odd_maps(rng, (5, 4, 7)))
    np.testing.assert_array_equal(composed(a, b, axis=None), composed(a.ravel(), b.ravel(), axis=0))
    flat = (each.transpose(1, 0, 2).reshape(5, -1) for each in (a, b))
    np.testing.assert_array_equal(composed(a, b, axis=(0, 2)), composed(*flat, axis=1))


@pytest.mark.parametrize(("shape", "axis"), [((9, 300), 1), ((70, 19), 0), ((70_001,), 0)])
def test_welford(target, rng, shape, axis):
    x = guarded(rng.normal(100, 2, shape).astype(np.float32))
    mean, variance = moments.options(target=target)(x, axis=axis)
    assert mean.dtype == variance.dtype == np.float32
    np.testing.assert_allclose(mean, x.mean(axis, np.float64), 1e-5)
    np.testing.assert_allclose(variance, x.var(axis, np.float64), 1e-3)


def test_online_softmax_with_named_axes(rng):
    @lw.kernel
    def softmax(x):
        i, j = x.axes("i j")
        peak, scale = lw.fold(merge_exponentials, (x[i, j], 1), j, (-1e30, np.float32(0)), commutative=True)
        return lw.array(np.exp(x[i, j] - peak) / scale, i, j)

    x = rng.normal(0, 9, (11, 290)).astype(np.float32)
    powers = np.exp(x - x.max(1, keepdims=True))
    np.testing.assert_allclose(softmax(x), powers / powers.sum(1, keepdims=True), 2e-5)
    assert softmax.compile(x).ir().count("lw.fold") == 1


def test_the_function_uses_scalars_and_the_kept_axes(rng):
    def capped(x, caps, scale, *, run=lw.fold):
        return run(lambda a, b: (np.minimum(a[0] + b[0], caps * scale),), (x,), 0, (caps // 4,))[0]

    x, caps = rng.integers(0, 9, (30, 13)), rng.integers(20, 100, 13)
    np.testing.assert_array_equal(lw.kernel(capped)(x, caps, 2), capped(x, caps, 2, run=in_python))


def test_one_program_serves_every_size(rng):
    x = rng.integers(-99, 99, (9, 300))
    sums = total.options(dynamic="i j").compile(x, 7, axis=1)
    single = total.options(dynamic="i").compile(x[0], 7, axis=0)
    for length in (0, 1, 5, 16, 17, 47, 300, 40_001):
        x = guarded(rng.integers(-99, 99, (3, length)))
        np.testing.assert_array_equal(sums(x, 7), x.sum(1) + 7)
        assert single(x[2], 7) == x[2].sum() + 7


def test_several_axes_of_any_size(rng):
    compiled = total.options(dynamic=True).compile(np.ones((9, 300), np.int64), 7, axis=None)
    for shape in [(9, 300), (0, 5), (5, 0), (3, 7)]:
        x = guarded(rng.integers(-99, 99, shape))
        assert compiled(x, 7) == x.sum() + 7


def test_an_empty_fold_gives_initial():
    np.testing.assert_array_equal(total(np.ones((3, 0), np.int32), 7, axis=1), [7, 7, 7])
    np.testing.assert_array_equal(total(np.ones(3, np.int32), 7, axis=()), [8, 8, 8])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.uint64, np.float16, np.float64])
def test_every_kind_of_type(rng, dtype):
    x = (rng.random((3, 600)) < 0.02).astype(dtype)
    for axis in (0, 1):
        actual = total(x, dtype(0), axis=axis)
        assert actual.dtype == dtype
        np.testing.assert_array_equal(actual, x.sum(axis, dtype))


def test_folds_inside_loops_and_reductions(rng):
    @lw.kernel
    def nested(x):
        peaks = np.zeros(len(x), x.dtype)
        for t in lw.range(len(x)):
            peaks[t] = lw.fold(np.maximum, x[t, :t], 0, -1, commutative=True)
        return peaks, lw.fold(np.bitwise_xor, x, 1, 0).sum(), lw.fold(np.bitwise_xor, x.sum(1), 0, 0)

    x = rng.integers(0, 999, (150, 150))
    peaks, summed, folded = nested(x)
    np.testing.assert_array_equal(peaks, [x[t, :t].max(initial=-1) for t in range(150)])
    assert (summed, folded) == (np.bitwise_xor.reduce(x, 1).sum(), np.bitwise_xor.reduce(x.sum(1)))


def test_the_thread_count_changes_no_bit(rng):
    x = rng.normal(size=300_000).astype(np.float32)
    assert len({np.array(moments.options(threads=n)(x, axis=0)).tobytes() for n in (1, 2, 5)}) == 1


@pytest.mark.parametrize(("kernel", "shape"), [(composed, (9, 21)), (composed, (1, 300)), (total, (2, 150))])
def test_every_stage_prints_and_interprets(rng, kernel, shape):
    a, b = odd_maps(rng, shape)
    arguments = (a, b) if kernel is composed else (a, 7)
    expected = kernel(*arguments, axis=1)
    for text in stage_texts(kernel, *arguments, axis=1).values():
        np.testing.assert_array_equal(interpret(text, kernel, *arguments, axis=1), expected)


def test_a_fold_opens_from_text_and_is_explained(rng):
    a, b = odd_maps(rng, (9, 21))
    compiled = composed.compile(a, b, axis=1)
    np.testing.assert_array_equal(lw.from_ir(compiled.ir())(a, b), compiled(a, b))
    again = composed.options(schedule=compiled.schedule)
    np.testing.assert_array_equal(again(a, b, axis=1), compiled(a, b))
    assert "in order" in str(compiled.explain())
    with pytest.raises(lw.Error, match="runs in order"):
        composed.options(schedule=[lw.schedule.vectorize("j", 8)])(a, b, axis=1)


TEXT = """lw.kernel "f" version 1 {
  %x = lw.argument "x" int32[9]
  %y = lw.result "y" int32[]
  %zero = arith.constant 0 : i32
  %r = lw.fold %k < 9 from(%zero) : i32 {
    %v = lw.read %x[%k] : i32
    lw.yield %v
  } combine(%a, %b) {
    %c = arith.addi %a, %b : i32
    lw.yield %c
  }
  lw.write %r, %y[] : i32
}"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%k < 9", "%k < 10", "past the extent"),
        ("arith.addi %a, %b", "arith.divsi %a, %b", "undefined for some operands"),
        ("arith.addi %a, %b", "lw.read %x[0]", "only computes"),
        ("arith.addi %a, %b", "arith.addi %a, %v", "not defined"),
        ("lw.yield %c", "lw.yield %c, %c", "must yield"),
        ("lw.yield %c", "", "must yield"),
        ("combine(%a, %b)", "combine(%a)", "takes 2 values"),
        ("from(%zero) : i32", "from(%zero) : i64", "what it carries"),
        ("lw.yield %v", "lw.write %v, %y[] : i32\n lw.yield %v", "only computes a value"),
    ],
)
def test_bad_text_is_refused(old, new, message):
    assert lw.from_ir(TEXT)(np.arange(9, dtype=np.int32)) == 36
    with pytest.raises(lw.Error, match=message):
        lw.from_ir(TEXT.replace(old, new))


def leaks(x):
    kept = []
    lw.fold(lambda a, b: kept.append(a) or a, x, 0, 0)
    return kept[0]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: lw.fold(x, np.add, 0, 0), "a function first"),
        (lambda x: lw.fold(np.add, (), 0, ()), "at least one"),
        (lambda x: lw.fold(np.add, x, 2, 0), "out of bounds"),
        (lambda x: lw.fold(compose, (x, x), 0, 0), "`initial` must be a tuple of 2"),
        (lambda x: lw.fold(lambda a, b: a[0], (x, x), 0, (0, 0)), "must return a tuple of 2"),
        (lambda x: lw.fold(np.divide, x, 0, 1), "takes int32 and returns float64"),
        (lambda x: lw.fold(np.add, x, 0, x), "more dimensions"),
        (lambda x: lw.fold(np.add, x, 0, x[:, 0]), "cannot broadcast"),
        (lambda x: lw.fold(lambda a, b: (a + x[0]).max(), x, 0, 0), "element by element"),
        (lambda x: lw.fold(max, x, 0, 0), "cannot test a traced value"),
        (lambda x: lw.fold(np.add, x[x.axes("i j")], lw.axis("j", 4), lw.axis("j", 4)), "cannot vary along `j`"),
        (leaks, "can only return"),
    ],
)
def test_bad_folds_are_refused(function, message):
    with pytest.raises(lw.Error, match=message):
        lw.kernel(function)(np.ones((3, 4), np.int32))
