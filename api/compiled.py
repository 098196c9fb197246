"""`Compiled`: code for one kind of arguments, and each stage that led to it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lanewise.build import Build
from lanewise.dsl.trace import tracing
from lanewise.export.held import HeldConstants, leaves_by_name
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.target import Target
from lanewise.passes.schedule.steps import Schedule, Step
from lanewise.pickling import findable
from lanewise.runtime.arrays.foreign import Views
from lanewise.runtime.arrays.pytorch import outside_dynamo
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.cache.variants import Request, Variant, resolve_target
from lanewise.runtime.dispatch.interface import Binding
from lanewise.runtime.dispatch.parameters import Parameters
from lanewise.runtime.native.threads import checked_threads

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from lanewise.runtime.dispatch.calling import Caller


class Compiled:
    """Comes from `Kernel.compile` or `from_ir`. It is called like the kernel, less its compile-time parameters.

    It refuses arguments that it was not compiled for, and keeps the captured values that it was traced with.
    """

    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, build: Build, target_name: str | None, binding: Binding | None = None) -> None:
        build.variant.executable()
        self.build = build  # For the package's own tools.
        self._variant, self._target_name = build.variant, target_name
        self._caller: Caller | None = None
        self._constants = HeldConstants(build.variant.interface, binding)
        self.__call__ = self._call_in_python
        self.__name__, self.__signature__ = self.name, build.forms[0].signature

    @property
    def name(self) -> str:
        return self.build.name

    @property
    def target(self) -> Target:
        return self.build.target

    @property
    def schedule(self) -> Schedule:
        """The steps that shaped this code. Its `repr`, edited or not, can be passed to `Kernel.options`."""
        return self.build.schedule

    @property
    def stages(self) -> tuple[str, ...]:
        """The names of the passes, in order."""
        return self.build.stages

    def ir(self, after: str | None = None) -> str:
        """The MLIR text as traced, or after one of `stages`."""
        return self.build.text(after)

    def llvm(self) -> str:
        """The LLVM IR of the code that runs."""
        return self.build.code.llvm

    def asm(self) -> str:
        """The assembly of the code that runs: Intel syntax on x86, SPIR-V for OpenCL and PTX for CUDA."""
        return self.build.code.assembly

    def explain(self) -> str:
        """In words: the loops, tiles and tails, registers, threads, what stayed scalar, and what to try next."""
        with COMPILING:
            from lanewise.explain.report import explain

            return explain(self.build)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page that links the source, the IR after each pass, LLVM IR and assembly."""
        if not isinstance(path, str | os.PathLike):
            raise InvalidType(f"save_html takes a path, not {type(path).__name__}")
        with COMPILING:
            from lanewise.explorer.page import page

            text = page(self.build)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    def export(
        self, directory: str | os.PathLike[str], name: str | None = None, *, constants: Mapping[str, Any] | None = None
    ) -> tuple[Path, Path]:
        """Writes `name.h` and `name.o` for a C or C++ program, and returns their paths. `name` defaults to its own.

        The object holds the constants that it was compiled with, or those that `constants` gives by name.
        """
        if not isinstance(directory, str | os.PathLike):
            raise InvalidType(f"export takes the path of a directory, not {type(directory).__name__}")
        if not isinstance(constants, Mapping | None):
            raise InvalidType(f"constants is a dict of arrays by name, not {type(constants).__name__}")
        with COMPILING:
            from lanewise.export.files import export

            given = self._constants.alive() | leaves_by_name(constants or {})
            return export(self.build, Path(directory), self.name if name is None else name, given)

    def _repr_html_(self) -> str:
        """A notebook shows the page."""
        with COMPILING:
            from lanewise.explorer.page import framed

            return framed(self.build, repr(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """The receiver compiles it again, for its own CPU unless a target was named."""
        variant = self._variant
        if variant.request is None:
            load = partial(from_ir, target=self._target_name, threads=self.build.threads, schedule=variant.schedule)
            return load, (self.ir(),)
        if not variant.is_reproducible():
            raise InvalidValue(f"cannot pickle {self.name}: a value that it captured has changed since it was compiled")
        request = replace(variant.request, function=findable(variant.request.function))
        return _unpickle, (request, self.build.parameters.name, self._target_name, self.build.threads, variant.schedule)

    def __repr__(self) -> str:
        return f"<lanewise.Compiled {self.name} for {self.target.name}>"

    @outside_dynamo
    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing():
            raise InvalidType(
                f"a kernel cannot call the compiled {self.name}; call the kernel itself, which is inlined"
            )
        if self._variant.request is None and isinstance(kwargs.get("out"), tuple):
            outs = {f"out{position}": out for position, out in enumerate(kwargs["out"]) if out is not None}
            if outs and outs.keys() <= self.build.parameters.signature.parameters.keys():
                return self(*args, **{name: value for name, value in kwargs.items() if name != "out"}, **outs)
        if (views := Views(args, kwargs, self.build.parameters.array_keywords)).originals:
            return views.call(self)
        call = self.build.match(args, kwargs)
        binding = self._variant.interface.bind(call)
        self._constants.let_go_of(call)
        if self._caller is None:
            with COMPILING:
                from lanewise.runtime.dispatch.calling import Caller

                self._caller = self._caller or Caller(
                    self._call_in_python, self.target, self.build.threads, follows_captures=False
                )
                self.__call__ = self._caller.call
        return self._caller.run(self._variant, call, binding)


@outside_dynamo
def from_ir(
    text: str | ModuleOp,
    *,
    target: str | None = None,
    threads: int | None = None,
    schedule: Iterable[Step] | None = None,
) -> Compiled:
    """Compiles the dialect's text, as `Compiled.ir()` prints it or written by hand, or a module of `dialect.parse`.

    The parameters are the kernel's `lw.scalar` and `lw.argument` declarations, in order. Those
    that are named as the leaves of a container may be passed in one; the results are flat. A module is left as it is,
    and later changes to it do not reach the result.
    """
    threads = None if threads is None else checked_threads(threads)
    return Compiled(Build.of_text(text if isinstance(text, str) else _text_of(text), target, threads, schedule), target)


def _text_of(module: object) -> str:
    with COMPILING:
        from xdsl.dialects.builtin import ModuleOp

        from lanewise.ir.text import verified_text

        if not isinstance(module, ModuleOp):
            raise InvalidType(f"from_ir takes the text of the IR as a str, or a ModuleOp, not {type(module).__name__}")
        return verified_text(module)


def _unpickle(
    request: Request, name: str, target: str | None, threads: int | None, schedule: Schedule | None
) -> Compiled:
    variant = Variant.traced(request, resolve_target(target), schedule)
    return Compiled(Build(variant, Parameters(name, inspect.signature(request.function)), threads), target)
