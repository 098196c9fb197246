"""Turns a program into the dialect, one operation at a time."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, takewhile
from typing import Any

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr, UnknownLoc, i1, i8
from xdsl.ir import Attribute, SSAValue

from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.program import Program, array_of
from lanewise.dsl.graph.source import Line
from lanewise.dsl.graph.statements import Operation, Scope, Statement
from lanewise.dsl.graph.steps import Assertion, Define, Enter, Leave
from lanewise.dsl.graph.variables import StepVar
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import types
from lanewise.ir.index import ZERO, Index, Var
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array, Scalar, Size


def lower(program: Program) -> ModuleOp:
    return _Lowering(program).builder.module(program.name)


@lru_cache(maxsize=256)
def _location(line: Line | None) -> Any:
    return UnknownLoc() if line is None else FileLineColLoc(StringAttr(line[0]), IntAttr(line[1]), IntAttr(0))


def _type(dtype: str) -> Attribute:
    return i1 if dtype == "bool" else types.STORAGE[dtype]


def _loop_body(following: Sequence[Statement]) -> Sequence[Statement]:
    depths = accumulate(isinstance(each.step, Enter) - isinstance(each.step, Leave) for each in following)
    return following[: operator.indexOf(depths, -1) + 1]


class _Lowering:
    def __init__(self, program: Program) -> None:
        builder = self.builder = Builder()
        self.variables: dict[Var, Index] = {}
        self.arrays: dict[Buffer, SSAValue] = {}
        self.scalars: dict[str, SSAValue] = {}
        self.values: dict[Operation, SSAValue] = {}
        self.folds: dict[Operation, Values] = {}
        for slot, buffer in zip(program.signature.slots, program.buffers):
            if isinstance(slot, Size):
                self.variables[slot.variable] = builder.size(slot.name, slot.signed)
            elif isinstance(slot, Scalar):
                self.scalars[slot.name] = builder.scalar(slot.name, slot.dtype)
            elif buffer is not None:
                self.arrays[buffer] = builder.declare(self._array(buffer))
        plan = program.plan
        self.registers: dict[Buffer, SSAValue] = {}
        for buffer in plan.scratch:
            if buffer in plan.registers:
                self.registers[buffer] = builder.constant(0, _type(buffer.dtype))
            else:
                self.arrays[buffer] = builder.alloc(self._array(buffer))
        # The conditions on sizes come first, since what follows may divide by one.
        on_sizes = list(takewhile(lambda each: each.condition.kind == "test", plan.requirements))
        for condition, message in on_sizes:
            builder.location = _location(condition.line)
            builder.require(self._value(condition), message)
        self._operations(plan.prologue)
        for condition, message in plan.requirements[len(on_sizes) :]:
            builder.location = _location(condition.line)
            builder.require(self.values[condition], message)
        self._statements(plan.statements)

    def _statements(self, statements: Sequence[Statement]) -> None:
        position = 0
        while position < len(statements):
            statement = statements[position]
            self._statement(statement)
            position += 1
            if isinstance(statement.step, Enter):
                body = _loop_body(statements[position:])
                self._range(statement.step.variable, body)
                position += len(body)

    def _range(self, variable: StepVar, statements: Sequence[Statement]) -> None:
        targets = (store.target.buffer for statement in statements for store in statement.stores)
        carried = list(dict.fromkeys(buffer for buffer in targets if buffer in self.registers))

        def body(index: Index, values: Values) -> Values:
            self.variables[variable] = index
            self.registers.update(zip(carried, values))
            self._statements(statements)
            return [self.registers[buffer] for buffer in carried]

        start, stop = self._indices((variable.first, variable.last + 1))
        initial = [self.registers[buffer] for buffer in carried]
        self.registers.update(zip(carried, self.builder.steps(variable.name, start, stop, body, initial)))

    def _array(self, buffer: Buffer) -> Array:
        return replace(array_of(buffer), type=buffer.type.substitute(self.variables))

    def _indices(self, indices: Sequence[Index]) -> list[Index]:
        return [index.substitute(self.variables) for index in indices]

    def _band(self, scope: Scope) -> tuple[list[AxisPlan], list[Index]]:
        return [AxisPlan(axis.name) for axis in scope.axes], self._indices([axis.extent for axis in scope.axes])

    def _operations(self, scope: Scope, places: Sequence[Index] = ()) -> None:
        self.variables.update(zip(scope.axes, places))
        for operation in scope.operations:
            self.builder.location = _location(operation.line)
            if operation.kind == "fold":
                self.folds[operation] = self._fold(operation)
            else:
                self.values[operation] = self._value(operation)

    def _statement(self, statement: Statement) -> None:
        builder = self.builder

        def body(places: Sequence[Index]) -> None:
            self._operations(statement.body, places)
            for target, operation, line in statement.stores:
                builder.location = _location(line)
                value = self.values[operation]
                if target.buffer in self.registers:
                    self.registers[target.buffer] = value
                    continue
                value = builder.apply("extui", value, to=i8) if value.type == i1 else value
                builder.write(self.arrays[target.buffer], self._indices(target.indices), value)

        if statement.body.axes:
            builder.location = _location(statement.stores[0].line)
            builder.loop(*self._band(statement.body), body)
        else:
            body(())
        if step := statement.step:
            builder.location = _location(step.line)
            values = [self.values[operation] for operation in statement.values]
            if isinstance(step, Assertion):
                builder.check(values[0], step.failure, *values[1:])
            elif isinstance(step, Define):
                bounds = self._indices((step.variable.first, step.variable.last))
                self.variables[step.variable] = builder.clamp(values[0], *bounds)

    def _fold(self, operation: Operation) -> Values:
        builder, (combiner, scope) = self.builder, operation.detail
        count = len(combiner.results)
        outside = [self.values[operand] for operand in operation.operands[count:]]

        def body(places: Sequence[Index]) -> Values:
            self._operations(scope, places)
            return [self.values[operand] for operand in operation.operands[:count]]

        def combine(both: Values) -> Values:
            values = [*both, *outside[count:]]
            for function, dtype, operands in combiner.steps:
                values.append(builder.apply(function, *(values[number] for number in operands), to=_type(dtype)))
            return [values[number] for number in combiner.results]

        return builder.fold(*self._band(scope), body, combine, outside[:count], combiner.commutative)

    def _value(self, operation: Operation) -> SSAValue:
        builder, detail, value_type = self.builder, operation.detail, _type(operation.dtype)
        match operation.kind:
            case "constant":
                return builder.constant(detail, value_type)
            case "index":
                return builder.index(detail.substitute(self.variables), value_type)
            case "test":
                return builder.test(self._indices(detail))
            case "apply":
                return builder.apply(detail, *(self.values[operand] for operand in operation.operands), to=value_type)
            case "reduce":

                def body(places: Sequence[Index]) -> SSAValue:
                    self._operations(detail[1], places)
                    return self.values[operation.operands[0]]

                return builder.reduce(detail[0], *self._band(detail[1]), body)
            case "part":
                return self.folds[operation.operands[0]][detail]
            case "scalar":
                value = self.scalars[detail]
            case _ if detail.buffer in self.registers:
                return self.registers[detail.buffer]
            case _:
                for position, operand in zip(detail.positions, operation.operands):
                    last = position.last.substitute(self.variables)
                    self.variables[position] = builder.clamp(self.values[operand], ZERO, last)
                indices, guards = self._indices(detail.indices), self._indices(detail.guards)
                value = builder.read(self.arrays[detail.buffer], indices, guards)
        return builder.apply("cmpi.ne", value, 0) if value_type == i1 else value
