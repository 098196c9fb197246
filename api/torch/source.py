"""Writes a group of nodes as a kernel's Python source. Equal text is one kernel, and the explorer shows it."""

from __future__ import annotations

import hashlib
import linecache
import math
import traceback
import weakref
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node, map_arg

import lanewise as lw
from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.dtypes import DTYPES
from lanewise.torch import nodes
from lanewise.torch.nodes import Size, is_part, is_tensor, shape_of, tensors_of, value_of
from lanewise.torch.operators import TABLE
from lanewise.torch.partition import Group, Partition
from lanewise.torch.tensors import NUMPY_TYPES

_BY_TEXT: weakref.WeakValueDictionary[str, GeneratedKernel] = weakref.WeakValueDictionary()


class GeneratedKernel:
    """A kernel, and its code for each kind of arguments."""

    def __init__(self, name: str, text: str) -> None:
        self._file = f"<lanewise.torch {name} {hashlib.sha256(text.encode()).hexdigest()[:8]}>"
        linecache.cache[self._file] = (len(text), None, text.splitlines(keepends=True), self._file)
        names = {**_namespace(), "__name__": "generated"}
        exec(compile(text, self._file, "exec"), names)
        self._kernel = lw.kernel(names[name])
        self._compiled: defaultdict[Hashable, list[lw.Compiled]] = defaultdict(list)

    def compiled_for(self, arguments: Sequence[Any], results: Sequence[ArrayArgument]) -> lw.Compiled:
        """Each argument is a description of an array, or a sample of a number."""
        passed = [lw.Spec(each) if isinstance(each, ArrayArgument) else each for each in arguments]
        out = tuple(map(lw.Spec, results))
        known = self._compiled[tuple(map(_fixed_part, (*arguments, *results)))]
        for compiled in known:
            try:
                compiled.build.variant.interface.bind(compiled.build.match(tuple(passed), {"out": out}))
            except lw.Error:  # These sizes break an assumption of that trace.
                continue
            return compiled
        compiled = self._kernel.compile(*passed, out=out)
        known.append(compiled)
        return compiled

    def statement_that_raised(self, error: Exception) -> int | None:
        lines = [
            line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == self._file
        ]
        return lines[0] - 2 if lines else None


def _fixed_part(argument: Any) -> Any:
    if not isinstance(argument, ArrayArgument):
        return type(argument)
    shape = tuple(-1 if d in argument.varying_extents else extent for d, extent in enumerate(argument.shape))
    return (
        replace(argument, shape=shape, strides=()) if argument.varying_extents | argument.varying_strides else argument
    )


@cache
def _namespace() -> dict[str, Any]:
    """The rules under their operators' names, as in `aten.add.Tensor`, and the types."""
    libraries: defaultdict[str, SimpleNamespace] = defaultdict(SimpleNamespace)
    for target, entry in TABLE.items():
        library, name, overload = str(target).split(".")
        setattr(vars(libraries[library]).setdefault(name, SimpleNamespace()), overload, entry)
    return {**libraries, **DTYPES, "inf": math.inf, "nan": math.nan}


@dataclass(frozen=True)
class Ruler:
    """An argument that is there only for its length, a dynamic size that no other argument has."""

    length: Size


class Source:
    """The kernel of a group. It takes `arguments` and returns `results`; `statements` has the node of each line."""

    def __init__(self, partition: Partition, group: Group, results: list[Node]) -> None:
        self._partition, self._members = partition, set(group.nodes)
        self._names: dict[Node | Ruler, str] = {}
        self._lines: list[str] = []
        self.arguments: list[Node | Ruler] = []
        self.statements: list[Node] = []
        self.results = results
        for node in group.nodes:
            self._name(node)
        operators = (str(node.target).split(".")[1].strip("_") for node in group.nodes if not is_part(node))
        name = "_".join(["fused", *list(dict.fromkeys(operators))[:4]])
        head = f"def {name}({', '.join(map(self._names.__getitem__, self.arguments))}):"
        tail = f"return ({', '.join(map(self._names.__getitem__, results))},)"
        text = "\n    ".join([head, *self._lines, tail]) + "\n"
        self.kernel = _BY_TEXT.get(text) or _BY_TEXT.setdefault(text, GeneratedKernel(name, text))

    def _name(self, node: Node | Ruler) -> str:
        if node in self._names:
            return self._names[node]
        if isinstance(node, Node) and (
            node in self._partition.formulas or self._partition.chain(node)[0] in self._members
        ):
            expression = self._expression(node)
            self._names[node] = f"v{len(self._lines)}"
            self._lines.append(f"{self._names[node]} = {expression}")
            self.statements.append(node)
        else:
            self._names[node] = f"x{len(self.arguments)}"
            self.arguments.append(node)
        return self._names[node]

    def _expression(self, node: Node) -> str:
        if is_part(node):
            return f"{self._name(nodes.source_of(node))}[{node.args[1]}]"
        entry, values = TABLE[node.target], [value for _, value in nodes.arguments_of(node)]
        parts = [*map(self._literal, values), f"dtype={_type_of(node, values)}"]
        parts += (f"{name}={choice!r}" for name, choice in node.meta.get("choices", {}).items())
        if "shape" in entry.keywords:
            shape = shape_of(tensors_of(node)[0])
            extents = (self._extent(size, shape[:d].count(size), node) for d, size in enumerate(shape))
            parts.append(f"shape=[{', '.join(extents)}]")
        return f"{node.target}({', '.join(parts)})"

    def _literal(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._literal, value))}]"
        if isinstance(value, float) and math.isnan(value):
            return "-nan" if math.copysign(1, value) < 0 else "nan"
        return self._name(value) if isinstance(value, Node) else repr(value)

    def _extent(self, size: Size, repeat: int, user: Node) -> str:
        """The user's own operand comes first: a reshape keeps an extent dynamic only if it is given that very one."""
        if isinstance(size, int):
            return str(size)
        for node in (*nodes.inputs_of(user), *self.arguments):
            if isinstance(node, Node) and is_tensor(node) and size in (shape := shape_of(value_of(node))):
                places = [d for d, extent in enumerate(shape) if extent == size]
                return f"{self._name(node)}.shape[{places[min(repeat, len(places) - 1)]}]"
        return f"{self._name(Ruler(size))}.shape[0]"


def _type_of(node: Node, arguments: list[Any]) -> str:
    if TABLE[node.target].compares:
        operands = map_arg(arguments, value_of)
        common = elementwise_dtypes(*operands, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)[1]
        return NUMPY_TYPES[common].name
    if is_tensor(node):
        return NUMPY_TYPES[value_of(node).dtype].name
    names = (NUMPY_TYPES[each.dtype if each is not None else torch.float32].name for each in value_of(node))
    return f"({', '.join(names)})"
