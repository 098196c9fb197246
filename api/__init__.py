"""Write a deep-learning primitive in a few lines of NumPy and run it as tuned vector code."""

from importlib import import_module as _import_module
from typing import Any as _Any

from lanewise import schedule
from lanewise.arrays import blocked, constant, spec
from lanewise.compiled import Compiled, from_ir
from lanewise.dsl.folds.folding import fold
from lanewise.dsl.folds.top_k import top_k
from lanewise.dsl.gradients.steering import stop_gradient
from lanewise.dsl.language import array, axis, erf, fma, require, rsqrt, sigmoid
from lanewise.dsl.loops.ranges import range
from lanewise.gradients import grad, value_and_grad, vjp
from lanewise.ir.errors import Error
from lanewise.kernels import Kernel, kernel
from lanewise.runtime.arrays.blocked import Blocked
from lanewise.runtime.arrays.values import Constant, Spec
from lanewise.runtime.cache.counters import cache_info

__version__ = "0.1.0"
__all__ = [
    "Blocked",
    "Compiled",
    "Constant",
    "Error",
    "Kernel",
    "Spec",
    "array",
    "axis",
    "blocked",
    "cache_info",
    "constant",
    "erf",
    "fma",
    "fold",
    "from_ir",
    "grad",
    "kernel",
    "range",
    "require",
    "rsqrt",
    "schedule",
    "sigmoid",
    "spec",
    "stop_gradient",
    "top_k",
    "value_and_grad",
    "vjp",
]


def __getattr__(name: str) -> _Any:
    if name in ("dialect", "primitives", "torch"):
        return _import_module(f"lanewise.{name}")
    raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
