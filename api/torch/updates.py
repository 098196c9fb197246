"""Writes a part of an input in place. AOTAutograd would build a changed copy of the whole, and copy that back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from lanewise.torch.nodes import SIZE_QUERIES, base_of, is_view
from lanewise.torch.operators.table import aten


def _put(x: torch.Tensor, *args: Any) -> torch.Tensor:
    return aten.index_put_(x, *args)


def _fill_slice(x: torch.Tensor, source: torch.Tensor, *where: Any) -> torch.Tensor:
    aten.slice(x, *where).copy_(source)
    return x


def _fill_selection(x: torch.Tensor, source: torch.Tensor, *where: Any) -> torch.Tensor:
    aten.select(x, *where).copy_(source)
    return x


IN_PLACE = {
    aten.index_put.default: _put,
    aten.slice_scatter.default: _fill_slice,
    aten.select_scatter.default: _fill_selection,
}


def update_in_place(graph: Graph, changed: Sequence[int]) -> None:
    """The graph's first results are the new values of the inputs at these positions. A copy onto itself is free."""
    inputs, results = graph.find_nodes(op="placeholder"), graph.output_node().args[0]
    bases = [base_of(each) for each in results if isinstance(each, Node)]
    for old, new in zip((inputs[at] for at in changed), results):
        is_update = new.target in IN_PLACE and new.args[0] is old and old not in new.args[1:] and not new.kwargs
        if is_update and bases.count(new) == 1 and all(user is new or _ignores_elements(user) for user in old.users):
            new.target = IN_PLACE[new.target]


def _ignores_elements(user: Node) -> bool:
    if not is_view(user):
        return user.target in SIZE_QUERIES
    return all(each.target is aten.copy.default and each.args[1] is not user for each in user.users)
