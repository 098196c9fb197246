"""Runs one `lw.once` of a kernel by itself, for any CPU target and on any machine."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from lanewise.backend import targets
from lanewise.backend.cpu import codegen
from lanewise.backend.cpu.forms import DECLARATIONS
from lanewise.backend.llvm.linking import link
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue, OutOfMemory
from lanewise.ir.interpreter import machine
from lanewise.passes.core import editing
from lanewise.passes.core.analysis import slice_of
from lanewise.runtime.native import library
from lanewise.runtime.native.cpython_layout import address_of


def sources_of(once: ops.OnceOp) -> list[Operation]:
    """The ops before it that compute or declare what it uses, each after its own."""
    kernel = once.parent_op()
    assert kernel is not None
    operands = dict.fromkeys(operand for op in once.walk() for operand in op.operands)
    outer = (operand for operand in operands if operand.owner.parent is once.parent)
    return list(dict.fromkeys(source for operand in outer for source in slice_of(operand, kernel)))


def inline(once: ops.OnceOp) -> None:
    assert once.parent is not None
    for op in list(once.body.ops):
        once.parent.insert_op_before(once.body.detach_op(op), once)
    once.parent.erase_op(once)


def run(once: ops.OnceOp, values: Mapping[Operation, Any], trusted: bool) -> None:
    """`values` has each size and each constant array, and the bytes of each constant scratch.

    Most packing only moves bytes, so this CPU runs it whatever the target. The interpreter takes what needs an
    instruction that this CPU lacks, and what is not `trusted` to stay inside its arrays.
    """
    module, slots = _as_a_kernel(once, values)
    if not trusted:
        return machine.run(module, slots)
    try:
        code = codegen.generate(module, targets.host())
    except InvalidValue:
        return machine.run(module, slots)
    linked = link(code.object, [code.symbol])
    cells = struct.pack(f"{len(slots)}q", *(slot if isinstance(slot, int) else address_of(slot) for slot in slots))
    if library.Launch(linked.address(code.symbol), 1)(ctypes.create_string_buffer(cells)):  # type: ignore[arg-type]
        raise OutOfMemory("cannot allocate the scratch memory to pack the constants")


def _as_a_kernel(once: ops.OnceOp, values: Mapping[Operation, Any]) -> tuple[ModuleOp, list[Any]]:
    """A module whose arguments include the constant scratch, and what fills its slots."""
    body, copies, slots = Block(), dict[SSAValue, SSAValue](), []
    for op in (*sources_of(once), *once.body.ops):
        body.add_op(copy := op.clone(copies))
        if isinstance(copy, ops.AllocOp) and copy.array.constant:
            argument = ops.ArgumentOp(replace(copy.array, written=True, constant=False))
            editing.replace(copy, editing.Editor(copy).add(argument).result)
            copies[op.results[0]] = argument.result
            slots.append(values[op])
        elif isinstance(op, DECLARATIONS):
            slots.append(values[op])
    return ModuleOp([ops.KernelOp("pack", body)]), slots
