"""Nested tuples, lists and dicts, taken apart into their leaves and a `Tree` that can put them together again."""

from __future__ import annotations

import json
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from types import NoneType
from typing import Any, NamedTuple

from lanewise.dsl import limits
from lanewise.dsl.captures.guards import is_value
from lanewise.ir.errors import InvalidType, InvalidValue

_CONTAINERS = frozenset((tuple, list, dict, OrderedDict))


class Tree(NamedTuple):
    """A container of type `kind`, or a leaf if that is None. A dict has `keys`.

    `labels` lead to the children, as `[0]`, `["w"]` or `.bias` do. They also tell the key 1 from 1.0 and True.
    """

    kind: Any = None
    children: tuple[Tree, ...] = ()
    labels: tuple[str, ...] = ()
    keys: tuple[Any, ...] = ()

    def build(self, leaves: Iterator[Any], containers: dict[str, Any] | None = None, name: str = "") -> Any:
        """Takes as many leaves as it needs. Each new container is added to `containers`, under its name."""
        if self.kind is None:
            return next(leaves)
        if self.kind is NoneType:
            return None
        items = [child.build(leaves, containers, name + label) for label, child in zip(self.labels, self.children)]
        if self.is_mapping:
            built = self.kind(zip(self.keys, items))
        else:
            built = items if self.kind is list else tuple.__new__(self.kind, items)
        if containers is not None:
            containers[name] = built
        return built

    def walk(self, name: str) -> Iterator[tuple[str, Tree]]:
        """Each node with its name, a container before its children."""
        yield name, self
        for label, child in zip(self.labels, self.children):
            yield from child.walk(name + label)

    def names(self, name: str) -> list[str]:
        """Of the leaves, in order."""
        return [name] if self.kind is None else [path for path, node in self.walk(name) if node.kind is None]

    @property
    def is_mapping(self) -> bool:
        return self.kind in (dict, OrderedDict)

    @property
    def description(self) -> str:
        """Of the top level alone."""
        if self.kind in (None, NoneType):
            return "None" if self.kind else "a single value"
        if not self.is_mapping:
            return f"a {self.kind.__name__} of {len(self.children)}"
        shown = ", ".join([label[1:-1] for label in self.labels[:8]] + ["..."] * (len(self.labels) > 8))
        return f"{'a dict' if self.kind is dict else 'an OrderedDict'} with the keys [{shown}]"


LEAF, NOTHING = Tree(), Tree(NoneType)


def tuple_of(count: int) -> Tree:
    return Tree(tuple, (LEAF,) * count, tuple(f"[{position}]" for position in range(count)))


def is_container(value: Any) -> bool:
    """Any other subclass may hold more than its items, or read them in its own way."""
    kind = type(value)
    if kind in _CONTAINERS:
        return True
    if not issubclass(kind, tuple) or getattr(value, "__dict__", None):
        return False
    fields = getattr(kind, "_fields", None)
    return type(fields) is tuple and len(fields) == tuple.__len__(value)


def items_of(container: Any) -> list[Any]:
    if type(container) in (dict, OrderedDict):
        return list(container.values())
    return list(container if type(container) is list else tuple.__iter__(container))


def flatten(value: Any, name: str, skip_none: bool = False) -> tuple[Tree, list[Any]]:
    """With `skip_none`, a None belongs to the tree and is no leaf."""
    leaves: list[Any] = []
    inside: list[int] = []
    room = limits.CONTAINER_ITEMS

    def visit(thing: Any, path: str) -> Tree:
        nonlocal room
        if thing is None and skip_none:
            return NOTHING
        if not is_container(thing):
            leaves.append(thing)
            return LEAF
        if id(thing) in inside:
            raise InvalidValue(f"`{name}` contains itself, at `{path}`")
        if len(inside) >= limits.CONTAINER_DEPTH:
            raise InvalidValue(f"`{name}` is nested more than {limits.CONTAINER_DEPTH} deep")
        if (room := room - len(thing)) < 0:
            raise InvalidValue(
                f"`{name}` holds more than {limits.CONTAINER_ITEMS:,} items in all; stack them into one array"
            )
        kind, items = type(thing), items_of(thing)
        keys = tuple(thing) if issubclass(kind, dict) else ()
        labels = _labels(kind, keys, len(items))
        inside.append(id(thing))
        children = tuple(visit(item, path + label) for item, label in zip(items, labels))
        inside.pop()
        return Tree(kind, children, labels, keys)

    try:
        return visit(value, name), leaves.copy()
    finally:
        leaves.clear()  # `visit` refers to itself, and would keep the caller's arrays alive until the next collection.


def map_leaves(function: Callable[[Any], Any], value: Any, name: str) -> Any:
    tree, leaves = flatten(value, name)
    return tree.build(map(function, leaves))


def root_of(name: str) -> str:
    """The parameter in a leaf's name."""
    return re.split(r"(?<=\w)[\[.]", name, maxsplit=1)[0]


def check_keys(tree: Tree, name: str) -> None:
    """A program is compiled for its dicts' keys, so they must have no state that could change."""
    for path, node in tree.walk(name):
        for key in node.keys:
            if not (is_value(key) or isinstance(key, Enum)):
                raise InvalidType(
                    f"`{path}` has a key of type {type(key).__name__}; "
                    "a key is a string, a number, None, a short tuple of those, or a member of an enum"
                )
        if node.keys and len(set(node.labels)) < len(node.labels):
            raise InvalidValue(f"`{path}` has two keys that are written alike")


def difference(given: Tree, wanted: Tree, name: str) -> tuple[str, Tree, Tree] | None:
    """The first place at which two trees differ, and what each has there."""
    for (path, one), (_, other) in zip(given.walk(name), wanted.walk(name)):
        if (one.kind, one.labels, one.keys) != (other.kind, other.labels, other.keys):
            return path, one, other
    return None


def match_outs(results: Tree, outs: Tree, are_given: Iterable[bool]) -> list[int | None]:
    """For each result, the number of the leaf of `out=` that takes it, or None if it is to be new.

    A None may stand for a whole container, a dict's keys may come in any order, and any tuple serves for another.
    """
    numbers = {name: number for number, (name, given) in enumerate(zip(outs.names("out"), are_given)) if given}

    def visit(result: Tree, out: Tree, path: str) -> list[int | None]:
        if out.kind is None and path not in numbers:
            return [None] * len(result.names(""))
        if out.kind is None and result.kind is None:
            return [numbers[path]]
        if out.is_mapping and result.is_mapping and set(out.keys) == set(result.keys):
            by_key = dict(zip(out.keys, zip(out.children, out.labels)))
            pairs = [by_key[key] for key in result.keys]
        elif _sequence(out) and (_sequence(out), len(out.children)) == (_sequence(result), len(result.children)):
            pairs = list(zip(out.children, out.labels))
        elif path == "out" and not any(each.is_mapping or each.kind is list for each in (out, result)):
            return match_count(result, out)
        else:
            error = InvalidValue if out.kind is result.kind else InvalidType
            given = "an array" if out.kind is None else out.description
            raise error(f"`{path}` is {given}, but the result there is {result.description}")
        found = (visit(part, child, path + label) for part, (child, label) in zip(result.children, pairs))
        return [number for each in found for number in each]

    def match_count(result: Tree, out: Tree) -> list[int | None]:
        """At the top, one array and a tuple of one are alike, and so are None and the empty tuple."""
        parts = [(result,) if result.kind is None else result.children, (out,) if out.kind is None else out.children]
        count, given = map(len, parts)
        if count != given:
            raise InvalidValue(f"the kernel has {count} result{'s' * (count != 1)}, but `out` gives {given}")
        return visit(parts[0][0], parts[1][0], "out" + "".join(out.labels)) if count else []

    return visit(results, outs, "out")


def _sequence(tree: Tree) -> type | None:
    return next((base for base in (tuple, list) if tree.kind and issubclass(tree.kind, base)), None)


def _labels(kind: Any, keys: tuple[Any, ...], count: int) -> tuple[str, ...]:
    if keys:
        return tuple(f"[{json.dumps(key, ensure_ascii=False) if type(key) is str else repr(key)}]" for key in keys)
    if kind in _CONTAINERS:
        return tuple(f"[{position}]" for position in range(count))
    return tuple(f".{field}" for field in kind._fields)
