"""The global and closure variables that a kernel's code names, so that rebinding one can be noticed."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

UNBOUND: Any = object()
_LIBRARIES = frozenset(("lanewise", "numpy", "ml_dtypes", *sys.stdlib_module_names))


@dataclass(frozen=True)
class Bindings:
    """Each variable with the object that it held when the kernel was traced."""

    names: tuple[tuple[dict[str, Any], str, Any], ...]
    cells: tuple[tuple[CellType, Any], ...]

    def hold(self) -> bool:
        return all(scope.get(name, UNBOUND) is value for scope, name, value in self.names) and all(
            _contents(cell) is value for cell, value in self.cells
        )


def bindings_of(roots: Iterable[Any]) -> Bindings:
    """The variables of the functions among `roots`, and of every user function that those name in turn."""
    names: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
    cells: dict[int, tuple[CellType, Any]] = {}
    seen: dict[int, Any] = {}
    pending = list(roots)
    owners: list[Any] = []  # Modules, classes and instances, whose attributes may be functions.
    attributes = {"__call__", "__init__"}
    while pending:
        thing = pending.pop()
        if id(thing) not in seen:
            seen[id(thing)] = thing
            if not isinstance(thing, FunctionType):
                pending += _wrapped_by(thing)
                owners += [thing] if _is_users(thing) else []
            elif _is_users(thing):
                variables, used = _names_in(thing.__code__)
                attributes |= used
                scope = thing.__globals__
                for name in variables:
                    names[id(scope), name] = (scope, name, scope.get(name, UNBOUND))
                    pending.append(scope.get(name))
                for cell in thing.__closure__ or ():
                    cells[id(cell)] = (cell, _contents(cell))
                    pending.append(_contents(cell))
                pending += (*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values())
            else:
                pending += _wrapped_by(thing)
        if not pending:
            pending = [member for owner in owners for member in _members(owner, attributes) if id(member) not in seen]
    return Bindings(tuple(names.values()), tuple(cells.values()))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _is_users(thing: Any) -> bool:
    if isinstance(thing, FunctionType):
        module = thing.__globals__.get("__name__")
    elif isinstance(thing, ModuleType):
        module = vars(thing).get("__name__")
    else:
        module = (thing if isinstance(thing, type) else type(thing)).__module__
    return not isinstance(module, str) or module.partition(".")[0] not in _LIBRARIES


def _wrapped_by(thing: Any) -> list[Any]:
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, dict | list | tuple) and len(thing) <= 64:
        return [item for item in (thing.values() if isinstance(thing, dict) else thing) if callable(item)]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    return [getattr(thing, "__wrapped__", None)] if callable(thing) and not isinstance(thing, type) else []


def _members(owner: Any, attributes: set[str]) -> Iterator[Any]:
    """The owner's attributes of these names, found without running any of its code."""
    classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    for holder in (owner, *classes[:-1]):
        members = getattr(holder, "__dict__", {})
        yield from (members[name] for name in attributes if name in members)


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that the code reads, and all names that it uses, nested functions included."""
    variables = [op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    used = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_variables, inner_used = _names_in(constant)
            variables += inner_variables
            used |= inner_used
    return tuple(dict.fromkeys(variables)), frozenset(used)
