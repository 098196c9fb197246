"""The whole-array form does what NumPy does with the same function."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import lanewise as lw
from support.language import assert_same, check, sample

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
dynamics = st.sampled_from([None, True])

FORMULAS = {
    "transposes": lambda x: (x.T, x.transpose(1, 0, 2), np.transpose(x, (2, 0, 1)), x.swapaxes(0, -1) + 1, x.mT),
    "moved axes": lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x * 2, (0, 1), (2, 0)), np.flip(x, 1), np.flip(x)),
    "unit axes": lambda x: (np.expand_dims(x, (0, 2)), np.squeeze(x[:1, :, None]), x[:, :1].squeeze(1)),
    "broadcast": lambda x: np.broadcast_to(x[0, :, :1], (2, 3, 5)),
    "reshapes": lambda x: (x.reshape(6, 4), x.T.reshape(-1, 2), (x + 1).ravel(), x.reshape((2, 3, 2, 2)).max(-1)),
    "new arrays": lambda x: (np.zeros_like(x), np.ones_like(x, np.int8), np.full_like(x, x[0, 0], shape=(2, 4))),
    "moments": lambda x: (x.var(), x.std(axis=(0, 2), keepdims=True), np.var(x, 1, ddof=1)),
    "ufunc methods": lambda x: (np.add.reduce(x), np.maximum.reduce(x, axis=2), np.add(x, 1, dtype=np.float64)),
    "products": lambda x: (np.dot(x[0], x[1].T), x[0, 0].dot(x[1, 1]), np.outer(x[0, 0], x[1, :, 0])),
    "python builtins": lambda x: (sum(x), abs(x) / len(x), divmod(x, 2)[1], *x[0]),
    "nested reductions": lambda x: (np.exp(x - x.max(2, keepdims=True)).sum(2) - x.mean((0, 2))).min(0),
    "stencil": lambda x: np.tanh(x)[:, 1:] - np.tanh(x)[:, :-1],
    "scalars": lambda x: (x.sum() * 2, x[1, 2, 3], x.sum()[None] + x[0, 0], x.size * x[0, 0, 0], x.sum().max()),
    "a result that is used again": lambda x: (np.exp(x).sum(1), np.exp(x), np.exp(x)),
    "an argument": lambda x: x,
    "splits": lambda x: (np.multiply(*np.split(x, 2, axis=-1)), *np.split(x, [1, 5], axis=1)),
    "rounding": lambda x: (np.round(x), x.round()),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("compiled", [False, True])
def test_formula(name, compiled):
    check(FORMULAS[name], sample((2, 3, 4)), compiled=compiled)


@settings(max_examples=150)
@given(st.data(), shapes, dynamics)
def test_basic_indices(data, shape, dynamic):
    key = data.draw(hnp.basic_indices(shape, allow_newaxis=True))
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    check(lambda x: (x[key], np.sqrt(x)[key]), x, dynamic=dynamic)


@settings(max_examples=100)
@given(st.data(), shapes, st.sampled_from(["sum", "prod", "any", "all", "max"]), st.booleans(), dynamics)
def test_reductions(data, shape, name, keepdims, dynamic):
    axis = data.draw(st.none() | hnp.valid_tuple_axes(len(shape)))
    x = sample(shape, "int32")

    def formula(x):
        return getattr(np, name)(x, axis=axis, keepdims=keepdims)

    try:
        formula(x)
    except ValueError:
        with pytest.raises(ValueError, match="which is empty"):
            lw.kernel(formula).options(dynamic=dynamic).reference(x)
    else:
        check(formula, x, dynamic=dynamic)


@settings(max_examples=60)
@given(hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0, max_side=3, max_dims=2), dynamics)
def test_matmul(shapes, dynamic):
    check(lambda a, b: a @ b, *(sample(shape, seed=len(shape)) for shape in shapes.input_shapes), dynamic=dynamic)


@settings(max_examples=60)
@given(st.data(), st.lists(st.sampled_from([1, 2, 3, 0]), max_size=5), dynamics)
def test_reshape(data, factors, dynamic):
    def grouped():
        order = data.draw(st.permutations(factors))
        cuts = sorted(data.draw(st.lists(st.integers(0, len(order)), max_size=3)))
        return [int(np.prod(order[start:stop])) for start, stop in zip([0, *cuts], [*cuts, len(order)])]

    old, new = grouped(), grouped()
    if all(factors) and data.draw(st.booleans()):
        new[data.draw(st.integers(0, len(new) - 1))] = -1
    check(lambda x: x.reshape(new), np.arange(np.prod(old)).reshape(old), dynamic=dynamic)


@pytest.mark.parametrize("name", ["splits", "moments", "reshapes", "new arrays", "nested reductions", "unit axes"])
def test_formula_with_dynamic_extents(name):
    check(FORMULAS[name], sample((2, 3, 4)), dynamic=True)


def test_a_result_takes_the_layout_of_the_first_array_of_its_rank():
    scale = lw.kernel(lambda s, x, y: (s[:, None, None] * x + y, x.sum(0)))
    channels_last = sample((2, 4, 5, 3)).transpose(0, 3, 1, 2)
    same_rank, other_rank = scale.reference(sample(3), channels_last, sample((2, 3, 4, 5)))
    assert same_rank.strides == channels_last.strides
    assert other_rank.flags.c_contiguous
    assert lw.kernel(lambda x: x + 1).reference(sample((3, 4))[::-1, ::2]).flags.c_contiguous


def test_a_result_keeps_blocking():
    x = sample((2, 5, 3, 3))
    result = lw.kernel(lambda x: np.exp(x - x.max(1, keepdims=True)))(lw.blocked(x, "nChw8c"))
    assert result.data.shape == (2, 1, 3, 3, 8)
    assert_same(result, np.exp(x - x.max(1, keepdims=True)))


def test_out_casts_within_a_kind():
    double, x = lw.kernel(lambda x: (x * 2, x > 0)), sample(5)
    out = np.empty(5, np.float16), np.empty(5, np.int8)
    assert all(a is b for a, b in zip(double.reference(x, out=out), out))
    assert_same(out, ((x * 2).astype(np.float16), (x > 0).astype(np.int8)))
