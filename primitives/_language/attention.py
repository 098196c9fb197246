"""Scaled dot-product attention."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.ir.errors import InvalidValue
from lanewise.primitives._checks import FLOATS, cast, check_array, check_scalars, check_type
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array, Scalar


def _check(q: Any, k: Any, v: Any) -> None:
    for name, array in (("q", q), ("k", k), ("v", v)):
        check_array(name, array, types=FLOATS)
        if array.ndim < 2 or array.ndim != q.ndim:
            raise InvalidValue(
                f"q, k and v must all have the dimensions (..., length, size), but {name} has {array.ndim}"
                + (f" and q has {q.ndim}" if array.ndim != q.ndim else "")
            )
    lw.require(k.shape[-1] == q.shape[-1], f"a key has {k.shape[-1]} elements, but a query has {q.shape[-1]}")
    lw.require(v.shape[-2] == k.shape[-2], f"there are {k.shape[-2]} keys, but {v.shape[-2]} values")
    if q.ndim > 2:
        heads, shared = q.shape[-3], k.shape[-3]
        lw.require(v.shape[-3] == shared, f"k has {shared} heads, but v has {v.shape[-3]}")
        lw.require(shared > 0, "k has no heads")
        lw.require(heads % shared == 0, f"the {shared} heads of k do not divide the {heads} of q")


def _check_mask(mask: Any, shape: tuple[Any, ...]) -> None:
    check_array("mask", mask)
    check_type("mask", mask.dtype, ("bool", *FLOATS))
    message = f"mask has shape {tuple(mask.shape)}, which does not broadcast to that of the scores, {shape}"
    lw.require(mask.ndim <= len(shape), message)
    for given, wanted in zip(reversed(mask.shape), reversed(shape)):
        lw.require((given == wanted) | (given == 1), message)


def _for_each_head(shared: Any, heads: Any, name: str) -> Any:
    """Repeats each head for the group of query heads that share it."""
    batch = [lw.axis(f"n{at or ''}", extent) for at, extent in enumerate(shared.shape[:-3])]
    h, j, d = lw.axis("h", heads), lw.axis("j", shared.shape[-2]), lw.axis(name, shared.shape[-1])
    return lw.array(shared[*batch, h // (heads // shared.shape[-3]), j, d], *batch, h, j, d)


@lw.kernel
def attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, scale: Scalar = None, *, causal: bool = False
) -> Array:
    """softmax(q @ k.mT · scale + mask) @ v, on (..., heads, length, size). The default scale is 1 / √size.

    `k` and `v` may have fewer heads and another length. A boolean mask says which keys a query may see. `causal`
    aligns the last query with the last key. A query that sees no key gives 0.
    """
    _check(q, k, v)
    check_scalars(scale=scale)
    like, (queries, size), keys = q, q.shape[-2:], k.shape[-2]
    q, k, v = widened(q), widened(k), widened(v)
    if q.ndim > 2:
        k, v = _for_each_head(k, q.shape[-3], "c"), _for_each_head(v, q.shape[-3], "d")

    scores = q @ k.mT * cast(1 / np.sqrt(np.maximum(size, 1)) if scale is None else scale, q.dtype)
    if mask is not None:
        _check_mask(mask, scores.shape)
        scores = np.where(mask, scores, -np.inf) if mask.dtype == np.bool_ else scores + cast(mask, scores.dtype)
    seen: Any = True
    if causal:
        i, j = lw.axis("i", queries), lw.axis("j", keys)
        seen = lw.array(j <= i + (keys - queries), i, j)
        scores = np.where(seen, scores, -np.inf)
    largest = scores.max(axis=-1, keepdims=True, initial=np.finfo(scores.dtype).min, where=seen)
    weights = np.exp(scores - lw.stop_gradient(largest))
    if causal:
        weights = np.where(seen, weights, 0)
        y = (weights[..., None] * v[..., None, :, :]).sum(axis=-2, where=seen[..., None])
    else:
        y = weights @ v
    # The largest weight is 1, unless the query sees no key.
    return narrowed_like(like, y * (1 / np.maximum(weights.sum(axis=-1, keepdims=True), 0.5)))
