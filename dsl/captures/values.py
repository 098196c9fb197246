"""Takes compile-time arguments apart. Containers and records count by their contents, and the rest by identity."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator
from types import MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from lanewise.dsl.captures import libraries
from lanewise.dsl.captures.guards import READERS
from lanewise.ir.errors import InvalidValue

MAX_NESTING = 64


class _Identity:
    """Keeps its object alive, so that no other takes its address."""

    __slots__ = ("thing",)

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.thing is self.thing


def slots_of(kind: type) -> list[MemberDescriptorType]:
    members = (member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).values())
    return [member for member in members if type(member) is MemberDescriptorType]


def frozen(value: Any) -> Hashable:
    """A key for a compile-time value that tells 1 from 1.0 and True, and 0.0 from -0.0, at any depth."""
    return _frozen(value, [], ())


def objects_in(value: Any) -> Iterator[Any]:
    """The parts whose state the value's key leaves out, and which guards must follow."""
    found: list[Any] = []
    _frozen(value, found, ())
    return iter(found)


def _frozen(value: Any, objects: list[Any], path: tuple[int, ...]) -> Hashable:
    kind: Any = type(value)
    if issubclass(kind, np.ndarray | np.generic) and not value.dtype.hasobject:
        return kind, value.dtype, value.shape, value.tobytes()
    if kind is float:
        return kind, struct.pack("d", value)
    if kind is complex:
        return kind, struct.pack("dd", value.real, value.imag)
    if kind in (int, bool, str):
        return kind, value
    record = libraries.is_record(kind)
    parts = None if record and id(value) in path else _parts(value, record)
    if parts is None:
        objects.append(value)
        by_equality = libraries.is_library(kind.__module__) or libraries.is_fixed(kind)
        return (kind, value) if by_equality and _hashable(value) else _Identity(value)
    if len(path) >= MAX_NESTING:
        cause = "contains itself" if id(value) in path else f"is nested more than {MAX_NESTING} deep"
        raise InvalidValue(f"a compile-time argument cannot be a {kind.__name__} that {cause}")
    inner = (*path, id(value))
    keys = [_frozen(part, objects, inner) for part in parts]
    return kind, frozenset(keys) if issubclass(kind, set | frozenset) else tuple(keys)


def _parts(value: Any, record: bool) -> list[Any] | None:
    kind = type(value)
    if kind is slice:
        return [value.start, value.stop, value.step]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if issubclass(kind, dict):
        parts = [part for entry in value.items() for part in entry]
    elif issubclass(kind, tuple | list | set | frozenset):
        parts = list(value)
    elif record:
        parts = [READERS["slot"](value, slot) for slot in slots_of(kind)]
    else:
        return None
    return [*parts, READERS["namespace"](value, None)] if kind.__dictoffset__ else parts


def _hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
