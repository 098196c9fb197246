"""Puts the kernel, its entry point, its constants and the runtime into one object file."""

from __future__ import annotations

import ctypes
import hashlib
import re
from importlib.resources import files
from string import Template

from xdsl.dialects.builtin import ModuleOp

from lanewise.backend.cpu.frame import CpuEmitter
from lanewise.backend.llvm.compiler import compile_llvm
from lanewise.backend.llvm.writer import LlvmValue, Module
from lanewise.build import Build
from lanewise.export import entry
from lanewise.export.constants import Data
from lanewise.export.platforms import Platform, platform_of
from lanewise.export.prototype import Prototype
from lanewise.export.status import Status
from lanewise.ir.dialect import ops
from lanewise.ir.target import Target
from lanewise.runtime.arrays.memory import ALIGNMENT
from lanewise.runtime.native import library
from lanewise.runtime.native.threads import MAX_THREADS

_SYMBOL = re.compile(r"@([\w.]+)")
_DEFINITION = re.compile(r"^(?:define [^@\n]*)?@([\w.]+)", re.MULTILINE)


class _Emitter(CpuEmitter):
    """Finds each packed constant in a slot of its own, after the kernel's."""

    def __init__(self, module: ModuleOp, target: Target, data: Data) -> None:
        super().__init__(ops.kernel_of(module), target)
        self._packed = {op: slot for slot, op in enumerate(data.packed, len(self.kernel.signature.slots))}

    def _allocate(self, allocations: list[ops.AllocOp]) -> LlvmValue | None:
        for op in filter(self._packed.__contains__, allocations):
            self.values[op.result] = self._field(LlvmValue("ptr", 0, "%slots"), 8 * self._packed[op], "ptr")
        return super()._allocate([op for op in allocations if op not in self._packed])


def object_of(prototype: Prototype, build: Build, module: ModuleOp, data: Data) -> bytes:
    """Its only symbols are the function and, weakly, the runtime."""
    target, platform = build.target, platform_of(build.target)
    emitter = _Emitter(module, target, data)
    kernel = _internal(emitter.run())
    checks = Module(target.triple)
    entry.Entry(checks, prototype).write(emitter.symbol, data, None if build.function else build.module())
    own = _internal(_support(platform, build.threads, "start.ll", "threads.ll", "overlap.ll", *platform.parts))
    runtime, shared = _shared_runtime(target, platform)
    # LLVM would take the constants as text at three bytes for each, so it only makes room, after a mark to find it by.
    mark = hashlib.sha512(data.block.data).digest()
    room = f"[{len(data.block)} x i8]"
    escaped = "".join(f"\\{byte:02X}" for byte in mark)
    blob = f'@marked.data = internal constant {{[64 x i8], {room}}} {{[64 x i8] c"{escaped}", {room} zeroinitializer}}'
    blob += f", align {ALIGNMENT}\n@{entry.DATA} = internal alias i8, getelementptr (i8, ptr @marked.data, i64 64)"
    # The parser declares intrinsics by itself, so those of `checks` need not be merged with the kernel's.
    text = "\n".join((kernel, _for_any_cpu("\n".join((*checks.functions, own, runtime)), platform), blob, ""))
    names = {name: f"lanewise.{name}" for name in _DEFINITION.findall(text)}
    names |= {entry.SYMBOL: prototype.name, "runtime": shared}
    code = bytearray(compile_llvm(_SYMBOL.sub(lambda found: f"@{names.get(found[1], found[1])}", text), target))
    start = code.index(mark) + len(mark)
    code[start : start + len(data.block)] = data.block.data
    return bytes(code)


def _support(platform: Platform, threads: int | None, *parts: str) -> str:
    launch, first = library.Launch, library.Launch.run_parallel.offset
    settings = {**platform.settings, **{status.name: status.value for status in Status}}
    settings |= {f"{name.upper()}_AT": getattr(launch, name).offset - first for name, *_ in launch._fields_}
    settings |= {"CONTEXT_BYTES": ctypes.sizeof(launch) - first, "THREADS": threads or 0, "MAX_THREADS": MAX_THREADS}
    folder = files("lanewise.export") / "support"
    return Template("\n".join((folder / part).read_text() for part in parts)).substitute(settings)


def _shared_runtime(target: Target, platform: Platform) -> tuple[str, str]:
    """The thread pool and scratch memory, and the name of their one weak symbol, by which a program gets one copy.

    The name follows from the text, so objects of different versions keep their own.
    """
    text = _internal(library.threads_and_scratch(target)) + _support(platform, None, "runtime.ll")
    name = f"lanewise_runtime_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    if platform.has_comdats:  # The linker then drops the copies that lose.
        text = re.sub(r"^(define .*) \{$", rf"\1 comdat(${name}) {{", text, flags=re.MULTILINE)
        text = f"${name} = comdat any\n" + re.sub(r"^(@.*)$", rf"\1, comdat(${name})", text, flags=re.MULTILINE)
    return text, name


def _internal(text: str) -> str:
    return re.sub(r"^define (?!internal )", "define internal ", text, flags=re.MULTILINE)


def _for_any_cpu(text: str, platform: Platform) -> str:
    """All but the kernel must run on a CPU that lacks its features."""
    attributes = f'"target-cpu"="{platform.baseline}" "target-features"=""'
    return re.sub(r"^(define [^(]*\([^)]*\))", rf"\1 {attributes}", text, flags=re.MULTILINE)
