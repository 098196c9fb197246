"""Reads files, and prints: in colour on a terminal, and the very same text in a pipe."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from rich.console import Console
from rich.text import Text

from lanewise.ir.errors import InvalidValue

CODE = {
    r"%[\w.]+|\b[xyz]mm\d+\b": "cyan",
    r"(?<![\w.%])-?\d[\w.]*": "magenta",
    r"\b(lw|arith|math|vector)\.[\w.]+|(?m:^\s+[a-z]\w*(?=\s))": "bold",
    r"\{k\d\}|\bif\b": "yellow",
    r"(?m:^\S+:$)": "green",
    r"(?m:\s[#;] .*$)": "dim",
}
PROSE = {r"(?m:^\S.*$)": "bold", r"`[^`\n]+`": "cyan", r"the hot loop|\d+%": "yellow"}


def print_text(text: str, styles: Mapping[str, str] = PROSE) -> None:
    console, text = Console(), text.rstrip("\n")
    if not console.is_terminal:
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))
        return
    coloured = Text(text)
    for pattern, style in styles.items():
        coloured.highlight_regex(pattern, style)
    console.print(coloured, soft_wrap=True)


def print_error(message: str) -> None:
    Console(stderr=True).print(Text.assemble(("lanewise: ", "bold red"), message), soft_wrap=True)


def columns(rows: Iterable[tuple[str, ...]], indent: str = "  ") -> str:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join((indent + "   ".join(map(str.ljust, row, widths))).rstrip() for row in table)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    return "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, list(known), n=1))


def decoded(data: bytes, name: str) -> str:
    """UTF-8, or the UTF-16 that Windows PowerShell writes. A byte-order mark is dropped."""
    try:
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InvalidValue(f"{name}:{line}: this is not UTF-8 text") from None


def read_text(path: str) -> str:
    return decoded(Path(path).read_bytes(), path)
