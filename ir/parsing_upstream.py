"""Reads values, and the `arith`, `math` and `vector` ops that a kernel can hold, in MLIR's syntax."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from xdsl.dialects import arith, math, vector
from xdsl.dialects.builtin import DenseArrayBase, DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue

from lanewise.ir import types
from lanewise.ir.functions import CASTS, make_function, wrapped
from lanewise.ir.index import Var
from lanewise.ir.parsing_tokens import Expressions
from lanewise.ir.printing import type_text

UPSTREAM_NAMES = frozenset(op.name for dialect in (arith.Arith, math.Math) for op in dialect.operations) | {
    vector.BroadcastOp.name,
    vector.ShuffleOp.name,
    vector.ExtractOp.name,
}
_PREDICATES = {"cmpi": arith.CMPI_COMPARISON_OPERATIONS, "cmpf": arith.CMPF_COMPARISON_OPERATIONS}
_NUMBER = re.compile(r"true|false|inf|nan|0x[0-9A-Fa-f]{1,16}|[0-9]{1,400}(\.[0-9]*)?([eE][-+]?[0-9]+)?")


class ValueReader(Expressions):
    def __init__(self, text: str, start: int) -> None:
        super().__init__(text, start)
        self.values: dict[str, SSAValue] = {}
        self.variables: dict[SSAValue, Var] = {}

    def new_name(self) -> tuple[str, int]:
        if not self.token.startswith("%") or self.token == "%":
            self.expected("a name such as %x")
        at = self.position
        return self.take(), at

    def value(self) -> SSAValue:
        name, at = self.new_name()
        if name not in self.values:
            self.fail(f"{name[:40]} is not defined here", at)
        return self.values[name]

    def variable(self) -> Var:
        name, at, value = self.token, self.position, self.value()
        if value not in self.variables:
            self.fail(f"an index is made of sizes and loop variables, and {name[:40]} is neither", at)
        return self.variables[value]

    def type_of(self, values: Sequence[SSAValue]) -> Attribute:
        """The type that comes next, which each of the values must have."""
        at, stated = self.position, self.type()
        for value in values:
            if value.type != stated:
                self.fail(f"an operand has the type {type_text(value.type)}, not {type_text(stated)}", at)
        return stated

    def upstream(self, name: str) -> Operation:
        function = name.partition(".")[2]
        if function == "constant":
            return self._constant()
        if function in _PREDICATES:
            if self.token not in _PREDICATES[function]:
                self.expected(f"a predicate ({', '.join(_PREDICATES[function])})")
            function += f".{self.take()}"
            self.expect(",")
        operands = self.separated(self.value)
        if function in ("shuffle", "extract"):
            return self._lane_choice(function, operands)
        self.expect(":")
        result_type = self.type_of(operands[function == "select" :])
        if function in CASTS or function == "broadcast":
            self.expect("to")
            result_type = self.type()
        return make_function(function, operands, types.like(result_type, i1) if "." in function else result_type)

    def _lane_choice(self, function: str, operands: Sequence[SSAValue]) -> Operation:
        at, picks = self.position, self.enclosed("[]", self.integer)
        if not picks or not all(-1 <= pick < 2**31 for pick in picks):
            self.fail("expected lane numbers", at)
        lanes = DenseArrayBase.from_list(i64, picks)
        self.expect(":")
        if function == "extract":
            result_type = self.type()
            self.expect("from")
            self.type_of(operands)
            properties = {"static_position": lanes}
            return vector.ExtractOp.create(operands=operands, result_types=(result_type,), properties=properties)
        self.type_of(operands)
        self.expect(",")
        result_type = types.vector(types.element(self.type_of(operands)), len(picks))
        return vector.ShuffleOp.create(operands=operands, result_types=(result_type,), properties={"mask": lanes})

    def _constant(self) -> Operation:
        start, dense = self.position, self.accept("dense")
        if dense:
            self.expect("<")
            listed = self.token == "["
            written = self.enclosed("[]", self._number_text) if listed else [self._number_text()]
            self.expect(">")
        else:
            listed, written = False, [self._number_text()]
        value_type: Any = i1
        if self.token == ":" or written not in (["true"], ["false"]):
            self.expect(":")
            value_type = self.type()
        scalar, lanes = types.element(value_type), types.lanes(value_type)
        if scalar == types.INDEX:
            self.fail("write a constant index inside its expression", start)
        if dense != bool(lanes) or (listed and len(written) != lanes):
            self.fail(
                "a vector constant is dense<[...]> with a number for each lane, and a scalar is one number", start
            )
        numbers: list[Any] = [self._number(text, scalar, start) for text in written]
        if dense:
            return arith.ConstantOp(DenseIntOrFPElementsAttr.from_list(value_type, numbers * (1 if listed else lanes)))
        attribute = FloatAttr(numbers[0], scalar) if types.is_float(scalar) else IntegerAttr(numbers[0], scalar)
        return arith.ConstantOp.create(result_types=(scalar,), properties={"value": attribute})

    def _number_text(self) -> str:
        sign = "-" * self.accept("-")
        if not _NUMBER.fullmatch(self.token):
            self.expected("a number")
        return sign + self.take()

    def _number(self, text: str, scalar: Any, start: int) -> int | float:
        bits = scalar.bitwidth
        try:
            if types.is_float(scalar):
                if text.startswith("0x"):
                    return scalar.unpack(int(text, 16).to_bytes(bits // 8, "little"), 1)[0]
                return FloatAttr(float(text), scalar).value.data
            number = int(text == "true") if bits == 1 and text.isalpha() else int(text, 16 if "x" in text else 10)
            if -(1 << bits - 1) <= number < 1 << bits:
                return wrapped(number, bits)
        except (OverflowError, ValueError):
            pass
        self.fail(f"{text[:40]} is not a value of the type {scalar}", start)
