"""Loads an object file into this process."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

from lanewise.backend.llvm.compiler import initialize
from lanewise.backend.llvm.lock import LOCK
from lanewise.ir.errors import InvalidValue


class Linked:
    """Code in memory. Its addresses are valid for as long as this object is referenced."""

    def __init__(self, linker: Any, library: Any) -> None:
        self._library = library
        # Not at exit: a worker or a daemon thread may still be running the code.
        weakref.finalize(self, _unload, linker, library).atexit = False

    def address(self, name: str) -> int:
        return self._library[name]


def link(code: bytes, symbols: Iterable[str], imports: Mapping[str, int] | None = None) -> Linked:
    """Loads `code` and finds `symbols` in it. What it leaves undefined comes from `imports`, then from the process."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in symbols:
        builder.export_symbol(name)
    for name, address in (imports or {}).items():
        builder.import_symbol(name, address)
    with LOCK:
        initialize()
        # A linker never forgets a library's name and tables, so a shared one would grow with every kernel.
        # JITLink maps one block. The older linker maps each section apart, and aborts if they land 2 GB apart.
        linker = llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)
        try:
            return Linked(linker, builder.link(linker, "lanewise"))
        except RuntimeError as error:
            raise InvalidValue(f"cannot load the compiled code: {error}") from None


def _unload(linker: Any, library: Any) -> None:
    with LOCK:
        library.close()
        linker.close()
