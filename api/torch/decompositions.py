"""The operators that are traced as simpler ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._prims_common import (
    compute_elementwise_output_logical_to_physical_perm,
    invert_perm,
    suggest_memory_format,
)
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from lanewise.torch.operators import TABLE, attention
from lanewise.torch.operators.table import aten

_Decomposition = Callable[..., Any]
_ALSO_DECOMPOSED = (
    aten._native_batch_norm_legit,
    aten.addmv,
    aten.native_batch_norm,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
)


@cache
def decompositions() -> dict[Any, _Decomposition]:
    """Random operators stay whole, so that they draw the numbers that they would in eager mode."""
    table = {
        **core_aten_decompositions(),
        **get_decompositions(_ALSO_DECOMPOSED),
        aten.split_with_sizes.default: _split,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        attention.BACKWARD: attention.backward_from_inputs,
    }
    del table[aten.max_unpool2d.default], table[aten.max_unpool3d.default]  # They would lose channels-last strides.
    kept = {
        target: function
        for target, function in table.items()
        if target not in TABLE and torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ())
    }
    for correction, targets in _TRACED_WITH_OTHER_STRIDES.items():
        kept |= {target: partial(correction, target, kept.get(target, _whole)) for target in targets}
    return kept


def _whole(*_: Any, **__: Any) -> Any:
    return NotImplemented


def _split(x: torch.Tensor, lengths: Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [aten.slice(x, dim, start, end) for start, end in ends]


def _encoder_layer(x: torch.Tensor, width: int, heads: int, *rest: Any) -> torch.Tensor:
    """The one operator that `nn.TransformerEncoderLayer` calls for inference. A nonzero of its mask hides a key."""
    qkv, out, (use_gelu, norm_first, eps) = rest[:2], rest[2:4], rest[4:7]
    norms, up, down, (mask, mask_type) = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15], (*rest, None, None)[15:17]
    if mask is not None:
        mask = (mask[:, None, None] if mask_type == 1 else mask) == 0

    def attend(x: torch.Tensor) -> torch.Tensor:
        q, k, v = functional.linear(x, *qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        y = functional.scaled_dot_product_attention(q, k, v, mask)
        return functional.linear(y.transpose(1, 2).flatten(2), *out)

    def feed_forward(x: torch.Tensor) -> torch.Tensor:
        return functional.linear((functional.gelu if use_gelu else torch.relu)(functional.linear(x, *up)), *down)

    for block, affine in zip((attend, feed_forward), norms):
        norm = partial(functional.layer_norm, normalized_shape=[width], weight=affine[0], bias=affine[1], eps=eps)
        x = block(norm(x)) + x if norm_first else norm(block(x) + x)
    return x


def _in_order_of_operands(target: Any, plain: _Decomposition, *args: Any, **kwargs: Any) -> Any:
    """An elementwise result lies in memory as its operands do."""
    tensors = [each for each in args if isinstance(each, torch.Tensor)]
    if all(each.is_contiguous() for each in tensors):
        return plain(*args, **kwargs)
    order = compute_elementwise_output_logical_to_physical_perm(*torch.broadcast_tensors(*tensors))[0]

    def ordered(x: torch.Tensor) -> torch.Tensor:
        return x[(None,) * (len(order) - x.dim())].permute(order).contiguous() if x.dim() else x

    return target(*tree_map_only(torch.Tensor, ordered, args), **kwargs).permute(invert_perm(order)).clone()


def _in_a_memory_format(target: Any, plain: _Decomposition, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """The result is contiguous, or has its channels last if the input does."""
    laid_out = x.contiguous(memory_format=suggest_memory_format(x))
    return (plain if laid_out is x else target)(laid_out, *args, **kwargs)


def _contiguous(_: Any, plain: _Decomposition, *args: Any, **kwargs: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.Tensor.contiguous, plain(*args, **kwargs))


# PyTorch traces these with other strides than eager mode gives them.
_TRACED_WITH_OTHER_STRIDES: dict[Callable[..., Any], tuple[Any, ...]] = {
    _in_order_of_operands: (
        aten.copysign.Tensor,
        aten.div.Tensor_mode,
        aten.floor_divide.default,
        aten.heaviside.default,
        aten.logaddexp.default,
        aten.logaddexp2.default,
        aten.logical_and.default,
        aten.logical_or.default,
        aten.logical_xor.default,
    ),
    _in_a_memory_format: (
        aten._native_batch_norm_legit.no_stats,
        aten._native_batch_norm_legit_functional.default,
        aten._native_batch_norm_legit_no_training.default,
    ),
    _contiguous: (aten.nll_loss2d_forward.default, aten._unsafe_index.Tensor),  # The second is left of a resampling.
}
