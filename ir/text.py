"""A module as text, and back: xDSL's printer with readable names, and its parser with limits and one-line errors."""

from __future__ import annotations

import io
import re

from xdsl.dialects import arith
from xdsl.dialects.builtin import FileLineColLoc, ModuleOp, VectorType
from xdsl.ir import Operation, SSAValue, TypeAttribute
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.syntax.constants import constant_text
from lanewise.ir.dialect.syntax.literals import quoted
from lanewise.ir.dialect.syntax.operations import Reading, emit
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.verify.rules import InvalidOp, verify


class KernelPrinter(Printer):
    """Names a value after its label. A name is reused once its body ends; one still in use gets `.1`, `.2` and so on.

    `spans` has the lines that each op takes.
    """

    def __init__(self, locations: bool = False) -> None:
        self._text = io.StringIO()
        super().__init__(self._text)
        self.spans: dict[Operation, range] = {}
        self._locations = locations
        self._names: dict[SSAValue, str] = {}
        self._taken: dict[str, None] = {}
        self._numbered = 0

    def text_of(self, op: Operation) -> str:
        self.print_op(op)
        return self._text.getvalue() + "\n"

    def print_op(self, op: Operation) -> None:
        first_line = self._current_line
        if isinstance(op, ops.SizeOp | ops.ScalarOp | ops.ArrayOp):
            self._name(op.result, op.label)
        elif isinstance(op, ops.ClampOp | ops.MisalignmentOp):
            self._name(op.result, op.variables[0].name)
        outer_names = len(self._taken)
        for variable in op.variables if isinstance(op, ops.RegionOp) else ():
            self._name(variable.value, variable.name)
        if isinstance(op, arith.ConstantOp):
            emit(self, op.result, f" = {op.name} {constant_text(op)}")
        else:
            super().print_op(op)
        while len(self._taken) > outer_names:
            self._taken.popitem()
        if self._locations:
            at = op.location
            known = isinstance(at, FileLineColLoc) and f"{quoted(at.filename.data)}:{at.line.data}:{at.column.data}"
            self.print_string(f" loc({known or 'unknown'})")
        self.spans[op] = range(first_line, self._current_line + 1)

    def print_ssa_value(self, value: SSAValue) -> str:
        if value not in self._names:
            self._names[value] = str(self._numbered)
            self._numbered += 1
        self.print_string(f"%{self._names[value]}")
        return self._names[value]

    def _name(self, value: SSAValue, label: str) -> None:
        name = stem = re.sub(r"^(?=\d|$)", "_", re.sub(r"\W", "_", label[:64], flags=re.ASCII))
        copies = 0
        while name in self._taken:
            copies += 1
            name = f"{stem}.{copies}"
        self._taken[name], self._names[value] = None, name


class _Lexer(MLIRLexer):
    # In the stable format, `%i-1` is a difference and `1e5` a number.
    _suffix_id = re.compile(r"[\w.$]+", re.ASCII)
    _fractional_suffix_regex = re.compile(r"\.[0-9]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+")
    # xDSL's own pattern takes exponential time on a string that does not end.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')


class _Parser(Parser):
    def start(self, text: str, name: str) -> None:
        self._resume_from(ParserState(_Lexer(Input(text, name))))

    def parse_operation(self) -> Operation:
        position, op = self.pos, super().parse_operation()
        Reading.of(self).positions[op] = position
        return op

    def parse_optional_type(self) -> TypeAttribute | None:
        """A type is checked before a constant of it is allocated."""
        position, found = self.pos, super().parse_optional_type()
        if isinstance(found, VectorType) and not types.is_number(found):
            self.raise_error(f"a vector has from 1 to {types.MAX_LANES} lanes of a type such as f32 or i8", position)
        return found


def to_text(module: ModuleOp, locations: bool = False) -> str:
    """With `locations`, each op ends in the source line that it came from."""
    return KernelPrinter(locations).text_of(ops.kernel_of(module))


def verified_text(module: ModuleOp) -> str:
    """The text of a module that a user's own pass may have left invalid."""
    verify(module)
    return to_text(module)


def from_text(text: str, name: str = "<ir>") -> ModuleOp:
    """The verified module. `name` stands for the text in errors and in the locations of its ops."""
    if not isinstance(text, str):
        raise InvalidType(f"IR is given as a str, not a {type(text).__name__}")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    parser = _Parser(ops.context(), "")
    try:
        parser.start(text, name)
        module = parser.parse_module()
        verify(module)
    except ParseError as error:
        message, position = error.msg, error.span.start
    except InvalidOp as error:
        message, position = error.reason, Reading.of(parser).positions.get(error.op, 0)
    except RecursionError:
        message, position = "the text nests too deeply", parser.pos
    except (DiagnosticException, ArithmeticError, AssertionError, NotImplementedError, ValueError) as error:
        # Upstream ops and attributes check their own arguments as they are built.
        message, position = str(error) or "this is not a valid operation", parser.pos
    else:
        return module
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    raise InvalidValue(f"{name}:{line}:{column}: {' '.join(message.split())[:500]}")
