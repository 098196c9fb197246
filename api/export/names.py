"""Names that are safe in C and in C++."""

from __future__ import annotations

import ctypes
import ctypes.util
import re
from collections.abc import Iterable

from lanewise.ir.errors import InvalidType, InvalidValue

LONGEST = 200  # With its suffix, a name must fit a file's.

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
concept const const_cast consteval constexpr constinit continue contract_assert decltype default delete do double
dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace new
noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
# What compilers and the standard headers define, the functions aside.
_MACROS = """
BUFSIZ EOF FILE I INFINITY NAN NULL assert complex errno imaginary linux noreturn offsetof stderr stdin stdout unix
"""
_TAKEN = frozenset((*_KEYWORDS.split(), *_MACROS.split()))
_RESERVED = re.compile(r"_.*|.*__.*|.*_t|(?i:lanewise).*|(U?INT|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)\w*_(M..|C|WIDTH)")
# These are linked in statically, or belong to C++, so the shared C library does not list them.
_LINKED = ("main", "std", "atexit", "at_quick_exit", "pthread_atfork")


def check_function_name(name: object) -> None:
    if not isinstance(name, str):
        raise InvalidType(f"the name of an exported function is a str, not {type(name).__name__}")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        problem = "is not a C identifier"
    elif len(name) > LONGEST:
        problem = f"is longer than {LONGEST} characters"
    elif _is_reserved(name):
        problem = "is reserved in C, in C++ or in the header"
    elif name in _LINKED or _is_in_the_c_library(name):
        problem = "already has a meaning in every C program, which the export would replace"
    else:
        return
    raise InvalidValue(f"cannot export a function named {name[:LONGEST]!r}, which {problem}; give another name")


def identifiers(texts: Iterable[str]) -> list[str]:
    """A different identifier for each text, as like it as C allows: `p["w"].shape[0]` becomes `p_w_shape_0`."""
    taken: dict[str, None] = {}
    for text in texts:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:LONGEST].rstrip("_")
        if not stem[:1].isalpha() or _is_reserved(f"{stem}_"):
            stem = f"arg_{stem}".rstrip("_")
        name, number = f"{stem}_" if _is_reserved(stem) else stem, len(taken)
        while name in taken:
            name, number = f"{stem}_{number}", number + 1
        taken[name] = None
    return list(taken)


def _is_reserved(name: str) -> bool:
    return name in _TAKEN or _RESERVED.fullmatch(name) is not None


def _is_in_the_c_library(name: str) -> bool:
    """A search of the math library goes on into libc."""
    return hasattr(ctypes.CDLL(ctypes.util.find_library("m")), name)
