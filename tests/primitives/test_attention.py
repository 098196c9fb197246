import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.primitives import attention


def reference(q, k, v, mask=None, scale=None, causal=False):
    q, k, v = (each.astype(np.float64) for each in (q, k, v))
    if q.ndim > 2:
        k, v = (np.repeat(each, q.shape[-3] // each.shape[-3], axis=-3) for each in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        queries, keys = scores.shape[-2:]
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=-1e300))
    total = weights.sum(axis=-1, keepdims=True)
    return weights / np.where(total == 0, 1, total) @ v


def operands(batch, heads, shared, queries, keys, size=12, dtype=np.float32):
    rng = np.random.default_rng(0)
    shapes = (heads, queries, size), (shared, keys, size), (shared, keys, size + 3)
    return [rng.standard_normal((*batch, *shape)).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("causal", [False, True])
def test_it_matches_the_formula_on_every_target(target, causal):
    q, k, v = operands((2,), 4, 2, 19, 27)
    given = attention.options(target=target)(q, k, v, causal=causal)
    np.testing.assert_allclose(given, reference(q, k, v, causal=causal), atol=1e-5)


@pytest.mark.parametrize("sizes", [((), 3, 3, 1, 40), ((), 2, 1, 9, 5), ((1, 2), 1, 1, 3, 0), ((), 2, 2, 301, 310)])
def test_other_lengths_and_heads(sizes):
    q, k, v = operands(*sizes)
    np.testing.assert_allclose(attention(q, k, v, causal=True), reference(q, k, v, causal=True), atol=1e-5)


@pytest.mark.parametrize("added", [False, True])
def test_a_query_that_sees_no_key_gives_zero(added):
    q, k, v = operands((2,), 4, 2, 5, 7)
    mask = np.random.default_rng(1).random((2, 1, 5, 7)) < 0.7
    mask[:, :, 2] = False
    mask = np.where(mask, np.float32(0.5), np.float32(-np.inf)) if added else mask
    given = attention(q, k, v, mask, 0.3)
    np.testing.assert_allclose(given, reference(q, k, v, mask, 0.3), atol=1e-5)
    assert not given[:, :, 2].any()


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-13), (ml_dtypes.bfloat16, 2e-2)])
def test_the_result_has_the_type_of_q(dtype, error):
    q, k, v = (each[0] for each in operands((), 1, 1, 6, 9, dtype=dtype))
    given = attention(q, k, v)
    assert given.dtype == dtype
    np.testing.assert_allclose(given.astype(np.float64), reference(q, k, v), atol=error)


def test_one_compile_serves_every_length():
    compiled = attention.options(dynamic=True).compile(*operands((), 4, 2, 5, 7), causal=True)
    for queries, keys in (3, 3), (70, 133):
        q, k, v = operands((), 4, 2, queries, keys)
        np.testing.assert_allclose(compiled(q, k, v), reference(q, k, v, causal=True), atol=1e-5)


def test_shapes_that_do_not_fit_are_named():
    q, k, v = operands((), 4, 2, 5, 7)
    for arguments, message in [
        ((q[:3], k, v), "2 heads of k do not divide the 3 of q"),
        ((q, k, v[:, :6]), "7 keys, but 6 values"),
        ((q, k[..., :4], v), "a key has 4 elements"),
        ((q, k[0], v), "k has 2 and q has 3"),
        ((q, k, v, np.ones((5, 6), bool)), r"mask has shape \(5, 6\)"),
        ((q, k, v, np.ones((5, 7), int)), "mask must be bool or"),
    ]:
        with pytest.raises(lw.Error, match=message):
            attention(*arguments)
