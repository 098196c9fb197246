"""Repeats the reads of a running kernel without running any of its code, and records a guard for each.

An object is external if it existed before the trace, which is so if an external object led to it. The kernel makes
the others afresh in each run, so they need no guards. An object escapes when it goes to code that is not watched;
then all that can be reached from it is guarded.
"""

from __future__ import annotations

import gc
import types
from collections import defaultdict
from collections.abc import Callable, Hashable
from enum import Enum
from functools import partial
from operator import attrgetter, itemgetter
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.dsl.captures import libraries
from lanewise.dsl.captures.guards import MISSING, READERS, Captures, Guard, Kind, Unguarded, inherited, is_value
from lanewise.dsl.captures.libraries import is_atom, is_fixed, is_library, is_pure, module_of
from lanewise.dsl.captures.values import slots_of
from lanewise.dsl.graph.source import Line
from lanewise.ir.caching import cached_property

MAX_GUARDED_ITEMS = 4096  # Of the containers and objects that one trace reads whole.
MAX_GUARDED_BYTES = 1 << 16  # Of one array that it reads whole.

_CONTAINERS = (tuple, list, dict, set, frozenset)
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
_BOUND_IN_C = (BuiltinFunctionType, types.MethodWrapperType)
_NUMPY_FUNCTIONS = (np.ufunc, type(np.sum))
_TUPLE_FIELD = type(vars(Guard)["kind"])
_ARRAY_LAYOUT = ("shape", "ndim", "size", "dtype", "itemsize", "strides", "nbytes")
_ARRAY_SURROUNDINGS = ("base", "flags")
_FUNCTION_INSIDES = ("__closure__", "__code__", "__defaults__", "__globals__", "__kwdefaults__")


class Unknown(NamedTuple):
    """A value that was not worked out. It may be or hold the `objects`, whose attributes have no guards yet."""

    objects: tuple[Any, ...] = ()


UNKNOWN = Unknown()


class Reads:
    """`where` gives the user's current line. `tallying` is set while a read only serves to add to a counter."""

    def __init__(self, where: Callable[[], Line | None]) -> None:
        self.tallying = False
        self._where = where
        self._guards: dict[Hashable, Guard] = {}
        self._lines: dict[Hashable, Line | None] = {}
        self._unguarded: Unguarded | None = None
        self._external: dict[int, Any] = {}
        self._escaped: dict[int, Any] = {}
        self._updated: set[Hashable] = set()  # Counters and logs, which changed with no guard on their old value.
        self.functions: dict[int, list[FunctionType]] = {}  # By the identity of their code.
        self._cells: defaultdict[str, list[CellType]] = defaultdict(list)
        self._items_left = MAX_GUARDED_ITEMS

    def captures(self) -> Captures:
        for key, guard in self._guards.items():
            if self._unguarded is None and not guard.holds():
                self._unguarded = Unguarded("reads a value that the kernel then changes", self._lines[key])
        return Captures(() if self._unguarded else tuple(self._guards.values()), self._unguarded)

    def give_up(self, action: str) -> Unknown:
        self._unguarded = self._unguarded or Unguarded(action, self._where())
        return UNKNOWN

    def reach(self, thing: Any) -> Any:
        """Notes that the thing is external, with all that is fixed inside it."""
        kind = type(thing)
        if id(thing) in self._external or is_value(thing):
            return thing
        self._external[id(thing)] = thing
        if kind is FunctionType and not is_library(module_of(thing)):
            self._expect_code(thing.__code__).append(thing)
            for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or ()):
                self._cells[name].append(cell)
        else:
            for part in _fixed_parts(thing):
                self.reach(part)
        return thing

    def enter(self, code: CodeType) -> None:
        """A frame does not tell its function, so each known function with that code is guarded."""
        if id(code) not in self.functions:
            self.give_up(f"runs `{code.co_qualname}` by a route that cannot be followed")
        for function in self.functions.get(id(code), ()):
            self._read("function", function, "__code__")
            if function.__defaults__:
                for default in self._read("function", function, "__defaults__"):
                    self.reach(default)
            if function.__kwdefaults__:
                self._read("entries", self._read("function", function, "__kwdefaults__"))

    def variable(self, name: str, scope: dict[str, Any], builtins: dict[str, Any]) -> Any:
        self.reach(scope)
        found = self._read("item", scope, name)
        return self._of_library(builtins, name, builtins.get(name, MISSING)) if found is MISSING else found

    def free_variable(self, name: str, value: Any) -> None:
        for cell in self._cells.get(name, ()):
            if READERS["cell"](cell, None) is value:
                self._read("cell", self.reach(cell))

    def class_of(self, thing: Any) -> type:
        kind = type(thing)
        return self.reach(kind if is_fixed(kind) or is_atom(kind) else self._read("type", thing))

    def special(self, thing: Any, name: str) -> Any:
        """What the thing's class has under that name."""
        return self._inherited(self.class_of(thing), name)

    def attribute(self, owner: Any, name: str) -> Any:
        """MISSING if it has none."""
        kind = type(owner)
        if name in _FUNCTION_INSIDES or (name in _ARRAY_SURROUNDINGS and kind is np.ndarray):
            return self.give_up(f"reads `{name}`")
        if wrapped_kernel(owner) is not None and name in vars(owner):
            return self._read("item", self._read("namespace", owner), name)
        if kind is Unknown or is_atom(kind):
            return self.escape(owner)
        if is_library(kind.__module__) and name in getattr(kind, "_fixed_attributes", ()):
            return UNKNOWN
        if kind is ModuleType:
            return self._module_attribute(owner, name)
        if issubclass(kind, type):
            return self._class_attribute(owner, name)
        if kind is np.ndarray and name in _ARRAY_LAYOUT:
            self._read("layout", owner)
            return UNKNOWN
        found = self.special(owner, name)
        if name == "__class__" and found is vars(object)[name]:
            return kind
        if issubclass(kind, Enum) and name in ("name", "value"):
            return self.reach(vars(owner)[f"_{name}_"])
        if type(inherited(kind, "__getattribute__")) is not types.WrapperDescriptorType:
            return self._computed(owner, f"reads `{name}` through `{kind.__name__}.__getattribute__`")
        if type(found) is types.MemberDescriptorType and "__slots__" in vars(found.__objclass__):
            own = self._read("slot", owner, found)
            found = MISSING
        elif type(found) is _TUPLE_FIELD:
            return self._part(owner, found.__get__(owner))
        elif name == "__dict__" and kind.__dictoffset__:
            return self._read("namespace", owner)
        elif type(found) in (types.GetSetDescriptorType, types.MemberDescriptorType):
            return self.escape(owner)
        elif hasattr(type(found), "__set__"):
            return self._computed(owner, f"reads the property `{kind.__name__}.{name}`")
        else:
            own = self._read("item", self._read("namespace", owner), name) if kind.__dictoffset__ else MISSING
        if own is not MISSING:
            return own
        if found is not MISSING:
            return self._bound(found, owner, kind, name)
        if self.special(owner, "__getattr__") is not MISSING:
            return self._computed(owner, f"reads `{name}` through `{kind.__name__}.__getattr__`")
        return MISSING if libraries.is_transparent(kind) else self.escape(owner)

    def item(self, owner: Any, key: Any) -> Any:
        kind = type(owner)
        if kind is np.ndarray and _is_position(owner, key):
            return self._array(owner, key if type(key) is tuple else (key,))
        self.escape(key)
        if kind in (list, tuple) and type(key) is int and -len(owner) <= key < len(owner):
            return self._read("element", owner, key) if kind is list else self._part(owner, owner[key])
        if issubclass(kind, dict) and is_value(key) and self.special(owner, "__getitem__") is dict.__getitem__:
            found = self._read("item", owner, key)
            if found is not MISSING:
                return found
            if kind is defaultdict:
                return self.give_up("adds a key to a defaultdict")
            return UNKNOWN if kind is dict else self.escape(owner)
        return self.contents(owner) if kind in _CONTAINERS else self.escape(owner)

    def lookup(self, mapping: dict[Any, Any], key: Any) -> Any:
        return self._read("item", mapping, key)

    def length(self, thing: Any) -> Unknown:
        """Also covers its truth."""
        kind = type(thing)
        if kind in (list, dict, set):
            self._read("length", thing, kind)
        elif kind is Unknown or any(self.special(thing, name) is not MISSING for name in ("__bool__", "__len__")):
            return UNKNOWN if kind is tuple else self.escape(thing)
        return UNKNOWN

    def append_to(self, log: Any) -> None:
        self._updated.add(id(log))

    def contents(self, *things: Any) -> Unknown:
        """Guards nested containers, but not the attributes of the objects in them."""
        return self._walk(things, deep=False)

    def escape(self, *things: Any) -> Unknown:
        return self._walk(things, deep=True)

    def _read(self, kind: Kind, owner: Any, key: Any = None) -> Any:
        found = READERS[kind](owner, key)
        if id(owner) not in self._external:
            return found
        place = kind, id(owner), key
        if self.tallying and type(found) in (int, float) and kind in ("item", "element", "cell", "slot", "inherited"):
            self._updated |= {place, ("part", id(owner))}
            return found
        whole = kind in ("entries", "members", "element")
        if place in self._updated or id(owner) in self._updated or (whole and ("part", id(owner)) in self._updated):
            self.give_up("reads a value that the kernel has changed")
        if place not in self._guards:
            self._guards[place], self._lines[place] = Guard(kind, owner, key, found), self._where()
        for part in found if kind in ("entries", "members") else (found,):
            self.reach(part)
        return found

    def _part(self, owner: Any, part: Any) -> Any:
        return self.reach(part) if id(owner) in self._external else part

    def _expect_code(self, code: CodeType) -> list[FunctionType]:
        if id(code) not in self.functions:
            self._external[id(code)] = code
            for constant in code.co_consts:
                if type(constant) is CodeType:
                    self._expect_code(constant)
        return self.functions.setdefault(id(code), [])

    def _inherited(self, kind: type, name: str) -> Any:
        if is_fixed(kind) or is_library(kind.__module__):
            return self.reach(inherited(kind, name))
        return self._read("inherited", self.reach(kind), name)

    def _computed(self, owner: Any, action: str) -> Unknown:
        if id(owner) in self._external and not is_pure(module_of(owner)):
            return self.give_up(action)
        return self.escape(owner)

    def _module_attribute(self, module: ModuleType, name: str) -> Any:
        scope = vars(module)
        if is_pure(module_of(module)):
            return self._of_library(scope, name, getattr(module, name, MISSING))
        found = self._read("item", self.reach(scope), name)
        if found is MISSING and ("__getattr__" in scope or hasattr(ModuleType, name)):
            return self.give_up(f"reads `{name}`, which the module `{module_of(module)}` computes")
        return found

    def _of_library(self, scope: dict[str, Any], name: str, found: Any) -> Any:
        """A library's own functions are taken to stay, which spares most kernels a guard for each."""
        if not libraries.is_stock(found):
            self._read("item", self.reach(scope), name)
        return self.reach(found)

    def _class_attribute(self, kind: type, name: str) -> Any:
        if issubclass(kind, Enum) and name in kind.__members__:
            return self.reach(kind.__members__[name])
        if name in ("__name__", "__qualname__"):
            return UNKNOWN
        found = self._inherited(kind, name)
        if found is MISSING or hasattr(type(inherited(type(kind), name)), "__set__"):
            return self.escape(kind)
        return self._bound(found, None, kind, name)

    def _bound(self, found: Any, instance: Any, kind: type, name: str) -> Any:
        if not hasattr(type(found), "__get__"):
            return found
        wrapper = type(found) in (classmethod, staticmethod)
        if type(found) in (FunctionType, *_C_METHODS) or (wrapper and type(found.__func__) is not property):
            return found.__get__(instance, kind)
        if callable(found):  # A method in Cython, or one with a cache.
            return self.escape(found, instance)
        return self._computed(kind if instance is None else instance, f"reads the property `{kind.__name__}.{name}`")

    def _array(self, array: np.ndarray, index: tuple[Any, ...]) -> Unknown:
        if array.dtype.hasobject:
            return self.give_up("reads an array of objects")
        if id(array) in self._external:
            if array[(*index, ...)].nbytes > MAX_GUARDED_BYTES:
                return self.give_up(f"reads more than {MAX_GUARDED_BYTES:,} bytes of a captured array")
            self._read("layout", array)
            self._read("bytes", array, index)
        return UNKNOWN

    def _walk(self, things: tuple[Any, ...], deep: bool) -> Unknown:
        pending, seen, left = [(thing, deep) for thing in things], {}, []
        while pending and self._unguarded is None:
            thing, deep = pending.pop()
            kind = type(thing)
            if kind is Unknown:
                pending += [(each, deep) for each in thing.objects]
            elif id(thing) in self._escaped or (id(thing), deep) in seen:
                continue
            elif is_atom(kind):
                pending += [(part, deep) for part in (thing if issubclass(kind, tuple) else ())]
            elif not deep and _is_inert(kind):
                left.append(thing)
            else:
                seen[id(thing), deep] = thing
                external = id(thing) in self._external
                deep = deep or (external and kind not in _CONTAINERS)
                parts = self._open(thing)
                if deep and (external or issubclass(kind, type)):
                    self._escaped[id(thing)] = thing
                pending += [(part, deep) for part in parts]
        return Unknown(tuple(left)) if left else UNKNOWN

    def _open(self, thing: Any) -> list[Any]:
        """Guards the thing's own state, and returns the objects in it."""
        kind = type(thing)
        if issubclass(kind, type):
            return self._open_class(thing)
        if kind is FunctionType or kind in _NUMPY_FUNCTIONS or kind is ModuleType:
            module, name = module_of(thing), thing.__name__
            if not is_pure(module, name) and (kind is ModuleType or is_library(module)):
                self.give_up(f"uses `{name}`" if kind is ModuleType else f"calls `{module}.{name}`")
            if module == "functools" and "registry" in vars(thing):
                self.give_up(f"calls `{name}` through `functools.singledispatch`")
            return list(vars(thing).values()) if kind is FunctionType and not is_library(module) else []
        if kind in _BOUND_IN_C:
            owner = thing.__self__
            if owner is not None and type(owner) is not ModuleType:
                return [owner]
            if not is_pure(module_of(owner or thing), thing.__name__) and thing is not str.maketrans:
                self.give_up(f"calls `{module_of(owner or thing)}.{thing.__name__}`")
            return []
        if kind in (*_C_METHODS, types.MemberDescriptorType, types.GetSetDescriptorType):
            return [thing.__objclass__]
        if parts := _fixed_parts(thing):
            return parts
        if kind is np.ndarray:
            self._array(thing, ())
            return []
        if kind is _TUPLE_FIELD:
            return []
        if kind in _CONTAINERS or libraries.is_transparent(kind):
            return self._open_instance(thing)
        if id(thing) not in self._external:  # Such as an iterator over a captured list. A generator is watched.
            return [] if kind is types.GeneratorType else [kind, *gc.get_referents(thing)]
        if kind in (attrgetter, itemgetter):
            return [self.reach(part) for part in gc.get_referents(thing)]
        name = getattr(thing, "__name__", None) if is_fixed(kind) and callable(thing) else None
        self.give_up(f"calls `{name}`" if name else f"uses the hidden state of `{kind.__name__}`")
        return []

    def _open_instance(self, thing: Any) -> list[Any]:
        kind, parts = type(thing), list[Any]()
        if issubclass(kind, _CONTAINERS):
            base: Any = next(base for base in _CONTAINERS if issubclass(kind, base))
            if id(thing) not in self._external:
                parts = READERS["entries"](thing, None) if base is dict else list(base.__iter__(thing))
            elif not self._afford(0 if base in (tuple, frozenset) else base.__len__(thing)):
                return []
            elif base in (tuple, frozenset):
                parts = [self.reach(part) for part in base.__iter__(thing)]
            elif kind is list:
                parts = [self._read("element", thing, index) for index in range(self._read("length", thing, list))]
            elif base is list:
                self.give_up(f"reads all of a `{kind.__name__}`")
            else:
                parts = [*self._read("entries" if base is dict else "members", thing)]
        if kind not in _CONTAINERS:
            self.class_of(thing)
            if issubclass(kind, Enum):
                return [*parts, *map(self.reach, vars(thing).values()), kind]
            parts += [self._read("slot", thing, slot) for slot in slots_of(kind)]
            parts += [self._read("namespace", thing)] if kind.__dictoffset__ else []
            parts.append(kind)  # It is opened first, and best names what cannot be guarded.
        return parts

    def _open_class(self, kind: type) -> list[Any]:
        if is_fixed(kind) or is_library(kind.__module__):
            if not is_pure(str(kind.__module__), kind.__name__):
                self.give_up(f"uses `{kind.__module__}.{kind.__name__}`")
            return []
        if not libraries.is_transparent(kind) and not issubclass(kind, BaseException):
            self.give_up(f"uses the hidden state of `{kind.__name__}`")
            return []
        (namespace,) = gc.get_referents(vars(kind))
        names = [name for name, value in namespace.items() if not _is_bookkeeping(name, value)]
        if not self._afford(len(names)):
            return []
        self._read("length", self.reach(namespace), dict)
        return [*(self._read("item", namespace, name) for name in names), *kind.__bases__, type(kind)]

    def _afford(self, count: int) -> bool:
        self._items_left -= count
        if self._items_left < 0:
            self.give_up(f"reads captured containers that hold more than {MAX_GUARDED_ITEMS:,} items in all")
        return self._items_left >= 0


def wrapped_kernel(thing: Any) -> Any:
    """The function of a `lw.Kernel`, the kernel of a gradient, or None."""
    kind = type(thing)
    return vars(thing).get("function") if is_atom(kind) and kind.__dictoffset__ and callable(thing) else None


def kernel_parts(thing: Any) -> list[Any]:
    """What `wrapped_kernel` gives, and the backward function that a kernel was given."""
    parts = {} if wrapped_kernel(thing) is None else vars(thing)
    return [parts[name] for name in ("function", "backward") if name in parts]


def _fixed_parts(thing: Any) -> list[Any]:
    kind = type(thing)
    if kind is MethodType:
        return [thing.__func__, thing.__self__]
    if kind in _BOUND_IN_C:
        return [thing.__self__]
    if kind is partial:
        return [thing.func, *thing.args, thing.keywords]
    if kind in (classmethod, staticmethod):
        return [thing.__func__]
    if kind is property:
        return [thing.fget, thing.fset]
    if kind is cached_property:
        return [thing.func]
    if kind is slice:
        return [thing.start, thing.stop, thing.step]
    if kind is FunctionType and "__wrapped__" in vars(thing):
        return [thing.__wrapped__]
    return kernel_parts(thing)


def _is_position(array: np.ndarray, key: Any) -> bool:
    index = key if type(key) is tuple else (key,)
    return len(index) <= array.ndim and all(type(at) is int and -n <= at < n for at, n in zip(index, array.shape))


def _is_inert(kind: type) -> bool:
    """Whether iterating, unpacking or indexing cannot look inside its instances."""
    protocols = ("__iter__", "__next__", "__getitem__", "__index__", "__get__")
    return all(inherited(kind, name) is MISSING for name in protocols) and libraries.is_transparent(kind)


def _is_bookkeeping(name: str, value: Any) -> bool:
    """Whether it is one of the entries that Python, `abc`, `enum` and `dataclasses` keep in a class."""
    private = name == "_abc_impl" or (name.startswith("_") and name.endswith("_"))
    return private and type(value) not in (FunctionType, staticmethod, classmethod, property)
