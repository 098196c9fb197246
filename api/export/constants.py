"""The bytes that an exported object holds: packed constants, and those that the kernel reads as they are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from lanewise.backend.cpu.forms import DECLARATIONS
from lanewise.build import Build
from lanewise.export import packing
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import Var
from lanewise.ir.signature import Array, Size
from lanewise.runtime.arrays import memory
from lanewise.runtime.arrays.values import CallOperand, Constant, Spec, operand_of
from lanewise.runtime.dispatch.interface import Interface, check_layout

# Code finds its data by 32-bit distances, and the rest of the program needs some of their range.
MOST_BYTES = 2**30


class MissingConstant(InvalidValue):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return (
            f"the constant {self.name!r} goes inside the object, but its values are not at hand: it was compiled "
            f"from a stand-in, or has been dropped. Pass constants={{{self.name!r}: ...}}"
        )


@dataclass(frozen=True)
class Known:
    """By slot: the constant arrays, and the sizes that their shapes fix.

    `tried` says that those sizes are known to meet the kernel's requirements, which packing does not check.
    """

    arrays: dict[int, CallOperand]
    sizes: dict[int, int]
    tried: bool

    @staticmethod
    def of(build: Build, given: Mapping[str, Any]) -> Known:
        interface, request = build.variant.interface, build.variant.request
        wanted = {number: slot for number, slot in interface.arrays() if slot.constant}
        names = [slot.name for number, slot in wanted.items() if interface.sources[number].kind != "captured"]
        if unknown := [name for name in given if name not in names]:
            listed = f"its constants are {', '.join(names)}" if names else "it takes none"
            raise InvalidType(f"{interface.signature.name} has no constant argument {unknown[0]!r}; {listed}")
        arrays = {number: _constant(interface, number, given) for number in wanted}
        values: dict[Var, int] = {}
        for number, slot in wanted.items():
            interface.check_kind(number, arrays[number])
            found: Any = (request and request.arguments.get(slot.name)) or arrays[number].array
            for index, value in zip((*slot.type.shape, *slot.type.strides), (*found.shape, *found.strides)):
                for atom, factor in index.terms.items():
                    if isinstance(atom, Var) and len(index.terms) == 1:
                        values.setdefault(atom, max((value - index.constant) // factor, atom.lo))
        for number, slot in wanted.items():
            if any(not index.variables <= values.keys() for index in (*slot.type.shape, *slot.type.strides)):
                raise InvalidValue(f"the shape of the constant {slot.name!r} depends on a size that each call gives")
            check_layout(slot.type, arrays[number], values)
        slots = enumerate(interface.signature.slots)
        sizes = {n: values[slot.variable] for n, slot in slots if isinstance(slot, Size) and slot.variable in values}
        return Known(arrays, sizes, bool(request) or not sizes)


def _constant(interface: Interface, number: int, given: Mapping[str, Any]) -> CallOperand:
    source, name = interface.sources[number], interface.array(number).name
    if source.kind == "captured":
        return operand_of(interface.captured[source.key], name)
    value = given.get(name)
    if value is None or isinstance(value, Spec):
        raise MissingConstant(name)
    operand = operand_of(value, name)  # This names it, if it is no array.
    return operand if isinstance(value, Constant) else operand_of(Constant(value), name)


@dataclass(frozen=True)
class Data:
    """One block of bytes, and where each array starts in it: arguments by slot, and packed forms by their op.

    `repacked` says that some packing needs a call's sizes, and so stays in the call.
    """

    block: np.ndarray
    arguments: dict[int, int]
    packed: dict[ops.AllocOp, int]
    repacked: bool


def embed(module: ModuleOp, known: Known) -> Data:
    """Runs the `lw.once` statements of a module at its last stage, and removes them."""
    kernel = ops.kernel_of(module)
    declared = _declarations(kernel)
    free = {op for number, op in enumerate(declared) if isinstance(op, ops.SizeOp) and number not in known.sizes}
    repacked = _keep_in_the_call(kernel, free)
    onces = dict.fromkeys(_onces(kernel))
    running = {
        operand for op in kernel.body.ops if op not in onces for inner in op.walk() for operand in inner.operands
    }
    # A weight that is read only for packing stays out, and so does a packed form that only leads to another.
    read = {number: known.arrays[number].data for number in known.arrays if declared[number].result in running}
    sizes = {declared[number].variables[0]: value for number, value in known.sizes.items()}
    lengths = {op: _bytes_of(op.array, sizes) for op in _packed(kernel)}
    kept = [op for op in lengths if op.result in running]
    places, total = _laid_out([*(array.nbytes for array in read.values()), *map(lengths.__getitem__, kept)])
    if total > MOST_BYTES:
        raise InvalidValue(f"the constants take {total:,} bytes, and an object holds at most {MOST_BYTES:,}")
    data = Data(_zeros(total), dict(zip(read, places)), dict(zip(kept, places[len(read) :])), repacked)
    for number, array in read.items():
        np.ndarray(array.shape, array.dtype, data.block, data.arguments[number], array.strides)[...] = array
    values: dict[Operation, Any] = {declared[number]: value for number, value in known.sizes.items()}
    values |= {declared[number]: operand.data for number, operand in known.arrays.items()}
    values |= {op: data.block[data.packed[op] :][:n] if op in data.packed else _zeros(n) for op, n in lengths.items()}
    for once in onces:
        packing.run(once, values, known.tried)
        kernel.body.erase_op(once)
    for op in lengths.keys() - kept:
        kernel.body.erase_op(op)
    return data


def _declarations(kernel: ops.KernelOp) -> list[Any]:
    return [op for op in kernel.body.ops if isinstance(op, DECLARATIONS)]


def _onces(kernel: ops.KernelOp) -> list[ops.OnceOp]:
    return [op for op in kernel.body.ops if isinstance(op, ops.OnceOp)]


def _packed(kernel: ops.KernelOp) -> list[ops.AllocOp]:
    return [op for op in kernel.body.ops if isinstance(op, ops.AllocOp) and op.array.constant]


def _keep_in_the_call(kernel: ops.KernelOp, free: set[ops.SizeOp]) -> bool:
    """Makes plain statements of those that depend on a size of the call, and says whether there are any."""
    varying = set[Operation](free)
    for once in _onces(kernel):
        if not varying.isdisjoint(packing.sources_of(once)):
            stores = (op for op in once.walk() if isinstance(op, ops.AccessOp) and not op.results)
            for written in {op.buffer.owner for op in stores}:
                assert isinstance(written, ops.AllocOp)
                written.update(constant=False)
                varying.add(written)
            packing.inline(once)
    return varying != free


def _bytes_of(array: Array, sizes: Mapping[Var, int]) -> int:
    return max(array.type.nbytes.evaluate(sizes), 0)


def _laid_out(lengths: Iterable[int]) -> tuple[list[int], int]:
    """Where each starts, on a cache line of its own, and where the last ends."""
    places = [0]
    for length in lengths:
        places.append(places[-1] + length + -length % memory.ALIGNMENT)
    return places[:-1], places[-1]


def _zeros(length: int) -> np.ndarray:
    """Packing may skip the bytes that no tile reads, and those must not carry this process's memory away."""
    block = memory.empty([length], np.dtype(np.uint8))
    block[...] = 0
    return block
