"""The xDSL types of values: a scalar element type or a one-dimensional vector of it.

The hot queries compare `type(...)`, since `isinstance` on xDSL's abstract classes is slow where it fails.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from xdsl.dialects.builtin import (
    IndexType,
    IntegerType,
    VectorType,
    bf16,
    f8E4M3FN,
    f8E5M2,
    f16,
    f32,
    f64,
    i1,
    i8,
    i16,
    i32,
    i64,
)
from xdsl.ir import Attribute, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition


@irdl_attr_definition
class ArrayRef(ParametrizedAttribute, TypeAttribute):
    """The type of a declared array. Its declaration gives its elements and layout."""

    name = "lw.array"


ARRAY = ArrayRef()
INDEX = IndexType()
INTEGER = {1: i1, 8: i8, 16: i16, 32: i32, 64: i64}

# Integers have no sign here: the operation says how it reads them. A stored bool is a byte.
STORAGE: dict[str, Attribute] = {
    "bool": i8,
    **{f"{sign}int{width}": INTEGER[width] for sign in ("", "u") for width in (8, 16, 32, 64)},
    "float8_e4m3fn": f8E4M3FN,
    "float8_e5m2": f8E5M2,
    "float16": f16,
    "bfloat16": bf16,
    "float32": f32,
    "float64": f64,
    "int4": i8,
    "uint4": i8,
}
NARROW_FLOATS = (f8E4M3FN, f8E5M2, f16, bf16)
MAX_LANES = 1024


def dtype_of(scalar: Attribute) -> str:
    """A dtype that stores values of this type."""
    return next(dtype for dtype, stored in STORAGE.items() if stored == scalar and dtype != "bool")


def element(value_type: Attribute) -> Any:
    return value_type.element_type if type(value_type) is VectorType else value_type


def lanes(value_type: Attribute) -> int:
    """The length of a vector, and 0 for a scalar."""
    return value_type.shape.data[0].data if type(value_type) is VectorType else 0


def bits(value_type: Attribute) -> int:
    return element(value_type).bitwidth


def itemsize(value_type: Attribute) -> int:
    """The bytes of one element in memory."""
    return bits(value_type) // 8


def is_number(value_type: Attribute) -> bool:
    """Whether a kernel can compute with it: an integer, a float or a vector of them."""
    if isinstance(value_type, VectorType):
        is_plain = len(value_type.shape) == 1 and not value_type.get_num_scalable_dims()
        return is_plain and 1 <= lanes(value_type) <= MAX_LANES and is_number(value_type.element_type)
    return value_type == i1 or value_type in STORAGE.values()


def is_float(value_type: Attribute) -> bool:
    return type(element(value_type)) not in (IntegerType, IndexType, ArrayRef)


@cache
def vector(scalar: Any, length: int) -> Attribute:
    """`length` lanes of `scalar`, or `scalar` itself for a length of 0."""
    return VectorType(scalar, [length]) if length else scalar


def like(value_type: Attribute, scalar: Attribute) -> Attribute:
    """As many lanes as `value_type` has, of `scalar`."""
    return vector(scalar, lanes(value_type))


def wrapped(number: int, bits: int) -> int:
    """`number` as a signed integer of that width."""
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half
