"""Facts about the objects that a trace read. Its program is right for as long as they all hold."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from types import CellType, CodeType, FunctionType
from typing import Any, Literal, NamedTuple

import numpy as np

from lanewise.dsl.graph.source import Line

MISSING: Any = object()
SHORT_TUPLE = 16  # A longer one is compared by identity.
_VALUES = frozenset((type(None), bool, int, float, str, bytes))

Kind = Literal[
    "item", "element", "length", "entries", "members", "cell", "type", "inherited", "namespace", "slot", "function",
    "layout", "bytes",
]  # fmt: skip


def is_value(thing: Any) -> bool:
    """Whether it is immutable, and interchangeable with any object of the same type and bits."""
    kind = type(thing)
    if kind is tuple:
        return len(thing) <= SHORT_TUPLE and all(map(is_value, thing))
    return kind in _VALUES or (issubclass(kind, np.number) and kind.__module__ == "numpy")


def same(found: Any, expected: Any) -> bool:
    kind = type(expected)
    if found is expected:
        return True
    if type(found) is not kind or not is_value(expected):
        return False
    if kind is tuple:
        return len(found) == len(expected) and all(map(same, found, expected))
    if kind is float:
        return struct.pack("d", found) == struct.pack("d", expected)
    return found == expected if kind in _VALUES else found.tobytes() == expected.tobytes()


def inherited(kind: type, name: str) -> Any:
    """A class's attribute, with no descriptor applied."""
    for base in kind.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def _cell(cell: CellType, _: None) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _slot(instance: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(instance)
    except (AttributeError, TypeError):
        return MISSING


READERS: dict[Kind, Callable[[Any, Any], Any]] = {
    "item": lambda mapping, key: dict.get(mapping, key, MISSING),
    "element": lambda items, index: items[index] if -len(items) <= index < len(items) else MISSING,
    "length": lambda container, base: base.__len__(container),
    "entries": lambda mapping, _: [part for entry in dict.items(mapping) for part in entry],
    "members": lambda members, _: list(members),
    "cell": _cell,
    "type": lambda instance, _: type(instance),
    "inherited": inherited,
    "namespace": lambda instance, _: object.__getattribute__(instance, "__dict__"),
    "slot": _slot,
    "function": getattr,
    "layout": lambda array, _: [array.dtype, array.shape, array.strides, array.ctypes.data],
    "bytes": lambda array, index: array[(*index, ...)].tobytes(),
}


class Guard(NamedTuple):
    """Reading `key` of `owner`, as `READERS[kind]` does, gave `expected`."""

    kind: Kind
    owner: Any
    key: Any
    expected: Any

    def holds(self) -> bool:
        try:
            found = READERS[self.kind](self.owner, self.key)
        except IndexError:  # An array has been reshaped in place.
            return False
        if self.kind in ("entries", "members"):
            return len(found) == len(self.expected) and all(map(same, found, self.expected))
        return found == self.expected if self.kind == "layout" else same(found, self.expected)

    @property
    def is_setting(self) -> bool:
        """Whether what it expects is small, and so worth keeping in case it comes back."""
        parts = self.expected if self.kind in ("entries", "members") else [self.expected]
        small = FunctionType, CodeType, type, Enum, np.ufunc, np.dtype
        return all(part is MISSING or is_value(part) or issubclass(type(part), small) for part in parts)


class Unguarded(NamedTuple):
    """A read that no guard can repeat. `action` completes "it ..."."""

    action: str
    line: Line | None


@dataclass(frozen=True, eq=False)
class Captures:
    """Guards are checked in order, as one may rely on those before it. With `unguarded`, they prove nothing."""

    guards: tuple[Guard, ...] = ()
    unguarded: Unguarded | None = None

    def hold(self) -> bool:
        return self.unguarded is None and all(guard.holds() for guard in self.guards)

    def broken(self) -> list[Guard]:
        return [guard for guard in self.guards if not guard.holds()]
