"""A condition on axes narrows its loop: the work is counted in the interpreter, and the results are NumPy's."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.ops import kernel_of
from lanewise.ir.text import from_text
from lanewise.primitives import conv2d, max_pool2d
from lanewise.schedule import block, interleave, parallel, reorder, sweep, unroll, vectorize
from support.guard_pages import SIDES, guarded


def places(x):
    return np.arange(x.shape[0])[:, None], np.arange(x.shape[1])


def assigned(y, key, value):
    y[key] = value


def causal_softmax(y, x, i, j):
    scores = np.where(j <= i, x, -np.inf)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


# Each with the most of its loads that may remain.
CASES = {
    "lower sum": (lambda y, x, i, j: np.sum(np.exp(x), 1, where=j <= i), 0.55),
    "upper product": (lambda y, x, i, j: np.prod(np.sign(x + 0.5), 1, where=j > i), 0.55),
    "columns": (lambda y, x, i, j: np.sum(x, 0, where=j <= i), 0.65),
    "triu": (lambda y, x, i, j: np.triu(x, 3).sum(), 0.55),
    "band": (lambda y, x, i, j: np.max(x, 1, where=(j <= i + 9) & (j >= i - 9), initial=-9), 0.15),
    "magnitude": (lambda y, x, i, j: np.min(x, 1, where=abs(j - i) < 9, initial=9), 0.15),
    "above": (lambda y, x, i, j: np.sum(x, 1, where=~(j <= i)), 0.55),
    "steep": (lambda y, x, i, j: np.where(3 * j >= 2 * i + 5, x.astype(np.int32), 0).sum(1), 0.75),
    "with data": (lambda y, x, i, j: np.any(x > 3, 1, where=(j < i) & (y > 3)), 0.6),
    "softmax": (causal_softmax, 0.75),
    "copyto": (lambda y, x, i, j: np.copyto(y, x, where=j <= i), 0.55),
    "out": (lambda y, x, i, j: np.add(x, 1, out=y, where=j >= i), 0.55),
    "mask": (lambda y, x, i, j: assigned(y, j <= i, 7), 0.55),
    "scores": (lambda y, x, i, j: np.tril(x @ y.T), 0.6),
}


def as_function(case):
    return lambda y, x: case(y, x, *places(x))


def whole_numbers(rng, shape, dtype=np.float32):
    return rng.integers(-4, 5, shape).astype(dtype)


def loads(parent, known):
    """How many elements an op loads, counting masked ones. `known` has the variables around it."""
    if not parent.regions:
        return isinstance(parent, ops.LoadOp)

    def body(*values):
        inner = known | dict(zip(parent.variables, values))
        inner |= {op.variables[0]: 0 for op in parent.body.ops if isinstance(op, ops.ClampOp)}  # No slack.
        return sum(loads(op, inner) for op in parent.body.ops)

    if isinstance(parent, ops.ForOp | ops.RangeOp):
        steps = range(*(bound.evaluate(known) for bound in parent.bounds))
        return (
            sum(map(body, steps))
            if any(isinstance(op, ops.ForOp) for op in list(parent.walk())[1:])
            else len(steps) * body(0)
        )
    if isinstance(parent, ops.ParallelOp):
        return body(0, parent.total.evaluate(known))
    return parent.size * body(0) if isinstance(parent, ops.TileOp) else body()


def share_of_loads(function, *specs):
    compiled = lw.kernel(function).options(target="avx2").compile(*specs)
    before, after = (loads(kernel_of(from_text(compiled.ir(stage))), {}) for stage in ("select-fma", "mask-tails"))
    return after / before


@pytest.mark.parametrize("name", CASES)
def test_the_work_follows_the_mask(name):
    case, most = CASES[name]
    side = 384 if name == "scores" else 640
    assert share_of_loads(as_function(case), *[lw.spec((side, side), np.float32)] * 2) < most


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, bool])
def test_an_assignment_narrows_in_types_that_are_converted(dtype, rng):
    function, y, x = as_function(CASES["copyto"][0]), *whole_numbers(rng, (2, 700, 700), dtype)
    assert share_of_loads(function, y, x) < 0.65
    expected = np.where(np.tri(700, dtype=bool), x, y)
    lw.kernel(function)(y, x)
    assert (y == expected).all()


def check(kernel, function, y, x, *more):
    expected_y = y.copy()
    expected, actual = function(expected_y, x, *more), kernel(y, x, *more)
    np.testing.assert_allclose(y, expected_y)
    if expected is not None:
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_any_size_gives_numpys_result(name, rng):
    function = as_function(CASES[name][0])
    kernel = lw.kernel(function).options(dynamic=True)
    for side, shape in zip(SIDES * 2, [(131, 131), (2, 300), (300, 5), (64, 96)]):
        check(kernel, function, *(guarded(whole_numbers(rng, shape), side) for _ in range(2)))


@pytest.mark.parametrize("name", ["lower sum", "band", "copyto", "scores"])
def test_every_target_gives_numpys_result(name, target, rng):
    function = as_function(CASES[name][0])
    check(lw.kernel(function).options(target=target), function, *whole_numbers(rng, (2, 203, 203)))


def test_the_bits_are_those_of_one_thread(rng):
    kernel, x = lw.kernel(as_function(CASES["lower sum"][0])), rng.standard_normal((900, 900), np.float32)
    assert (kernel.options(threads=1)(x, x) == kernel.options(threads=3)(x, x)).all()


LIMITS = {
    "scalar": lambda i, j, n, lengths: j < n,
    "shifted": lambda i, j, n, lengths: i + n >= j,
    "window": lambda i, j, n, lengths: abs(i - j) <= n,
    "from": lambda i, j, n, lengths: j > n,
    "lengths": lambda i, j, n, lengths: j < lengths[:, None],
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_from_data_bounds_the_loop(name, dynamic, rng):
    def function(y, x, n, lengths):
        return np.sum(x, 1, where=LIMITS[name](*places(x), n, lengths))

    kernel, x = lw.kernel(function).options(dynamic=dynamic), whole_numbers(rng, (300, 500))
    lengths = rng.integers(-50, 600, 300, np.int32)
    for n in (-(2**63), -400, -1, 0, 31, 32, 33, 499, 500, 2**63 - 1):
        check(kernel, function, x.copy(), x, n, lengths)
    loops = (
        op for op in from_text(kernel.compile(x, x, 0, lengths).ir("narrow-loops")).walk() if isinstance(op, ops.ForOp)
    )
    assert any(isinstance(symbol.owner, ops.ClampOp) for loop in loops for symbol in loop.symbols)


@lw.kernel
def masked_product(a, b):
    (i, k), (k, j) = a.axes("i k"), b.axes("k j")
    return lw.array((a[i, k] * b[k, j]).sum(k, where=k <= i), i, j)


def test_a_masked_product_keeps_its_register_tile():
    spec = lw.spec((384, 384), np.float32)

    def accumulators(kernel):
        module = from_text(kernel.options(target="avx2").compile(spec, spec).ir("unroll"))
        return max(len(op.results) for op in module.walk() if isinstance(op, ops.ForOp))

    assert share_of_loads(lambda a, b: masked_product(a, b), spec, spec) < 0.6
    assert accumulators(masked_product) == accumulators(lw.kernel(lambda a, b: a @ b))
    assert accumulators(lw.kernel(lambda a, b: np.tril(a @ b.T))) == accumulators(masked_product)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [unroll("i", 3), vectorize("j", 4), unroll("k", 2), block("k", 32), parallel("i")],
        [unroll("i", 2), vectorize("k", 8), interleave("k", 2), block("k", 64, 32), reorder("j", "i")],
        [vectorize("i", 8), sweep("k", "i"), unroll("k", 4)],
    ],
)
def test_any_schedule_gives_numpys_result(steps, rng):
    a, b = whole_numbers(rng, (150, 150)), whole_numbers(rng, (150, 21))
    np.testing.assert_array_equal(masked_product.options(schedule=steps)(a, b), np.tril(a) @ b)


def test_a_zero_of_tril_still_meets_an_infinity():
    a, b = np.ones((2, 100, 100), np.float32)
    b[-1] = np.inf
    assert np.isnan(lw.kernel(lambda a, b: np.tril(a) @ b)(a, b)[:-1]).all()


def masked_attention(seen):
    def attend(q, k, v):
        scores = np.where(seen(*places(q @ k.T)), q @ k.T, -np.inf) / 8
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True) @ v

    return attend


MASKS = {
    "causal": (lambda i, j: j <= i, 0.65),
    "not above": (lambda i, j: ~(j > i), 0.65),
    "band": (lambda i, j: abs(i - j) <= 16, 0.3),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_reaches_through_a_softmax(name):
    seen, most = MASKS[name]
    spec = lw.spec((384, 64), np.float32)
    assert share_of_loads(masked_attention(seen), spec, spec, spec) < most


@pytest.mark.parametrize("fault", ["none", "a value", "a query", "a row that sees nothing"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_terms_that_are_skipped_lose_no_nan(fault, dynamic, rng):
    attend = masked_attention(lambda i, j: j <= i - 3 * (fault == "a row that sees nothing"))
    q, k, v = (whole_numbers(rng, (131, 16)) for _ in range(3))
    v[100, 5], q[7, 2] = np.inf if fault == "a value" else 1, np.nan if fault == "a query" else 1
    kernel = lw.kernel(attend).options(dynamic=dynamic)
    assert '"finite' in kernel.compile(q, k, v).ir("schedule")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(kernel(q, k, v), attend(q, k, v), atol=1e-4)


SYMMETRIC = {
    "columns": lambda a: a.T @ a,
    "rows": lambda a: np.maximum(a @ a.T, 3) + a[:, :1],
    "centred": lambda a: (a - a[0]).T @ (a - a[0]),
    "batched": lambda a: np.einsum("bki,bkj->bij", *[a.reshape(2, -1, a.shape[1])] * 2),
}
NEARLY_SYMMETRIC = {
    "shifted": lambda a: a[1:].T @ a[:-1],
    "reversed": lambda a: a.T @ a[:, ::-1],
    "cut": lambda a: a.T @ a[:, 1:],
    "weighted on one side": lambda a: (a * a[0]).T @ a,
}


@pytest.mark.parametrize("name", SYMMETRIC)
def test_a_symmetric_product_computes_one_triangle(name):
    assert share_of_loads(SYMMETRIC[name], lw.spec((400, 400), np.float32)) < 0.65


@pytest.mark.parametrize("name", SYMMETRIC | NEARLY_SYMMETRIC)
def test_products_of_an_array_with_itself(name, rng):
    function, a = (SYMMETRIC | NEARLY_SYMMETRIC)[name], whole_numbers(rng, (202, 131))
    kernel = lw.kernel(function).options(dynamic=name == "columns")
    assert ('"triangle"' in kernel.compile(a).ir("mirror-products")) == (name in SYMMETRIC)
    np.testing.assert_array_equal(kernel(guarded(a, "end")), function(a))


def test_a_long_symmetric_sum_in_strips(rng):
    a = whole_numbers(rng, (5003, 101))
    np.testing.assert_array_equal(lw.kernel(SYMMETRIC["columns"])(a), a.T @ a)


@pytest.mark.parametrize("dynamic", [False, "h w"])
def test_borders_are_left_alone(dynamic):
    x, w = lw.spec((1, 32, 7, 7), np.float32), lw.spec((32, 32, 7, 7), np.float32)
    for compiled in (
        conv2d.options(dynamic=dynamic).compile(x, w, padding=3),
        max_pool2d.options(dynamic=dynamic).compile(x, size=3, stride=1, padding=1),
    ):
        before, after = (compiled.ir(stage).partition("\n")[2] for stage in ("select-fma", "narrow-loops"))
        assert before == after
