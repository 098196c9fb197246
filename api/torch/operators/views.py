"""Views of values that a kernel computes. A view of memory costs no code: the kernel gets it as its argument."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.torch.operators.table import Kind, at, aten, rule

RESHAPES = (aten.view.default, aten.unsqueeze.default, aten.squeeze.dims)


@rule(Kind.VIEW, aten.alias.default, aten.detach.default)
def alias(x: Any) -> Any:
    return x


@rule(Kind.VIEW, *RESHAPES, unread="size dim")
def reshape(x: Any, _: None, *, shape: Any) -> Any:
    return x.reshape(shape)


@rule(Kind.VIEW, aten.expand.default, unread="size")
def expand(x: Any, *_: Any, shape: Any) -> Any:
    return np.broadcast_to(x, shape)


@rule(Kind.VIEW, aten.permute.default)
def permute(x: Any, dims: list[int]) -> Any:
    return np.transpose(x, dims)


@rule(Kind.VIEW, aten.slice.Tensor)
def sliced(x: Any, dim: int, start: int | None, end: int | None, step: int) -> Any:
    return x[at(dim, x.ndim, span(start, end, step))]


def span(start: Any, end: Any, step: Any) -> slice:
    """PyTorch writes an open end as the largest integer."""
    return slice(start, None if type(end) is int and end >= 2**62 else end, step)


@rule(Kind.VIEW, aten.select.int)
def select(x: Any, dim: int, index: int) -> Any:
    return x[at(dim, x.ndim, index)]


@rule(Kind.VIEW, aten.diagonal.default)
def diagonal(x: Any, offset: int, first: int, second: int) -> Any:
    return np.diagonal(x, offset, first, second)


@rule(Kind.VIEW, aten.unfold.default)
def unfold(x: Any, dim: int, size: int, step: int) -> Any:
    if not x.ndim:
        return x[None][:size]
    return sliding_window_view(x, size, dim)[at(dim, x.ndim, slice(None, None, step))]
