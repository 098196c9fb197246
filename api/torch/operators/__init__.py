"""The table from ATen operators to the language. Each file adds the rules of one topic."""

from lanewise.torch.operators import (  # noqa: F401
    activations,
    attention,
    convolution,
    creation,
    elementwise,
    indexing,
    norms,
    pooling,
    products,
    reductions,
    views,
)
from lanewise.torch.operators.table import TABLE, Kind, Operator

__all__ = ["TABLE", "Kind", "Operator"]
