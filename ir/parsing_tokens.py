"""The small pieces of the dialect's text: tokens, literals, types and index expressions.

xDSL's own parser is several times slower, and sets no limit on what a line can make it allocate.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from xdsl.ir import Attribute

from lanewise.ir import types
from lanewise.ir.index import BUILD, Compound, Index, Var, lane

Item = TypeVar("Item")
MAX_LANES = 1024
MAX_TERMS = 256
MAX_EXPRESSION_DEPTH = 64

_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*+)*+
    ( %[\w.$]++ | [A-Za-z_][\w.$]*+ | 0x[0-9A-Fa-f]++ | \d++(?:\.\d*+)?(?:[eE][-+]?\d++)?
    | "(?:[^"\\\n]|\\.)*+" | [<>]= | . | \Z )""",
    re.VERBOSE | re.ASCII,
)
_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}
_SCALARS = {str(scalar): scalar for scalar in (*types.INTEGER.values(), *types.STORAGE.values(), types.INDEX)}
_WORDS = {"true": True, "false": False, "none": None}
_PRODUCTS = {"*": "*", "floordiv": "//", "mod": "%"}


class Malformed(Exception):
    """What is wrong, and at which character of the text."""

    def __init__(self, message: str, position: int) -> None:
        self.message, self.position = message, position


class Tokens:
    """`token` is the next token, which starts at `position`. It is empty at the end of the text."""

    def __init__(self, text: str, start: int = 0) -> None:
        self.text = text
        self.token, self.position, self._end = "", start, start
        self._depth = 0
        self.take()

    def take(self) -> str:
        taken, match = self.token, _TOKEN.match(self.text, self._end)
        assert match is not None
        self.token, (self.position, self._end) = match[1], match.span(1)
        return taken

    def ahead(self) -> Tokens:
        """A reader of the same text from here on."""
        return Tokens(self.text, self.position)

    def fail(self, message: str, position: int | None = None) -> NoReturn:
        raise Malformed(message, self.position if position is None else position)

    def expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, found {repr(self.token[:40]) if self.token else 'the end of the text'}")

    def accept(self, token: str) -> bool:
        return self.token == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.expected(repr(token))

    def separated(self, item: Callable[[], Item]) -> list[Item]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def enclosed(self, brackets: str, item: Callable[[], Item]) -> list[Item]:
        self.expect(brackets[0])
        self._depth += 1
        if self._depth > MAX_EXPRESSION_DEPTH:
            self.fail(f"brackets nest more than {MAX_EXPRESSION_DEPTH} deep")
        items = [] if self.token == brackets[1] else self.separated(item)
        self._depth -= 1
        self.expect(brackets[1])
        return items

    def word(self, what: str) -> str:
        if not self.token[:1].isidentifier():
            self.expected(what)
        return self.take()

    def integer(self) -> int:
        sign = -1 if self.accept("-") else 1
        if not re.fullmatch(r"[0-9]{1,20}|0x\w{1,16}", self.token):
            self.expected("an integer of at most 64 bits")
        digits = self.take()
        return sign * int(digits, 16 if "x" in digits else 10)

    def string(self) -> str:
        if not self.token.startswith('"') or len(self.token) < 2:
            self.expected("a string that ends on its line")
        try:
            written = self.token[1:-1].encode("utf-8", "surrogatepass")
            raw = re.sub(rb"\\([nt\"\\]|..?)", lambda m: _ESCAPES.get(m[1]) or bytes.fromhex(m[1].decode()), written)
            text = raw.decode("utf-8", "surrogatepass")
        except ValueError:
            self.fail('the escapes of a string are \\n, \\t, \\", \\\\ and UTF-8 bytes such as \\0A')
        self.take()
        return text

    def literal(self) -> Any:
        if self.token == "[":
            return tuple(self.enclosed("[]", self.literal))
        if self.token in _WORDS:
            return _WORDS[self.take()]
        return self.string() if self.token.startswith('"') else self.integer()

    def settings(self) -> dict[str, Any]:
        """The `{key = value, ...}` that comes next, if one does: a brace may also open a body."""
        ahead = self.ahead()
        if not (ahead.take() == "{" and ahead.take()[:1].isidentifier() and ahead.token == "="):
            return {}
        found: dict[str, Any] = {}

        def pair() -> None:
            if self.token in found:
                self.fail(f"{self.token} is given twice")
            key = self.word("the name of a setting")
            self.expect("=")
            found[key] = self.literal()

        self.enclosed("{}", pair)
        return found

    def type(self) -> Attribute:
        if not self.accept("vector"):
            if self.token not in _SCALARS:
                self.expected("a type such as f32, i8 or vector<16xf32>")
            return _SCALARS[self.take()]
        self.expect("<")
        if not 1 <= (lanes := int(self.token) if re.fullmatch(r"[0-9]{1,9}", self.token) else 0) <= MAX_LANES:
            self.expected(f"from 1 to {MAX_LANES} lanes")
        self.take()
        if not self.token.startswith("x") or self.token[1:] not in _SCALARS:
            self.expected("an element type, as in vector<16xf32>")
        scalar = _SCALARS[self.take()[1:]]
        self.expect(">")
        return types.vector(scalar, lanes)


class Expressions(Tokens):
    """Adds index expressions. In them, `lane` ranges over `lanes`, which the op's type sets."""

    lanes = 0

    def variable(self) -> Var:
        raise NotImplementedError

    def guard(self) -> Index:
        left = self.index()
        if self.token not in ("<", "<=", ">", ">="):
            self.expected("one of <, <=, > and >=")
        relation, right = self.take(), self.index()
        return (right - left if "<" in relation else left - right) - ("=" not in relation)

    def index(self) -> Index:
        start, total = self.position, self._product()
        while self.token in ("+", "-"):
            total = self._checked(total + self._product() if self.take() == "+" else total - self._product(), start)
        return total

    def _product(self) -> Index:
        start, value = self.position, self._factor()
        while self.token in _PRODUCTS:
            kind, at = _PRODUCTS[self.take()], self.position
            other = self._factor()
            if kind != "*" and other.hi < 1:
                self.fail("a divisor must be positive", at)
            if len(value.terms) * len(other.terms) > MAX_TERMS:
                self.fail(f"the expression has more than {MAX_TERMS} terms", start)
            value = self._checked(BUILD[kind](value, other), start)
        return value

    def _factor(self) -> Index:
        start, sign = self.position, -1 if self.accept("-") else 1
        if self.token.startswith("%"):
            return self.variable().index * sign
        if self.token[:1].isdigit():
            return self._checked(Index.of(self.integer() * sign), start)
        if self.accept("lane"):
            if not self.lanes:
                self.fail("`lane` needs an operation whose type is a vector", start)
            return lane(self.lanes).index * sign
        kind = self.take() if self.token in ("min", "max") else ""
        if self.token != "(":
            self.expected("an index expression")
        parts = self.enclosed("()", self.index)
        if len(parts) != 1 + bool(kind):
            self.fail(f"{kind} takes two expressions" if kind else "expected one expression in the brackets", start)
        return (self._checked(BUILD[kind](*parts), start) if kind else parts[0]) * sign

    def _checked(self, value: Index, start: int) -> Index:
        if any(abs(number) >= 2**63 for number in (value.constant, *value.terms.values())):
            self.fail("the expression does not fit in 64 bits", start)
        if len(value.terms) > MAX_TERMS or _depth(value) > MAX_EXPRESSION_DEPTH // 2:
            self.fail(f"the expression has more than {MAX_TERMS} terms or {MAX_EXPRESSION_DEPTH // 2} levels", start)
        return value


def _depth(value: Index) -> int:
    inner = (max(_depth(atom.left), _depth(atom.right)) for atom in value.terms if isinstance(atom, Compound))
    return max(inner, default=-1) + 1
