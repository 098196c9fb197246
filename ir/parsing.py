"""Reads the ops that `printing` writes. What they mean is left to `verify`."""

from __future__ import annotations

import difflib
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from dataclasses import MISSING, fields
from typing import Any, TypeVar

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr, UnknownLoc
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.parser import Parser

from lanewise.ir import arrays, ops, types
from lanewise.ir.dialect import OPERATIONS
from lanewise.ir.index import Index
from lanewise.ir.parsing_tokens import Malformed
from lanewise.ir.parsing_upstream import UPSTREAM_NAMES, ValueReader
from lanewise.ir.plan import AxisPlan
from lanewise.ir.target import Target

AnyOp = TypeVar("AnyOp", bound=ops.Op)
MAX_NESTING = 128
MAX_RANK = 64
_FIELD_TYPES = {"int": int, "str": str, "bool": bool, "frozenset[str]": str}
_ITEM_TYPES = {"tuple[int, ...]": int, "tuple[str, ...]": str}


def parse_op(kind: type[AnyOp], parser: Parser) -> Any:
    """The hook of xDSL's parser, which has already read the op's name. A kernel is read as a whole."""
    if kind is not ops.KernelOp:
        parser.raise_error(f"{kind.name} belongs inside a lw.kernel")
    reader = Reader(parser.lexer.input.content, parser.lexer.input.name, parser.pos)
    try:
        kernel = reader.kernel()
    except Malformed as error:
        parser.raise_error(error.message, error.position)
    parser._resume_from(reader.position)
    return kernel


class Reader(ValueReader):
    """An op without a `loc(...)` takes its own place in the text as its location."""

    def __init__(self, text: str, name: str, start: int = 0) -> None:
        super().__init__(text, start)
        self.positions: dict[Operation, int] = {}
        self._name = StringAttr(name)
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", text))]
        self._nesting = 0
        self._result_name = ""
        self._bound: list[tuple[str, int]] = []

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, position)
        return line, position - self._line_starts[line - 1] + 1

    def whole(self) -> ops.KernelOp:
        """The one kernel of the text, which a `builtin.module` may enclose."""
        enclosed = self.accept("builtin.module") or self.accept("module")
        if enclosed:
            self.expect("{")
        start = self.position
        self.expect("lw.kernel")
        kernel = self.kernel()
        self._locate(kernel, start)
        if enclosed:
            self.expect("}")
        if self.token:
            self.expected("the end of the text")
        return kernel

    def kernel(self) -> ops.KernelOp:
        name = self.string()
        self.expect("version")
        at, version = self.position, self.integer()
        if not 1 <= version <= ops.FORMAT_VERSION:
            advice = "; upgrade lanewise to read it" * (version > ops.FORMAT_VERSION)
            self.fail(f"this IR has format version {version}, and the latest known is {ops.FORMAT_VERSION}{advice}", at)
        stage = self.string() if self.accept("stage") else "traced"
        target = self._record(Target) if self.accept("target") else None
        kernel = ops.KernelOp.make(body=Block(), name=name, version=ops.FORMAT_VERSION, stage=stage, target=target)
        self._body(kernel, ())
        return kernel

    def _body(self, op: ops.Op, names: Sequence[tuple[str, int]]) -> None:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            self.fail(f"bodies nest more than {MAX_NESTING} deep")
        self.expect("{")
        outer = len(self.values)
        self._bind(op, names, op.body.args)
        while not self.accept("}"):
            op.body.add_op(self._operation())
        while len(self.values) > outer:
            self.values.popitem()
        self._nesting -= 1

    def _bind(self, op: Operation, names: Sequence[tuple[str, int]], values: Sequence[SSAValue]) -> None:
        for (name, at), value in zip(names, values):
            if name in self.values:
                self.fail(f"{name} is already defined", at)
            self.values[name] = value
        if isinstance(op, ops.Op):
            self.variables.update((variable.value, variable) for variable in op.variables)

    def _operation(self) -> Operation:
        start = self.position
        results = self.separated(self.new_name) if self.token.startswith("%") else []
        if results:
            self.expect("=")
        at, name = self.position, self.word("an operation or '}'")
        self._result_name, self._bound, self.lanes = results[0][0] if results else "", [], 0
        if name in UPSTREAM_NAMES:
            op = self.upstream(name)
        elif name in OPERATIONS and name != "lw.kernel":
            op = self._own(OPERATIONS[name])
        else:
            near = difflib.get_close_matches(name[:40], [*OPERATIONS, *UPSTREAM_NAMES], 1)
            advice = f"; did you mean {near[0]}?" if near and near[0] != name else ""
            self.fail(f"{name[:40]} is not an operation that a kernel can hold{advice}", at)
        if len(results) != len(op.results):
            self.fail(f"{name} gives {len(op.results)} result(s), but {len(results)} are named", start)
        if isinstance(op, ops.Op) and op.regions:
            self._body(op, self._bound)
        self._bind(op, results, op.results)
        self._locate(op, start)
        return op

    def _locate(self, op: Operation, start: int) -> None:
        self.positions[op] = start
        if not self.accept("loc"):
            op.location = FileLineColLoc(self._name, *map(IntAttr, self.line_and_column(start)))
            return
        self.expect("(")
        if self.accept("unknown"):
            op.location = UnknownLoc()
        else:
            path, line, column = StringAttr(self.string()), self._coordinate(), self._coordinate()
            op.location = FileLineColLoc(path, line, column)
        self.expect(")")

    def _coordinate(self) -> IntAttr:
        self.expect(":")
        at, number = self.position, self.integer()
        if not 0 <= number < 2**31:
            self.fail(f"{number} is not a line or a column", at)
        return IntAttr(number)

    def _own(self, kind: type[ops.Op]) -> ops.Op:
        if issubclass(kind, ops.AccessOp):
            return self._access(kind)
        if issubclass(kind, ops.ArrayOp):
            return self._array(kind)
        if issubclass(kind, ops.BandOp):
            return self._band(kind)
        form: Callable[[], ops.Op] | None = getattr(self, f"_read_{kind.name.partition('.')[2]}", None)
        return form() if form else self._generic(kind)

    def _true_name(self, written: str) -> str:
        return self.string() if self.token.startswith('"') else written[1:].partition(".")[0]

    def _new_variable(self) -> str:
        self._bound.append(self.new_name())
        return self._true_name(self._bound[-1][0])

    def _choice(self, what: str, choices: Collection[str]) -> str:
        if self.token not in choices:
            self.expected(f"{what} ({', '.join(choices)})")
        return self.take()

    def _types(self) -> list[Attribute]:
        return self.separated(self.type) if self.accept(":") else []

    def _indices(self) -> list[Index]:
        return self.enclosed("[]", self.index)

    def _look_for_lanes(self) -> None:
        ahead = self.ahead()
        while ahead.token not in (":", "=", "}", ""):
            ahead.take()
        self.lanes = types.lanes(ahead.type()) if ahead.accept(":") else 0

    def _record(self, kind: Any, **known: Any) -> Any:
        """A dataclass, from the settings that come next."""
        at, given = self.position, self.settings()
        wanted = {field.name: field for field in fields(kind) if field.name not in known}
        for key, value in given.items():
            if key not in wanted:
                self.fail(f"{key[:40]} is not one of the settings {', '.join(wanted)}", at)
            declared = str(wanted[key].type)
            if declared in _ITEM_TYPES:
                fits = isinstance(value, tuple) and all(type(item) is _ITEM_TYPES[declared] for item in value)
            else:
                fits = type(value) is _FIELD_TYPES[declared]
            if not fits:
                self.fail(f"the setting {key} has the type {declared}", at)
            known[key] = frozenset(filter(None, value.split(","))) if declared.startswith("frozenset") else value
        if missing := [key for key, field in wanted.items() if key not in given and field.default is MISSING]:
            self.fail(f"expected settings in braces, with {', '.join(missing)}", at)
        return kind(**known)

    def _access(self, kind: type[ops.Op]) -> ops.Op:
        self._look_for_lanes()
        written = [self.value()] if kind in (ops.WriteOp, ops.StoreOp) else []
        if written:
            self.expect(",")
        array, position = self.value(), self._indices()
        settings = {"streaming": True} if kind is ops.StoreOp and self.accept("streaming") else {}
        guards = self.separated(self.guard) if self.accept("if") else []
        self.expect(":")
        value_type = self.type_of(written)
        return kind.make([array, *written], (position, guards), () if written else (value_type,), None, **settings)

    def _array(self, kind: type[ops.Op]) -> ops.Op:
        name, dtype = self._true_name(self._result_name), self._choice("a dtype", arrays.ITEMSIZE)
        at, shape = self.position, self._indices()
        if (
            len(shape) > MAX_RANK
            or math.prod(len(extent.terms) + 1 for extent in shape if extent.variable is None) > 4096
        ):
            self.fail(f"a shape has at most {MAX_RANK} axes, and few sums among them", at)
        strides = self._indices() if self.accept("strides") else None
        blocks = []
        while self.accept("block"):
            if strides is None:
                self.fail("a blocked array needs its strides", at)
            blocks.append(self._record(arrays.Block))
        return kind.make(
            groups=(shape, arrays.ArrayType.dense(dtype, shape).strides if strides is None else strides),
            types=(types.ARRAY,),
            name=name,
            dtype=dtype,
            blocks=tuple(blocks),
            written=self.accept("written") or kind is not ops.ArgumentOp,
            constant=self.accept("constant"),
            bound=self.integer() if self.accept("bound") else None,
        )

    def _band(self, kind: type[ops.Op]) -> ops.Op:
        def axis() -> tuple[Index, AxisPlan]:
            name = self._new_variable()
            self.expect("<")
            return self.index(), self._record(AxisPlan, name=name)

        settings = {"combiner": self.word("a combiner such as addf")} if kind is ops.ReduceOp else {}
        axes = self.separated(axis) if self.token.startswith("%") else []
        body = Block(arg_types=[types.INDEX] * len(axes))
        extents, plans = [extent for extent, _ in axes], tuple(plan for _, plan in axes)
        return kind.make((), (extents,), self._types(), body, plans=plans, **settings)

    def _read_size(self) -> ops.Op:
        name = self._true_name(self._result_name)
        return ops.SizeOp.make(types=(types.INDEX,), name=name, signed=self.accept("signed"))

    def _read_scalar(self) -> ops.Op:
        name, dtype = self._true_name(self._result_name), self._choice("a dtype", arrays.ITEMSIZE)
        return ops.ScalarOp.make(types=(types.STORAGE[dtype],), name=name, dtype=dtype)

    def _read_require(self) -> ops.Op:
        condition = self.value()
        self.expect(",")
        return ops.RequireOp.make((condition,), message=self.string())

    def _read_yield(self) -> ops.Op:
        return ops.YieldOp.make(self.separated(self.value))

    def _read_prefetch(self) -> ops.Op:
        return ops.PrefetchOp.make((self.value(),), (self._indices(),))

    def _read_index(self) -> ops.Op:
        self._look_for_lanes()
        return ops.IndexOp.make((), ((self.index(),),), self._types())

    def _read_test(self) -> ops.Op:
        self._look_for_lanes()
        return ops.TestOp.make((), (self.separated(self.guard),), self._types())

    def _read_apply(self) -> ops.Op:
        function, operands = self.word("the name of a function"), self.separated(self.value)
        return ops.ApplyOp.make(operands, (), self._types(), function=function)

    def _read_for(self) -> ops.Op:
        def carried() -> SSAValue:
            self._bound.append(self.new_name())
            self.expect("=")
            return self.value()

        name = self._new_variable()
        self.expect("=")
        start = self.index()
        self.expect("to")
        stop, unroll = self.index(), self.accept("unroll")
        inputs = self.enclosed("()", carried) if self.accept("carry") else []
        body = Block(arg_types=[types.INDEX, *(value.type for value in inputs)])
        return ops.ForOp.make(inputs, ((start, stop),), self._types(), body, name=name, unroll=unroll)

    def _read_tile(self) -> ops.Op:
        combiner = None if self.token.startswith("%") else self.word("a combiner or a variable")
        name = self._new_variable()
        self.expect("<")
        settings = {"name": name, "size": self.integer(), "vector": self.accept("vector"), "combiner": combiner}
        return ops.TileOp.make((), (), self._types(), Block(arg_types=[types.INDEX]), **settings)

    def _read_parallel(self) -> ops.Op:
        self._new_variable()
        self.expect(",")
        self._new_variable()
        self.expect("in")
        total = self.index()
        self.expect("work")
        return ops.ParallelOp.make((), ((total, self.index()),), (), Block(arg_types=[types.INDEX] * 2))

    def _generic(self, kind: type[ops.Op]) -> ops.Op:
        def argument() -> Attribute:
            self._bound.append(self.new_name())
            self.expect(":")
            return self.type()

        at = self.position
        inputs = self.enclosed("()", self.value) if self.token == "(" else []
        groups = []
        while self.token == "[":
            groups.append(self._indices())
        settings = self.settings()
        arguments = self.enclosed("()", argument) if self.accept("binds") else []
        result_types = self._types()
        body = Block(arg_types=arguments) if self.token == "{" else None
        try:
            op = kind.make(inputs, groups, result_types, body, **settings)
            self.variables.update((variable.value, variable) for variable in op.variables)
        except (LookupError, TypeError, ValueError):
            self.fail(f"these are not the operands and settings of {kind.name}", at)
        return op
