"""The constants that a `Compiled` remembers, so that it can export them."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from lanewise.dsl import trees
from lanewise.runtime.arrays.values import Constant
from lanewise.runtime.dispatch.interface import Binding, Interface
from lanewise.runtime.dispatch.parameters import Call


class HeldConstants:
    """Each is kept alive until a call passes it. From then on it is the caller's, whose dropping it frees it."""

    def __init__(self, interface: Interface, binding: Binding | None) -> None:
        self._kept = {
            source.key: operand.given
            for source, operand in zip(interface.sources, binding.operands if binding else ())
            if source.kind == "argument" and operand and isinstance(operand.given, Constant)
        }
        self._watched = {name: weakref.ref(constant) for name, constant in self._kept.items()}

    def let_go_of(self, call: Call) -> None:
        if self._kept:
            passed = {id(operand.given) for operand in call.operands.values() if operand}
            self._kept = {name: constant for name, constant in self._kept.items() if id(constant) not in passed}

    def alive(self) -> dict[str, Any]:
        return {name: watcher() for name, watcher in self._watched.items()}


def leaves_by_name(given: Mapping[str, Any]) -> dict[str, Any]:
    """`{"p": {"w": w}}` gives `{'p["w"]': w}`. A None stands for a leaf that is no constant."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        tree, leaves = trees.flatten(value, str(name), skip_none=True)
        found.update(zip(tree.names(str(name)), leaves))
    return found
