"""The runtime's own machine code: the thread pool, scratch memory and the dispatcher, built once and cached."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from string import Template
from typing import Any

from lanewise.backend import targets
from lanewise.backend.llvm.compiler import compile_llvm
from lanewise.backend.llvm.linking import Linked, link
from lanewise.ir.errors import OutOfMemory
from lanewise.ir.target import Target
from lanewise.runtime.cache import disk
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.dispatch import bytecode
from lanewise.runtime.native import cpython_layout

_SERVICES = ("run_parallel_anywhere", "allocate", "release")
_PREPARATIONS = ("prepare_scratch", "prepare_borrowing")
_SYMBOLS = (*_SERVICES, *_PREPARATIONS, "forget_workers", "borrow_threads", "dispatch", "ranges_apart")
_METH_VARARGS_KEYWORDS = 3
_MADV_HUGEPAGE = 14


class Launch(ctypes.Structure):
    """A kernel's address, followed by the context that it takes."""

    _fields_ = (
        ("kernel", ctypes.c_void_p),
        ("run_parallel", ctypes.c_void_p),
        ("allocate", ctypes.c_void_p),
        ("release", ctypes.c_void_p),
        ("threads", ctypes.c_int64),
        ("constants", ctypes.c_void_p),
        ("fill", ctypes.c_int64),
    )

    def __init__(self, kernel: int, threads: int, constants: int = 0, fill: int = 0) -> None:
        services = map(library().address, _SERVICES)
        super().__init__(kernel, *services, threads, constants, fill)

    def __call__(self, slots: bytes) -> int:
        return _KERNEL(self.kernel)(slots, ctypes.addressof(self) + Launch.run_parallel.offset)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p, ctypes.c_void_p)
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_keep_for_ever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


@cache
def library() -> Linked:
    with COMPILING:
        return _load_library()


def dispatcher(entries: list[Any], fallback: Callable[..., Any]) -> Callable[..., Any]:
    """A built-in function that runs whichever of `entries` accepts its arguments, or else calls `fallback`."""
    return _new_function(ctypes.addressof(_dispatch_method()), (entries, fallback, bytearray(8), {}), None)


def threads_and_scratch(target: Target) -> str:
    """The LLVM text of the part that needs no Python."""
    processor = "x86" if targets.is_x86(target) else "arm" if target.supports("aarch64") else "other"
    parts = ("native/pool.ll", "native/balance.ll", "native/scratch.ll", f"native/pause_{processor}.ll")
    return _text_of(*parts, HUGE_PAGES=_MADV_HUGEPAGE if "linux" in target.triple else mmap.MADV_NORMAL)


def _text_of(*parts: str, **settings: int) -> str:
    return Template("".join((files("lanewise.runtime") / part).read_text() for part in parts)).substitute(settings)


@cache
def _dispatch_method() -> _MethodDefinition:
    method = _MethodDefinition(b"call", library().address("dispatch"), _METH_VARARGS_KEYWORDS, None)
    _keep_for_ever(method)
    return method


@cache
def _load_library() -> Linked:
    target = targets.resolve("portable")
    names = {**vars(cpython_layout), **vars(bytecode)}
    offsets = {name: value for name, value in names.items() if name.isupper() and isinstance(value, int)}
    key = disk.key_of("runtime", target.triple, offsets)
    code = disk.load(key)
    if code is None:
        in_process = _text_of("native/borrowed.ll", "dispatch/dispatch.ll", "dispatch/ranges.ll", **offsets)
        code = compile_llvm(threads_and_scratch(target) + in_process, target)
        disk.store(key, code)
    linked = link(code, _SYMBOLS)
    _keep_for_ever(linked)  # Workers are still inside this code while the interpreter shuts down.
    if any(ctypes.CFUNCTYPE(ctypes.c_int32)(linked.address(name))() for name in _PREPARATIONS):
        raise OutOfMemory("the process has no thread-local storage left for lanewise's scratch memory")
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(linked.address("forget_workers")))
    return linked
