"""Matches a call's arguments to a kernel's parameters."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lanewise.dsl.arguments import ArrayArgument
from lanewise.ir.errors import InvalidType
from lanewise.runtime.arrays.values import CallOperand, operand_of

Place = int | str  # An argument's position, or its keyword.


@dataclass(frozen=True)
class Call:
    """One call as it was made, and sorted into run-time operands, compile-time values and outputs.

    `places` says where the caller put each parameter. Those left to their defaults are absent from it.
    """

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    places: Mapping[str, Place]
    operands: Mapping[str, CallOperand | None]
    static: Mapping[str, Any]
    outs: tuple[CallOperand | None, ...] | None

    def out(self, position: int) -> CallOperand | None:
        return self.outs[position] if self.outs and position < len(self.outs) else None


class Parameters:
    """Those before `*` take run-time values and those after it compile-time ones. `out` is reserved."""

    def __init__(self, name: str, signature: inspect.Signature, function: Any = None) -> None:
        self.name, self.signature = name, signature
        self._function, self._defaults = function, _defaults_of(function)
        kinds = {name: parameter.kind for name, parameter in signature.parameters.items()}
        self.array_keywords = {
            "out",
            *(name for name, kind in kinds.items() if kind is inspect.Parameter.POSITIONAL_OR_KEYWORD),
        }
        self._forms: dict[tuple[int, tuple[str, ...]], tuple[dict[str, Place], list[str], list[str]]] = {}

    def match(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        defaults = _defaults_of(self._function)
        if len(defaults) != len(self._defaults) or any(map(operator.is_not, defaults, self._defaults)):
            self.signature, self._forms, self._defaults = inspect.signature(self._function), {}, defaults
        form = len(args), tuple(kwargs)
        if form not in self._forms:
            self._forms[form] = self._locate(*form)
        places, run_time, compile_time = self._forms[form]

        def value_of(name: str) -> Any:
            place = places.get(name)
            if place is None:
                return self.signature.parameters[name].default
            return args[place] if isinstance(place, int) else kwargs[place]

        operands = {name: None if (value := value_of(name)) is None else operand_of(value, name) for name in run_time}
        static = {name: value_of(name) for name in compile_time}
        outs = None if "out" in places else _outputs(kwargs.get("out"))
        return Call(args, kwargs, places, operands, static, outs)

    def _locate(self, count: int, keywords: tuple[str, ...]) -> tuple[dict[str, Place], list[str], list[str]]:
        """Binds each argument's place instead of its value, which serves every call of the same form."""
        named = {keyword: keyword for keyword in keywords if keyword != "out" or "out" in self.signature.parameters}
        try:
            bound = self.signature.bind(*range(count), **named).arguments
        except TypeError as error:
            raise InvalidType(f"{self.name}{_without_annotations(self.signature)}: {error}") from None
        places: dict[str, Place] = {}
        run_time: list[str] = []
        compile_time: list[str] = []
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                found = {f"{name}[{number}]": place for number, place in enumerate(bound.get(name, ()))}
            elif parameter.kind is parameter.VAR_KEYWORD:
                found = dict(sorted(bound.get(name, {}).items()))
            else:
                found = {name: bound.get(name)}
            places.update({key: place for key, place in found.items() if place is not None})
            (run_time if parameter.kind < parameter.KEYWORD_ONLY else compile_time).extend(found)
        return places, run_time, compile_time


def _defaults_of(function: Any) -> list[Any]:
    keywords = getattr(function, "__kwdefaults__", None) or {}
    return [getattr(function, "__defaults__", None), *keywords, *keywords.values()]


def _outputs(out: Any) -> tuple[CallOperand | None, ...] | None:
    if out is None:
        return None
    if not isinstance(out, tuple):
        return (_output(out, "out"),)
    return tuple(None if item is None else _output(item, f"out[{number}]") for number, item in enumerate(out))


def _output(value: Any, name: str) -> CallOperand:
    operand = None if isinstance(value, list) else operand_of(value, name)
    if operand is None or not isinstance(operand.argument, ArrayArgument):
        raise InvalidType(
            f"{name} must be an array, or a tuple of them for several results, not {type(value).__name__}"
        )
    return operand


def _without_annotations(signature: inspect.Signature) -> inspect.Signature:
    return inspect.Signature([each.replace(annotation=each.empty) for each in signature.parameters.values()])
