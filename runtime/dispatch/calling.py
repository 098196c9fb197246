"""Runs a call in Python, and teaches the native dispatcher to run the next one like it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any

from lanewise.dsl.captures.guards import Captures, Guard
from lanewise.ir.target import Target
from lanewise.runtime.arrays import overlap
from lanewise.runtime.arrays.values import Constant
from lanewise.runtime.cache.counters import COUNTS
from lanewise.runtime.cache.executable import constants_of
from lanewise.runtime.cache.variants import Variant
from lanewise.runtime.dispatch import slots
from lanewise.runtime.dispatch.bytecode import TooLong
from lanewise.runtime.dispatch.entries import EntryBuilder
from lanewise.runtime.dispatch.entry_guards import Unsupported
from lanewise.runtime.dispatch.interface import Binding
from lanewise.runtime.dispatch.parameters import Call
from lanewise.runtime.gpu.cuda_replay import Replays
from lanewise.runtime.native import cpython_layout, library
from lanewise.runtime.native.threads import default_threads

MAX_ENTRIES = 2048
Entry = tuple[bytes, Callable[[int], Any], list[object]]


class Caller:
    """The native entry point of one kernel. `call` tries the code for fixed sizes, then the rest, then `fallback`."""

    def __init__(
        self, fallback: Callable[..., Any], target: Target, threads: int | None, follows_captures: bool
    ) -> None:
        self._threads, self._follows_captures = threads, follows_captures
        self._table = _Table()
        self._replays = Replays(fallback)
        self.call = self._replays.call if target.is_gpu else fallback
        if not target.is_gpu and cpython_layout.readable():
            self.call = library.dispatcher(self._table.fixed, library.dispatcher(self._table.dynamic, fallback))

    def run(self, variant: Variant, call: Call, binding: Binding) -> Any:
        COUNTS["python_calls"] += 1
        slots.check_outputs(variant.interface, binding)
        conflicts = overlap.conflicts(variant.interface, binding)
        copied = False
        if conflicts:
            variant, binding, copied = variant.for_overlap(call, binding, conflicts, self._follows_captures)
        interface, executable = variant.interface, variant.executable()
        threads = self._threads or default_threads()
        values = slots.fill(interface, binding, devices_allowed=executable.target.is_gpu)
        status, culprit = executable.run(binding, values, threads)
        if status:
            interface.fail(status, culprit)
        captures = variant.captures if self._follows_captures else Captures()
        if captures.unguarded:
            return slots.returned(interface, binding, values)
        if executable.target.is_gpu:
            if not conflicts:
                self._replays.learn(executable.device_launcher(), interface, captures, call, binding, values)
        elif not copied and cpython_layout.readable():
            with contextlib.suppress(Unsupported, TooLong):
                self._learn(variant, captures.guards, call, binding, values, conflicts, threads)
        return slots.returned(interface, binding, values)

    def forget(self) -> None:
        self._replays.forget()
        self._table.clear()

    def _learn(
        self,
        variant: Variant,
        guards: tuple[Guard, ...],
        call: Call,
        binding: Binding,
        values: list[Any],
        conflicts: list[tuple[int, int]],
        threads: int,
    ) -> None:
        interface, executable = variant.interface, variant.executable()
        builder = EntryBuilder(interface, call, binding)
        builder.check_arguments(guards)
        builder.pin_sizes(None if interface.check_sizes else executable.forms.slots)
        builder.check_overlap()
        if conflicts:
            builder.require_overlap(*conflicts[0])
        packed = executable.forms.found(binding, values)
        launch = executable.launch(threads, packed)
        code = builder.finish(bytes(launch))
        entry = code, interface.fail, [builder.code.kept, executable, packed]
        self._table.add(entry, bool(binding.sizes), constants_of(binding))


class _Table:
    """Every change is made in atomic steps, as other threads may be adding, removing and running entries."""

    def __init__(self) -> None:
        self.fixed: list[Entry] = []
        self.dynamic: list[Entry] = []
        self._by_code: dict[bytes, Entry] = {}

    def add(self, entry: Entry, dynamic: bool, constants: list[Constant]) -> None:
        """The entry goes when any of its constants does."""
        code, _, kept = entry
        # Equal code means that the dispatcher has just rejected this call, and would again.
        if self._by_code.setdefault(code, entry) is not entry:
            return
        kept.extend(weakref.ref(constant, lambda _: self._remove(code)) for constant in constants)
        (self.dynamic if dynamic else self.fixed).append(entry)
        if len(self._by_code) > MAX_ENTRIES:
            self._remove(max(self.fixed, self.dynamic, key=len)[0][0])

    def clear(self) -> None:
        for code in list(self._by_code):
            self._remove(code)

    def _remove(self, code: bytes) -> None:
        entry = self._by_code.pop(code, None)
        for entries in (self.fixed, self.dynamic):
            if entry in entries:
                entries.remove(entry)
