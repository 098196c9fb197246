"""Every pure function with the types that it takes and gives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import IntegerType, f16, f32, f64, i1, i16, i32, i64
from xdsl.ir import Attribute

from lanewise.ir.dialect import types
from lanewise.ir.dialect.math_functions import APPROXIMATE
from lanewise.ir.instructions import DOTS, INSTRUCTIONS, WIDE


class FunctionType(NamedTuple):
    """`accepts` takes the element types of the operands, then that of the result."""

    arity: int
    accepts: Callable[..., bool]
    description: str


def _real(scalar: Attribute) -> bool:
    return scalar in (f32, f64)


def _floating(scalar: Attribute) -> bool:
    return _real(scalar) or scalar in types.NARROW_FLOATS


def _integer(scalar: Attribute) -> bool:
    return isinstance(scalar, IntegerType) and scalar in types.INTEGER.values()


def _number(scalar: Attribute) -> bool:
    return _floating(scalar) or _integer(scalar)


def _whole(scalar: Attribute) -> bool:
    return _integer(scalar) and scalar != i1


def _uniform(arity: int, kind: Callable[[Attribute], bool], what: str) -> FunctionType:
    return FunctionType(
        arity, lambda *all_: kind(all_[0]) and len(set(all_)) == 1, f"takes and gives {what} of one type"
    )


def _comparison(kind: Callable[[Attribute], bool], what: str) -> FunctionType:
    return FunctionType(2, lambda a, b, to: kind(a) and a == b and to == i1, f"takes {what} of one type and gives i1")


def _cast(accepts: Callable[[Any, Any], bool], description: str) -> FunctionType:
    return FunctionType(1, accepts, description)


def _exactly(*scalars: Attribute) -> FunctionType:
    taken = ", ".join(map(str, scalars[:-1]))
    return FunctionType(len(scalars) - 1, lambda *all_: all_ == scalars, f"takes {taken} and gives {scalars[-1]}")


def _dot(total: Attribute, word: Attribute) -> FunctionType:
    return _exactly(total, word, word, total)


def _widens(narrow: Any, wide: Any) -> bool:
    return (narrow in types.NARROW_FLOATS and _real(wide)) or (narrow, wide) == (f32, f64)


_LANE_TYPES: dict[str, Attribute] = {"float": f32, "half": f16}
_FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
_INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge"
_GROUPS = {
    "negf absf sqrt floor ceil trunc roundeven": _uniform(1, _real, "f32 or f64"),
    **{name: _uniform(function.arity, _real, "f32 or f64") for name, function in APPROXIMATE.items()},
    "exp.nonpositive": _uniform(1, _real, "f32 or f64"),
    "addf addf.contract subf mulf divf maximumf minimumf copysign floordivf modf remf": _uniform(
        2, _real, "f32 or f64"
    ),
    "fma": _uniform(3, _real, "f32 or f64"),
    "absi": _uniform(1, _whole, "integers"),
    "addi subi muli andi ori xori maxsi minsi maxui minui": _uniform(2, _integer, "integers"),
    "divsi divui remsi remui shli shrsi shrui": _uniform(2, _whole, "integers"),
    "floordiv.s floordiv.u mod.s mod.u shl.any shr.s shr.u ipow.s ipow.u gcd.u": _uniform(2, _whole, "integers"),
    " ".join(f"cmpf.{name}" for name in _FLOAT_PREDICATES.split()): _comparison(_real, "f32 or f64"),
    " ".join(f"cmpi.{name}" for name in _INTEGER_PREDICATES.split()): _comparison(_integer, "integers"),
    "select": FunctionType(
        3, lambda test, a, b, to: test == i1 and a == b == to and _number(to), "takes i1 and two values like its result"
    ),
    "extsi extui": _cast(lambda a, to: _integer(a) and _integer(to) and a.bitwidth < to.bitwidth, "widens an integer"),
    "trunci": _cast(lambda a, to: _integer(a) and _integer(to) and a.bitwidth > to.bitwidth, "narrows an integer"),
    "extf": _cast(_widens, "widens a float to f32 or f64"),
    "truncf": _cast(lambda a, to: _widens(to, a), "narrows f32 or f64"),
    "sitofp uitofp": _cast(lambda a, to: _integer(a) and _real(to), "turns an integer into f32 or f64"),
    "fptosi fptoui fptosi.sat fptoui.sat": _cast(
        lambda a, to: _real(a) and _whole(to), "turns f32 or f64 into an integer"
    ),
    "bitcast": _cast(lambda a, to: _number(a) and _number(to), "keeps the number of bits"),
    "broadcast": _cast(lambda a, to: _number(a) and a == to, "turns a scalar into a vector of it"),
    **{name: _dot(f32 if "bf16" in name else i32, i64 if name.endswith(WIDE) else i32) for name in DOTS},
    "dot.u8s8.halves addi.halves": _exactly(i32, i32, i32),
    "halves.s halves.u": _exactly(i16, i32),
    **{
        name: _exactly(*(_LANE_TYPES.get(element, i32) for element in row.elements.split()))
        for name, row in INSTRUCTIONS.items()
    },
}
FUNCTIONS: dict[str, FunctionType] = {name: entry for names, entry in _GROUPS.items() for name in names.split()}

# The combiners of a reduction, each with its identity for a width in bits.
IDENTITIES: dict[str, Callable[[int], int | float]] = {
    "addf": lambda bits: 0.0,
    "mulf": lambda bits: 1.0,
    "maximumf": lambda bits: -math.inf,
    "minimumf": lambda bits: math.inf,
    "addi": lambda bits: 0,
    "addi.halves": lambda bits: 0,
    "muli": lambda bits: 1,
    "maxsi": lambda bits: -(1 << bits - 1),
    "minsi": lambda bits: (1 << bits - 1) - 1,
    "maxui": lambda bits: 0,
    "minui": lambda bits: -1,
    "andi": lambda bits: -1,
    "ori": lambda bits: 0,
    "xori": lambda bits: 0,
}

# Arith leaves these undefined for some operands: a zero divisor, a long shift, a float out of range.
PARTIAL = frozenset(("divsi", "divui", "remsi", "remui", "shli", "shrsi", "shrui", "fptosi", "fptoui"))


def type_error(function: str, operand_types: Sequence[Attribute], result_type: Attribute) -> str | None:
    """Why a function cannot have these types, or None if it can."""
    entry = FUNCTIONS.get(function)
    if entry is None:
        return f"there is no function {function!r}"
    if len(operand_types) != entry.arity:
        return f"{function} takes {entry.arity} operand{'s' * (entry.arity > 1)}, not {len(operand_types)}"
    lanes = types.lanes(result_type)
    fits = entry.accepts(*map(types.element, (*operand_types, result_type)))
    if function == "bitcast":
        fits = fits and _total_bits(operand_types[0]) == _total_bits(result_type)
    elif function == "broadcast":
        fits = fits and lanes > 0 and not types.lanes(operand_types[0])
    elif any(types.lanes(operand) != lanes for operand in operand_types):
        return f"the operands and the result of {function} must have the same number of lanes"
    if not fits:
        return f"{function} {entry.description}, not ({', '.join(map(str, operand_types))}) -> {result_type}"
    if function in INSTRUCTIONS and lanes not in INSTRUCTIONS[function].forms:
        return f"{function} takes vectors of {' or '.join(map(str, INSTRUCTIONS[function].forms))} lanes"
    return None


def _total_bits(value_type: Attribute) -> int:
    return types.bits(value_type) * (types.lanes(value_type) or 1)
