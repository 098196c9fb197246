"""Checks a PyTorch tensor in the native dispatcher, as `pytorch.check_plain` and DLPack do in Python."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from lanewise.runtime.arrays import dlpack, pytorch
from lanewise.runtime.dispatch.bytecode import Assembler, Operation, Register, Value
from lanewise.runtime.dispatch.entry_results import new_tuple

_FIELDS = dlpack.Tensor


def check_tensor(code: Assembler, instance: Value, sample: Any) -> tuple[Value, Value, Value]:
    """Accepts tensors of the sample's type and rank. Returns the addresses of the elements, extents and strides."""
    torch, describe = sys.modules["torch"], pytorch.describer(sample)
    code.expect_type(instance, type(sample))
    code.hold_entry()  # A torch function mode runs Python code in a tensor's methods.
    expected = dlpack.described(sample, describe)
    found = code.cells([0] * (ctypes.sizeof(_FIELDS) // 8))
    with code.temporaries():
        status = code.compute(Operation.CALL, describe, instance, found)
        code.call("PyErr_Clear")
        code.expect_status(status, 0)
        for field in (_FIELDS.device_type, _FIELDS.ndim, _FIELDS.code):  # The last word is the whole element type.
            word = ctypes.c_int32.from_buffer(expected, field.offset).value
            code.emit(Operation.EXPECT_INT, found, field.offset, word)
        if sample.requires_grad:
            code.equal(code.own(code.call("PyObject_CallNoArgs", code.keep(torch.is_grad_enabled))), id(False))
        else:
            code.equal(code.own(code.call("PyObject_GetAttr", instance, code.keep("requires_grad"))), id(False))
        code.equal(_called(code, torch.Tensor.is_neg, instance), id(False))
        # No tensor has a tangent outside a dual level.
        level = code.call("PyDict_GetItem", code.keep(vars(torch.autograd.forward_ad)), code.keep("_current_level"))
        code.equal(level, code.keep(-1))
    address = code.add(code.load(found, _FIELDS.data.offset), code.load(found, _FIELDS.byte_offset.offset))
    if sample.numel():
        with code.temporaries():
            offset = code.integer(_called(code, torch.Tensor.storage_offset, instance))
            code.ordered(
                1, code.compute(Operation.AFFINE, offset, -sample.itemsize, address)
            )  # Its storage has memory.
    return address, code.load(found, _FIELDS.shape.offset), code.load(found, _FIELDS.strides.offset)


def mark_written(code: Assembler, tensors: list[Value]) -> None:
    """As `pytorch.mark_written`."""
    if tensors:
        _called(code, sys.modules["torch"]._C._increment_version, new_tuple(code, tensors))


def _called(code: Assembler, function: Any, argument: Value) -> Register:
    result = code.call("PyObject_CallOneArg", code.keep(function), argument)
    code.own(result)
    return result
