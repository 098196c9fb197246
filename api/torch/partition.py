"""Cuts a graph into groups of nodes: one kernel each, or one operator that PyTorch runs.

A kernel has at most one anchor, such as a product, whose inputs are in memory and whose epilogue it also runs. Other
kernels join pointwise operators and reductions. Small kernels compile quickly, and equal layers give equal ones.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node

from lanewise.torch import nodes
from lanewise.torch.nodes import SIZE_QUERIES, is_part, is_tensor, shape_of, source_of, tensors_of, value_of
from lanewise.torch.operators import TABLE, Kind
from lanewise.torch.operators.table import aten
from lanewise.torch.operators.views import RESHAPES
from lanewise.torch.tensors import NUMPY_TYPES
from lanewise.torch.updates import IN_PLACE

_MOST_NODES = 48
_MOST_IN_EPILOGUE = 24  # Its code is repeated for each register of the anchor's tile.
_LONGEST_FORMULA = 24
_KEEP_ELEMENTS = (*RESHAPES, aten.permute.default, aten.alias.default, aten.detach.default)


@dataclass(eq=False)
class Group:
    """`kind` is None for PyTorch's. Each group's `level` is above that of all that it `needs`."""

    nodes: list[Node]
    kind: Kind | None
    needs: set[Group] = field(default_factory=set)
    level: int = 0
    is_read: bool = False
    epilogue: set[Node] = field(default_factory=set)  # The nodes that may join an anchor.


class Partition:
    """`groups` are in the order to run them. `fallbacks` says why PyTorch runs each node that computes something.

    A view belongs to no group, and neither does a *formula*, which reads no tensor: each kernel that needs one has
    a copy. `declined` has the nodes whose rules have refused them.
    """

    def __init__(self, graph: Graph, known: set[Any], declined: Mapping[Node, str]) -> None:
        self._known, self._declined = known, declined
        self._position = {node: number for number, node in enumerate(graph.nodes)}
        self._reads_storages = any("as_strided" in str(node.target) for node in graph.nodes)
        self._latest_fallback: Group | None = None
        self.group_of: dict[Node, Group] = {}
        self.views: set[Node] = set()
        self.formulas: dict[Node, int] = {}  # The length of each.
        self.fallbacks: dict[Node, str] = {}
        for node in graph.nodes:
            if node.op == "output":
                self._groups_of(node.all_input_nodes)
            elif node.op != "placeholder":
                self._place(node)
        self.groups = self._ordered()

    def chain(self, node: Node) -> tuple[Node, list[Node]]:
        """The node whose memory this one views, and the views that lead from it to this one."""
        views: list[Node] = []
        while node in self.views:
            views.insert(0, node)
            node = source_of(node)
        return node, views

    def _place(self, node: Node) -> None:
        if is_part(node) and (owner := self.group_of.get(source_of(node))) and owner.kind:
            owner.nodes.append(node)
            self.group_of[node] = owner
        elif reason := self._obstacle(node):
            self._leave_to_pytorch(node, reason)
        elif nodes.is_view(node):
            self.views.add(node)
            if source_of(node) in self.formulas and _can_fuse(node):
                self.formulas[node] = self.formulas[source_of(node)]
        elif length := self._formula_length(node):
            self.formulas[node] = length
        else:
            self._join(node)

    def _obstacle(self, node: Node) -> str | None:
        if node in self._declined:
            return self._declined[node]
        if node.target not in TABLE:
            return "it has no rule"
        inputs = nodes.inputs_of(node)
        for tensor in (each for owner in (node, *inputs) for each in tensors_of(owner)):
            if not tensor.is_cpu:
                return f"a tensor is on {tensor.device.type}"
            if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg() or tensor._is_zerotensor():
                return "a tensor is sparse, nested or lazy"
            if tensor.dtype not in NUMPY_TYPES:
                return f"a tensor is {tensor.dtype}"
            if not nodes.symbols_in((*shape_of(tensor), *nodes.strides_of(tensor))) <= self._known:
                return "a shape depends on data"
        if any(isinstance(value, complex) for _, value in nodes.arguments_of(node)):
            return "a number is complex"
        if nodes.is_view(node):
            numbers = [nodes.size_of(value_of(each)) for each in node.all_input_nodes[1:]]
            return None if nodes.symbols_in(numbers) <= self._known else "a position depends on data"
        if self._reads_storages and any(nodes.size_of(tensor.storage_offset()) != 0 for tensor in tensors_of(node)):
            return "`as_strided` may read the storage around its result"
        return None

    def _leave_to_pytorch(self, node: Node, reason: str) -> None:
        needs = self._groups_of([] if node.target in SIZE_QUERIES and self.is_known(node) else node.all_input_nodes)
        group = self.group_of[node] = Group([node], None)
        is_ours = getattr(node.target, "namespace", None) == "lanewise" or node.target in IN_PLACE.values()
        if _computes(node) and not nodes.is_random(node) and not is_ours:
            self.fallbacks[node] = reason
        if _computes(node) or node.is_impure():  # Random numbers and other effects keep their order.
            needs |= {self._latest_fallback} if self._latest_fallback else set()
            self._latest_fallback = group
        _depend(group, needs)

    def is_known(self, number: Node) -> bool:
        """Whether the sizes of the inputs decide it."""
        return nodes.symbols_in([nodes.size_of(value_of(number))]) <= self._known

    def _formula_length(self, node: Node) -> int:
        inputs = nodes.inputs_of(node)
        if TABLE[node.target].kind is not Kind.POINTWISE or not is_tensor(node):
            return 0
        length = 1 + sum(self.formulas.get(each, _LONGEST_FORMULA) for each in inputs)
        return length if length <= _LONGEST_FORMULA else 0

    def _groups_of(self, inputs: list[Node]) -> set[Group]:
        """The groups that put these in memory. A formula gets one only now."""
        roots = [self.chain(each)[0] for each in inputs]
        for root in roots:
            if root in self.formulas and root not in self.group_of:
                self.group_of[root] = Group([root], Kind.ALONE)
        return {self.group_of[root] for root in roots if root in self.group_of}

    def _join(self, node: Node) -> None:
        kind, inputs = TABLE[node.target].kind, [each for each in nodes.inputs_of(node) if each not in self.formulas]
        sources = self._groups_of(inputs)
        open_to = {group for group in sources if group.kind not in (None, Kind.ALONE)}
        for root, views in map(self.chain, inputs):
            if (group := self.group_of.get(root)) in open_to and not _may_join(group, node, views):
                open_to.remove(group)
        candidates = sorted(open_to, key=lambda each: (each.kind is Kind.ANCHOR, each.level, self._last(each)))
        fitting = (
            group
            for group in reversed(candidates)
            if not group.is_read or all(other.level < group.level for other in sources - {group})
        )
        host = next(fitting, None) or Group([], kind)
        if kind is Kind.ANCHOR and not node.meta.get("alone"):
            host.epilogue = _epilogue(node, self._position)
        for other in candidates:
            if other is not host and host in open_to and _may_absorb(host, other, node):
                host.nodes += other.nodes
                host.kind = host.kind if other.kind is Kind.POINTWISE else Kind.LIGHT
                self.group_of |= dict.fromkeys(other.nodes, host)
                sources = sources - {other} | other.needs
        host.nodes.append(node)
        host.kind = kind if host.kind is Kind.POINTWISE else host.kind
        self.group_of[node] = host
        _depend(host, sources - {host})

    def _last(self, group: Group) -> int:
        return max(map(self._position.__getitem__, group.nodes))

    def _ordered(self) -> list[Group]:
        """As near to the graph's own order as their needs allow, which keeps few values alive."""
        last = {group: self._last(group) for group in set(self.group_of.values())}
        done: dict[Group, None] = {}
        pending = sorted(last, key=last.__getitem__, reverse=True)
        while pending:
            if missing := [group for group in pending[-1].needs if group not in done]:
                pending += sorted(missing, key=last.__getitem__, reverse=True)
            else:
                done[pending.pop()] = None
        for group in done:
            group.nodes.sort(key=self._position.__getitem__)
        return list(done)


def _depend(group: Group, needs: set[Group]) -> None:
    group.needs |= needs
    for each in needs:
        each.is_read = True
        group.level = max(group.level, each.level + 1)


def _computes(node: Node) -> bool:
    """Whether it makes a tensor's elements, as views, sizes and assertions do not."""
    is_view = isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
    return node.op == "call_function" and not is_part(node) and not is_view and bool(tensors_of(node))


def _may_join(group: Group, node: Node, views: list[Node]) -> bool:
    if group.kind is Kind.ANCHOR:
        return node in group.epilogue and all(view in group.epilogue for view in views)
    is_light = TABLE[node.target].kind in (Kind.POINTWISE, Kind.LIGHT)
    return is_light and all(map(_can_fuse, views)) and len(group.nodes) < _MOST_NODES


def _epilogue(anchor: Node, position: Mapping[Node, int]) -> set[Node]:
    """The most pointwise nodes after which later kernels need only one value. Each more would be another array."""
    inside, best, waiting = {anchor}, {anchor}, set(anchor.users)
    while waiting and len(inside) < _MOST_IN_EPILOGUE:
        waiting.remove(node := min(waiting, key=position.__getitem__))
        if nodes.is_view(node):
            fits = node.target in _KEEP_ELEMENTS and _can_fuse(node)
        else:
            fits = is_part(node) or (node.target in TABLE and TABLE[node.target].kind is Kind.POINTWISE)
        if fits and (is_part(node) or nodes.elements_of(node) == nodes.elements_of(anchor)):
            inside.add(node)
            waiting |= set(node.users)
            needed = {nodes.base_of(each) for each in inside if _is_needed(each, inside)}
            best = set(inside) if len(needed) <= 1 else best
    return best


def _is_needed(node: Node, inside: set[Node]) -> bool:
    """What the graph returns is stored in any case."""
    return any(
        user not in inside and user.op != "output" and (not nodes.is_view(user) or _is_needed(user, inside))
        for user in node.users
    )


def _may_absorb(host: Group, other: Group, node: Node) -> bool:
    if other.is_read or other.kind is Kind.ANCHOR:
        return False
    if host.kind is not Kind.ANCHOR:
        return len(host.nodes) + len(other.nodes) < _MOST_NODES
    feeds_only_it = all(user is node or user in other.nodes for each in other.nodes for user in each.users)
    return other.kind is Kind.POINTWISE and feeds_only_it and len(host.nodes) + len(other.nodes) < _MOST_IN_EPILOGUE


def _can_fuse(view: Node) -> bool:
    """Whether a kernel can follow this view with affine indices, whatever the dynamic sizes are."""
    if len(nodes.inputs_of(view)) > 1:
        return False
    if view.target is not aten.view.default:
        return True
    old, new = _differing(shape_of(value_of(source_of(view))), shape_of(value_of(view)))
    return nodes.is_static(old + new) and (0 in old or set(_running_products(old)) <= set(_running_products(new)))


def _differing(old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Two shapes, less the extents that they share at either end."""
    for _ in range(2):
        shared = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, old, new)))
        old, new = old[shared:][::-1], new[shared:][::-1]
    return old, new


def _running_products(shape: tuple[int, ...]) -> Iterator[int]:
    return itertools.accumulate(shape, operator.mul, initial=1)
