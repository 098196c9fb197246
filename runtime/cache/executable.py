"""Compiles a module, or finds its code in memory or on disk, and runs it."""

from __future__ import annotations

import ctypes
import gc
import json
import struct
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.backend import targets
from lanewise.backend.llvm.linking import Linked, link
from lanewise.ir.signature import Signature, Size
from lanewise.ir.target import Target
from lanewise.passes.schedule.steps import Schedule, Step
from lanewise.runtime.arrays.values import Constant
from lanewise.runtime.cache import disk
from lanewise.runtime.cache.counters import COUNTS
from lanewise.runtime.cache.forms import FillFailed, FormTable, KernelForms, described
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.dispatch.interface import Binding
from lanewise.runtime.gpu import devices
from lanewise.runtime.gpu.launcher import GroupTooLarge
from lanewise.runtime.native import library
from lanewise.runtime.native.cpython_layout import address_of

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

_loaded: weakref.WeakValueDictionary[str, Executable] = weakref.WeakValueDictionary()


class Executable:
    """Code for one target, shared by every kernel that traces to the same program. It is freed with the last of them.

    `header` is what the disk cache keeps beside the object file.
    """

    def __init__(self, signature: Signature, target: Target, header: dict[str, Any], code: bytes) -> None:
        self.target = target
        self.schedule = Schedule(Step(kind, tuple(arguments)) for kind, arguments in header["schedule"])
        self.forms = KernelForms(header)
        self._signature, self._header, self._code = signature, header, code
        self.lower: Callable[[], ModuleOp] | None = None  # Kept for a GPU, whose driver may ask for smaller groups.
        self._linked: Linked | None = None
        self._launcher: Callable[[list[Any]], tuple[int, int]] | None = None

    def run(self, binding: Binding, values: list[Any], threads: int) -> tuple[int, int]:
        """Launches the code on filled slots. Returns its status, and the culprit of a check that failed."""
        if self.target.is_gpu:
            return self._run_on_device(values)
        slots = ctypes.create_string_buffer(b"".join(map(_cell, values)).ljust(8))
        return self._run_on_host(binding, values, threads, slots), struct.unpack_from("q", slots)[0]

    def _run_on_host(self, binding: Binding, values: list[Any], threads: int, slots: Any) -> int:
        def fill(table: FormTable, number: int) -> int:
            return self.launch(threads, table, number + 1)(slots)

        try:
            table = self.forms.found(binding, values) or self.forms.filled(binding, values, fill)
        except FillFailed as failure:
            return failure.args[0]
        return self.launch(threads, table)(slots)

    def launch(self, threads: int, table: FormTable | None, fill: int = 0) -> library.Launch:
        if self._linked is None:
            with COMPILING:
                targets.check_runnable(self.target)
                self._linked = self._linked or link(self._code, [self._header["symbol"]])
        constants = address_of(table.addresses) if table else 0
        return library.Launch(self._linked.address(self._header["symbol"]), threads, constants, fill)

    def _run_on_device(self, values: list[Any]) -> tuple[int, int]:
        while True:
            try:
                return self.device_launcher()(values)
            except GroupTooLarge as error:
                with COMPILING:
                    assert self.lower is not None
                    target = replace(self.target, group_size=1 << error.limit.bit_length() - 1)
                    code = _compile(self.lower(), target, None).partition(b"\n")[2]
                    launcher = devices.load(code, target, self._signature)
                    if any(launch.items > error.limit for launch in launcher.plan.launches):
                        raise
                    self.target, self._code, self._launcher = target, code, launcher

    def device_launcher(self) -> Callable[[list[Any]], tuple[int, int]]:
        if self._launcher is None:
            with COMPILING:
                self._launcher = self._launcher or devices.load(self._code, self.target, self._signature)
        return self._launcher


def executable_for(
    digest: str, signature: Signature, lower: Callable[[], ModuleOp], target: Target, schedule: Schedule | None
) -> Executable:
    """`digest` identifies the module that `lower` builds, the facts proved of its constants included."""
    with COMPILING:
        key = disk.key_of(digest, astuple(replace(target, features=frozenset())), sorted(target.features), schedule)
        if executable := _loaded.get(key):
            COUNTS["memory_hits"] += 1
            return executable
        if entry := disk.load(key):
            COUNTS["disk_hits"] += 1
        else:
            with _collector_paused():
                entry = _compile(lower(), target, schedule)
            COUNTS["compiles"] += 1
            disk.store(key, entry)
        header, _, code = entry.partition(b"\n")
        executable = _loaded[key] = Executable(signature, target, json.loads(header), code)
        executable.lower = lower if target.is_gpu else None
        return executable


def generate(module: ModuleOp, target: Target) -> Any:
    """The `.llvm`, `.assembly` and `.object` of a module that has been through the pipeline."""
    from lanewise.backend.cpu import codegen

    return devices.generate(module, target) if target.is_gpu else codegen.generate(module, target)


def constants_of(binding: Binding) -> list[Constant]:
    return [operand.given for operand in binding.operands if operand and isinstance(operand.given, Constant)]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A compile makes enough objects to set off a full collection, which in a large program takes longer than it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compile(module: ModuleOp, target: Target, schedule: Schedule | None) -> bytes:
    from lanewise.passes import pipeline

    used = pipeline.run(module, target, schedule)
    code = generate(module, target)
    header = {"schedule": list(map(astuple, used)), "forms": [], "inputs": [[], []]}
    if not target.is_gpu:
        slots = module.body.block.first_op.signature.slots  # type: ignore[union-attr]
        numbers = {slot.variable: number for number, slot in enumerate(slots) if isinstance(slot, Size)}
        header.update(described(code.forms, code.inputs, numbers), symbol=code.symbol)
    return json.dumps(header).encode() + b"\n" + code.object


def _cell(value: Any) -> bytes:
    if isinstance(value, np.generic):
        return value.tobytes().ljust(8, b"\0")
    return struct.pack("q", address_of(value) if isinstance(value, np.ndarray) else value)
