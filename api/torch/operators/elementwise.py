"""Arithmetic, comparisons, logic and math functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from torch._inductor import inductor_prims

import lanewise as lw
from lanewise.dsl.functions.building import require
from lanewise.dsl.tracing.traced import Traced
from lanewise.ir.errors import DivisionByZero
from lanewise.torch.operators.table import Declined, Kind, aten, is_float, is_number, prims, rule

_FUNCTIONAL = ("default", "Tensor", "Scalar", "Scalar_Tensor", "Tensor_Scalar")
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "abs": np.abs, "neg": np.negative, "mul": np.multiply, "div": np.divide, "reciprocal": np.reciprocal,
    "true_divide": np.divide,
    "maximum": np.maximum, "minimum": np.minimum, "fmax": np.fmax, "fmin": np.fmin, "copysign": np.copysign,
    "sqrt": np.sqrt, "rsqrt": lw.rsqrt, "hypot": np.hypot, "erf": lw.erf, "sigmoid": lw.sigmoid,
    "exp": np.exp, "exp2": np.exp2, "expm1": np.expm1,
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p,
    "sin": np.sin, "cos": np.cos, "tan": np.tan, "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh, "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "atan2": np.arctan2, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc,
    "bitwise_and": np.bitwise_and, "bitwise_or": np.bitwise_or, "bitwise_xor": np.bitwise_xor, "bitwise_not": np.invert,
    "bitwise_left_shift": np.left_shift, "bitwise_right_shift": np.right_shift,
    "__lshift__": np.left_shift, "__rshift__": np.right_shift,
    "logical_and": np.logical_and, "logical_or": np.logical_or, "logical_xor": np.logical_xor,
    "logical_not": np.logical_not,
}  # fmt: skip
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "isnan": np.isnan, "isinf": np.isinf, "signbit": np.signbit,
}  # fmt: skip


def _add_rule(name: str, function: Callable[..., Any], compares: bool) -> None:
    packet = getattr(aten, name)
    overloads = [getattr(packet, each) for each in _FUNCTIONAL if each in packet.overloads()]
    on_tensors = [each for each in overloads if str(each._schema.returns[0].type) == "Tensor"]
    rule(Kind.POINTWISE, *on_tensors, promoted=True, compares=compares)(lambda *operands: function(*operands))


for _name, _function in (_ARITHMETIC | _COMPARISONS).items():
    _add_rule(_name, _function, _name in _COMPARISONS)


@rule(Kind.POINTWISE, aten.add.Tensor, aten.add.Scalar, promoted=True)
def add(a: Any, b: Any, alpha: Any) -> Any:
    return a + (b if is_number(alpha, 1) else alpha * b)


@rule(Kind.POINTWISE, aten.sub.Tensor, aten.sub.Scalar, promoted=True)
def subtract(a: Any, b: Any, alpha: Any) -> Any:
    return a - (b if is_number(alpha, 1) else alpha * b)


rule(Kind.POINTWISE, inductor_prims.fma, promoted=True)(lw.fma)


def _divisor(b: Any) -> Any:
    """NumPy gives 0 where PyTorch raises."""
    if is_float(b.dtype):
        return b
    if is_number(b, 0):
        raise Declined("an integer is divided by zero")
    if isinstance(b, Traced):
        require(np.all(b != 0), "an integer is divided by zero", DivisionByZero)
    return b


@rule(Kind.POINTWISE, aten.div.Tensor_mode, aten.div.Scalar_mode, promoted=True)
def divide(a: Any, b: Any, rounding: str | None, *, dtype: np.dtype) -> Any:
    if rounding is None:
        return a / b
    if rounding == "floor":
        return a // _divisor(b)
    if not is_float(dtype):
        return (a - np.fmod(a, _divisor(b))) // b
    # PyTorch rounds a narrow quotient before it truncates, unless the divisor is one number.
    return np.trunc(a / b if all(extent == 1 for extent in b.shape) else (a / b).astype(dtype))


@rule(Kind.POINTWISE, aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor, promoted=True)
def remainder(a: Any, b: Any) -> Any:
    return a % _divisor(b)


@rule(Kind.POINTWISE, aten.fmod.Tensor, aten.fmod.Scalar, promoted=True)
def fmod(a: Any, b: Any) -> Any:
    return np.fmod(a, _divisor(b))


@rule(Kind.POINTWISE, aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar, promoted=True)
def power(a: Any, b: Any) -> Any:
    if is_float(a.dtype):
        return lw.rsqrt(a) if is_number(b, -0.5) else a**b
    if a.dtype.kind != "i":
        return a**b
    # A negative power truncates to 0, unless the base is 1 or -1.
    return np.where((b < 0) & (a != 1) & (a != -1), 0, a ** np.where(b < 0, b & 1, b))


@rule(Kind.POINTWISE, aten.sign.default, promoted=True)
def sign(x: Any) -> Any:
    """NaN gives 0."""
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@rule(Kind.POINTWISE, aten.round.default, promoted=True)
def round_to_even(x: Any) -> Any:
    return np.rint(x) if is_float(x.dtype) else x


@rule(Kind.POINTWISE, aten.clamp.default, aten.clamp.Tensor, aten.hardtanh.default, promoted=True)
def clamp(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


@rule(Kind.POINTWISE, aten.where.self, promoted="self other")
def where(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)


@rule(Kind.POINTWISE, aten.clone.default, aten.lift_fresh_copy.default)
def clone(x: Any) -> Any:
    return x


@rule(Kind.POINTWISE, aten._to_copy.default, prims.convert_element_type.default)
def convert(x: Any, *, dtype: np.dtype) -> Any:
    """PyTorch takes a float to a short integer by way of a long one, so it wraps."""
    return x.astype(np.int64) if is_float(x.dtype) and dtype.kind in "iu" and dtype.itemsize < 4 else x


@rule(Kind.POINTWISE, aten.copy.default, unread="self")
def copy(_: None, source: Any, *, dtype: np.dtype, shape: Any) -> Any:
    return np.broadcast_to(convert(source, dtype=dtype), shape)
