"""The steps that run a graph, for any sizes: what each reads and writes, and where those values live."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from lanewise.torch import nodes
from lanewise.torch.nodes import SIZE_QUERIES, Size, is_tensor, shape_of, source_of, value_of
from lanewise.torch.operators.table import aten
from lanewise.torch.partition import Partition
from lanewise.torch.source import Source

Evaluate = Callable[[Size], int]


@dataclass
class Step:
    """A kernel, or a node that PyTorch runs. The values in `last_uses` are dead after it."""

    work: Source | Node
    last_uses: list[Node] = field(default_factory=list)


class Plan:
    """A kernel's result is a tensor with PyTorch's strides if PyTorch sees it, and is otherwise `private`.

    Private values share one block of memory, and those around convolutions are `channels_last`.
    """

    def __init__(self, graph: Graph, known: set[Any], declined: Mapping[Node, str], evaluate: Evaluate) -> None:
        self.partition = partition = Partition(graph, known, declined)
        self.output = graph.output_node()
        self.steps: list[Step] = []
        self._views_made: set[Node] = set()
        seen = {partition.chain(each)[0] for each in self.output.all_input_nodes}
        read: dict[Node, list[Node]] = {}  # What kernels take of each value in memory.
        for group in partition.groups:
            for node in group.nodes:
                for each in self.inputs_of(node) if group.kind is None else nodes.inputs_of(node):
                    root = partition.chain(each)[0]
                    if group.kind is None:
                        seen.add(root)
                    elif partition.group_of.get(root) is not group and is_tensor(each):
                        read.setdefault(root, []).extend([each] * (each not in partition.formulas))
        self.private: set[Node] = set()
        for group in partition.groups:
            if group.kind is None:
                self._add_node(group.nodes[0])
            elif results := [node for node in group.nodes if node in seen or read.get(node)]:
                self.steps.append(Step(Source(partition, group, results)))
                self.private.update(node for node in results if node not in seen)
        self._add_views(self.output)
        self._find_last_uses()
        self.channels_last: set[Node] = set()
        for node in _around_convolutions(graph):
            if node in self.private:
                self._try_channels_last(node, read[node], evaluate)

    def is_size(self, node: Node) -> bool:
        """Whether it asks for a size that is known without its tensor."""
        return node.target in SIZE_QUERIES and self.partition.is_known(node)

    def inputs_of(self, node: Node) -> list[Node]:
        return [] if self.is_size(node) else node.all_input_nodes

    def layout(self, node: Node, evaluate: Evaluate) -> torch.Tensor:
        """A meta tensor that lies in its storage as the node's value does in that of its root."""
        root, views = self.partition.chain(node)
        fake = value_of(root)
        shape, strides = list(map(evaluate, shape_of(fake))), list(map(evaluate, nodes.strides_of(fake)))
        if root in self.channels_last:
            order = (0, *range(2, len(shape)), 1)
            tensor = torch.empty_permuted(shape, order, dtype=fake.dtype, device="meta")
        else:
            tensor = torch.empty_strided(shape, strides, dtype=fake.dtype, device="meta")
        for view in views:
            rest, keywords = map_arg((view.args[1:], view.kwargs), lambda each: evaluate(nodes.size_of(value_of(each))))
            tensor = view.target(tensor, *rest, **keywords)
        return tensor

    def _try_channels_last(self, root: Node, readers: list[Node], evaluate: Evaluate) -> None:
        """It keeps PyTorch's layout if some reshape of it would need a copy."""
        reshapes = [
            view for each in readers for view in self.partition.chain(each)[1] if view.target is aten.view.default
        ]
        # After a slice, whether a reshape needs a copy can depend on the sizes.
        if not nodes.is_static(shape_of(value_of(root))) and any(source_of(view) is not root for view in reshapes):
            return
        self.channels_last.add(root)
        try:
            for view in reshapes:
                self.layout(view, evaluate)
        except (RuntimeError, ValueError):
            self.channels_last.remove(root)

    def _add_node(self, node: Node) -> None:
        self._add_views(node)
        self.steps.append(Step(node))

    def _add_views(self, user: Node) -> None:
        for each in self.inputs_of(user):
            if each in self.partition.views and each not in self._views_made:
                self._views_made.add(each)
                self._add_node(each)

    def _find_last_uses(self) -> None:
        live = set(self.output.all_input_nodes)
        for step in reversed(self.steps):
            work = step.work
            if isinstance(work, Node):
                used = [work, *self.inputs_of(work)]
            else:
                used = [
                    *work.results,
                    *(self.partition.chain(each)[0] for each in work.arguments if isinstance(each, Node)),
                ]
            step.last_uses = [node for node in dict.fromkeys(used) if node not in live]
            live.update(used)


def _around_convolutions(graph: Graph) -> list[Node]:
    """What convolutions read and write, and all that is computed from that with no view between."""
    found: set[Node] = set()
    for node in graph.nodes:
        follows = not nodes.is_view(node) and not found.isdisjoint(node.all_input_nodes)
        if (follows or node.target is aten.convolution.default) and any(x.dim() > 2 for x in nodes.tensors_of(node)):
            found.add(node)
    found |= {source_of(node) for node in found if node.target is aten.convolution.default}
    return [node for node in found if is_tensor(node)]
