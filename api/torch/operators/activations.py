"""The activations that are not decomposed."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import primitives
from lanewise.torch.operators.table import Kind, aten, rule

rule(Kind.POINTWISE, aten.relu.default, promoted=True)(primitives.relu)
rule(Kind.POINTWISE, aten.silu.default, promoted=True)(primitives.silu)


@rule(Kind.POINTWISE, aten.gelu.default, promoted=True)
def gelu(x: Any, approximate: str) -> Any:
    return primitives.gelu_tanh(x) if approximate == "tanh" else primitives.gelu(x)


@rule(Kind.POINTWISE, aten.leaky_relu.default, promoted=True)
def leaky_relu(x: Any, slope: Any) -> Any:
    return np.where(x > 0, x, x * slope)


@rule(Kind.POINTWISE, aten.elu.default, promoted=True)
def elu(x: Any, alpha: Any, scale: Any, input_scale: Any) -> Any:
    return np.where(x > 0, x * scale, np.expm1(x * input_scale) * (alpha * scale))
