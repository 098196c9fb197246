"""LLVM text to machine code or assembly. Only LLVM's code generator runs: no IR passes, vectorizer or unroller."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from lanewise.backend.llvm.lock import LOCK
from lanewise.backend.targets import is_x86
from lanewise.ir.errors import InvalidValue
from lanewise.ir.target import Target


def compile_llvm(text: str, target: Target) -> bytes:
    """An object file for `linking.link`."""
    with _parsed(text, target) as module:
        return _machine(target).emit_object(module)


def assembly_of(text: str, target: Target, comments: bool = False) -> str:
    """The instructions that `compile_llvm` encodes, in Intel syntax on x86. `comments` mark spills and loops."""
    with _parsed(text, target) as module:
        machine = _machine(target, intel_syntax=is_x86(target))
        machine.set_asm_verbosity(comments)
        return machine.emit_assembly(module)


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


@contextmanager
def _option(name: str, value: str, default: str) -> Iterator[None]:
    """LLVM's options belong to the process, and Numba may share this LLVM."""
    llvm.set_option("lanewise", f"--{name}={value}")
    try:
        yield
    finally:
        llvm.set_option("lanewise", f"--{name}={default}")


@contextmanager
def _parsed(text: str, target: Target) -> Iterator[Any]:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with LOCK, llvm.create_context() as context:
        layout = str(_machine(target).target_data)
        header = "" if "target datalayout" in text else f'target datalayout = "{layout}"\n'
        try:
            module = llvm.parse_assembly(header + text, context)
        except RuntimeError as error:
            raise InvalidValue(f"LLVM cannot read the generated code: {error}") from None
        # The emitter does its own strength reduction. LLVM's takes most of the compile time of a loop of many accesses.
        no_lsr = _option("disable-lsr", "false" if target.is_gpu else "true", "false")
        # The x86 rewrite of interleaved stores aborts on a shuffle of constants, and the passes choose those shuffles.
        no_interleaving = _option("lower-interleaved-accesses", "false" if is_x86(target) else "true", "true")
        with module, no_lsr, no_interleaving:
            module.triple = target.triple
            try:
                module.verify()  # The code generator aborts the process on what this reports.
            except RuntimeError as error:
                raise InvalidValue(f"LLVM rejects the generated code: {error}") from None
            yield module


@cache
def _machine(target: Target, intel_syntax: bool = False) -> Any:
    initialize()
    # A CPU name would bring its features with it, so it only tunes, through each function's `tune-cpu`.
    cpu = "x86-64" if is_x86(target) else target.cpu if target.is_gpu else "generic"
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    relocation = "default" if target.is_gpu else "pic"
    # Apple's own syntax would move the lanes from the registers to the mnemonic.
    llvm.set_option("lanewise", "--aarch64-neon-syntax=generic")
    with _option("x86-asm-syntax", "intel" if intel_syntax else "att", "att"):
        return llvm.Target.from_triple(target.triple).create_target_machine(cpu, features, 3, relocation, "default")
