"""Inputs that a graph changes. AOTAutograd builds a changed copy of each, and copies that back after the graph."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import cache
from typing import Any

import torch
from torch._C._dynamo.guards import compute_overlapping_tensors
from torch.fx import Graph, Node

from lanewise.ir.errors import Unavailable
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
    """Writes a part of an input in place, after which the copy onto itself is free.

    The graph's first results are the new values of the inputs at the `changed` positions.
    """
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


def unless_overlapping(
    compiled: Callable[..., Any], eager: Callable[..., Any], first: Sequence[Any], changed: Container[int], strict: bool
) -> Callable[..., Any]:
    """A write to a copy would not show in another input that shares its memory, and Dynamo has no guard for that.

    If the `first` inputs overlap, AOTAutograd has built their offsets into the graph, so it serves no later call.
    """
    is_general = not _overlap(first, changed)
    what = "the whole graph (it writes to an input that overlaps another)"
    warn = cache(lambda: logging.getLogger("lanewise.torch").warning("lanewise leaves these to PyTorch: %s", what))

    def call(*inputs: Any) -> Any:
        if is_general and not _overlap(inputs, changed):
            return compiled(*inputs)
        if strict:
            raise Unavailable(f"`strict` is set, but PyTorch would run {what}")
        warn()
        return eager(*inputs)

    return call


def _overlap(inputs: Sequence[Any], changed: Container[int]) -> bool:
    sharing: defaultdict[torch.UntypedStorage, list[int]] = defaultdict(list)
    for at, x in enumerate(inputs):
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested:
            sharing[x.untyped_storage()].append(at)
    return any(
        group[number] in changed
        for group in sharing.values()
        if len(group) > 1
        for number in compute_overlapping_tensors([inputs[at] for at in group], symbolic=False)
    )
