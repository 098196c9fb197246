"""Everyday NumPy in kernels, beside NumPy running the same function on a (3, 4, 5) array and a (4, 5) one."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw
from support.language import assert_same, check, ir_of, sample


def put(array, key, value):
    array[key] = value
    return array


def with_nans(x):
    return put(np.where(x > 1, np.nan, x), (0, 0), np.nan)


def changed_later(x, y):
    bits, diagonal, windows = y.view(np.int32), np.diagonal(y), sliding_window_view(y, 2, 0)
    copies = np.roll(y, 0, 0), np.pad(y, 0), np.tile(y, 1), np.concatenate([y]), np.repeat(y, 1, 0), np.diag(y[0])
    y += 1
    return bits, diagonal, windows, *copies


PRODUCTS = {
    "einsum": lambda x, y: (np.einsum("ijk,lk->ijl", x, y), np.einsum("ijk,jk", x, y), np.einsum("...k, ...k", x, y)),
    "einsum of one": lambda x, y: (np.einsum("ijk->ki", x), np.einsum("ii", y[:, :4]), np.einsum("iij->j", x[:, :3])),
    "einsum views": lambda x, y: (put(np.einsum("ii->i", y[:, :4]), ..., 7), np.einsum("kji", x)),
    "einsum of three": lambda x, y: np.einsum("ijk,jl,ml,->im", x, y, y, 2.0, optimize=True),
    "einsum broadcasts": lambda x, y: np.einsum("i...k,...k,ik->i...", x, y[:1], x[:1, 0]),
    "einsum by lists": lambda x, y: (np.einsum(x, [0, 1, 2], y, [1, 3], [3, 0]), np.einsum(x, [..., 2], y[0], [2])),
    "einsum types": lambda x, y: (np.einsum("ij,kj", y > 0, y > 1), np.einsum("ij->", y.astype("i1"), dtype="i4")),
    "tensordot": lambda x, y: (np.tensordot(x, y), np.tensordot(x, y, (1, 0)), np.tensordot(y, x, ([1, 0], [2, 1]))),
    "tensordot ends": lambda x, y: (np.tensordot(y, y[0], 0), np.tensordot(y, y), np.linalg.tensordot(y, y.T, axes=1)),
    "vectors": lambda x, y: (np.vecdot(x, y), np.vecdot(x, y, axis=-2, keepdims=True), np.linalg.vecdot(y, y, axis=0)),
    "matvec": lambda x, y: (np.matvec(x, x[:, 0]), np.vecmat(y[:, 0], x)),
    "dots": lambda x, y: (np.inner(x, y), np.inner(y, 2), np.vdot(y, y), np.vdot(y, y.T), np.dot(x.mT, x)),
    "kron": lambda x, y: (np.kron(y, x[:2, :2]), np.kron(y[0], y), np.kron(y, 2)),
    "cross": lambda x, y: (np.cross(x[..., :3], y[:, :3]), np.cross(x, y[0, :3], axisa=0, axisc=1)),
    "cross of vectors": lambda x, y: (np.cross(y[0, :3], [1, 2, 5]), np.linalg.cross(x, x[::-1], axis=0)),
    "chains": lambda x, y: (np.linalg.multi_dot([y[0], y.T, y, y.T]), np.linalg.matrix_power(x[..., :4], 5)),
    "ufuncs' outer": lambda x, y: (np.subtract.outer(y, x[0, 0]), np.less.outer(y[0], 1), np.linalg.outer(y[0], y[1])),
}
SHAPES = {
    "concatenate": lambda x, y: (np.concatenate([x, y[None], x * 2]), np.concatenate((y > 0, y[:, :0], y), -1)),
    "concatenate flat": lambda x, y: (np.concatenate((y, x, 1), None), np.concatenate(x, dtype="f8"), np.append(y, 2)),
    "stack": lambda x, y: (np.stack([y, x[0]], 1), np.stack((y, -y), axis=-1), np.stack([y[0, 0], x.sum()])),
    "stacks": lambda x, y: (np.hstack([y, y]), np.hstack([y[0], 1]), np.vstack([y, y[0]]), np.dstack([y, y])),
    "columns": lambda x, y: (np.column_stack([y[:, 0], y]), np.block([[y, y[:, :1]], [y[0], 9]])),
    "splits": lambda x, y: (*np.unstack(x[:2], axis=0), *np.array_split(y, 3, 1), *np.hsplit(y, [2]), *np.dsplit(x, 1)),
    "at least": lambda x, y: (*np.atleast_1d(y[0, 0], y), np.atleast_2d(y[0]), *np.atleast_3d(y[0, 0], y[0], y)),
    "roll": lambda x, y: (np.roll(x, 1, 0), np.roll(y, -2), np.roll(x, (1, -7), (1, 2)), np.roll(y, (1, 2), 1)),
    "roll of a formula": lambda x, y: (np.roll(np.exp(y), 2, 1), np.roll(y > 0, y.shape[1] // 2, -1)),
    "repeat": lambda x, y: (np.repeat(x, 2, 1), y.repeat(3), np.repeat(y, 0, 0), np.repeat(y[0, 0], [4])),
    "tile": lambda x, y: (np.tile(y, 2), np.tile(y, (2, 3, 1)), np.tile(x, (2, 0)), np.tile(y[0, 0], 3)),
    "turns": lambda x, y: (*(np.rot90(x, k, (2, 0)) for k in range(4)), np.fliplr(x), np.flipud(y)),
    "grids": lambda x, y: (*np.meshgrid(y[0], y[:, 0], x[:, 0, 0]), *np.meshgrid(y[0], y, sparse=True, indexing="ij")),
    "indices": lambda x, y: (np.indices(y.shape) * y, *np.indices(y.shape, np.int8, sparse=True)),
    "broadcasts": lambda x, y: (*np.broadcast_arrays(x[:, :1], y), np.ones(np.broadcast_shapes(y.shape, (2, 1, 1)))),
    "windows": lambda x, y: (sliding_window_view(y, (2, 3)), sliding_window_view(x, (2, 2), (2, 2)).max(-1)),
    "triangles": lambda x, y: (np.tril(x), np.triu(y, 1), np.tril(y > 0, -2), np.triu(y[0]), np.matrix_transpose(x)),
    "diagonals": lambda x, y: (np.diag(y, 2), np.diag(y[0], -1), x.diagonal(-1, 2, 0), np.diag(y, 9), np.diagflat(y)),
    "trace": lambda x, y: (np.trace(y), x.trace(1, 1, 2), np.trace(y > 0), np.linalg.trace(x), np.linalg.diagonal(x)),
    "fill_diagonal": lambda x, y: np.fill_diagonal(y, x[0, :, 0]),
    "pad": lambda x, y: (np.pad(x, 1), np.pad(y, ((0, 2), (1, 0)), constant_values=x.max()), np.pad(y > 0, (1, 2))),
    "pad by sides": lambda x, y: np.pad(y.astype(int), 1, constant_values=((1, 2), (3.5, 4))),
    "pad by reflection": lambda x, y: tuple(np.pad(y, 2, m, reflect_type="odd") for m in ("reflect", "symmetric")),
    "pad by statistics": lambda x, y: (np.pad(y, 1, "mean", stat_length=2), np.pad(y, 2, "linear_ramp", end_values=3)),
    "views and copies": changed_later,
}
REDUCTIONS = {
    "where": lambda x, y: (x.sum(1, where=y > 0), np.prod(x, where=y > 1), np.all(x > 0, 0, where=x > -1)),
    "where, with counts": lambda x, y: (x.mean(2, where=y > 0), x.var(0, where=x > 0), x.std(where=y < 0, ddof=1)),
    "initial": lambda x, y: (x.max(1, where=y > 1, initial=-9), x[:0].min(0, initial=2), y.sum(initial=x.max())),
    "initial, of integers": lambda x, y: (y.astype("u1").min(0, where=y > 1, initial=200), (y > 0).sum(initial=2.5)),
    "variance": lambda x, y: (np.var(x, 0, correction=1), np.std(x, 1, mean=x.mean(1, keepdims=True))),
    "nan sums": lambda x, y: tuple(f(with_nans(x), 2) for f in (np.nansum, np.nanprod, np.nanmean, np.nanstd)),
    "nan extremes": lambda x, y: (np.nanmax(with_nans(x), 2), np.nanmin(with_nans(x)), np.nanmax(y.astype(int))),
    "nan options": lambda x, y: (np.nanvar(with_nans(x), 0, ddof=2), np.nanmin(with_nans(x), 2, initial=0)),
    "counts": lambda x, y: (np.count_nonzero(x, (0, 2), keepdims=True), np.ptp(x, 1), np.ptp(y.astype("i1"))),
    "reduce": lambda x, y: (np.fmax.reduce(with_nans(x), 2), np.logaddexp.reduce(x), np.logical_xor.reduce(x, 1)),
    "reduce bits": lambda x, y: tuple(f.reduce(x.astype("i1"), where=y > 0) for f in (np.bitwise_and, np.bitwise_or)),
    "extents": lambda x, y: np.ones(np.prod(y.shape)) + np.sum(x.shape),
    "average": lambda x, y: (
        np.average(x, 1),
        *np.average(x, (2, 1), abs(y.T) + 1, True),
        *np.average(y, returned=True),
    ),
    "cov": lambda x, y: (np.cov(y), np.cov(y, x[0], False, True), np.cov(y[0]), np.cov(y[0], y[1], dtype="f4")),
    "weighted cov": lambda x, y: (np.cov(y, fweights=[1, 2, 0, 3, 1], aweights=abs(y[0]) + 1), np.corrcoef(y)),
    "vector norms": lambda x, y: tuple(np.linalg.norm(x, p, 1) for p in (None, 0, 1, 3, -1, np.inf, -np.inf)),
    "matrix norms": lambda x, y: tuple(np.linalg.norm(x, p, (2, 0), True) for p in ("fro", 1, -1, np.inf, -np.inf)),
    "norms": lambda x, y: (np.linalg.norm(x > 0), np.linalg.vector_norm(x, axis=(0, 1)), np.linalg.matrix_norm(x)),
}
SIGNALS = {
    "diff": lambda x, y: (np.diff(x), np.diff(y, 2, 0), np.diff(y > 0), np.diff(y, prepend=0, append=y), np.diff(y, 7)),
    "gradient": lambda x, y: (*np.gradient(y), np.gradient(x.astype(int), 0.5, axis=1, edge_order=2)),
    "uneven gradient": lambda x, y: tuple(np.gradient(y, [0, 1, 3, 4, 8], axis=1, edge_order=n) for n in (1, 2)),
    "trapezoid": lambda x, y: (np.trapezoid(x), np.trapezoid(x, y[:, 0], axis=1), np.trapezoid(x, y)),
    "an infinite tap": lambda x, y: np.convolve(abs(y[0]) + 1, [np.inf, 1, 2]),
    "polyval": lambda x, y: (np.polyval(y[0], x), np.polyval([1, -2, 3], y), np.polyval(y[0], 2)),
}
ELEMENTS = {
    "closeness": lambda x, y: (np.isclose(x, y, 0.3), np.isclose(1 / x, np.inf), np.isclose(y.astype(int), 1, atol=1)),
    "equality": lambda x, y: (np.allclose(x, x + 1e-9), np.array_equal(x, y), np.array_equal(x / x, x / x, True)),
    "nan_to_num": lambda x, y: (np.nan_to_num(x / y), np.nan_to_num(x / y, nan=y[0, 0], neginf=-1)),
    "nan_to_num in place": lambda x, y: np.nan_to_num(np.divide(x, y, out=x), copy=False, posinf=3),
    "round": lambda x, y: (np.round(x / 7, 2), (y * 77).round(-1), np.round((y * 77).astype("i2"), -2)),
    "select": lambda x, y: (np.select([x > 1, y < 0], [y, 2], -1), np.select([y > 0], [y.astype("i1")], 0.5)),
    "others": lambda x, y: (np.isin(x, y[0]), np.sinc(y), np.isposinf(1 / y), np.isneginf(-1 / y), y.real, y.imag),
    "view": lambda x, y: ((y.view("u4") >> 1).view("f4"), y.view("u1"), (y > 0).view("i1"), y[0, 0].view("i4")),
    "view as wider": lambda x, y: (y[:, :4].view("i8"), y.astype("f2").view("i2"), y.view("f2").view("f4")),
    "ufuncs' where": lambda x, y: (np.divide(1, y, out=np.zeros_like(y), where=y != 0), np.add(x, 1, x, where=y > 0)),
    "copyto": lambda x, y: (np.copyto(x, y, where=x < 0), np.multiply(y, 3, out=y.astype(int), casting="unsafe"))[1],
}
FORMULAS = PRODUCTS | SHAPES | REDUCTIONS | SIGNALS | ELEMENTS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("dynamic", [None, True])
def test_formula(name, dynamic):
    check(FORMULAS[name], sample((3, 4, 5)), sample((4, 5), seed=1), dynamic=dynamic)


@pytest.mark.parametrize("name", ["einsum of three", "stack", "roll", "pad", "initial", "view as wider"])
def test_compiled(name):
    check(FORMULAS[name], sample((3, 4, 5)), sample((4, 5), seed=1), compiled=True)


def test_one_program_serves_other_extents():
    def formula(x):
        padded = np.concatenate([np.pad(x, 1, "reflect"), np.pad(np.roll(x, 1, 1), 1)])
        return np.einsum("ij,ik", padded, np.tril(padded)), np.convolve(x[0], x[1, :2], "same"), np.tile(x, (2, 1))

    compiled = lw.kernel(formula).options(dynamic=True).compile(sample((3, 4)))
    assert_same(compiled(sample((6, 19))), formula(sample((6, 19))))


@settings(max_examples=40)
@given(
    st.tuples(st.integers(1, 4), st.integers(1, 3)),
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 2)), min_size=2, max_size=2),
    st.sampled_from(["edge", "wrap", "reflect", "symmetric", "maximum", "mean", "linear_ramp"]),
    st.sampled_from(["int16", "float64"]),
)
def test_pad(shape, widths, mode, dtype):
    check(lambda x: np.pad(x, widths, mode), sample(shape, dtype))


@pytest.mark.parametrize(("n", "m"), [(5, 2), (2, 5), (4, 6), (3, 3)])
def test_sliding_sums(n, m):
    def formula(a, v):
        return tuple(f(a, v, mode) for f in (np.convolve, np.correlate) for mode in ("valid", "same", "full"))

    check(formula, sample(n, "int16"), sample(m, seed=1))


def test_empty_arrays():
    def formula(x):
        rearranged = np.roll(x, 1, 0), np.tile(x, 2), np.pad(x, 1), np.vstack([x, x]), np.diag(x), np.kron(x, x)
        return *rearranged, np.einsum("ij,ik", x, x), np.linalg.norm(x, np.inf, 0), np.nansum(x, 0), np.trace(x)

    check(formula, sample((0, 3)))


def test_reductions_of_indexed_values():
    def formula(x):
        i, j = x.axes("i j")
        return lw.array(x[i, j].mean(j, where=j <= i) + np.nanmax(x[i, j], j, where=j > i, initial=0), i)

    def expected(x):
        below = np.tri(*x.shape, dtype=bool)
        return x.mean(1, where=below) + np.nanmax(x, 1, where=~below, initial=0)

    check(formula, sample((4, 5)), expected=expected)


@pytest.mark.parametrize(
    "spelling",
    [lambda a, b: np.einsum("ik,kj->ij", a, b), lambda a, b: np.tensordot(a, b, 1)],
    ids=["einsum", "tensordot"],
)
def test_a_contraction_traces_as_matmul(spelling):
    a, b = sample((8, 16)), sample((16, 32))
    assert ir_of(spelling, a, b) == ir_of(lambda a, b: a @ b, a, b)


def test_three_operands_are_contracted_in_the_cheap_order():
    text = ir_of(lambda a, b, v: np.einsum("ij,jk,k", a, b, v), sample((7, 8)), sample((8, 9)), sample(9))
    assert text == ir_of(
        lambda a, b, v: np.einsum("ij,j", a, np.einsum("jk,k", b, v)), *map(sample, ((7, 8), (8, 9), 9))
    )


MASKS = {
    "assigned": lambda x, y: (put(x, x < 0, 0), put(y, y > 1, x.sum())),
    "rows": lambda x, y: (put(x, x[:, :, 0] > 0, y[0]), put(y, (slice(None), y[0] > 0), y[:, :1])),
    "beside other indices": lambda x, y: (
        put(x, (1, y > 0), 9),
        put(x, (..., y[0] < 0), 2.5),
        put(y, (y[:, 0] > 0, 1), 3),
    ),
    "computed with": lambda x, y: put(y, y < 0, np.exp(y[y < 0]) * x[0][y < 0].clip(-1, 1) - y[y < 0].mean()),
    "updated": lambda x, y: put(y, y > 0, y[y > 0].__imul__(x[1][y > 0])),
    "converted": lambda x, y: put(y.astype("i1"), y > 0, y[y > 0] * 3),
    "reduced": lambda x, y: (x[x > 0].sum(), np.mean(x[:, y > 0] ** 2), y[y < 0].max(), x[x != 0].std(ddof=1)),
    "reduced by axis": lambda x, y: (
        x[:, y > 0].min(1, keepdims=True),
        x[x[..., 0] > 0].sum(1).var(),
        x[0, :, y[0] > 0].sum(0),
    ),
    "others": lambda x, y: (
        y[y > 0] @ x[0][y > 0],
        np.count_nonzero(x[x < 1]),
        np.linalg.norm(y[y < 0]),
        np.ptp(y[y > 0]),
    ),
    "kept across a write": lambda x, y: (lambda old: (put(y, ..., 0), old.sum()))(y[y > 0]),
    "counted": lambda x, y: (x[:, y > 0].size, y[y > 0].sum() / y[y > 0].size),
    "putmask": lambda x, y: np.putmask(y, y > 0, x[0]),
    "known": lambda x, y: put(y, np.tri(*y.shape, dtype=bool), 0),
}


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("dynamic", [None, True])
def test_mask(name, dynamic):
    check(MASKS[name], sample((3, 4, 5)), sample((4, 5), seed=1), dynamic=dynamic, compiled=name == "computed with")


REFUSALS = [
    (lambda x: x[x > 0], IndexError, "np.where"),
    (lambda x: x[x > 0] + x[x < 0], IndexError, "very same mask"),
    (lambda x: put(x, x > 0, x[0]), IndexError, "depends on data"),
    (lambda x: len(x[x > 0]), TypeError, "depends on data"),
    (lambda x: np.concatenate([x[x > 0]]), TypeError, "depends on data"),
    (lambda x: x[x[0] > 0].sum(), IndexError, "does not match"),
    (lambda x: x.astype(int)[x > 0].__iadd__(0.5), TypeError, "cannot store"),
    (lambda x: np.nonzero(x), TypeError, "depends on data"),
    (lambda x: np.repeat(x, x[0].astype(int), 1), TypeError, "cannot depend on data"),
    (lambda x: x.max(where=x > 0), ValueError, "initial"),
    (lambda x: x.sum(where=x), TypeError, "must be boolean"),
    (lambda x: np.einsum("ij,ij->k", x, x), ValueError, "output subscript"),
    (lambda x: np.einsum("ij,ji", x, x), ValueError, "has extent"),
    (lambda x: np.einsum("i", x), ValueError, "do not fit"),
    (lambda x: np.einsum("...j->j", x), ValueError, "do not fit"),
    (lambda x: np.tensordot(x, x, 1), ValueError, "cannot sum"),
    (lambda x: np.vecdot(x, x[:, :1]), ValueError, "cannot multiply"),
    (lambda x: np.concatenate([x, x.T]), ValueError, "cannot join"),
    (lambda x: np.stack([x, x[:1]]), ValueError, "cannot join"),
    (lambda x: np.concatenate([x, x], dtype=int), TypeError, "same_kind"),
    (lambda x: np.pad(x, -1), ValueError, "negative"),
    (lambda x: np.pad(x, 1, "median"), ValueError, "does not support"),
    (lambda x: np.pad(x[:0], 1, "edge"), ValueError, "empty dimension"),
    (lambda x: np.roll(x, 1, 2), np.exceptions.AxisError, "out of bounds"),
    (lambda x: sliding_window_view(x, 5, 0), ValueError, "larger than"),
    (lambda x: put(np.diagonal(x), 0, 1), ValueError, "read-only"),
    (lambda x: put(x.view("i4"), 0, 1), ValueError, "read-only"),
    (lambda x: np.linalg.norm(x, 2), ValueError, "matrix norms"),
    (lambda x: x[x > 9].max(), ValueError, "empty selection"),
    (lambda x: np.average(x, weights=x * 0), ZeroDivisionError, "sum to zero"),
    (lambda x: np.subtract.reduce(x, None), ValueError, "no identity"),
]


@pytest.mark.parametrize(("mistake", "builtin", "message"), REFUSALS)
def test_refusal(mistake, builtin, message):
    with pytest.raises(builtin, match=message) as refusal:
        lw.kernel(mistake).reference(sample((3, 4)))
    assert isinstance(refusal.value, lw.Error)
