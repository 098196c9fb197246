"""Matrix products."""

from __future__ import annotations

from typing import Any

from lanewise import primitives
from lanewise.torch.operators.table import Kind, aten, is_float, is_number, rule, wide


@rule(Kind.ANCHOR, aten.mm.default, aten.bmm.default, aten.matmul.default, aten._int_mm.default, packs=True)
def matmul(a: Any, b: Any) -> Any:
    return a @ b


@rule(Kind.ANCHOR, aten.addmm.default, aten.baddbmm.default, promoted="beta alpha", packs=True)
def add_product(bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    """With a `beta` of 0, even a NaN in the bias is ignored."""
    product = wide(a @ b) if is_number(alpha, 1) else wide(a @ b) * alpha
    if is_number(beta, 0):
        return product
    return product + (bias if is_number(beta, 1) else wide(bias) * beta)


@rule(Kind.ANCHOR, aten.linear.default, packs=True)
def linear(x: Any, weight: Any, bias: Any) -> Any:
    return primitives.linear(x, weight, bias) if is_float(x.dtype) else x @ weight.T + bias
