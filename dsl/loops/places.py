"""The Python variables that a loop's body may rebind: its frame's, and the items and attributes that those reach."""

from __future__ import annotations

import ctypes
import operator
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from lanewise.dsl.captures.libraries import is_installed, is_library
from lanewise.ir.errors import InvalidValue

ABSENT: Any = object()
_LONGEST_NAME = 80
_ITERATORS = frozenset(map(type, (iter([0]), iter((0,)), iter(range(1)), iter({0: 0}), iter({0}), reversed([0]))))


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
    """`path` leads into nested tuples, lists and dicts, which a step replaces whole."""

    holder: Holder
    key: Hashable
    path: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return f"`{self.holder.label(self.key)}{''.join(f'[{position!r}]' for position in self.path)}`"

    def bind(self, value: Any) -> None:
        whole = self.holder.items()[self.key] if self.path else None
        self.holder.bind(self.key, _replaced(whole, self.path, value))


def _replaced(whole: Any, path: tuple[Any, ...], value: Any) -> Any:
    if not path:
        return value
    items = _items(whole) | {path[0]: _replaced(whole[path[0]], path[1:], value)}
    return items if type(whole) is dict else getattr(whole, "_make", type(whole))(items.values())


def _items(container: Any) -> dict[Any, Any]:
    return dict(container if isinstance(container, dict) else enumerate(container))


class Places:
    def __init__(self, frame: FrameType) -> None:
        self._frame = frame
        self._holders: list[Holder] = []
        self._collections: list[tuple[str, Any, int]] = []
        self.reached: dict[int, Any] = {}
        self._pending: deque[tuple[Any, str]] = deque()
        self._containers: dict[int, Holder] = {}
        self._globals: set[tuple[int, str]] = set()
        self.locals = Holder(lambda: dict(frame.f_locals), partial(_bind_local, frame), str)
        self._add(self.locals)
        self._add_globals(frame.f_globals, frame.f_code)
        while self._pending:
            thing, name = self._pending.popleft()
            if not issubclass(type(thing), int | float | str) and id(thing) not in self.reached:
                self.reached[id(thing)] = thing
                self._reach(thing, name[-_LONGEST_NAME:])

    def _add(self, holder: Holder) -> None:
        self._holders.append(holder)
        self._pending += ((value, holder.label(key)) for key, value in holder.before.items())

    def _add_globals(self, namespace: dict[str, Any], code: CodeType) -> None:
        names = [name for name in code.co_names if (id(namespace), name) not in self._globals]
        self._globals.update((id(namespace), name) for name in names)
        self._add(Holder(lambda: {n: namespace[n] for n in names if n in namespace}, namespace.__setitem__, str))
        for name in code.co_names:
            module: Any = namespace.get(name)
            if type(module) is ModuleType and id(module) not in self.reached and not is_library(module.__name__):
                self.reached[id(module)] = module
                self._add_globals(vars(module), code)

    def _reach(self, thing: Any, name: str) -> None:
        kind = type(thing)
        if issubclass(kind, list | set | deque | bytearray) or kind in _ITERATORS:
            self._collections.append((name, thing, operator.length_hint(thing)))
        if issubclass(kind, tuple):
            self._pending += ((item, f"{name}[{position}]") for position, item in enumerate(thing))
        elif issubclass(kind, list | deque | dict):
            self._containers[id(thing)] = Holder(partial(_items, thing), thing.__setitem__, lambda k: f"{name}[{k!r}]")
            self._add(self._containers[id(thing)])
        elif kind is MethodType:
            self._pending += ((thing.__self__, "self"), (thing.__func__, name))
        elif kind is partial:
            self._pending += ((each, name) for each in (thing.func, thing.args, thing.keywords))
        elif kind is FunctionType:
            self._reach_function(thing)
        elif kind is type:
            if not is_library(thing.__module__):
                self._add(Holder(partial(_class_items, thing), partial(setattr, thing), lambda key: f"{name}.{key}"))
                self._pending += ((base, base.__name__) for base in thing.__bases__)
        elif kind is SimpleNamespace or not is_library(kind.__module__):
            self._reach_object(thing, name)

    def _reach_function(self, function: FunctionType) -> None:
        code, here = function.__code__, self._frame.f_code
        own = {name: self.locals.before.get(name, ABSENT) for name in here.co_cellvars + here.co_freevars}
        for variable, cell in zip(code.co_freevars, function.__closure__ or ()):
            holder = _cell_holder(variable, cell)
            is_own = variable in own and own[variable] is holder.before.get(variable, ABSENT)
            if not is_own and id(cell) not in self.reached:
                self.reached[id(cell)] = cell
                self._add(holder)
        if not is_library(function.__module__) and not is_installed(code):
            self._add_globals(function.__globals__, code)

    def _reach_object(self, thing: Any, name: str) -> None:
        def label(key: Any) -> str:
            return f"{name}.{getattr(key, '__name__', key)}"

        if type(attributes := getattr(thing, "__dict__", None)) is dict:
            self._add(Holder(partial(dict, attributes), attributes.__setitem__, label))
        kinds = [kind for kind in type(thing).__mro__ if "__slots__" in vars(kind)]
        if slots := [each for kind in kinds for each in vars(kind).values() if type(each) is MemberDescriptorType]:
            self._add(Holder(partial(_slot_items, thing, slots), lambda slot, value: slot.__set__(thing, value), label))
        self._pending.append((type(thing), type(thing).__name__))

    def snapshot(self) -> dict[Holder, dict[Any, Any]]:
        return {holder: holder.items() for holder in self._holders}

    def changes(self, since: dict[Holder, dict[Any, Any]]) -> Iterator[tuple[Place, Any, Any]]:
        """Each place that was rebound, what it held before the loop, and what it holds now."""
        for name, collection, length in self._collections:
            if operator.length_hint(collection) != length:
                raise InvalidValue(
                    f"the body of a lw.range is traced once, so it cannot add to or take from `{name}`; "
                    "make an array before the loop and assign to it, as in y[i] = value"
                )
        for holder, now in self.snapshot().items():
            for key in {**holder.before, **now}:
                earlier = since[holder].get(key, ABSENT) if key in holder.before else ABSENT
                before = holder.before.get(key, ABSENT)
                yield from self._changes(Place(holder, key), before, earlier, now.get(key, ABSENT))

    def restore(self, unbound: Callable[[Place], Any]) -> None:
        for holder, now in self.snapshot().items():
            for key in now.keys() - holder.before.keys():
                holder.bind(key, unbound(Place(holder, key)))
            for key, value in holder.before.items():
                if now.get(key, ABSENT) is not value:
                    holder.bind(key, value)

    def _changes(self, place: Place, before: Any, earlier: Any, now: Any) -> Iterator[tuple[Place, Any, Any]]:
        kind = type(now)
        if now is earlier or (kind is type(earlier) and kind in (int, float, str) and repr(now) == repr(earlier)):
            return
        if (
            kind is type(before) is type(earlier)
            and self._is_frozen(before)
            and list(_items(now)) == list(_items(before))
        ):
            for key, item in _items(now).items():
                yield from self._changes(place._replace(path=(*place.path, key)), before[key], earlier[key], item)
        else:
            yield place, before, now

    def _is_frozen(self, thing: Any) -> bool:
        """Whether it is a container that the body does not assign into."""
        if type(thing) not in (list, dict):
            return issubclass(type(thing), tuple)
        holder = self._containers[id(thing)]
        return all(item is holder.before.get(key, ABSENT) for key, item in holder.items().items())


def _bind_local(frame: FrameType, name: str, value: Any) -> None:
    frame.f_locals[name] = value
    if sys.version_info < (3, 13):  # `f_locals` is a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def _cell_holder(name: str, cell: CellType) -> Holder:
    def items() -> dict[str, Any]:
        return {} if cell == CellType() else {name: cell.cell_contents}

    return Holder(items, lambda _, value: setattr(cell, "cell_contents", value), str)


def _class_items(kind: type) -> dict[str, Any]:
    return {key: value for key, value in vars(kind).items() if not key.startswith("__") or type(value) is FunctionType}


def _slot_items(thing: Any, slots: list[MemberDescriptorType]) -> dict[Any, Any]:
    items = {}
    for slot in slots:
        with suppress(AttributeError):
            items[slot] = slot.__get__(thing)
    return items
