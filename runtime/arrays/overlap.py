"""Finds the arrays of a call that share memory."""

from __future__ import annotations

import itertools
from dataclasses import replace

import numpy as np

from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.errors import InvalidValue
from lanewise.runtime.arrays import memory
from lanewise.runtime.arrays.values import CallOperand
from lanewise.runtime.dispatch.bytecode import REGISTERS, TooLong
from lanewise.runtime.dispatch.interface import Binding, Interface, significant_strides
from lanewise.runtime.native.cpython_layout import address_of

# The exact question is NP-hard. Past this much work NumPy answers yes, which is safe.
_MAX_WORK = 10_000


def watched_pairs(interface: Interface, binding: Binding) -> list[tuple[int, int, bool]]:
    """Each written slot, a slot that it must not overlap, and whether the two may be the very same elements."""
    watched = _watched(interface, binding)
    writers = [slot for slot in watched if slot in interface.written or interface.array(slot).result]
    # The native dispatcher takes a register for each pair, so it could not hold these, and listing them is slow.
    if len(writers) * (len(watched) - 1) > 2 * REGISTERS and all(binding.operand(slot).on_host for slot in watched):
        raise TooLong
    pairs = itertools.product(writers, watched)
    rivals = (pair for pair in pairs if pair[0] != pair[1] and _rivals(interface, *sorted(pair)) == pair)
    return [(*pair, pair in interface.in_place) for pair in rivals]


def conflicts(interface: Interface, binding: Binding) -> list[tuple[int, int]]:
    """The pairs of slots whose overlap would give a wrong answer. Only those whose addresses interleave are tried."""
    ranges = sorted((*extent_in_memory(binding.operand(slot)), slot) for slot in _watched(interface, binding))
    found = []
    reaching: list[tuple[int, int]] = []
    for start, stop, slot in ranges:
        reaching = [(end, earlier) for end, earlier in reaching if end > start]
        for pair in filter(None, (_rivals(interface, *sorted((earlier, slot))) for _, earlier in reaching)):
            a, b = map(binding.operand, pair)
            if not (pair in interface.in_place and same_elements(a, b)) and _share_memory(a, b):
                found.append(pair)
        reaching.append((stop, slot))
    return sorted(found)


def _watched(interface: Interface, binding: Binding) -> list[int]:
    given = [(number, slot) for number, slot in interface.arrays() if binding.operands[number] and not slot.constant]
    return [number for number, _ in given] if interface.written or any(slot.result for _, slot in given) else []


def _rivals(interface: Interface, first: int, second: int) -> tuple[int, int] | None:
    """The two slots, a written one first, if they must not overlap."""
    for written, other in ((first, second), (second, first)):
        # Code that expects a fresh result may use it in any way.
        if interface.array(written).result or (written in interface.written and other in interface.used):
            return written, other
    return None


def check_no_self_overlap(operand: CallOperand) -> None:
    reach = ITEMSIZE[operand.array.dtype]
    for extent, stride in sorted(_steps(operand), key=lambda step: abs(step[1])):
        if abs(stride) < reach:
            raise InvalidValue(
                f"the kernel writes to {operand.name!r}, whose elements overlap one another (strides "
                f"{operand.array.strides} for the shape {operand.array.shape}); pass a copy"
            )
        reach += abs(stride) * (extent - 1)


def detached(interface: Interface, binding: Binding, pairs: list[tuple[int, int]]) -> Binding:
    """The binding with a copy of each input that overlaps an output."""
    operands = list(binding.operands)
    for written, other in pairs:
        operand = binding.operand(other)
        if interface.array(other).written or interface.array(other).result or not operand.on_host:
            names = f"{binding.operand(written).name!r} and {operand.name!r}"
            raise InvalidValue(f"{names} share memory, which this code was not compiled for; pass a copy of one")
        start, stop = extent_in_memory(operand)
        room = memory.empty([stop - start], np.dtype(np.uint8))
        data = operand.data
        copy = np.ndarray(data.shape, data.dtype, room, operand.address - start, data.strides)
        copy[...] = data
        operands[other] = replace(operand, data=copy, address=address_of(copy))
    return Binding(operands, binding.sizes)


def same_elements(a: CallOperand, b: CallOperand) -> bool:
    x, y = a.array, b.array
    return (
        (a.address, x.shape, x.blocks, ITEMSIZE[x.dtype]) == (b.address, y.shape, y.blocks, ITEMSIZE[y.dtype])
    ) and all(x.strides[axis] == y.strides[axis] for axis in significant_strides(x.shape, x.blocks))


def ranges_meet(a: CallOperand, b: CallOperand) -> bool:
    if not all(a.array.shape + b.array.shape):
        return False
    (a_start, a_stop), (b_start, b_stop) = extent_in_memory(a), extent_in_memory(b)
    return a_start < b_stop and b_start < a_stop


def extent_in_memory(operand: CallOperand) -> tuple[int, int]:
    """The address of the first byte, and of the one after the last."""
    reaches = [(extent - 1) * stride for extent, stride in _steps(operand)]
    stop = operand.address + sum(max(reach, 0) for reach in reaches) + ITEMSIZE[operand.array.dtype]
    return operand.address + sum(min(reach, 0) for reach in reaches), stop


def _steps(operand: CallOperand) -> list[tuple[int, int]]:
    """The extent and stride of each physical dimension that moves the address."""
    array = operand.array
    if not all(array.shape):
        return []
    sizes = {block.axis: block.size for block in array.blocks}
    steps = [(-(-extent // sizes.get(axis, 1)), array.strides[axis]) for axis, extent in enumerate(array.shape)]
    steps += [(block.size, block.stride) for block in array.blocks]
    return [step for step in steps if step[0] > 1]


def _share_memory(a: CallOperand, b: CallOperand) -> bool:
    if a.data is None or b.data is None or a.on_host != b.on_host or not ranges_meet(a, b):
        return False
    return not a.on_host or np.may_share_memory(a.data, b.data, _MAX_WORK)  # type: ignore[arg-type]
