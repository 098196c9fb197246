"""Scaled dot-product attention, whole."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import primitives
from lanewise.torch.operators.table import Declined, Kind, aten, converted, counting, rule, wide


def _causal(q: Any, k: Any) -> Any:
    """PyTorch aligns the first query with the first key."""
    return counting(length=k.shape[-2]) <= counting(length=q.shape[-2])[:, None]


def _scale(q: Any, scale: Any) -> Any:
    return converted(1 / np.sqrt(q.shape[-1]) if scale is None else scale, q.dtype)


def _for_each_head(shared: Any, q: Any) -> Any:
    return shared if shared.shape[1] == q.shape[1] else np.repeat(shared, q.shape[1] // shared.shape[1], 1)


def _scores(q: Any, k: Any, causal: bool, mask: Any, scale: Any) -> Any:
    scores = q @ _for_each_head(k, q).mT * _scale(q, scale)
    scores = scores if mask is None else scores + wide(mask)
    return np.where(_causal(q, k), scores, -np.inf) if causal else scores


@rule(Kind.ALONE, aten._scaled_dot_product_flash_attention_for_cpu.default, promoted="query key value")
def attention(q: Any, k: Any, v: Any, dropout: float, causal: bool, mask: Any, scale: Any) -> Any:
    if dropout:
        raise Declined("it has dropout")
    scores = _scores(q, k, causal, mask, scale)
    largest = scores.max(-1)
    logsumexp = np.where(largest == -np.inf, 0, largest + np.log(np.exp(scores - largest[..., None]).sum(-1)))
    if causal and not q.shape[-2] == k.shape[-2]:  # noqa: SIM201  Only == is allowed on dynamic extents.
        mask, causal = _causal(q, k) if mask is None else np.where(_causal(q, k), mask, -np.inf), False
    return primitives.attention(q, k, v, mask, _scale(q, scale), causal=causal), logsumexp


@rule(
    Kind.ALONE,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
    promoted="grad_out query key value out",
)
def attention_backward(
    dy: Any, q: Any, k: Any, v: Any, y: Any, logsumexp: Any, _: float, causal: bool, mask: Any, scale: Any
) -> Any:
    weights = np.exp(_scores(q, k, causal, mask, scale) - logsumexp[..., None])
    d_scores = weights * (dy @ _for_each_head(v, q).mT - (dy * y).sum(-1, keepdims=True)) * _scale(q, scale)

    def shared(gradient: Any) -> Any:
        if gradient.shape[1] == k.shape[1]:
            return gradient
        return gradient.reshape(gradient.shape[0], k.shape[1], -1, *gradient.shape[2:]).sum(2)

    return d_scores @ _for_each_head(k, q), shared(d_scores.mT @ q), shared(weights.mT @ dy)
