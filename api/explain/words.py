"""Small pieces of the report's English."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from pathlib import PurePath

from lanewise.ir.signature import Array, Scalar, Slot


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def listed(names: Iterable[str]) -> str:
    *first, last = dict.fromkeys(names)
    return f"{', '.join(first)} and {last}" if first else last


def size(count: float) -> str:
    for unit, scale in (("GB", 2**30), ("MB", 2**20), ("KB", 2**10)):
        if count >= scale:
            return f"{count / scale:,.{0 if count >= 10 * scale else 1}f} {unit}"
    return counted(int(count), "byte")


def place(line: tuple[str, int] | None) -> str:
    return f"{PurePath(line[0]).name}:{line[1]}" if line else ""


def summary_of_pass(name: str) -> str:
    """The first line of its module's docstring."""
    kind = importlib.import_module("lanewise.passes.pipeline").by_name()[name]
    return (importlib.import_module(kind.__module__).__doc__ or "").partition("\n")[0]


def declarations(slots: Iterable[Slot]) -> list[tuple[str, str]]:
    """The name and the type of each array and scalar."""
    return [(slot.name, _type(slot)) for slot in slots if isinstance(slot, Array | Scalar)]


def _type(slot: Array | Scalar) -> str:
    if isinstance(slot, Scalar):
        return f"{slot.dtype} scalar"
    notes = [f"axis {block.axis} in blocks of {block.size}" for block in slot.type.blocks]
    notes += ["constant"] * slot.constant + ["written"] * (slot.written and not slot.result)
    return ", ".join([f"{slot.type.dtype}[{', '.join(map(repr, slot.type.shape))}]", *notes])
