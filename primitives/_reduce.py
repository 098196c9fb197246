"""oneDNN's nine reductions."""

from collections.abc import Callable

import numpy as np

import lanewise as lw
from lanewise.ir.errors import InvalidValue
from lanewise.primitives._checks import check_array, check_number
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array

FOLDS: dict[str, Callable[..., Array]] = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "mul": np.prod}
NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")


@lw.kernel
def reduce(
    x: Array,
    *,
    op: str = "sum",
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    p: float = 2,
    eps: float = 0,
) -> Array:
    """Reduce over any set of axes.

    `op` is sum, mean, max, min or mul, as in NumPy, or a norm of S = Σ|x|ᵖ:

        norm_lp_max          max(S, eps)^(1/p)        norm_lp_sum          (S + eps)^(1/p)
        norm_lp_power_p_max  max(S, eps)              norm_lp_power_p_sum  S + eps
    """
    check_array("x", x)
    if op not in (*FOLDS, *NORMS):
        raise InvalidValue(f"op must be one of {', '.join((*FOLDS, *NORMS))}, not {op!r}")
    if op in FOLDS:
        return FOLDS[op](x, axis=axis, keepdims=keepdims)

    p, eps = check_number("p", p), check_number("eps", eps)
    lw.require(0 < p < np.inf, f"p must be positive and finite, not {p}")
    if x.dtype.kind in "biu":
        x = x.astype(np.float64)
    v = widened(x)
    total = (np.square(v) if p == 2 else np.abs(v) ** p).sum(axis=axis, keepdims=keepdims)
    total = np.maximum(total, eps) if op.endswith("max") else total + eps
    return narrowed_like(x, total if "power_p" in op else total ** (1 / p))
