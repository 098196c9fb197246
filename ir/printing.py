"""Writes the dialect's text. `parsing` reads it, and docs/ir.md gives the grammar."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import fields
from typing import Any

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import FileLineColLoc, f64, i1
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.printer import Printer

from lanewise.ir import ops, types
from lanewise.ir.arrays import ArrayType
from lanewise.ir.functions import CASTS, constant_of, extracted_lane, function_of, shuffle_mask, table_of
from lanewise.ir.index import Index, Lane, Var
from lanewise.ir.plan import AxisPlan


def print_op(op: ops.Op, printer: Printer) -> None:
    """The hook of xDSL's printer, which has already written the results and the op's name."""
    writer = Writer(printer.print_debuginfo)
    writer.write(op, located=False)
    printer.print_string("\n".join(writer.lines).partition(op.name)[2])


def quoted(text: str) -> str:
    """An MLIR string, on one line whatever the text holds."""
    pieces = (
        letter
        if letter.isprintable() and letter not in '"\\'
        else "".join(f"\\{byte:02X}" for byte in letter.encode("utf-8", "surrogatepass"))
        for letter in text
    )
    return f'"{"".join(pieces)}"'


def type_text(value_type: Attribute) -> str:
    lanes = types.lanes(value_type)
    return f"vector<{lanes}x{types.element(value_type)}>" if lanes else str(value_type)


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, frozenset):
        return quoted(",".join(sorted(value)))
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_literal, value))}]"
    return str(value).lower()


def _settings(settings: dict[str, Any]) -> str:
    pairs = ", ".join(f"{key} = {_literal(value)}" for key, value in settings.items())
    return f" {{{pairs}}}" if pairs else ""


def _number(number: int | float, scalar: Attribute) -> str:
    if not types.is_float(scalar):
        return _literal(bool(number)) if scalar == i1 else str(number)
    if math.isnan(number):
        return "-nan" if math.copysign(1, number) < 0 else "nan"
    text = repr(number)
    if scalar != f64 and np.float32(float(short := str(np.float32(number)))) == number:
        text = short
    return text if "." in text else text.replace("e", ".0e")


class Writer:
    """Collects lines. A name is reused once its body ends; one that is still in use gets `.1`, `.2` and so on."""

    def __init__(self, locations: bool = False) -> None:
        self.lines: list[str] = []
        self._locations = locations
        self._indent = ""
        self._names: dict[SSAValue, str] = {}
        self._taken: dict[str, None] = {}
        self._numbered = 0
        self._types: dict[Attribute, str] = {}

    def write(self, op: Operation, located: bool = True) -> None:
        hint = op.settings["name"] if isinstance(op, ops.SizeOp | ops.ScalarOp | ops.ArrayOp) else None
        results = ", ".join(self._define(result, hint) for result in op.results)
        outer_names = len(self._taken)
        self.lines.append(f"{self._indent}{results}{' = ' * bool(results)}{op.name}{self._rest(op)}")
        if op.regions:
            self.lines[-1] += " {"
            self._indent += "  "
            for inner in op.regions[0].block.ops:
                self.write(inner)
            self._indent = self._indent[2:]
            self.lines.append(self._indent + "}")
            while len(self._taken) > outer_names:
                self._taken.popitem()
        if self._locations and located:
            at = op.location
            known = isinstance(at, FileLineColLoc) and f"{quoted(at.filename.data)}:{at.line.data}:{at.column.data}"
            self.lines[-1] += f" loc({known or 'unknown'})"

    def _define(self, value: SSAValue, hint: str | None = None) -> str:
        if hint is None:
            name = str(self._numbered)
            self._numbered += 1
        else:
            name = stem = re.sub(r"^(?=\d|$)", "_", re.sub(r"\W", "_", hint[:64], flags=re.ASCII))
            copies = 0
            while name in self._taken:
                copies += 1
                name = f"{stem}.{copies}"
            self._taken[name] = None
        self._names[value] = f"%{name}"
        return f"%{name}"

    def _variable(self, variable: Var) -> str:
        """A new variable, followed by its true name where the two differ."""
        name = self._define(variable.value, variable.name)
        return name if name[1:].partition(".")[0] == variable.name else f"{name} {quoted(variable.name)}"

    def _value(self, value: SSAValue, hint: str | None = None) -> str:
        return self._names.get(value) or self._define(value, hint)

    def _values(self, values: Iterable[SSAValue]) -> str:
        return ", ".join(map(self._value, values))

    def _type(self, value: SSAValue) -> str:
        if value.type not in self._types:
            self._types[value.type] = type_text(value.type)
        return self._types[value.type]

    def _result_types(self, op: Operation) -> str:
        return f" : {', '.join(map(self._type, op.results))}" if op.results else ""

    def _index(self, index: Index) -> str:
        text = index.format(lambda v: "lane" if isinstance(v, Lane) else self._value(v.value, v.name))
        # In MLIR, `//` starts a comment and `%` a name.
        return text.replace(" // ", " floordiv ").replace(" % ", " mod ")

    def _indices(self, indices: Iterable[Index]) -> str:
        return f"[{', '.join(map(self._index, indices))}]"

    def _guard(self, guard: Index) -> str:
        below = Index({atom: -factor for atom, factor in guard.terms.items() if factor < 0}, 0)
        if not below.terms:
            return f"{self._index(guard)} >= 0"
        limit = Index({atom: factor for atom, factor in guard.terms.items() if factor > 0}, guard.constant + 1)
        return f"{self._index(below)} < {self._index(limit)}"

    def _rest(self, op: Operation) -> str:
        """What follows the op's name, up to its body."""
        if not isinstance(op, ops.Op):
            return self._upstream(op)
        settings = op.settings
        match op:
            case ops.ApplyOp():
                return f" {settings['function']} {self._values(op.operands)}{self._result_types(op)}"
            case ops.AccessOp():
                written = "" if op.results else f" {self._value(op.value)},"
                guards = f" if {', '.join(map(self._guard, op.guards))}" if op.guards else ""
                place = self._value(op.buffer, op.array.name) + self._indices(op.position)
                return f"{written} {place}{' streaming' * ('streaming' in settings)}{guards} : {self._type(op.value)}"
            case ops.PrefetchOp():
                return f" {self._value(op.operands[0])}{self._indices(op.groups[0])}"
            case ops.IndexOp():
                return f" {self._index(op.groups[0][0])}{self._result_types(op)}"
            case ops.TestOp():
                return f" {', '.join(map(self._guard, op.groups[0]))}{self._result_types(op)}"
            case ops.YieldOp():
                return f" {self._values(op.operands)}"
            case ops.RequireOp():
                return f" {self._value(op.operands[0])}, {quoted(settings['message'])}"
            case ops.BandOp():
                combiner = f" {settings['combiner']}" if isinstance(op, ops.ReduceOp) else ""
                axes = ",".join(self._axis(*axis) for axis in zip(op.variables, op.extents, op.plans))
                return f"{combiner}{axes}{self._result_types(op)}"
            case ops.ForOp():
                start, stop = map(self._index, op.groups[0])
                text = f" {self._variable(op.variables[0])} = {start} to {stop}{' unroll' * settings['unroll']}"
                pairs = [f"{self._define(new)} = {self._value(old)}" for new, old in zip(op.body.args[1:], op.inputs)]
                return f"{text} carry({', '.join(pairs)}){self._result_types(op)}" if pairs else text
            case ops.TileOp():
                combiner = f" {settings['combiner']}" if settings["combiner"] else ""
                axis = f"{self._variable(op.variables[0])} < {settings['size']}"
                return f"{combiner} {axis}{' vector' * settings['vector']}{self._result_types(op)}"
            case ops.ParallelOp():
                total, work = map(self._index, op.groups[0])
                return f" {', '.join(map(self._variable, op.variables))} in {total} work {work}"
            case ops.SizeOp():
                return f" {quoted(settings['name'])}{' signed' * settings['signed']}"
            case ops.ScalarOp():
                return f" {quoted(settings['name'])} {settings['dtype']}"
            case ops.ArrayOp():
                return self._array(op)
            case ops.KernelOp():
                return self._kernel(op)
        return self._generic(op)

    def _axis(self, variable: Var, extent: Index, plan: AxisPlan) -> str:
        values = {field: getattr(plan, field.name) for field in fields(plan)[1:]}
        chosen = {field.name: value for field, value in values.items() if value != field.default}
        return f" {self._variable(variable)} < {self._index(extent)}{_settings(chosen)}"

    def _array(self, op: ops.ArrayOp) -> str:
        array, layout = op.array, op.array.type
        text = f" {quoted(array.name)} {layout.dtype}{self._indices(layout.shape)}"
        if layout != ArrayType.dense(layout.dtype, layout.shape):
            text += f" strides {self._indices(layout.strides)}"
        for block in layout.blocks:
            text += _settings(vars(block)).replace(" {", " block {")
        text += " written" * (array.written and isinstance(op, ops.ArgumentOp)) + " constant" * array.constant
        return text if array.bound is None else f"{text} bound {array.bound}"

    def _kernel(self, op: ops.KernelOp) -> str:
        settings = op.settings
        text = f" {quoted(settings['name'])} version {settings['version']}"
        if settings["stage"] == "traced":
            return text
        text += f" stage {quoted(settings['stage'])}"
        if op.target is None:
            return text
        return f"{text} target{_settings({field.name: getattr(op.target, field.name) for field in fields(op.target)})}"

    def _generic(self, op: ops.Op) -> str:
        text = f" ({self._values(op.inputs)})" if op.inputs else ""
        text += "".join(f" {self._indices(group)}" for group in op.groups) + _settings(op.settings)
        if op.regions and op.body.args:
            names = {variable.value: variable.name for variable in op.variables}
            arguments = (f"{self._define(value, names.get(value))} : {self._type(value)}" for value in op.body.args)
            text += f" binds({', '.join(arguments)})"
        return text + self._result_types(op)

    def _upstream(self, op: Operation) -> str:
        result, operands = op.results[0], self._values(op.operands)
        if isinstance(op, arith.ConstantOp):
            scalar, number = types.element(result.type), constant_of(result)
            if number is not None:
                return f" {_number(number, scalar)}{self._result_types(op) * (scalar != i1)}"
            numbers = ", ".join(_number(number, scalar) for number in table_of(result) or ())
            return f" dense<[{numbers}]>{self._result_types(op)}"
        source = self._type(op.operands[0])
        if isinstance(op, vector.ShuffleOp):
            return f" {operands} {_literal(shuffle_mask(op))} : {source}, {source}"
        if isinstance(op, vector.ExtractOp):
            return f" {operands}[{extracted_lane(op)}] : {self._type(result)} from {source}"
        name, _, predicate = str(function_of(op)).partition(".")
        if predicate:
            return f" {predicate}, {operands} : {source}"
        if name in CASTS or name == "broadcast":
            return f" {operands} : {source} to {self._type(result)}"
        return f" {operands} : {self._type(result)}"
