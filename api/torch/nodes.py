"""Questions about the nodes of an ATen graph. Sizes are read as expressions, since comparing a SymInt adds a guard."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from lanewise.torch.operators import TABLE, Kind
from lanewise.torch.operators.table import aten

Size = Any  # An int, or a SymPy expression.
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


def value_of(node: Node) -> Any:
    """The fake tensor, or the number, that stands for its result."""
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [each for each in tree_leaves(value_of(node)) if isinstance(each, torch.Tensor)]


def size_of(number: Any) -> Size:
    if not isinstance(number, SYMBOLIC):
        return number
    expression = number.node.expr
    return int(expression) if expression.is_Integer else expression


def shape_of(tensor: torch.Tensor) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.shape))


def strides_of(tensor: torch.Tensor) -> tuple[Size, ...]:
    return tuple(map(size_of, tensor.stride()))


def elements_of(node: Node) -> Size:
    return math.prod(shape_of(tensors_of(node)[0]))


def is_static(sizes: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def symbols_in(sizes: Iterable[Size]) -> set[Any]:
    return {symbol for size in sizes for symbol in getattr(size, "free_symbols", ())}


def evaluated(size: Size, symbols: Mapping[Any, Any]) -> int:
    return size if isinstance(size, int) else int(size.xreplace(symbols))


def is_part(node: Node) -> bool:
    """Whether it picks one of an operator's several results."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    return node.target in TABLE and TABLE[node.target].kind is Kind.VIEW


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and node.target not in TABLE


def source_of(view: Node) -> Node:
    return view.all_input_nodes[0]


def base_of(node: Node) -> Node:
    """The node whose memory it shares, through any of PyTorch's views."""
    while getattr(node.target, "is_view", False) or (
        is_part(node) and getattr(source_of(node).target, "is_view", False)
    ):
        node = source_of(node)
    return node


def arguments_of(node: Node) -> Iterator[tuple[str, Any]]:
    """The name and value of each argument of its rule."""
    entry, names = TABLE[node.target], [each.name for each in node.target._schema.arguments]
    given = dict(zip(names, node.args)) | dict(node.kwargs)
    for argument in entry.arguments:
        yield argument.name, None if argument.name in entry.unread else given.get(argument.name, argument.default_value)


def inputs_of(node: Node) -> list[Node]:
    """The nodes that its rule reads."""
    if is_part(node):
        return node.all_input_nodes
    values = tree_leaves([value for _, value in arguments_of(node)])
    return list(dict.fromkeys(each for each in values if isinstance(each, Node)))
