"""A plan at given sizes: the compiled kernels, and the place of each value in memory."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Container, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node, map_arg

import lanewise as lw
from lanewise.dsl.arguments import ArrayArgument
from lanewise.ir.errors import InvalidValue
from lanewise.runtime.arrays.memory import ALIGNMENT
from lanewise.torch import nodes
from lanewise.torch.nodes import is_tensor, shape_of, strides_of, value_of
from lanewise.torch.operators import TABLE
from lanewise.torch.plan import Plan, Step
from lanewise.torch.source import Ruler, Source
from lanewise.torch.tensors import Geometry, allocator

# A run's values by node. Beside them are its block of private memory, and its packed weights.
Values = dict[Any, Any]
ARENA, CONSTANTS = object(), object()
# Collects the kernels that run.
RECORDER: ContextVar[dict[lw.Compiled, None] | None] = ContextVar("recorder", default=None)
_SAMPLES = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


class Refusal(Exception):
    """These nodes cannot be compiled, for this reason."""

    def __init__(self, culprits: list[Node], reason: str) -> None:
        self.culprits, self.reason = culprits, reason


class Frame:
    """One thread runs it at a time, as it remembers the arrays of its last run."""

    def __init__(
        self, module: GraphModule, plan: Plan, symbols: Mapping[Any, Any], values: Values, frozen: Container[Node]
    ) -> None:
        self._module, self._plan, self._frozen = module, plan, frozen
        self._evaluate = cache(partial(nodes.evaluated, symbols=symbols))
        self._layout = cache(partial(plan.layout, evaluate=self._evaluate))
        self._offsets: dict[Node, int] = {}
        self._taken: list[tuple[int, int, Node]] = []
        self._checked: set[Node] = set()
        self._compiled: dict[Hashable, lw.Compiled] = {}
        self._steps: list[tuple[Callable[[Values], None], list[Node]]] = []
        self.arena_bytes = 0
        for step in plan.steps:
            run = self._node(step.work) if isinstance(step.work, Node) else self._kernel(step.work, values)
            self._steps.append((run, [node for node in step.last_uses if node not in plan.private]))
            self._release(step)

    def run(self, values: Values) -> Any:
        for step, dead in self._steps:
            step(values)
            for node in dead:
                del values[node]
        if (recorder := RECORDER.get()) is not None:
            recorder.update(dict.fromkeys(self._compiled.values()))
        return map_arg(self._plan.output.args[0], values.__getitem__)

    def _node(self, node: Node) -> Callable[[Values], None]:
        if self._plan.is_size(node):
            return operator.methodcaller("__setitem__", node, self._evaluate(nodes.size_of(value_of(node))))
        if node.op == "get_attr":
            return operator.methodcaller("__setitem__", node, operator.attrgetter(str(node.target))(self._module))

        def run(values: Values) -> None:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)

        return run

    def _kernel(self, source: Source, values: Values) -> _Launch:
        launch = _Launch(len(source.arguments))
        arguments = [self._argument(launch, source, each, values) for each in source.arguments]
        for node in source.results:
            if node in self._plan.private:
                self._reserve(node)
            else:
                launch.allocations.append((node, allocator(self._layout(node))))
            self._checked.add(node)
        results = [self._array(launch, node) for node in source.results]
        key = source.kernel, *((type(each), each) for each in arguments), *results
        try:
            launch.compiled = self._compiled.get(key) or source.kernel.compiled_for(arguments, results)
        except lw.Error as error:
            raise self._refusal(source, error) from None
        self._compiled[key] = launch.compiled
        return launch

    def _refusal(self, source: Source, error: lw.Error) -> Refusal:
        """The same line is taken to fail in each equal kernel, or each layer would cost another plan."""
        line = source.kernel.statement_that_raised(error)
        shapes = _shapes(source)
        works = [step.work for step in self._plan.steps if isinstance(step.work, Source)]
        twins = [work for work in works if work.kernel is source.kernel and _shapes(work) == shapes]
        culprits = [node for work in twins for node in (work.statements if line is None else [work.statements[line]])]
        reason = str(error).partition("\n")[0].partition(";")[0]  # The rest is advice for a kernel's author.
        return Refusal(culprits, reason)

    def _argument(self, launch: _Launch, source: Source, argument: Node | Ruler, values: Values) -> Any:
        """Tells the launch where to find the argument, and describes it."""
        position = len(launch.arrays)
        if isinstance(argument, Ruler):
            length = self._evaluate(argument.length)
            launch.arrays.append(np.broadcast_to(False, [length]))
            return ArrayArgument("bool", (length,), (0,), varying_extents=frozenset([0]))
        if not is_tensor(argument):
            launch.arrays.append(None)
            launch.numbers.append((position, argument))
            return _SAMPLES.get(type(value_of(argument)), value_of(argument))
        root = self._plan.partition.chain(argument)[0]
        if root not in self._checked and root not in self._frozen:
            self._checked.add(root)
            layout = self._layout(root)
            launch.checks.append((root, (layout.shape, layout.stride(), layout.dtype, True, False, False)))
        if root in self._frozen and self._is_worth_packing(argument, source):
            launch.arrays.append(None)
            launch.constants.append((position, (root, Geometry.of(self._layout(argument)))))
            return _constant(values, launch.constants[-1][1])._argument()
        return self._array(launch, argument)

    def _is_worth_packing(self, argument: Node, source: Source) -> bool:
        layout, views = self._layout(argument), self._plan.partition.chain(argument)[1]
        users = [node for node in source.statements if node.target in TABLE and argument in node.all_input_nodes]
        is_fixed = all(len(view.all_input_nodes) == 1 for view in views)
        repeats = any(stride == 0 and extent > 1 for extent, stride in zip(layout.shape, layout.stride()))
        return layout.dim() > 1 and is_fixed and not repeats and any(TABLE[node.target].packs for node in users)

    def _array(self, launch: _Launch, node: Node) -> ArrayArgument:
        root, geometry = self._plan.partition.chain(node)[0], Geometry.of(self._layout(node))
        if root in self._offsets:
            root, geometry = ARENA, geometry._replace(offset=geometry.offset + self._offsets[root])
        launch.views.append([len(launch.arrays), root, geometry, None])
        launch.arrays.append(None)
        shape, strides = shape_of(value_of(node)), strides_of(value_of(node))
        # A stride that steps just past another dimension follows from that one's extent.
        spans = {stride * extent for stride, extent in zip(geometry.strides, geometry.shape) if extent > 1}
        return replace(
            ArrayArgument(geometry.dtype.name, geometry.shape, geometry.strides),
            varying_extents=frozenset(d for d, extent in enumerate(shape) if not isinstance(extent, int)),
            varying_strides=frozenset(
                d
                for d, stride in enumerate(strides)
                if not isinstance(stride, int) and geometry.strides[d] not in spans
            ),
        )

    def _reserve(self, node: Node) -> None:
        """Takes the first gap that fits."""
        size, start = -(-self._layout(node).untyped_storage().nbytes() // ALIGNMENT) * ALIGNMENT, 0
        for taken_from, taken_to, _ in self._taken:
            if taken_from - start >= size:
                break
            start = max(start, taken_to)
        bisect.insort(self._taken, (start, start + size, node), key=lambda block: block[0])
        self._offsets[node] = start
        self.arena_bytes = max(self.arena_bytes, start + size)

    def _release(self, step: Step) -> None:
        self._taken = [block for block in self._taken if block[2] not in step.last_uses]


def _shapes(source: Source) -> list[Any]:
    tensors = [value_of(each) for each in source.arguments if isinstance(each, Node) and is_tensor(each)]
    return [(shape_of(each), each.dtype) for each in tensors]


class _Launch:
    """One call of a kernel. Each list but `arrays` says how some of those are found."""

    compiled: lw.Compiled

    def __init__(self, count: int) -> None:
        self._count = count
        self.arrays: list[Any] = []  # The arguments, and then the results.
        self.checks: list[tuple[Node, tuple[Any, ...]]] = []
        self.allocations: list[tuple[Node, Callable[[], torch.Tensor]]] = []
        self.views: list[list[Any]] = []  # A position, the base, the geometry, and the base's address in the last run.
        self.numbers: list[tuple[int, Node]] = []
        self.constants: list[tuple[int, tuple[Node, Geometry]]] = []

    def __call__(self, values: Values) -> None:
        arrays = self.arrays
        for node, expected in self.checks:
            x = values[node]
            if (x.shape, x.stride(), x.dtype, x.is_cpu, x.is_neg(), x._is_zerotensor()) != expected:
                values[node] = conformed(x, *expected[:3])
        for node, allocate in self.allocations:
            values[node] = allocate()
        for view in self.views:
            if (address := values[view[1]].data_ptr()) != view[3]:
                arrays[view[0]], view[3] = view[2].array_in(address), address
        for position, node in self.numbers:
            arrays[position] = values[node]
        arguments = arrays[: self._count]
        for position, key in self.constants:
            arguments[position] = _constant(values, key)
        self.compiled(*arguments, out=tuple(arrays[self._count :]))


def _constant(values: Values, key: tuple[Node, Geometry]) -> lw.Constant:
    constants, (root, geometry) = values[CONSTANTS], key
    if key not in constants:
        constants[key] = lw.Constant._borrowing(geometry.array_in(values[root].data_ptr()))
    return constants[key]


def conformed(x: torch.Tensor, shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """The tensor as tracing foresaw it. An operator's real strides may differ from those of its fake result."""
    if (x.shape, x.dtype, x.is_cpu) != (shape, dtype, True):
        raise InvalidValue(
            f"a tensor is {x.dtype}{list(x.shape)} on {x.device}, but was traced as {dtype}{list(shape)} on the CPU"
        )
    is_plain = not x.is_neg() and not x._is_zerotensor()
    if is_plain and all(extent <= 1 or a == b for extent, a, b in zip(shape, x.stride(), strides)):
        return x
    copy = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    copy[distinct].copy_(x[distinct].detach())
    return copy
