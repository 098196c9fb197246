"""Scaled dot-product attention, whole."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import lanewise as lw
from lanewise import primitives
from lanewise.torch.operators.table import Declined, Kind, aten, converted, counting, rule, wide

FORWARD = aten._scaled_dot_product_flash_attention_for_cpu.default
BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def _gradients_in_pytorch(dy: Any, q: Any, k: Any, v: Any, causal: bool, mask: Any, scale: Any) -> Any:
    options = {"dropout_p": 0.0, "is_causal": causal, "attn_mask": mask, "scale": scale}
    return BACKWARD(dy, q, k, v, *FORWARD(q, k, v, **options), **options)


_gradients = torch.library.custom_op(
    "lanewise_backend::attention_backward",
    _gradients_in_pytorch,
    mutates_args=(),
    schema="(Tensor dy, Tensor q, Tensor k, Tensor v, bool causal, Tensor? mask, float? scale)"
    " -> (Tensor, Tensor, Tensor)",
)
_gradients.register_fake(_gradients_in_pytorch)


def backward_from_inputs(
    dy: Any,
    q: Any,
    k: Any,
    v: Any,
    _y: Any,
    _logsumexp: Any,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> Any:
    """Decomposes `BACKWARD`. The derived gradient needs no logsumexp, so the forward pass then computes none."""
    return NotImplemented if dropout else _gradients(dy, q, k, v, causal, attn_mask, scale)


def _causal(q: Any, k: Any) -> Any:
    """PyTorch aligns the first query with the first key."""
    return counting(length=k.shape[-2]) <= counting(length=q.shape[-2])[:, None]


def _scale(q: Any, scale: Any) -> Any:
    return converted(1 / np.sqrt(q.shape[-1]) if scale is None else scale, q.dtype)


def _attended(q: Any, k: Any, v: Any, causal: bool, mask: Any, scale: Any) -> Any:
    if causal and not q.shape[-2] == k.shape[-2]:  # noqa: SIM201  Only == is allowed on dynamic extents.
        mask, causal = _causal(q, k) if mask is None else np.where(_causal(q, k), mask, -np.inf), False
    return primitives.attention(q, k, v, mask, _scale(q, scale), causal=causal)


def _logsumexp(q: Any, k: Any, causal: bool, mask: Any, scale: Any) -> Any:
    keys = k if k.shape[1] == q.shape[1] else np.repeat(k, q.shape[1] // k.shape[1], 1)
    scores = q @ keys.mT * _scale(q, scale)
    scores = scores if mask is None else scores + wide(mask)
    scores = np.where(_causal(q, k), scores, -np.inf) if causal else scores
    largest = scores.max(-1)
    return np.where(largest == -np.inf, 0, largest + np.log(np.exp(scores - largest[..., None]).sum(-1)))


@rule(Kind.ALONE, FORWARD, promoted="query key value")
def attention(q: Any, k: Any, v: Any, dropout: float, causal: bool, mask: Any, scale: Any) -> Any:
    if dropout:
        raise Declined("it has dropout")
    return _attended(q, k, v, causal, mask, scale), _logsumexp(q, k, causal, mask, scale)


@rule(Kind.ALONE, torch.ops.lanewise_backend.attention_backward.default, promoted="dy q k v")
def attention_backward(dy: Any, q: Any, k: Any, v: Any, *options: Any) -> Any:
    return lw.vjp(lambda q, k, v: _attended(q, k, v, *options), "q k v")(dy, q, k, v)
