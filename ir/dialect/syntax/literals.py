"""The pieces of text that ops and attributes share: strings, records and index expressions."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import MISSING, fields
from typing import Any, NoReturn, TypeVar

from xdsl.parser import AttrParser
from xdsl.utils.mlir_lexer import MLIRTokenKind, StringLiteral

from lanewise.ir.index import BUILD, Compound, Index, Var

Item = TypeVar("Item")

MAX_TERMS = 256
MAX_DEPTH = 32
_PRODUCTS = {"*": "*", "floordiv": "//", "mod": "%"}


def peek(parser: AttrParser) -> str:
    return parser._current_token.text


def take(parser: AttrParser) -> str:
    return parser._consume_token().text


def accept(parser: AttrParser, token: str) -> bool:
    return parser.parse_optional_characters(token) is not None


def expected(parser: AttrParser, what: str) -> NoReturn:
    token = peek(parser)
    parser.raise_error(f"expected {what}, found {repr(token[:40]) if token.strip() else 'the end of the text'}")


def expect(parser: AttrParser, token: str) -> None:
    if not accept(parser, token):
        expected(parser, repr(token))


def separated(parser: AttrParser, item: Callable[[AttrParser], Item]) -> list[Item]:
    return parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: item(parser))


def bracketed(parser: AttrParser, item: Callable[[AttrParser], Item]) -> tuple[Item, ...]:
    return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: item(parser)))


def parse_word(parser: AttrParser, what: str, choices: Collection[str] | None = None) -> str:
    if parser._current_token.kind is not MLIRTokenKind.BARE_IDENT or (choices and peek(parser) not in choices):
        expected(parser, f"{what} ({', '.join(choices)})" if choices else what)
    return take(parser)


def parse_integer(parser: AttrParser) -> int:
    sign = -1 if accept(parser, "-") else 1
    if parser._current_token.kind is not MLIRTokenKind.INTEGER_LIT or len(peek(parser)) > 20:
        expected(parser, "an integer of at most 64 bits")
    digits = take(parser)
    return sign * int(digits, 16 if "x" in digits else 10)


def quoted(text: str) -> str:
    """An MLIR string, on one line whatever the text holds."""
    pieces = (
        letter
        if letter.isprintable() and letter not in '"\\'
        else "".join(f"\\{byte:02X}" for byte in letter.encode("utf-8", "surrogatepass"))
        for letter in text
    )
    return f'"{"".join(pieces)}"'


def at_string(parser: AttrParser) -> bool:
    return peek(parser).startswith('"')


def parse_string(parser: AttrParser) -> str:
    if not at_string(parser):
        expected(parser, "a string")
    span = parser._consume_token().span
    try:
        return StringLiteral.from_span(span).bytes_contents.decode("utf-8", "surrogatepass")
    except UnicodeError:
        parser.raise_error("a string holds UTF-8", span)


def literal_text(value: Any) -> str:
    if isinstance(value, str | frozenset):
        return quoted(value if isinstance(value, str) else ",".join(sorted(value)))
    return f"[{', '.join(map(literal_text, value))}]" if isinstance(value, tuple) else str(value).lower()


def record_text(record: Any, *, terse: bool = False) -> str:
    """A dataclass as `{key = value, ...}`. If `terse`, only the fields that differ from their defaults."""
    shown = (
        field
        for field in fields(record)
        if not terse or (field.default is not MISSING and getattr(record, field.name) != field.default)
    )
    return f"{{{', '.join(f'{field.name} = {literal_text(getattr(record, field.name))}' for field in shown)}}}"


def at_record(parser: AttrParser) -> bool:
    """A brace may also open a body, whose ops never start with a word and `=`."""
    start = parser.pos
    found = accept(parser, "{") and parser.parse_optional_identifier() is not None and peek(parser) == "="
    parser._resume_from(start)
    return found


_FIELD_PARSERS: dict[str, Callable[[AttrParser], Any]] = {
    "int": parse_integer,
    "str": parse_string,
    "bool": lambda parser: parse_word(parser, "a flag", ("true", "false")) == "true",
    "frozenset[str]": lambda parser: frozenset(filter(None, parse_string(parser).split(","))),
    "tuple[int, ...]": lambda parser: bracketed(parser, parse_integer),
    "tuple[str, ...]": lambda parser: bracketed(parser, parse_string),
}


def parse_record(parser: AttrParser, kind: Callable[..., Item], **known: Any) -> Item:
    """The dataclass `kind`, from `known` and the `{key = value, ...}` that comes next, if one does."""
    wanted = {field.name: field for field in fields(kind) if field.name not in known}  # type: ignore[arg-type]

    def pair() -> None:
        key = peek(parser)
        if key not in wanted or key in known:
            problem = "is given twice" if key in wanted else f"is not one of the settings {', '.join(wanted)}"
            parser.raise_error(f"{key[:40]} {problem}")
        take(parser)
        expect(parser, "=")
        known[key] = _FIELD_PARSERS[str(wanted[key].type)](parser)

    if at_record(parser):
        parser.parse_comma_separated_list(parser.Delimiter.BRACES, pair)
    if missing := [key for key, field in wanted.items() if key not in known and field.default is MISSING]:
        parser.raise_error(f"expected settings in braces, with {', '.join(missing)}")
    return kind(**known)


def index_text(index: Index, name_of: Callable[[Var], str]) -> str:
    # In MLIR, `//` starts a comment and `%` a name.
    return index.format(name_of).replace(" // ", " floordiv ").replace(" % ", " mod ")


class IndexParser:
    """Reads an index expression. `variable` reads any leaf that is not a number."""

    def __init__(self, parser: AttrParser, variable: Callable[[Any], Var]) -> None:
        self._parser, self._variable = parser, variable
        self._brackets = 0

    def sum(self) -> Index:
        parser = self._parser
        start, total = parser.pos, self._product()
        while peek(parser) in ("+", "-"):
            total = self._checked(total + self._product() if take(parser) == "+" else total - self._product(), start)
        return total

    def _product(self) -> Index:
        parser = self._parser
        start, value = parser.pos, self._factor()
        while peek(parser) in _PRODUCTS:
            kind, at = _PRODUCTS[take(parser)], parser.pos
            other = self._factor()
            if kind != "*" and other.hi < 1:
                parser.raise_error("a divisor must be positive", at)
            if len(value.terms) * len(other.terms) > MAX_TERMS:
                parser.raise_error(f"the expression has more than {MAX_TERMS} terms", start)
            value = self._checked(BUILD[kind](value, other), start)
        return value

    def _factor(self) -> Index:
        parser = self._parser
        start, sign = parser.pos, -1 if accept(parser, "-") else 1
        if peek(parser)[:1].isdigit():
            return self._checked(Index.of(parse_integer(parser) * sign), start)
        if peek(parser) not in ("min", "max", "("):
            return self._variable(parser).index * sign
        kind = "" if peek(parser) == "(" else take(parser)
        self._brackets += 1
        if self._brackets > 2 * MAX_DEPTH:
            parser.raise_error(f"brackets nest more than {2 * MAX_DEPTH} deep")
        parts = parser.parse_comma_separated_list(parser.Delimiter.PAREN, self.sum)
        self._brackets -= 1
        if len(parts) != 1 + bool(kind):
            parser.raise_error(f"{kind} takes two expressions" if kind else "expected one expression here", start)
        return (self._checked(BUILD[kind](*parts), start) if kind else parts[0]) * sign

    def _checked(self, value: Index, start: int) -> Index:
        if any(abs(number) >= 2**63 for number in (value.constant, *value.terms.values())):
            self._parser.raise_error("the expression does not fit in 64 bits", start)
        if len(value.terms) > MAX_TERMS or _depth(value) > MAX_DEPTH:
            self._parser.raise_error(f"the expression has more than {MAX_TERMS} terms or {MAX_DEPTH} levels", start)
        return value


def _depth(value: Index) -> int:
    inner = (max(_depth(atom.left), _depth(atom.right)) for atom in value.terms if isinstance(atom, Compound))
    return max(inner, default=-1) + 1
