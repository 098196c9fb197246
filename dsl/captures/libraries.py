"""Which code is the user's, and what is known of the libraries whose code is not watched."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from enum import Enum
from functools import lru_cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GenericAlias,
    ModuleType,
    SimpleNamespace,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

_PACKAGES = ("lanewise", "numpy", "ml_dtypes")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_STANDARD_FOLDER = os.path.dirname(os.__file__)

# The results of their functions depend on the arguments alone, but for the exceptions below.
_PURE = frozenset((
    "lanewise", "numpy", "ml_dtypes", "abc", "bisect", "builtins", "cmath", "collections", "collections_abc",
    "contextlib", "copy", "dataclasses", "enum", "fractions", "functools", "heapq", "itertools", "math", "numbers",
    "operator", "re", "reprlib", "statistics", "string", "struct", "types", "typing",
))  # fmt: skip
_IMPURE_MODULES = ("numpy.random", "numpy.ctypeslib", "numpy.testing", "numpy.lib._datasource", "numpy.lib.format")
_IMPURE_NAMES = frozenset((
    "__import__", "breakpoint", "dir", "eval", "exec", "globals", "id", "input", "locals", "open",
    "datetime64", "fromfile", "fromregex", "genfromtxt", "get_printoptions", "geterr", "load", "loadtxt", "memmap",
    "cache_info", "NormalDist",
))  # fmt: skip
_OUTPUT_MODULES = ("logging", "warnings", "_warnings")
_OUTPUT_NAMES = ("debug", "info", "warn", "warning", "error", "critical", "log")

_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_ATOMS = (
    type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range, CodeType, GenericAlias,
    UnionType, np.number, np.bool_, np.dtype, np.finfo, np.iinfo, type(sys.float_info), type(sys.version_info),
)  # fmt: skip
_OPEN_BASES = (object, SimpleNamespace, tuple, list, dict, int, float, str)


def _remembered(test: Callable[[type], bool]) -> Callable[[type], bool]:
    return lru_cache(maxsize=1024)(test)


def is_installed(code: CodeType) -> bool:
    return bool(_INSTALLED.search(code.co_filename))


def is_library(module: Any) -> bool:
    package = module.partition(".")[0] if isinstance(module, str) else None
    if package not in sys.stdlib_module_names:
        return package in _PACKAGES
    # A user's own statistics.py or code.py takes the name of the standard one.
    file = getattr(sys.modules.get(package), "__file__", None)
    return not (isinstance(file, str) and file.endswith(".py")) or file.startswith(_STANDARD_FOLDER)


def module_of(thing: Any) -> str:
    """Where a function, class or module is defined, or else its class."""
    kind = type(thing)
    if kind is FunctionType:
        return str(thing.__globals__.get("__name__"))
    if issubclass(kind, ModuleType):
        return str(vars(thing).get("__name__"))
    return str(thing.__module__ if kind is BuiltinFunctionType or issubclass(kind, type) else kind.__module__)


def is_pure(module: str, name: str = "") -> bool:
    package = module.partition(".")[0].lstrip("_")
    is_excepted = module.startswith(_IMPURE_MODULES) or name in _IMPURE_NAMES
    return package in _PURE and is_library(module) and not is_excepted


def is_stock(thing: Any) -> bool:
    """Whether it is a library's own function, class or module, and so not one that a user has put in its place."""
    return (callable(thing) or type(thing) is ModuleType) and is_library(module_of(thing))


def only_writes(function: Any) -> bool:
    """Whether it sends its arguments out, and gives the kernel nothing back."""
    if type(function) not in (FunctionType, BuiltinFunctionType):
        return False
    return function is print or (module_of(function) in _OUTPUT_MODULES and function.__name__ in _OUTPUT_NAMES)


def is_fixed(kind: type) -> bool:
    """Whether the class's attributes cannot be assigned."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


@_remembered
def is_atom(kind: type) -> bool:
    """Whether its instances have no state that a kernel could see change.

    One of lanewise's own classes that has such state lists the rest in `_fixed_attributes`.
    """
    module = str(kind.__module__)
    if module.partition(".")[0] in ("lanewise", "ml_dtypes"):
        return not hasattr(kind, "_fixed_attributes")
    return kind is object or (issubclass(kind, _ATOMS) and is_library(module))


@_remembered
def is_transparent(kind: type) -> bool:
    """Whether all the state of its instances is in their `__dict__`, their slots and their items."""

    def written_in_c(base: type) -> bool:
        makers = (type(vars(base).get(name)) for name in ("__new__", "__init__"))
        return is_fixed(base) or any(maker in (BuiltinFunctionType, WrapperDescriptorType) for maker in makers)

    return all(base in _OPEN_BASES or base.__module__ == "typing" or not written_in_c(base) for base in kind.__mro__)


@_remembered
def is_record(kind: type) -> bool:
    """Whether it is a class of the user's that hashes by value, as a frozen dataclass does."""
    by_value = kind.__hash__ is not None and kind.__eq__ is not object.__eq__
    built_on = issubclass(kind, (*_OPEN_BASES[1:], Enum))
    return by_value and not built_on and not is_library(kind.__module__) and is_transparent(kind)
