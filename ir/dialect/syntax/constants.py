"""The text of `arith.constant`. Unlike upstream's, it has the fewest digits that keep the bits, and `inf` and `nan`."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, f64, i1
from xdsl.ir import Attribute
from xdsl.parser import Parser

from lanewise.ir.dialect import types
from lanewise.ir.dialect.syntax.literals import accept, bracketed, expect, expected, peek, take

_NUMBER = re.compile(r"true|false|inf|nan|0x[0-9A-Fa-f]{1,16}|[0-9]{1,400}(\.[0-9]*)?([eE][-+]?[0-9]+)?")


def constant_text(op: arith.ConstantOp) -> str:
    """What follows the op's name."""
    value: Any = op.value
    scalar = types.element(op.result.type)
    if isinstance(value, DenseIntOrFPElementsAttr):
        return f"dense<[{', '.join(_number_text(number, scalar) for number in value.get_values())}]> : {op.result.type}"
    return _number_text(value.value.data, scalar) + f" : {scalar}" * (scalar != i1)


def _number_text(number: int | float, scalar: Attribute) -> str:
    if not types.is_float(scalar):
        return str(bool(number)).lower() if scalar == i1 else str(types.wrapped(int(number), types.bits(scalar)))
    if math.isnan(number):
        return "-nan" if math.copysign(1, number) < 0 else "nan"
    text = repr(number)
    if scalar != f64 and np.float32(float(short := str(np.float32(number)))) == number:
        text = short
    return text if "." in text else text.replace("e", ".0e")


def parse_constant(parser: Parser) -> arith.ConstantOp:
    start, is_dense = parser.pos, accept(parser, "dense")
    if is_dense:
        expect(parser, "<")
    is_listed = is_dense and peek(parser) == "["
    written = bracketed(parser, _parse_number_text) if is_listed else (_parse_number_text(parser),)
    if is_dense:
        expect(parser, ">")
    value_type: Any = i1
    if peek(parser) == ":" or written not in (("true",), ("false",)):
        expect(parser, ":")
        value_type = parser.parse_type()
    scalar, lanes = types.element(value_type), types.lanes(value_type)
    if not types.is_number(value_type):
        parser.raise_error("a constant is an integer or a float; write a constant index inside its expression", start)
    if is_dense != bool(lanes) or (is_listed and len(written) != lanes):
        parser.raise_error("a vector constant is dense<[...]> with a number for each lane, and a scalar is one", start)
    numbers: list[Any] = [_number(text, scalar) for text in written]
    if None in numbers:
        parser.raise_error(f"{written[numbers.index(None)][:40]} is not a value of the type {scalar}", start)
    if is_dense:
        return arith.ConstantOp(DenseIntOrFPElementsAttr.from_list(value_type, numbers * (1 if is_listed else lanes)))
    return arith.ConstantOp((FloatAttr if types.is_float(scalar) else IntegerAttr)(numbers[0], scalar))


def _parse_number_text(parser: Any) -> str:
    sign = "-" * accept(parser, "-")
    if not _NUMBER.fullmatch(peek(parser)):
        expected(parser, "a number")
    return sign + take(parser)


def _number(text: str, scalar: Any) -> int | float | None:
    bits = scalar.bitwidth
    try:
        if types.is_float(scalar):
            if text.startswith("0x"):
                return scalar.unpack(int(text, 16).to_bytes(bits // 8, "little"), 1)[0]
            return FloatAttr(float(text), scalar).value.data
        number = int(text == "true") if bits == 1 and text.isalpha() else int(text, 16 if "x" in text else 10)
    except (OverflowError, ValueError):
        return None
    return types.wrapped(number, bits) if -(1 << bits - 1) <= number < 1 << bits else None
