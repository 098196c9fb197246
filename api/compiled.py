"""`Compiled`: code for one kind of arguments, and each stage that led to it."""

from __future__ import annotations

import difflib
import hashlib
import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from lanewise.dsl.captures.values import frozen
from lanewise.dsl.trace import tracing
from lanewise.ir.errors import Error, InvalidType, InvalidValue
from lanewise.ir.target import Target
from lanewise.passes.schedule.steps import Schedule, Step
from lanewise.runtime.arrays.foreign import Views
from lanewise.runtime.arrays.pytorch import outside_dynamo
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.cache.variants import Request, Variant, resolve_target
from lanewise.runtime.dispatch.interface import Interface
from lanewise.runtime.dispatch.parameters import Call, Parameters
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

    def __init__(self, variant: Variant, parameters: Parameters, target_name: str | None, threads: int | None) -> None:
        variant.executable()
        self._variant, self._parameters, self._target_name, self._threads = variant, parameters, target_name, threads
        self._caller: Caller | None = None
        self.__call__ = self._call_in_python
        self.__name__, self.__signature__ = self.name, self._forms[0].signature

    @property
    def name(self) -> str:
        return self._variant.interface.signature.name

    @property
    def target(self) -> Target:
        return self._variant.executable().target

    @property
    def schedule(self) -> Schedule:
        """The steps that shaped this code. Its `repr`, edited or not, can be passed to `Kernel.options`."""
        return self._variant.executable().schedule

    @property
    def stages(self) -> tuple[str, ...]:
        """The names of the passes, in order."""
        with COMPILING:
            from lanewise.passes import pipeline

            return pipeline.stages(self.target)

    def ir(self, after: str | None = None) -> str:
        """The MLIR text as traced, or after one of `stages`."""
        with COMPILING:
            from lanewise.ir.text import to_text

            return to_text(self._module(after))

    def llvm(self) -> str:
        """The LLVM IR of the code that runs."""
        return self._code.llvm

    def asm(self) -> str:
        """The assembly of the code that runs: Intel syntax on x86, SPIR-V for OpenCL and PTX for CUDA."""
        return self._code.assembly

    def explain(self) -> str:
        """In words: the loops, tiles and tails, registers, threads, what stayed scalar, and what to try next."""
        with COMPILING:
            from lanewise.explain.report import explain

            return explain(self)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one self-contained page that links the source, the IR after each pass, LLVM IR and assembly."""
        if not isinstance(path, str | os.PathLike):
            raise InvalidType(f"save_html takes a path, not {type(path).__name__}")
        with COMPILING:
            from lanewise.explorer.page import page

            text = page(self)
        with open(path, "w", encoding="utf-8") as file:
            file.write(text)

    def _repr_html_(self) -> str:
        """A notebook shows the page."""
        with COMPILING:
            from lanewise.explorer.page import framed

            return framed(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """The receiver compiles it again, for its own CPU unless a target was named."""
        variant = self._variant
        if variant.request is None:
            load = partial(from_ir, target=self._target_name, threads=self._threads, schedule=variant.schedule)
            return load, (self.ir(),)
        from lanewise.kernels import Kernel

        if not variant.is_reproducible():
            raise InvalidValue(f"cannot pickle {self.name}: a value that it captured has changed since it was compiled")
        request = replace(variant.request, function=Kernel(variant.request.function))
        return _unpickle, (request, self._target_name, self._threads, variant.schedule)

    def __repr__(self) -> str:
        return f"<lanewise.Compiled {self.name} for {self.target.name}>"

    @property
    def _function(self) -> Callable[..., Any] | None:
        """The function that was traced, or None for hand-written IR."""
        return self._variant.request.function if self._variant.request else None

    @cached_property
    def _code(self) -> Any:
        with COMPILING:
            from lanewise.runtime.cache.executable import generate

            return generate(self._module(self.stages[-1]), self.target)

    def _module(self, after: str | None = None, observe: Callable[[str, ModuleOp], None] | None = None) -> ModuleOp:
        """A fresh module at that stage. `observe` sees it after each pass on the way."""
        if after is not None and after not in self.stages:
            near = difflib.get_close_matches(str(after), self.stages, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else "."
            raise InvalidValue(f"unknown stage {after!r}{hint} The stages are {', '.join(self.stages)}")
        with COMPILING:
            from lanewise.passes import pipeline

            module = self._variant.lower()
            if after is not None:
                pipeline.run(module, self.target, self._variant.schedule, until=after, observe=observe)
            return module

    @outside_dynamo
    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing():
            raise InvalidType(
                f"a kernel cannot call the compiled {self.name}; call the kernel itself, which is inlined"
            )
        if self._variant.request is None and isinstance(kwargs.get("out"), tuple):
            outs = {f"out{position}": out for position, out in enumerate(kwargs["out"]) if out is not None}
            if outs and outs.keys() <= self._parameters.signature.parameters.keys():
                return self(*args, **{name: value for name, value in kwargs.items() if name != "out"}, **outs)
        if (views := Views(args, kwargs, self._parameters.array_keywords)).originals:
            return views.call(self)
        call = self._match(args, kwargs)
        binding = self._variant.interface.bind(call)
        if self._caller is None:
            with COMPILING:
                from lanewise.runtime.dispatch.calling import Caller

                self._caller = self._caller or Caller(
                    self._call_in_python, self.target, self._threads, follows_captures=False
                )
                self.__call__ = self._caller.call
        return self._caller.run(self._variant, call, binding)

    def _match(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        """A None is compile-time too, so the call may leave it out even where other arguments follow by position."""
        try:
            return self._checked(self._forms[0].match(args, kwargs))
        except Error as error:
            try:
                return self._checked(self._forms[1].match(args, kwargs))
            except Error:
                raise error from None

    @cached_property
    def _forms(self) -> tuple[Parameters, Parameters]:
        request, signature = self._variant.request, self._parameters.signature
        if request is None:
            return self._parameters, self._parameters
        absent = {name for name, argument in request.arguments.items() if argument is None}
        full = [
            parameter.replace(default=request.static[name]) if parameter.kind is parameter.KEYWORD_ONLY else parameter
            for name, parameter in signature.parameters.items()
        ]
        short = [parameter for parameter in full if parameter.name not in absent]
        return Parameters(self.name, inspect.Signature(full)), Parameters(self.name, inspect.Signature(short))

    def _checked(self, call: Call) -> Call:
        request = self._variant.request
        if request is None:
            return call
        for name, value in call.static.items():
            if name not in request.static or not (
                value is request.static[name] or frozen(value) == self._variant.static_keys[name]
            ):
                compiled = f"{name}={request.static[name]!r}" if name in request.static else f"no {name}"
                raise InvalidType(f"{name!r} is a compile-time parameter, and {self.name} was compiled with {compiled}")
        for name in {**call.operands, **request.arguments}:
            if (call.operands.get(name) is None) != (request.arguments.get(name) is None):
                state = "without it" if request.arguments.get(name) is None else "with it"
                given = "missing or None" if call.operands.get(name) is None else "given"
                raise InvalidType(f"{name!r} is {given}, but {self.name} was compiled {state}")
        return call


@outside_dynamo
def from_ir(
    text: str, *, target: str | None = None, threads: int | None = None, schedule: Iterable[Step] | None = None
) -> Compiled:
    """Compiles the dialect's text, as `Compiled.ir()` prints it or written by hand.

    The parameters are the kernel's `lw.scalar` and `lw.argument` declarations, in order.
    """
    if not isinstance(text, str):
        raise InvalidType(f"from_ir takes the text of the IR as a str, not {type(text).__name__}")
    threads = None if threads is None else checked_threads(threads)
    with COMPILING:
        from lanewise.ir.text import from_text
        from lanewise.ir.verify import safety

        module = from_text(text, "<ir>")
        safety.check(module)
    signature = module.body.block.first_op.signature  # type: ignore[union-attr]
    interface = Interface.of_signature(signature, partial(safety.check_sizes, module))
    names = [source.key for source in interface.sources if source.kind == "argument"]
    if len(set(names)) < len(names):
        raise InvalidValue(f"two arguments of {signature.name} have the same name, among {names}")
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    steps = None if schedule is None else Schedule(schedule)
    variant = Variant(interface, digest, partial(from_text, text, "<ir>"), resolve_target(target), steps)
    parameters = [inspect.Parameter(str(name), inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    return Compiled(variant, Parameters(signature.name, inspect.Signature(parameters)), target, threads)


def _unpickle(request: Request, target: str | None, threads: int | None, schedule: Schedule | None) -> Compiled:
    kernel: Any = request.function
    variant = Variant.traced(replace(request, function=kernel.function), resolve_target(target), schedule)
    return Compiled(variant, kernel._parameters, target, threads)
