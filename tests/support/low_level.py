"""Builds, lowers and runs last-stage IR with no DSL, scheduler or runtime."""

import ctypes

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from lanewise.backend import targets
from lanewise.backend.cpu import codegen
from lanewise.backend.llvm import linking
from lanewise.ir.arrays import ArrayType
from lanewise.ir.errors import Unavailable
from lanewise.ir.signature import Array
from lanewise.ir.verify.rules import verify
from lanewise.passes.memory.lower_accesses import LowerAccesses
from lanewise.passes.memory.lower_gathers import LowerGathers
from lanewise.passes.memory.partial_accesses import PartialAccesses


def declare(b, name, dtype, *shape, written=False):
    return b.declare(Array(name, ArrayType.dense(dtype, shape), written=written))


def lowered(b, target, name="kernel", observe=lambda module: None):
    module = ModuleOp([b.kernel(name, "unroll", target)])
    for lowering in (LowerAccesses(), PartialAccesses(), LowerGathers()):
        lowering.apply(Context(), module)
        verify(module)
        observe(module)
    return module


class Native:
    """Calls generated code with integers, NumPy scalars and arrays for its slots, and returns its status."""

    def __init__(self, module, target):
        try:
            targets.check_runnable(target)
        except Unavailable as error:
            pytest.skip(str(error))
        self.code = codegen.generate(module, target)
        self._linked = linking.link(self.code.object, [self.code.symbol])
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
        self._entry = prototype(self._linked.address(self.code.symbol))

    def __call__(self, *slots, context=None):
        cells = (slot.ctypes.data if isinstance(slot, np.ndarray) else slot for slot in slots)
        packed = b"".join(np.asarray(cell).tobytes().ljust(8, b"\0") for cell in cells)
        return self._entry(packed, context and ctypes.addressof(context))
