"""Matches a call's arguments to a kernel's parameters."""

from __future__ import annotations

import inspect
import keyword
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.dsl import trees
from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.trees import LEAF, Tree
from lanewise.ir.errors import InvalidType
from lanewise.runtime.arrays.values import CallOperand, operand_of

Place = int | str  # An argument's position, or its keyword.
_NUMBERS = (int, float, complex, np.generic)


@dataclass(frozen=True)
class Call:
    """One call as it was made, and sorted into run-time operands, compile-time values and outputs.

    `places` says where the caller put each parameter. Those left to their `defaults` are absent from it.
    `structure` has a tree for each run-time parameter. `operands` are their leaves, and `outs` those of `out_tree`.
    """

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    places: Mapping[str, Place]
    defaults: Mapping[str, Any]
    structure: Mapping[str, Tree]
    operands: Mapping[str, CallOperand | None]
    static: Mapping[str, Any]
    outs: tuple[CallOperand | None, ...] | None
    out_tree: Tree

    def outs_for(self, results: Tree) -> list[int | None] | None:
        """For each result, its position in `outs`, or None if it is to be new."""
        return None if self.outs is None else trees.match_outs(results, self.out_tree, map(bool, self.outs))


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
        self.declared: dict[str, str] = {}  # The IR's name for each parameter, which may be no identifier.

    @staticmethod
    def of_declarations(name: str, declared: Iterable[str]) -> Parameters:
        names: dict[str, str] = {}
        for each in declared:
            spelled = _identifier(each)
            while spelled in names:
                spelled += "_"
            names[spelled] = each
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = Parameters(name, inspect.Signature([inspect.Parameter(each, kind) for each in names]))
        parameters.declared = names
        return parameters

    def match(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Call:
        defaults = _defaults_of(self._function)
        if len(defaults) != len(self._defaults) or any(map(operator.is_not, defaults, self._defaults)):
            self.signature, self._forms, self._defaults = inspect.signature(self._function), {}, defaults
        form = len(args), tuple(kwargs)
        if form not in self._forms:
            self._forms[form] = self._locate(*form)
        places, run_time, compile_time = self._forms[form]

        taken: dict[str, Any] = {}

        def value_of(name: str) -> Any:
            place = places.get(name)
            if place is None:
                return taken.setdefault(name, self.signature.parameters[name].default)
            return args[place] if isinstance(place, int) else kwargs[place]

        structure: dict[str, Tree] = {}
        operands: dict[str, CallOperand | None] = {}
        for name in run_time:
            structure[name], leaves = _leaves(value_of(name), name)
            for path, leaf in leaves:
                operands[path] = None if leaf is None else operand_of(leaf, path)
        static = {name: value_of(name) for name in compile_time}
        if "out" in places or kwargs.get("out") is None:
            return Call(args, kwargs, places, taken, structure, operands, static, None, LEAF)
        out_tree, leaves = _leaves(kwargs["out"], "out")
        outs = tuple(None if leaf is None else _output(leaf, path) for path, leaf in leaves)
        return Call(args, kwargs, places, taken, structure, operands, static, outs, out_tree)

    def _locate(self, count: int, keywords: tuple[str, ...]) -> tuple[dict[str, Place], list[str], list[str]]:
        """Binds each argument's place instead of its value, which serves every call of the same form."""
        named = {each: each for each in keywords if each != "out" or "out" in self.signature.parameters}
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
            found = {self.declared.get(key, key): place for key, place in found.items()}
            places.update({key: place for key, place in found.items() if place is not None})
            (run_time if parameter.kind < parameter.KEYWORD_ONLY else compile_time).extend(found)
        return places, run_time, compile_time


def _identifier(name: str) -> str:
    spelled = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in name)
    return spelled if spelled.isidentifier() and not keyword.iskeyword(spelled) else f"_{spelled}"


def _defaults_of(function: Any) -> list[Any]:
    keywords = getattr(function, "__kwdefaults__", None) or {}
    return [getattr(function, "__defaults__", None), *keywords, *keywords.values()]


def _leaves(value: Any, name: str) -> tuple[Tree, list[tuple[str, Any]]]:
    """The argument's tree, and each leaf with its name."""
    if not trees.is_container(value):
        return LEAF, [(name, value)]
    tree, leaves = trees.flatten(value, name)
    trees.check_keys(tree, name)
    _holds_only_numbers(tree, iter(leaves), name)
    return tree, list(zip(tree.names(name), leaves))


def _holds_only_numbers(tree: Tree, leaves: Iterator[Any], name: str) -> bool:
    """Whether NumPy would take it for an array. Such a list is refused, since it was surely meant as one."""
    if tree.kind is None:
        return isinstance(next(leaves), _NUMBERS)
    parts = [_holds_only_numbers(child, leaves, name + label) for label, child in zip(tree.labels, tree.children)]
    numeric = tree.kind in (tuple, list) and bool(parts) and all(parts)
    if numeric and tree.kind is list:
        raise _list_of_numbers(name)
    return numeric


def _list_of_numbers(name: str) -> InvalidType:
    return InvalidType(
        f"{name!r} is a list of numbers, not an array; convert it with np.asarray, or pass a tuple for separate scalars"
    )


def _output(value: Any, name: str) -> CallOperand:
    operand = operand_of(value, name)
    if not isinstance(operand.argument, ArrayArgument):
        raise InvalidType(f"{name} must be an array, or a container of arrays, not {type(value).__name__}")
    return operand


def _without_annotations(signature: inspect.Signature) -> inspect.Signature:
    return inspect.Signature([each.replace(annotation=each.empty) for each in signature.parameters.values()])
