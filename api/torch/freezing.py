"""`freeze`: what depends on the parameters alone is computed once, and the weights are packed once."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from lanewise.torch import nodes, rewrites
from lanewise.torch.frames import CONSTANTS, Values, conformed
from lanewise.torch.nodes import is_tensor, shape_of, strides_of, tensors_of, value_of
from lanewise.torch.operators import TABLE


class Frozen:
    """Takes the parameters' own arithmetic out of a graph, which gains a placeholder for each result of it.

    Dynamo serves every model of one class with the same graph, so there is a set of values for each set of parameters.
    """

    def __init__(self, graph: Graph, parameters: Iterable[Node]) -> None:
        self._parameters = [node for node in parameters if is_tensor(node) and _is_fixed(node)]
        rewrites.fold_batch_norms(graph, self._constant_nodes(graph).__contains__)
        constant = self._constant_nodes(graph)
        rewrites.choose_winograd(graph, constant.__contains__)
        self._folding, copies = Graph(), dict[Node, Node]()
        for node in constant:
            copies[node] = self._folding.node_copy(node, copies.__getitem__)
        self._inputs = {copies[node]: node for node in self._parameters}
        self._results: dict[Node, Node] = {}
        for node in reversed(constant):
            if node.op != "placeholder" and not node.users:
                graph.erase_node(node)
            elif node.op != "placeholder" and not nodes.is_view(node):
                with graph.inserting_before(next(iter(graph.nodes))):
                    stand_in = graph.placeholder(f"folded_{node.name}")
                stand_in.meta["val"] = value_of(node)
                node.replace_all_uses_with(stand_in)
                graph.erase_node(node)
                self._results[stand_in] = copies[node]
        self._folding.output(list(self._results.values()))
        self._folding.eliminate_dead_code()
        self.nodes = {*self._parameters, *self._results}
        self._sets: dict[tuple[int, ...], tuple[list[Any], Values, list[Any]]] = {}

    def _constant_nodes(self, graph: Graph) -> dict[Node, None]:
        """A result of the graph must be new memory on each call."""
        returned = set(map(nodes.base_of, graph.output_node().all_input_nodes))
        found = dict.fromkeys(self._parameters)
        for node in graph.nodes:
            inputs = node.all_input_nodes
            is_constant = inputs and all(each in found for each in inputs)
            if is_constant and node.target in TABLE and is_tensor(node) and node not in returned and _is_fixed(node):
                found[node] = None
        return found

    def add_to(self, values: Values) -> None:
        """A parameter that was replaced, or changed by an in-place operator, is packed again."""
        parameters = [values[node] for node in self._parameters]
        key = tuple(map(id, parameters))
        state = [(each.data_ptr(), each.is_inference() or each._version) for each in parameters]
        found = self._sets.get(key)
        if found is None or found[0] != state:
            forget = weakref.WeakMethod(self._forget)
            watchers = [weakref.ref(each, lambda _: (call := forget()) and call(key)) for each in parameters]
            # While a storage lives, no other can take its address and pass for it.
            storages = [each.untyped_storage() for each in parameters]
            found = self._sets[key] = state, self._fold(values), [watchers, storages]
        values.update(found[1])

    def _forget(self, key: tuple[int, ...]) -> None:
        self._sets.pop(key, None)

    def _fold(self, values: Values) -> Values:
        folded: Values = {CONSTANTS: {}}
        for node in self._parameters:
            if (copy := _as_traced(values[node], node)) is not values[node]:
                folded[node] = copy
        known = {copy: values[node].detach() for copy, node in self._inputs.items()}
        for node in self._folding.nodes:
            if node.op == "call_function":
                args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
                known[node] = node.target(*args, **kwargs)
        return folded | {node: _as_traced(known[source], node) for node, source in self._results.items()}


def _is_fixed(node: Node) -> bool:
    (tensor,) = tensors_of(node)
    is_plain = tensor.is_cpu and tensor.layout == torch.strided
    return is_plain and nodes.is_static((*shape_of(tensor), *strides_of(tensor)))


def _as_traced(tensor: torch.Tensor, node: Node) -> torch.Tensor:
    fake = value_of(node)
    return conformed(tensor, torch.Size(shape_of(fake)), strides_of(fake), fake.dtype)
