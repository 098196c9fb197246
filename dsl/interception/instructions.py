"""Redirects the calls and subscripts of a watched frame that NumPy would not hand to a traced value.

Just before such an instruction runs, its callee or its array is swapped on the frame's stack. No name is rebound, so
`np` and `np.float32` stay the real ones, and other threads and NumPy's own code see no change.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import cache, partial
from types import BuiltinFunctionType, FrameType, MethodDescriptorType, MethodType
from typing import Any

import numpy as np

from lanewise.dsl.captures.bytecode import Step
from lanewise.dsl.captures.libraries import is_installed, is_library
from lanewise.dsl.functions.joining import Joiner
from lanewise.dsl.graph.recording import ACTIVE, active, runs_differently
from lanewise.dsl.interception.builtins import REPLACEMENTS
from lanewise.dsl.interception.stack import NULL, Operands
from lanewise.dsl.numpy import known, protocols
from lanewise.dsl.numpy.registry import FORMULAS, FUNCTIONS
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.operands import traced
from lanewise.dsl.tracing.values import Value

_IN_PLACE = range(13, 26)  # The arguments of BINARY_OP from `+=` to `^=`.
_CACHED = type(cache(len))
_CALLABLES = (BuiltinFunctionType, type, type(np.sum), type(np.ones))


class Interceptor:
    """Installed packages other than the kernel's own, and cached functions, still get real arrays for plain numbers."""

    def __init__(self) -> None:
        self._package: str | None = None
        self._plain: dict[int, bool] = {}  # By the identity of the frame.
        self._calls_cached: FrameType | None = None

    def enter(self, frame: FrameType) -> None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        self._package = self._package or package
        foreign = package != self._package and is_installed(frame.f_code)
        caller = frame.f_back
        self._plain[id(frame)] = foreign or caller is self._calls_cached or self._plain.get(id(caller), False)

    def leave(self, frame: FrameType) -> None:
        del self._plain[id(frame)]

    def step(self, frame: FrameType, step: Step | None) -> None:
        self._calls_cached = None
        if step is None or step.operands == 0 or ACTIVE.get() is None:
            return
        # NumPy would assign to a real array once for each tracing of a lw.range, not for each step.
        repeats = active().body is not None and not self._plain[id(frame)]
        match step.action, step.operands:
            case "call" | "call_unpacked", count:
                self._call(frame, Operands(frame, step.depth, count), count, step.action == "call_unpacked")
            case ("item", count) | ("iterate", 3 as count):  # The second is BINARY_SLICE.
                operands = Operands(frame, step.depth, count)
                if type(operands[0]) is np.ndarray and _varies([operands[n] for n in range(1, count)]):
                    operands[0] = traced(operands[0])
                elif (operands[0] is np.r_ or operands[0] is np.c_) and count == 2 and _varies(operands[1]):
                    operands[0] = Joiner(as_columns=operands[0] is np.c_)
            case ("store_item", count) | ("escape", 4 as count) if step.argument is None:  # And STORE_SLICE.
                operands = Operands(frame, step.depth, count)
                if type(operands[1]) is np.ndarray and (repeats or _varies([operands[n] for n in range(count)])):
                    operands[1] = traced(operands[1])
            case "operator", 2 if repeats and step.argument in _IN_PLACE:
                operands = Operands(frame, step.depth, 2)
                if type(operands[0]) is np.ndarray:
                    operands[0] = traced(operands[0])

    def _call(self, frame: FrameType, operands: Operands, count: int, unpacks: bool) -> None:
        position = int(operands[0] is NULL)
        callee, plain = operands[position], self._plain[id(frame)]
        if active().body and _draws(callee, operands[1]):
            raise runs_differently()
        if type(callee) is _CACHED:
            self._calls_cached = frame
        elif type(callee) is MethodDescriptorType and callee.__objclass__ is np.ndarray:
            operands[position] = partial(_call_method, callee, plain)
        elif type(callee) is BuiltinFunctionType and callee in REPLACEMENTS and not plain:
            operands[position] = REPLACEMENTS[callee]
        elif callee is map and not unpacks and count > 2 and _is_redirected(operands[2]):
            operands[2] = partial(_call_function, operands[2], plain)
        elif _is_redirected(callee):
            operands[position] = partial(_call_function, callee, plain)
        elif type(callee) is partial and _is_redirected(callee.func):
            operands[position] = partial(_call_function, callee.func, plain, *callee.args, **callee.keywords)
        elif type(callee) is np.ufunc and not unpacks:
            for n in range(2, min(2 + callee.nin, count)):
                if type(operands[n]) in (list, tuple) and _varies(operands[n]):
                    operands[n] = traced(operands[n])
        elif _is_extension(callee):
            for n in range(2, count):
                if operands[n] is not NULL and known.is_concrete(operands[n]):
                    operands[n] = known.contents(operands[n])


def _draws(callee: Any, owner: Any) -> bool:
    """Whether it is a method of a random generator. The stack holds an unbound method's `owner` beside it."""
    if type(callee) in (MethodType, BuiltinFunctionType):
        owner = callee.__self__
    return str(type(owner).__module__).startswith(("numpy.random.", "_random")) or type(owner) is random.Random


def _is_redirected(callee: Any) -> bool:
    return type(callee) in _CALLABLES and (callee in FUNCTIONS or _is_cast(callee))


def _is_extension(callee: Any) -> bool:
    """Whether it is another package's compiled function, which may insist on a real array."""
    compiled = type(callee) is BuiltinFunctionType or "cython_function" in type(callee).__name__
    return compiled and callee.__module__ is not None and not is_library(callee.__module__)


def _is_cast(callee: Any) -> bool:
    return type(callee) is type and issubclass(callee, np.generic)


def _varies(things: Any) -> bool:
    """Whether they hold a traced value, other than an extent that may as well go back to being static."""
    automatic = active().sizes.automatic
    return any(
        not (isinstance(thing, Value) and thing.sample and thing.sample.variables <= automatic)
        for thing in known.traced_in(things)
        if not isinstance(thing, Capturable)
    )


def _call_function(function: Callable[..., Any], plain: bool, /, *arguments: Any, **options: Any) -> Any:
    given = (arguments, tuple(options.values()))

    def trace() -> Any:
        if _is_cast(function):
            return protocols.function(np.generic, (function, *arguments), options)
        return protocols.function(function, arguments, {key: options[key] for key in options if key != "like"})

    if known.is_concrete(given):
        if plain:
            return function(*known.contents(arguments), **known.contents(options))
        return (known.make if function in FORMULAS else known.evaluate)(function, arguments, options, trace)
    if _varies(given) or function in FORMULAS or _is_cast(function):
        return trace()
    return function(*arguments, **options)


def _call_method(method: Any, plain: bool, array: Any, /, *arguments: Any, **options: Any) -> Any:
    if _varies((arguments, tuple(options.values()))):
        return getattr(traced(array), method.__name__)(*arguments, **options)
    if plain or type(array) is not np.ndarray:
        return method(array, *arguments, **options)
    return known.evaluate(method, (array, *arguments), options)
