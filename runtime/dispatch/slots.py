"""Fills a kernel's slots from a binding, and collects what the call returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.arrays import ArrayType
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import Index
from lanewise.ir.signature import Scalar, Size
from lanewise.runtime.arrays import foreign, memory
from lanewise.runtime.arrays.blocked import Blocked, Layout
from lanewise.runtime.arrays.overlap import check_no_self_overlap
from lanewise.runtime.arrays.values import Spec, check_writable, scalar_as
from lanewise.runtime.dispatch.interface import Binding, Interface


def check_outputs(interface: Interface, binding: Binding) -> None:
    for number, slot in interface.arrays():
        if (operand := binding.operands[number]) and (slot.written or slot.result):
            check_writable(operand)
            check_no_self_overlap(operand)


def fill(interface: Interface, binding: Binding, devices_allowed: bool = False) -> list[Any]:
    """An int, a NumPy scalar or a physical array for each slot. A device allocates the results that stay on it.

    The call runs next, so the owners of its arrays are told of its writes.
    """
    on_device = False
    for operand in filter(None, binding.operands):
        if isinstance(operand.given, Spec):
            raise InvalidType(f"{operand.name!r} is a lw.spec, which stands in for an array only in compile()")
        if operand.on_device and not devices_allowed:
            raise InvalidType(f"{operand.name!r} is in a device's memory; copy it to the host or choose a GPU target")
        on_device |= operand.on_device
    values: list[Any] = []
    for number, slot in enumerate(interface.signature.slots):
        if isinstance(slot, Size):
            values.append(binding.sizes[slot.variable])
        elif isinstance(slot, Scalar):
            values.append(scalar_as(binding.operand(number), slot.dtype))
        elif binding.operands[number]:
            values.append(binding.operand(number).data)
        elif on_device:
            values.append(None)
        else:
            shape, strides = physical(slot.type, result_layout(slot.type, binding))
            if min(_evaluated(slot.type.shape, binding), default=0) < 0:
                raise InvalidValue(
                    f"the result {slot.name!r} would have the shape {_evaluated(slot.type.shape, binding)}"
                )
            values.append(
                memory.empty(_evaluated(shape, binding), DTYPES[slot.type.dtype], _evaluated(strides, binding))
            )
    for number, array in interface.arrays():
        if binding.operands[number]:
            foreign.note_use(values[number], array.written or array.result)
    return values


def returned(interface: Interface, binding: Binding, values: list[Any]) -> Any:
    results = []
    for number in interface.results:
        declared = interface.array(number).type
        if operand := binding.operands[number]:
            results.append(operand.given)
        elif layout := result_layout(declared, binding):
            results.append(Blocked(values[number], layout.name, _evaluated(declared.shape, binding)))
        else:
            results.append(values[number])
    return interface.returns.build(iter(results))


def physical(declared: ArrayType, layout: Layout | None) -> tuple[Sequence[Index], Sequence[Index]]:
    """The shape and strides of the NumPy array that holds the elements."""
    if layout is None:
        return declared.shape, declared.strides
    strides = [declared.strides[axis] for axis in layout.order] + [Index.of(block.stride) for block in declared.blocks]
    return list(map(Index.of, layout.physical_shape(declared.shape))), strides


def result_layout(declared: ArrayType, binding: Binding) -> Layout | None:
    """A blocked result is named as the argument that it takes its blocks from."""
    if not declared.blocks:
        return None
    blocks = tuple((block.axis, block.size) for block in declared.blocks)
    for operand in filter(None, binding.operands):
        if operand.layout and operand.layout.blocks == blocks and len(operand.layout.order) == len(declared.shape):
            return operand.layout
    strides = _evaluated(declared.strides, binding)
    return Layout.of(sorted(range(len(strides)), key=lambda axis: -strides[axis]), declared.blocks)


def _evaluated(indices: Sequence[Index], binding: Binding) -> tuple[int, ...]:
    return tuple(index.evaluate(binding.sizes) for index in indices)
