"""One vocabulary for pure functions, whichever op spells them.

A function has the name of its upstream op less the dialect: `addf`, `exp`, `extui`, `select`,
`broadcast`. A comparison adds its predicate, as in `cmpf.olt`. xDSL's comparisons, casts and `select`
take no vectors, so on vectors those are spelled `lw.apply`, as are the functions that upstream lacks.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from xdsl.dialects import arith, math, vector
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue

from lanewise.ir.dialect import types
from lanewise.ir.dialect.definitions.values import ApplyOp
from lanewise.ir.dialect.shortcuts import create

CASTS = ("extsi", "extui", "trunci", "extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast")
_PREDICATES = {"cmpi": arith.CMPI_COMPARISON_OPERATIONS, "cmpf": arith.CMPF_COMPARISON_OPERATIONS}
_SCALAR_ONLY = {*CASTS, *_PREDICATES, "select"}
_OPERATIONS: list[type[Operation]] = [*arith.Arith.operations, *math.Math.operations, vector.BroadcastOp]
_UPSTREAM: dict[str, Any] = {op.name.partition(".")[2]: op for op in _OPERATIONS}
del _UPSTREAM["constant"]
_NAMES = {op: name for name, op in _UPSTREAM.items()}
_DEFAULT_FLAGS: dict[str, Attribute] = {
    "fastmath": arith.FastMathFlagsAttr("none"),
    "overflowFlags": arith.IntegerOverflowAttr("none"),
}


def function_of(op: Operation | Any) -> str | None:
    """The function that an op computes, or None for any other op or for a block."""
    if isinstance(op, ApplyOp):
        return op.function
    name = _NAMES.get(type(op))
    if name in _PREDICATES:
        predicate: Any = op.properties["predicate"]
        return f"{name}.{_PREDICATES[name][predicate.value.data]}"
    return name


def operands_if(value: SSAValue, *functions: str) -> tuple[SSAValue, ...]:
    """The operands that `value` was computed from by one of `functions`, and otherwise nothing."""
    owner: Any = value.owner
    return tuple(owner.operands) if function_of(owner) in functions else ()


def constant_of(value: SSAValue) -> int | float | None:
    """The value of a scalar constant or of every lane of a broadcast one. Integers are signed, `i1` too."""
    owner = value.owner
    if type(owner) is vector.BroadcastOp:
        return constant_of(owner.operands[0])
    if type(owner) is arith.ConstantOp:
        attribute = owner.properties["value"]
        if type(attribute) is FloatAttr:
            return attribute.value.data
        if type(attribute) is IntegerAttr:
            return types.wrapped(attribute.value.data, types.bits(value.type))
    return None


def table_of(value: SSAValue) -> tuple[int | float, ...] | None:
    """The lanes of a constant vector whose lanes differ."""
    attribute = value.owner.properties["value"] if isinstance(value.owner, arith.ConstantOp) else None
    return tuple(attribute.get_values()) if isinstance(attribute, DenseIntOrFPElementsAttr) else None


def shuffle_mask(op: vector.ShuffleOp) -> tuple[int, ...]:
    return tuple(op.mask.get_values())


def extracted_lane(op: vector.ExtractOp) -> int:
    return op.static_position.get_values()[0]


def make_function(function: str, operands: Sequence[SSAValue], result_type: Attribute) -> Operation:
    spelling = _spelling(function, bool(types.lanes(result_type) or types.lanes(operands[0].type)))
    if spelling is None:
        return ApplyOp(function, operands, result_type)
    op, properties = spelling
    return create(op, operands, result_type, **properties)


@cache
def _spelling(function: str, on_vectors: bool) -> tuple[Any, dict[str, Attribute]] | None:
    name, _, predicate = function.partition(".")
    if name not in _UPSTREAM or (on_vectors and name in _SCALAR_ONLY) or (predicate and name not in _PREDICATES):
        return None
    op = _UPSTREAM[name]
    known = op.get_irdl_definition().properties
    properties: dict[str, Attribute] = {key: flags for key, flags in _DEFAULT_FLAGS.items() if key in known}
    if predicate:
        properties["predicate"] = IntegerAttr(_PREDICATES[name].index(predicate), i64)
    return op, properties
