"""Runs one graph of ATen operators. It is planned and compiled at its first call, when the sizes are known."""

from __future__ import annotations

import logging
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from lanewise.ir.errors import Unavailable
from lanewise.torch import nodes
from lanewise.torch.frames import ARENA, Frame, Refusal, Values
from lanewise.torch.freezing import Frozen
from lanewise.torch.nodes import is_tensor, shape_of, strides_of, value_of
from lanewise.torch.plan import Plan
from lanewise.torch.tensors import allocator
from lanewise.torch.threads import on_pytorch_threads

LOG = logging.getLogger("lanewise.torch")
_MOST_SIZES = 64  # Sets of dynamic sizes whose frames are kept.


class _Arenas:
    """Blocks for private values, one for each call in progress. All programs share them, and they go with the last."""

    _shared: Callable[[], _Arenas | None] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self.idle: list[torch.Tensor] = []

    @classmethod
    def shared(cls) -> _Arenas:
        arenas = cls._shared() or cls()
        cls._shared = weakref.ref(arenas)
        return arenas

    def take(self, size: int) -> torch.Tensor:
        arena = _popped(self.idle)
        if arena is None or arena.numel() < size:
            return allocator(torch.empty(size, dtype=torch.uint8, device="meta"))()
        return arena


def _popped(items: list[Any]) -> Any:
    """In one step, as another thread may empty the list."""
    try:
        return items.pop()
    except IndexError:
        return None


class Program:
    """Takes a list of the graph's inputs, which it empties so that each is freed after its last use."""

    def __init__(self, module: GraphModule, strict: bool, parameters: list[int] | None = None) -> None:
        """`parameters` are the positions of the inputs to freeze."""
        self._boxed_call = True  # AOTAutograd's wrappers copy only an instance's own attributes.
        self._module, self._strict = module, strict
        self._inputs = module.graph.find_nodes(op="placeholder")
        self._frozen = Frozen(module.graph, [self._inputs[at] for at in parameters]) if parameters else None
        self._readers = _symbol_readers(self._inputs)
        self._shaping = list(filter(_shaping_symbols(module).__contains__, self._readers))
        self._declined: dict[Node, str] = {}
        self._logged: set[Node] = set()
        self._plan: Plan | None = None
        self._idle: dict[tuple[int, ...], list[Frame]] = {}
        self._arenas = _Arenas.shared()
        self._lock = threading.RLock()

    def __call__(self, inputs: list[Any]) -> Any:
        sizes = tuple(self._readers[symbol](inputs) for symbol in self._shaping)
        values: Values = dict(zip(self._inputs, inputs))
        inputs.clear()
        if self._frozen:
            self._frozen.add_to(values)
        idle = self._idle.get(sizes, [])
        frame = _popped(idle) or self._new_frame(sizes, idle, values)
        values[ARENA] = arena = self._arenas.take(frame.arena_bytes)
        try:
            return on_pytorch_threads(frame.run, values)
        finally:
            self._arenas.idle.append(arena)
            idle.append(frame)

    def _new_frame(self, sizes: tuple[int, ...], idle: list[Frame], values: Values) -> Frame:
        symbols = dict(zip(self._shaping, map(sympy.Integer, sizes)))
        graph, frozen = self._module.graph, self._frozen.nodes if self._frozen else ()
        with self._lock:
            while True:
                plan = self._plan or Plan(
                    graph, set(symbols), self._declined, partial(nodes.evaluated, symbols=symbols)
                )
                if self._strict and plan.partition.fallbacks:
                    raise Unavailable(f"`strict` is set, but PyTorch would run {_listed(plan.partition.fallbacks)}")
                try:
                    frame = Frame(self._module, plan, symbols, values, frozen)
                    break
                except Refusal as refusal:
                    self._declined |= dict.fromkeys(refusal.culprits, refusal.reason)
                    self._plan = None
            self._plan = plan
            if news := {node: why for node, why in plan.partition.fallbacks.items() if node not in self._logged}:
                self._logged.update(news)
                LOG.warning("lanewise leaves these to PyTorch: %s", _listed(news))
            self._idle.setdefault(sizes, idle)
            if len(self._idle) > _MOST_SIZES:
                del self._idle[next(iter(self._idle))]
        return frame


def _listed(fallbacks: dict[Node, str]) -> str:
    by_reason: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for node, reason in fallbacks.items():
        by_reason[reason][str(node.target)] = None
    return "; ".join(f"{', '.join(names)} ({reason})" for reason, names in by_reason.items())


def _symbol_readers(inputs: list[Node]) -> dict[Any, Callable[[list[Any]], int]]:
    """How to read each dynamic size from a call's inputs."""
    readers: dict[Any, Callable[[list[Any]], int]] = {}
    for at, node in enumerate(inputs):
        value = value_of(node)
        found: list[tuple[Any, Callable[[list[Any]], int]]] = []
        if isinstance(value, torch.SymInt):
            found = [(nodes.size_of(value), lambda given, at=at: given[at])]  # type: ignore[misc]
        elif is_tensor(node) and value.layout == torch.strided and not value.is_nested:
            for d, (extent, stride) in enumerate(zip(shape_of(value), strides_of(value))):
                found.append((extent, partial(_measure, torch.Tensor.size, at, d)))
                found.append((stride, partial(_measure, torch.Tensor.stride, at, d)))
        for size, reader in found:
            if isinstance(size, sympy.Symbol):
                readers.setdefault(size, reader)
    return readers


def _measure(method: Callable[..., int], at: int, dim: int, inputs: list[Any]) -> int:
    return method(inputs[at], dim)


def _shaping_symbols(module: GraphModule) -> set[Any]:
    """Those that place some tensor's elements. A number that is only computed with needs no frame of its own."""
    sizes: list[Any] = []
    for node in module.graph.nodes:
        for tensor in nodes.tensors_of(node):
            if tensor.layout == torch.strided and not tensor.is_nested:
                sizes += *shape_of(tensor), *strides_of(tensor)
        if nodes.is_view(node):
            sizes += (nodes.size_of(value_of(each)) for each in node.all_input_nodes[1:])
    return nodes.symbols_in(sizes)
