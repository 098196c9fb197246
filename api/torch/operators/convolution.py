"""Convolutions, whole."""

from __future__ import annotations

from typing import Any

import lanewise as lw
from lanewise import primitives
from lanewise.torch.operators.table import Declined, Kind, aten, is_float, rule


@rule(Kind.ANCHOR, aten.convolution.default, packs=True)
def convolution(
    x: Any,
    w: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
    **choices: Any,
) -> Any:
    if not is_float(x.dtype):
        raise Declined("it convolves integers")
    rank = x.ndim - 2
    sizes = {"stride": stride, "padding": padding, "dilation": dilation} | (
        {"output_padding": extra} if transposed else {}
    )
    options = {name: tuple(values * (rank // len(values))) for name, values in sizes.items()}
    if not transposed:
        return getattr(primitives, f"conv{rank}d")(x, w, bias, **options, groups=groups, **choices)
    if rank == 3:
        raise Declined("it is a transposed convolution in three dimensions")
    if rank == 2:
        return primitives.conv_transpose2d(x, w, bias, **options, groups=groups)
    flat = {name: (int(name in ("stride", "dilation")), *values) for name, values in options.items()}
    return primitives.conv_transpose2d(x[:, :, None], w[:, :, None], bias, **flat, groups=groups)[:, :, 0]


@rule(Kind.ALONE, aten.convolution_backward.default, unread="bias_sizes")
def convolution_backward(dy: Any, x: Any, w: Any, _: None, *options: Any) -> Any:
    """The last option says which gradients are wanted. The others cost nothing, as nothing reads them."""

    def forward(x: Any, w: Any) -> Any:
        return convolution(x, w, None, *options[:-1])

    return *lw.vjp(lw.kernel(forward), "x w")(dy, x, w), dy.sum((0, *range(2, dy.ndim)))
