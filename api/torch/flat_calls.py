"""A kernel's call as an operator's flat list of operands, and its results' shapes without running it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._pytree import tree_map_only

import lanewise as lw
from lanewise.dsl import trees
from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.captures.values import frozen
from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.errors import InvalidType
from lanewise.ir.index import Index, Var
from lanewise.ir.signature import Size
from lanewise.torch.nodes import SYMBOLIC
from lanewise.torch.tensors import NUMPY_TYPES, TORCH_TYPES

_OPERANDS = (torch.Tensor, bool, int, float, *SYMBOLIC)
_SAMPLES = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_MOST_OUTLINES = 256  # Of one kernel.
_OPERATIONS = {
    "min": torch.sym_min,
    "max": torch.sym_max,
    "*": lambda a, b: a * b,
    "//": lambda a, b: a // b,
    "%": lambda a, b: a % b,
}


@dataclass(frozen=True)
class FlatCall:
    """All of a call but its operands, the tensors and numbers. They are the leaves of `tree` at `places`."""

    tree: trees.Tree
    places: tuple[int, ...]
    others: tuple[lw.Constant | None, ...]
    static: dict[str, Any]
    key: Hashable

    @staticmethod
    def of(kernel: lw.Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[FlatCall, list[Any]]:
        arrays = {name: value for name, value in kwargs.items() if name in kernel._parameters.array_keywords}
        static = {name: _known(value) for name, value in kwargs.items() if name not in arrays}
        tree, leaves = trees.flatten((args, arrays), "the arguments")
        places = tuple(at for at, leaf in enumerate(leaves) if isinstance(leaf, _OPERANDS))
        others = tuple(None if isinstance(leaf, _OPERANDS) else leaf for leaf in leaves)
        for leaf in others:
            if not isinstance(leaf, lw.Constant | None):
                raise InvalidType(
                    f"the operator {kernel.__name__} takes tensors, Python numbers and constants, "
                    f"not a {type(leaf).__name__}"
                )
        key = tree, places, tuple(map(id, others)), frozen(static)
        return FlatCall(tree, places, others, static, key), [leaves[at] for at in places]

    def leaves(self, operands: Sequence[Any]) -> list[Any]:
        return list((dict(enumerate(self.others)) | dict(zip(self.places, operands))).values())

    def arguments(self, operands: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, arrays = self.tree.build(iter(self.leaves(operands)))
        return args, arrays | self.static

    def results(self, kernel: lw.Kernel, operands: Sequence[Any]) -> list[Any]:
        args, kwargs = self.arguments(operands)
        return trees.flatten(kernel(*args, **kwargs), "result", skip_none=True)[1]


def _known(value: Any) -> Any:
    """A compile-time value with no symbol in it. A container is copied, as the caller may change it."""
    return tree_map_only(SYMBOLIC, guard_scalar, value) if isinstance(value, (list, tuple, dict, *SYMBOLIC)) else value


class Outline:
    """What one trace says of a call: the operands that it writes, and its results."""

    def __init__(self, kernel: lw.Kernel, call: FlatCall, kinds: Sequence[Any]) -> None:
        samples = [lw.Spec(kind) if isinstance(kind, ArrayArgument) else kind(1) for kind in kinds]
        self._call = call  # Its key holds the addresses of its constants.
        variant, binding = kernel._trace(*call.arguments(samples), None)
        self._interface, self.captures, self.digest = variant.interface, variant.captures, variant.digest
        positions = {id(sample): at for at, sample in enumerate(samples) if isinstance(sample, lw.Spec)}
        given = ((slot, id(operand.given)) for slot, operand in enumerate(binding.operands) if operand)
        self._operands = {slot: positions[address] for slot, address in given if address in positions}
        self.written = frozenset(self._operands[slot] for slot in variant.interface.written if slot in self._operands)
        self.returns = variant.interface.returns

    def empty_results(self, operands: Sequence[Any]) -> list[torch.Tensor]:
        """The shapes may be symbolic. Testing what the trace assumed of them makes Dynamo guard it."""
        interface, sizes = self._interface, dict[Var, Any]()
        for number, slot in enumerate(interface.signature.slots):
            if isinstance(slot, Size):
                kind, array, dim = interface.sources[number]
                tensor, (factor, offset) = operands[self._operands[int(array)]], interface.size_equation(number)
                measured = tensor.size(dim) if kind == "extent" else tensor.stride(dim) * tensor.itemsize
                sizes[slot.variable] = (measured - offset) // factor
        for slot_number, at in self._operands.items():
            for extent, declared in zip(operands[at].shape, interface.array(slot_number).type.shape):
                bool(extent == _evaluated(declared, sizes))
        for condition in interface.conditions:
            bool(_evaluated(condition, sizes) >= 0)
        device = next((each.device for each in operands if isinstance(each, torch.Tensor)), "cpu")
        return [
            torch.empty_strided(
                [_evaluated(extent, sizes) for extent in result.shape],
                [_evaluated(stride, sizes) // result.itemsize for stride in result.strides],
                dtype=TORCH_TYPES[DTYPES[result.dtype]],
                device=device,
            )
            for result in (interface.array(slot).type for slot in interface.results)
        ]


class Outlines:
    """Those of one kernel."""

    def __init__(self, kernel: lw.Kernel) -> None:
        self._kernel = kernel
        self._known: dict[Hashable, Outline] = {}

    def find(self, call: FlatCall, operands: Sequence[Any]) -> Outline:
        kinds = tuple(map(_kind_of, operands))
        found = self._known.get((call.key, kinds))
        if found is None or not found.captures.hold():
            if len(self._known) >= _MOST_OUTLINES:
                self._known.clear()
            found = self._known[call.key, kinds] = Outline(self._kernel, call, kinds)
        return found


def _kind_of(operand: Any) -> Any:
    if not isinstance(operand, torch.Tensor):
        return _SAMPLES.get(type(operand), type(operand))
    if operand.dtype not in NUMPY_TYPES or operand.layout != torch.strided or operand.is_nested:
        raise InvalidType(
            f"a kernel takes dense tensors of real numbers, not a {operand.layout} one of {operand.dtype}"
        )
    return ArrayArgument(
        NUMPY_TYPES[operand.dtype].name,
        tuple(map(_hint, operand.shape)),
        tuple(_hint(stride) * operand.itemsize for stride in operand.stride()),
        varying_extents=frozenset(d for d, extent in enumerate(operand.shape) if isinstance(extent, torch.SymInt)),
    )


def _hint(size: Any) -> int:
    if isinstance(size, int):
        return size
    if size.node.hint is None:
        raise InvalidType("a kernel cannot take a tensor whose shape depends on data inside a compiled graph")
    return size.node.hint


def _evaluated(index: Index, sizes: dict[Var, Any]) -> Any:
    total: Any = index.constant
    for atom, factor in index.terms.items():
        if isinstance(atom, Var):
            total += factor * sizes[atom]
        else:
            total += factor * _OPERATIONS[atom.kind](_evaluated(atom.left, sizes), _evaluated(atom.right, sizes))
    return total
