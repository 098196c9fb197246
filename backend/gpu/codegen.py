"""From the last stage of a GPU kernel to SPIR-V or PTX, and to the host's function that prepares its launches."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from lanewise.backend import targets
from lanewise.backend.gpu.launches import PtxEmitter, SpirvEmitter, local_layout, parameters_of
from lanewise.backend.gpu.plan import PREPARE, Launch, Plan
from lanewise.backend.gpu.spirv import spirv_of
from lanewise.backend.llvm.compiler import assembly_of
from lanewise.backend.llvm.emitter import Emitter
from lanewise.backend.llvm.writer import LlvmValue, bits_of, constant
from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, maximum
from lanewise.ir.target import Target

_CELLS = LlvmValue("ptr", 0, "%cells")


@dataclass(frozen=True)
class GpuCode:
    llvm: str
    target: Target
    _plan: Plan

    @cached_property
    def assembly(self) -> str:
        if self._is_spirv:
            return spirv_of(self.llvm, as_text=True).decode()
        return assembly_of(self.llvm, self.target)

    @cached_property
    def object(self) -> bytes:
        """The plan, with the device's code in it."""
        binary = spirv_of(self.llvm, as_text=False) if self._is_spirv else self.assembly.encode()
        return replace(self._plan, binary=binary).to_bytes()

    @property
    def _is_spirv(self) -> bool:
        return self.target.triple.startswith("spirv")


def generate(module: ModuleOp, target: Target) -> GpuCode:
    kernel = ops.kernel_of(module)
    host = HostEmitter(kernel, targets.host())
    host_text = host.run()
    device = (SpirvEmitter if target.triple.startswith("spirv") else PtxEmitter)(kernel, target)
    for op, launch in host.launches.items():
        device.add_launch(op, launch.symbol)
    text = device.module.text()
    needs_float64 = bool(re.search(r"\bdouble\b", text))
    return GpuCode(
        text, target, Plan(b"", host_text, host.cells, host.scratch, [*host.launches.values()], needs_float64)
    )


class HostEmitter(Emitter):
    """Scalars are computed here, once a call, so a Python float asks no float64 of the device."""

    def run(self) -> str:
        self.launches: dict[ops.LaunchOp, Launch] = {}
        self.scratch: list[int] = []
        self._checks = 0
        declared = (ops.SizeOp, ops.ScalarOp, ops.ArgumentOp, ops.ResultOp)
        slots = (op.result for op in self.kernel.body.ops if isinstance(op, declared))
        self._cell_of: dict[SSAValue, int] = {value: cell for cell, value in enumerate(slots)}
        self._culprit = len(self._cell_of)
        self.cells = self._culprit + 1
        self.emit_body(self.kernel.body)
        self.function.do("ret i32 0")
        self.function.finish(f"i32 @{PREPARE}({_CELLS}) nounwind")
        return self.module.text()

    def has_instruction(self, function: str) -> bool:
        return True  # The passes chose for the device. Where the host has no instruction, its C library serves.

    def emit_size(self, op: ops.Op) -> LlvmValue:
        element = self._element(op.result)
        return self.function.emit(element, 0, f"load {element}, {self._address(self._cell_of[op.result])}")

    emit_scalar = emit_size

    def emit_argument(self, op: ops.ArrayOp) -> None:
        """The launcher fills an array's cell."""

    emit_result = emit_argument

    def emit_derive(self, op: ops.DeriveOp) -> LlvmValue:
        return self.indices.scalar(op.index)

    def emit_alloc(self, op: ops.AllocOp) -> None:
        size = constant("i64", op.array.type.itemsize)
        for extent in op.array.type.padded_shape:  # Those of broadcast arguments can multiply past 64 bits.
            size = self.indices.intrinsic(
                "umul.fix.sat", size, self.indices.scalar(maximum(extent, 0)), constant("i32", 0)
            )
        self._cell_of[op.result] = self._new_cell(size)
        self.scratch.append(self._cell_of[op.result])

    def emit_require(self, op: ops.RequireOp) -> None:
        self._checks += 1
        self._return_unless(op.condition, self._checks)

    def emit_check(self, op: ops.CheckOp) -> None:
        if op.culprit is not None:
            self.function.do(f"store {self.values[op.culprit]}, {self._address(self._culprit)}")
        self._return_unless(op.condition, op.failure.status)

    def _return_unless(self, condition: SSAValue, status: int) -> None:
        function = self.function
        passed, failed = function.new_label("passed"), function.new_label("failed")
        function.do(f"br {self.values[condition]}, label %{passed}, label %{failed}")
        function.start_block(failed)
        function.do(f"ret i32 {status}")
        function.start_block(passed)

    def emit_launch(self, op: ops.LaunchOp) -> None:
        parameters = []
        for value in parameters_of(op):
            if value not in self._cell_of:
                self._cell_of[value] = self._new_cell(self.values[value])
            size = 0 if value.type == types.ARRAY else max(bits_of(self._element(value)) // 8, 1)
            parameters.append((self._cell_of[value], size))
        _, local = local_layout(op)
        groups = self._new_cell(self.indices.scalar(maximum(op.count, 0)))
        self.launches[op] = Launch(f"{self.symbol}_{len(self.launches)}", op.items, groups, parameters, local)

    def _new_cell(self, value: LlvmValue) -> int:
        if value.element == "i1":
            value = self.function.emit("i8", 0, f"zext {value} to i8")
        self.function.do(f"store {value}, {self._address(self.cells)}")
        self.cells += 1
        return self.cells - 1

    def _address(self, cell: int) -> LlvmValue:
        return self.indices.address(_CELLS, Index.of(8 * cell))

    def _element(self, value: SSAValue) -> str:
        return "i64" if value.type == types.INDEX else self.shape(value.type)[0]
