"""What changes in a graph before it is cut: less work, and forms that fuse better."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import Graph, Node, map_arg

from lanewise.torch.nodes import (
    base_of,
    is_part,
    is_static,
    is_tensor,
    shape_of,
    size_of,
    source_of,
    strides_of,
    tensors_of,
    value_of,
)
from lanewise.torch.operators import TABLE
from lanewise.torch.operators.table import aten

_LEAST_WINOGRAD_CHANNELS, _LEAST_WINOGRAD_SIDE = 64, 14


def emit(graph: Graph, target: Any, *args: Any) -> Node:
    """Inserts a call, with the fake tensor of its result."""
    node, fakes = graph.call_function(target, args), map_arg(args, value_of)
    with detect_fake_mode(fakes), enable_python_dispatcher():
        node.meta["val"] = target(*fakes)
    return node


def drop_copies(graph: Graph) -> None:
    """Drops each `clone` that changes no stride and that nobody could tell from its source, such as an idle dropout."""
    seen = {*map(base_of, graph.output_node().all_input_nodes), *graph.find_nodes(op="placeholder")}
    for clone in graph.find_nodes(op="call_function", target=aten.clone.default):
        source = source_of(clone)
        if seen.isdisjoint((clone, base_of(source))) and _layout(source) == _layout(clone):
            clone.replace_all_uses_with(source)
            graph.erase_node(clone)


def _layout(node: Node) -> Any:
    fake = value_of(node)
    return fake.layout == torch.strided and (
        strides_of(fake),
        size_of(fake.storage_offset()),
        fake.is_neg(),
        fake.is_conj(),
    )


def merge_repeats(graph: Graph) -> None:
    """Computes equal calls once. Only operators with rules are known to be pure, and results must stay apart."""
    returned = set(map(base_of, graph.output_node().all_input_nodes))
    first: dict[tuple[Any, str], Node] = {}
    for node in list(graph.nodes):
        if node.target in TABLE and is_tensor(node) and base_of(node) not in returned:
            # As text, 1 differs from 1.0, and 0.0 from -0.0.
            twin = first.setdefault((node.target, repr((node.args, node.kwargs))), node)
            if twin is not node:
                node.replace_all_uses_with(twin)
                graph.erase_node(node)


def simplify(graph: Graph) -> None:
    drop_copies(graph)
    merge_repeats(graph)
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:  # Tracing has checked it.
            graph.erase_node(node)
        elif node.target is aten.view.default:
            _unflatten_product(graph, node)
    graph.eliminate_dead_code()


def _unflatten_product(graph: Graph, view: Node) -> None:
    """Undoes the reshapes around `mm` and `bmm`, which would part the product from its epilogue."""
    product = source_of(view)
    if product.target not in (aten.mm.default, aten.addmm.default, aten.bmm.default) or product.kwargs:
        return
    operands: Any = product.args
    *bias, a, b = operands
    kept = 2 if product.target is aten.bmm.default else 1
    shape, flat = shape_of(value_of(view)), shape_of(value_of(product))
    if len(shape) <= len(flat) or shape[-kept:] != flat[-kept:]:
        return
    if any(value_of(each).dim() != 1 for each in bias):
        return
    a, b = _before_flattening(a, shape[:-kept], kept), _before_flattening(b, shape[:-2], 2) if kept == 2 else b
    if a is None or b is None:
        return
    with graph.inserting_before(product):
        if bias:
            whole = graph.call_function(aten.linear.default, (a, emit(graph, aten.permute.default, b, [1, 0]), *bias))
        else:
            whole = graph.call_function(aten.matmul.default, (a, b))
    whole.meta["val"] = value_of(view)
    view.replace_all_uses_with(whole)
    product.target, product.args = aten.view.default, (whole, [-1, *view.args[1][-kept:]])


def _before_flattening(operand: Node, leading: tuple[Any, ...], kept: int) -> Any:
    """The tensor with these leading dimensions that the operand is a reshape of, if there is one."""
    wanted = (*leading, *shape_of(value_of(operand))[-kept:])
    while operand.target is aten.view.default and shape_of(value_of(operand)) != wanted:
        operand = source_of(operand)
    if shape_of(value_of(operand)) != wanted:
        return None
    # The copy was only there to allow the reshape.
    return source_of(operand) if operand.target is aten.clone.default else operand


def fold_batch_norms(graph: Graph, is_frozen: Callable[[Node], bool]) -> None:
    """Moves each norm after a convolution into its weights and bias, where all of those are frozen."""
    for norm in graph.find_nodes(op="call_function", target=aten._native_batch_norm_legit_no_training.default):
        convolution, scale, shift, mean, variance, _, eps = norm.args
        if convolution.target is not aten.convolution.default or len(convolution.users) > 1 or convolution.args[6]:
            continue
        x, w, bias, *options = convolution.args
        parameters = [each for each in (w, bias, scale, shift, mean, variance) if each is not None]
        # Narrow weights would be rounded a second time.
        if not all(is_frozen(each) and value_of(each).itemsize >= 4 for each in parameters):
            continue
        if not all(is_part(user) and user.args[1] == 0 for user in norm.users):
            continue
        with graph.inserting_before(norm):
            factor = emit(graph, aten.rsqrt.default, emit(graph, aten.add.Tensor, variance, eps))
            factor = emit(graph, aten.mul.Tensor, factor, scale) if scale else factor
            centre = emit(graph, aten.sub.Tensor, bias, mean) if bias else emit(graph, aten.neg.default, mean)
            bias = emit(graph, aten.mul.Tensor, centre, factor)
            bias = emit(graph, aten.add.Tensor, bias, shift) if shift else bias
            column = emit(graph, aten.view.default, factor, [-1, *[1] * (value_of(w).dim() - 1)])
            folded = graph.call_function(
                convolution.target, (x, emit(graph, aten.mul.Tensor, w, column), bias, *options)
            )
        folded.meta["val"] = tensors_of(norm)[0]
        for user in list(norm.users):
            user.replace_all_uses_with(folded)
    graph.eliminate_dead_code()


def choose_winograd(graph: Graph, is_frozen: Callable[[Node], bool]) -> None:
    """Its weights are worth transforming only once, and its tiles pay only for a large image with many channels.

    It is slow to compile, so equal convolutions with different epilogues take none, and share one kernel.
    """
    twins: defaultdict[Any, list[Node]] = defaultdict(list)
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        x, w, _, stride, _, dilation, transposed, _, groups = node.args
        weights, sides = shape_of(value_of(w)), shape_of(value_of(node))[2:]
        is_plain = {*stride, *dilation, groups} == {1} and not transposed and value_of(x).dtype == torch.float32
        if (
            is_plain
            and is_frozen(w)
            and weights[2:] == (3, 3)
            and min(weights[:2]) >= _LEAST_WINOGRAD_CHANNELS
            and is_static(sides)
            and min(sides) >= _LEAST_WINOGRAD_SIDE
        ):
            node.meta["choices"] = {"algorithm": "winograd"}
            twins[shape_of(value_of(x)), weights].append(node)
    for alike in twins.values():
        differ = len({tuple(user.target for user in node.users) for node in alike}) > 1
        for node in alike:
            node.meta["alone"] = differ
