"""The pieces of source that a kernel's operations come from."""

from __future__ import annotations

import ast
import inspect
import linecache
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lanewise.explain.nests import Line

IR_FILE = "<ir>"


@dataclass(frozen=True)
class Piece:
    """A function, or a lone line where there is none to be found."""

    file: str
    name: str
    numbers: range
    texts: tuple[str, ...]


def pieces(function: Any, lines: Mapping[Line, int], ir_text: str | None) -> list[Piece]:
    """The kernel's own function first, and then those that it calls."""
    if ir_text is not None:
        texts = tuple(ir_text.splitlines())
        return [Piece(IR_FILE, "IR", range(1, len(texts) + 1), texts)]
    code = getattr(inspect.unwrap(function), "__code__", None)
    wanted = [*([(code.co_filename, code.co_firstlineno)] if code else []), *lines]
    functions = {file: _functions(file) for file in {file for file, _ in wanted}}
    found: list[Piece] = []
    for file, number in wanted:
        if not any(piece.file == file and number in piece.numbers for piece in found):
            around = [(name, span) for name, span in functions[file] if number in span]
            name, span = min(around, key=lambda each: len(each[1]), default=("", range(number, number + 1)))
            texts = tuple(linecache.getline(file, at) or "(the source is not available)" for at in span)
            indent = min(len(text) - len(text.lstrip()) for text in texts if text.strip() or len(texts) == 1)
            found.append(Piece(file, name, span, tuple(text[indent:].rstrip() for text in texts)))
    return found


def _functions(file: str) -> list[tuple[str, range]]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)).removeprefix("\ufeff"))
    except (SyntaxError, ValueError):  # The file has been edited since it was imported.
        return []
    return [
        (
            node.name,
            range(min([node.lineno, *(each.lineno for each in node.decorator_list)]), (node.end_lineno or 0) + 1),
        )
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
    ]
