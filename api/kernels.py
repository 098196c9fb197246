"""`lw.kernel`: a function that is traced, compiled and cached as it is called."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from lanewise.build import Build
from lanewise.compiled import Compiled
from lanewise.dsl.gradients.steering import WithVjp
from lanewise.dsl.trace import inline, tracing
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.target import Target
from lanewise.passes.schedule.steps import Schedule, Step
from lanewise.pickling import findable, named_like
from lanewise.runtime.arrays import overlap
from lanewise.runtime.arrays.foreign import Views
from lanewise.runtime.arrays.pytorch import outside_dynamo
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.cache.variants import Request, Variant, Variants, resolve_target
from lanewise.runtime.dispatch import slots
from lanewise.runtime.dispatch.interface import Binding
from lanewise.runtime.dispatch.parameters import Parameters
from lanewise.runtime.native.threads import checked_threads

if TYPE_CHECKING:
    from lanewise.runtime.dispatch.calling import Caller

_UNCHANGED: Any = object()


@dataclass(frozen=True)
class Options:
    """None stands for the default of each."""

    target: str | None = None
    threads: int | None = None
    schedule: Schedule | None = None
    dynamic: bool | str | None = None
    fma: bool | None = None


class Kernel:
    """A function of arrays and scalars that compiles on its first call with each kind of arguments.

    Parameters after `*` are compile-time, and `out=` takes the arrays for the results.
    """

    # `__call__` is a field so that it can become the native dispatcher, with no Python frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    __name__: str
    function: Callable[..., Any]
    _options: Options

    def __init__(self, function: Callable[..., Any], options: Options | None = None) -> None:
        if isinstance(function, Kernel):
            options = options or function._options
            function = function.function
        try:
            signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise InvalidType(f"lw.kernel takes a Python function, not {function!r}") from None
        self.__name__ = "kernel"
        functools.update_wrapper(self, function, updated=())
        if "out" in signature.parameters:
            raise InvalidType(f"{self.__name__} has a parameter named 'out', which is reserved for the results")
        self.function = function
        self._options = options or Options()
        self._parameters = Parameters(self.__name__, signature, function)
        self._variants = Variants(self._forget_entries)
        self._caller: Caller | None = None
        self.__call__ = self._call_in_python

    def options(
        self,
        *,
        target: str | None = _UNCHANGED,
        threads: int | None = _UNCHANGED,
        schedule: Iterable[Step] | None = _UNCHANGED,
        dynamic: bool | str | None = _UNCHANGED,
        fma: bool | None = _UNCHANGED,
    ) -> Kernel:
        """A new kernel with these options changed. None restores a default.

        `dynamic` names the axes whose extents are run-time values, as in "i j". True makes all extents and non-unit
        strides so, and False none. By default, those that keep changing become so.
        `fma=True` lets any multiply fuse with the add that uses it, which gives up NumPy's last bits for speed.
        """
        options = self._options
        if target is not _UNCHANGED:
            resolve_target(target)
            options = replace(options, target=target)
        if threads is not _UNCHANGED:
            options = replace(options, threads=None if threads is None else checked_threads(threads))
        if schedule is not _UNCHANGED:
            options = replace(options, schedule=None if schedule is None else Schedule(schedule))
        if dynamic is not _UNCHANGED:
            if not isinstance(dynamic, bool | str | None):
                raise InvalidType(f"dynamic takes True, False or names of axes such as 'i j', not {dynamic!r}")
            options = replace(options, dynamic=dynamic)
        if fma is not _UNCHANGED:
            if not isinstance(fma, bool | None):
                raise InvalidType(f"fma takes True or False, not {fma!r}")
            options = replace(options, fma=fma)
        return Kernel(self.function, options)

    def with_vjp(self, backward: Callable[..., Any], wrt: str | Sequence[str] | None = None) -> Kernel:
        """A new kernel with the same results, whose gradients come from `backward(cotangent, *args, **kwargs)`.

        That returns a gradient for each parameter in `wrt`, which by default has all those before `*`. None is zero.
        """
        return Kernel(WithVjp(self, Kernel(backward), wrt), self._options)

    @outside_dynamo
    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """Code for arguments like these, without running it. A `lw.spec` may stand in for an array."""
        options = self._options
        variant, binding = self._trace(args, kwargs, resolve_target(options.target))
        return Compiled(Build(variant, self._parameters, options.threads), options.target, binding)

    @outside_dynamo
    def reference(self, /, *args: Any, **kwargs: Any) -> Any:
        """What the call gives, computed by the interpreter from the traced program, with no passes and no LLVM."""
        with COMPILING:
            from lanewise.ir.interpreter import machine

        variant, binding = self._trace(args, kwargs, None)
        values = slots.fill(variant.interface, binding)
        messages = variant.interface.signature.messages
        try:
            machine.run(variant.lower(), values)
        except InvalidValue as error:
            if str(error) not in messages:
                raise
            raise variant.interface.errors[messages.index(str(error))](str(error)) from None
        return slots.returned(variant.interface, binding, values)

    @outside_dynamo
    def tune(self, /, *args: Any, seconds: float = 10, **kwargs: Any) -> Kernel:
        """A new kernel with the fastest schedule for these arguments that a search of about `seconds` finds.

        The arguments are left as they are. The choice is remembered for this CPU until a longer search is asked for.
        """
        with COMPILING:
            from lanewise.tuning.search import tune

        def compile_with(schedule: Schedule | None) -> Compiled:
            return self.options(schedule=schedule).compile(*args, **kwargs)

        options = self._options
        target = resolve_target(options.target, to_run=True)
        return self.options(schedule=tune(compile_with, args, kwargs, target, options.schedule, seconds))

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the function and the options travel, so each process compiles for its own CPU."""
        return _unpickle, (findable(self.function), self._options)

    def __repr__(self) -> str:
        changed = "".join(f" {name}={value!r}" for name, value in vars(self._options).items() if value is not None)
        return f"<lanewise.Kernel {self.__name__}{self._parameters.signature}{changed}>"

    @outside_dynamo
    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing():
            return inline(self.function, args, kwargs)
        if (views := Views(args, kwargs, self._parameters.array_keywords)).originals:
            return views.call(self)
        call = self._parameters.match(args, kwargs)
        options = self._options
        target = resolve_target(options.target, to_run=True)
        request = Request.of(self.function, call, options.dynamic, options.fma)
        variant, binding = self._variants.find(request, call, target, options.schedule)
        if self._caller is None:
            with COMPILING:
                from lanewise.runtime.dispatch.calling import Caller

                self._caller = self._caller or Caller(
                    self._call_in_python, target, options.threads, follows_captures=True
                )
                self.__call__ = self._caller.call
        return self._caller.run(variant, call, binding)

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any], target: Target | None) -> tuple[Variant, Binding]:
        call = self._parameters.match(args, kwargs)
        options = self._options
        request = Request.of(self.function, call, options.dynamic, options.fma)
        variant = Variant.traced(request, target, options.schedule)
        binding = variant.interface.bind(call)
        slots.check_outputs(variant.interface, binding)
        if conflicts := overlap.conflicts(variant.interface, binding):
            variant, binding, _ = variant.for_overlap(call, binding, conflicts)
        return variant, binding

    def _forget_entries(self) -> None:
        if self._caller:
            self._caller.forget()


def kernel(function: Callable[..., Any]) -> Kernel:
    """Makes a function, written with NumPy's operators and functions, into a `Kernel`."""
    return Kernel(function)


def _unpickle(function: Callable[..., Any], options: Options) -> Kernel:
    """A worker that is sent a module's kernel with every task gets the one that it has already compiled."""
    known = named_like(function)
    if isinstance(known, Kernel) and known.function is function and known._options == options:
        return known
    return Kernel(function, options)
