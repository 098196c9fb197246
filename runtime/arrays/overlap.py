"""Finds the arrays of a call that share memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.errors import InvalidValue
from lanewise.runtime.arrays import memory
from lanewise.runtime.arrays.values import CallOperand
from lanewise.runtime.dispatch.interface import Binding, Interface, significant_strides
from lanewise.runtime.native.cpython_layout import address_of

# The exact question is NP-hard. Past this much work NumPy answers yes, which is safe.
_MAX_WORK = 10_000

Range = tuple[int, int, int, bool]  # The first address, the one after the last, the slot, and whether it is written.


class Cluster(NamedTuple):
    """Slots whose addresses interleave, or a slot on its own."""

    slots: list[int]
    written: bool


def watched(interface: Interface, binding: Binding) -> dict[int, bool]:
    """The slots whose overlap may matter, and whether the call writes each."""
    given = {number: slot for number, slot in interface.arrays() if binding.operands[number] and not slot.constant}
    # Code that expects a fresh result may use it in any way.
    has_result = any(slot.result for slot in given.values())
    if not (has_result or interface.written):
        return {}
    rivals = given if has_result else filter(interface.used.__contains__, given)
    return {number: number in interface.written or given[number].result for number in rivals}


def clusters(interface: Interface, binding: Binding) -> list[Cluster]:
    """Groups the watched arrays that are not empty, so that no written one meets an array of another group."""
    writes = watched(interface, binding)
    runs: list[list[int]] = []
    end = 0
    for start, stop, slot, _ in _ranges(writes, binding):
        if not runs or start >= end:
            runs.append([])
        runs[-1].append(slot)
        end = max(end, stop)
    found: list[Cluster] = []
    for run in runs:
        is_written = any(map(writes.get, run))
        found += [Cluster(sorted(run), True)] if is_written else [Cluster([slot], False) for slot in run]
    return sorted(found)


def conflicts(interface: Interface, binding: Binding) -> list[tuple[int, int]]:
    """The pairs of slots whose overlap would give a wrong answer. Only those whose addresses interleave are tried."""
    found = []
    for slots in meeting(_ranges(watched(interface, binding), binding)):
        if pair := _rivals(interface, *sorted(slots)):
            a, b = map(binding.operand, pair)
            if not (pair in interface.in_place and same_elements(a, b)) and _share_memory(a, b):
                found.append(pair)
    return sorted(found)


def meeting(ranges: Iterable[Range]) -> Iterator[tuple[int, int]]:
    """The pairs of slots, at least one of them written, whose ranges meet. The ranges must be sorted."""
    reaching: dict[bool, list[tuple[int, int]]] = {False: [], True: []}
    for start, stop, slot, written in ranges:
        for kind in (False, True) if written else (True,):
            reaching[kind] = [(end, earlier) for end, earlier in reaching[kind] if end > start]
            yield from ((earlier, slot) for _, earlier in reaching[kind])
        reaching[written].append((stop, slot))


def _ranges(writes: dict[int, bool], binding: Binding) -> list[Range]:
    filled = (slot for slot in writes if all(binding.operand(slot).array.shape))
    return sorted((*extent_in_memory(binding.operand(slot)), slot, writes[slot]) for slot in filled)


def _rivals(interface: Interface, first: int, second: int) -> tuple[int, int] | None:
    """The two slots, a written one first, if they must not overlap."""
    for written, other in ((first, second), (second, first)):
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
