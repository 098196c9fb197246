"""The Python variables that a loop's body may rebind: its frame's, and the items and attributes that those reach."""

from __future__ import annotations

import ctypes
import dis
import inspect
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import CellType, CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from lanewise.dsl.captures.libraries import is_library
from lanewise.ir.errors import InvalidValue

ABSENT: Any = object()
_DEEPEST = 4  # Items and attributes, from a variable.


@dataclass(eq=False)
class Holder:
    """Something that binds keys to values. `before` is what it held when the loop began."""

    items: Callable[[], dict[Any, Any]]
    bind: Callable[[Any, Any], None]
    label: Callable[[Any], str]
    before: dict[Any, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.before = self.items()


class Place(NamedTuple):
    """`path` leads into nested tuples."""

    holder: Holder
    key: Hashable
    path: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return f"`{self.holder.label(self.key)}{''.join(f'[{position}]' for position in self.path)}`"

    def bind(self, value: Any) -> None:
        whole = self.holder.items()[self.key] if self.path else None
        self.holder.bind(self.key, _replaced(whole, self.path, value))


def _replaced(whole: Any, path: tuple[int, ...], value: Any) -> Any:
    if not path:
        return value
    items = [_replaced(item, path[1:], value) if position == path[0] else item for position, item in enumerate(whole)]
    return getattr(whole, "_make", tuple)(items)


class Places:
    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._holders: list[Holder] = []
        self._collections: list[tuple[str, Any, int]] = []
        self._seen: set[int] = set()
        namespace, names = frame.f_globals, frame.f_code.co_names
        self._add(Holder(lambda: dict(frame.f_locals), partial(_bind_local, frame), str), 0)
        self._add(Holder(lambda: {n: namespace[n] for n in names if n in namespace}, namespace.__setitem__, str), 0)

    def _add(self, holder: Holder, depth: int) -> None:
        self._holders.append(holder)
        for key, value in holder.before.items() if depth < _DEEPEST else ():
            if not isinstance(value, int | float | str) and id(value) not in self._seen:
                self._reach(value, holder.label(key), depth + 1)

    def _reach(self, thing: Any, name: str, depth: int) -> None:
        self._seen.add(id(thing))
        kind = type(thing)
        if issubclass(kind, list | set | deque | bytearray):
            self._collections.append((name, thing, len(thing)))
        if issubclass(kind, tuple):
            for position, item in enumerate(thing):
                self._reach(item, f"{name}[{position}]", depth)
        elif issubclass(kind, list | deque):
            self._add(Holder(lambda: dict(enumerate(thing)), thing.__setitem__, lambda key: f"{name}[{key}]"), depth)
        elif issubclass(kind, dict):
            self._add(Holder(partial(dict, thing), thing.__setitem__, lambda key: f"{name}[{key!r}]"), depth)
        elif kind is FunctionType:
            own = self._frame.f_code.co_cellvars + self._frame.f_code.co_freevars
            for variable, cell in zip(thing.__code__.co_freevars, thing.__closure__ or ()):
                if variable not in own and id(cell) not in self._seen:
                    self._seen.add(id(cell))
                    self._add(_cell_holder(variable, cell), depth)
        elif (kind is SimpleNamespace or not is_library(kind.__module__)) and type(
            attributes := getattr(thing, "__dict__", None)
        ) is dict:
            self._add(Holder(partial(dict, attributes), attributes.__setitem__, lambda key: f"{name}.{key}"), depth)

    def snapshot(self) -> dict[Holder, dict[Any, Any]]:
        return {holder: holder.items() for holder in self._holders}

    def changes(self, since: dict[Holder, dict[Any, Any]]) -> Iterator[tuple[Place, Any, Any]]:
        """Each place that was rebound, what it held before the loop, and what it holds now."""
        for name, collection, length in self._collections:
            if len(collection) != length:
                raise InvalidValue(
                    f"the body of a lw.range is traced once, so it cannot add to or take from `{name}`; "
                    "make an array before the loop and assign to it, as in y[i] = value"
                )
        for holder, now in self.snapshot().items():
            for key in {**holder.before, **now}:
                earlier = since[holder].get(key, ABSENT) if key in holder.before else ABSENT
                yield from _changes(Place(holder, key), holder.before.get(key, ABSENT), earlier, now.get(key, ABSENT))

    def restore(self, unbound: Callable[[Place], Any]) -> None:
        for holder, now in self.snapshot().items():
            for key in now.keys() - holder.before.keys():
                holder.bind(key, unbound(Place(holder, key)))
            for key, value in holder.before.items():
                if now.get(key, ABSENT) is not value:
                    holder.bind(key, value)


def _changes(place: Place, before: Any, earlier: Any, now: Any) -> Iterator[tuple[Place, Any, Any]]:
    if now is earlier or (type(now) is type(earlier) and type(now) in (int, float, str) and repr(now) == repr(earlier)):
        return
    if issubclass(type(now), tuple) and type(now) is type(before) is type(earlier) and len(now) == len(before):
        for position, items in enumerate(zip(before, earlier, now)):
            yield from _changes(place._replace(path=(*place.path, position)), *items)
    else:
        yield place, before, now


def _bind_local(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # `f_locals` is a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def _cell_holder(name: str, cell: CellType) -> Holder:
    def items() -> dict[str, Any]:
        return {} if cell == CellType() else {name: cell.cell_contents}

    return Holder(items, lambda _, value: setattr(cell, "cell_contents", value), str)


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in ("EXTENDED_ARG", "NOT_TAKEN")]


def loop_variable(frame: FrameType) -> str | None:
    """If the frame is beginning a `for` statement, the name of its target. Otherwise None."""
    code = frame.f_code
    ahead = [each for each in _instructions(code) if each.offset >= frame.f_lasti]
    if [each.opname for each in ahead[:2]] != ["GET_ITER", "FOR_ITER"] or code.co_flags & inspect.CO_GENERATOR:
        return None
    body = [each.opname for each in ahead[2:] if each.offset < ahead[1].argval]
    collects = any(name in ("LIST_APPEND", "SET_ADD", "MAP_ADD") for name in body[-2:])
    if collects or code.co_name.endswith("comp>"):
        return None
    target = ahead[2].argval[0] if isinstance(ahead[2].argval, tuple) else ahead[2].argval
    return target if isinstance(target, str) and target.isidentifier() and target != "_" else "step"
