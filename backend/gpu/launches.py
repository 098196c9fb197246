"""One GPU function for each `lw.launch`, in the LLVM that the SPIR-V and PTX code generators take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import ClassVar

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from lanewise.backend.gpu.indices import GpuIndices
from lanewise.backend.llvm.emitter import Emitter
from lanewise.backend.llvm.writer import LlvmValue, bits_of, constant
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import always
from lanewise.passes.core.analysis import is_private, memory_of, within

GLOBAL, LOCAL = "ptr addrspace(1)", "ptr addrspace(3)"
# On i1, where true is -1 if signed. LLVM aborts on these for SPIR-V, or writes an invalid module.
_LOGICAL = {"addi": "xor", "subi": "xor", "muli": "and", "minui": "and", "maxsi": "and", "maxui": "or", "minsi": "or"}


def parameters_of(launch: ops.LaunchOp) -> list[SSAValue]:
    """The arrays and the host's values that a launch uses, constants aside."""
    return [value for value in _outer_values(launch) if not isinstance(value.owner, arith.ConstantOp)]


def local_layout(launch: ops.LaunchOp) -> tuple[dict[SSAValue, int], int]:
    """The offset of each local array in one block, and the size of that block."""
    offsets, end = {}, 0
    for op in launch.body.ops:
        if isinstance(op, ops.AllocOp):
            offsets[op.result] = end
            end += max(-(-op.array.type.nbytes.constant // 8), 1) * 8
    return offsets, end


def _outer_values(launch: ops.LaunchOp) -> list[SSAValue]:
    used = (operand for op in launch.body.walk() for operand in op.operands)
    return list(dict.fromkeys(value for value in used if value.owner.parent is launch.parent))


def _passes_through_device_memory(launch: ops.LaunchOp) -> bool:
    """Whether one phase writes device memory that another touches."""
    accesses = [
        (phase, memory_of(op.buffer), not op.results)
        for phase in launch.body.ops
        for op in within(phase, ops.AccessOp)
        if not is_private(op.buffer)
    ]
    written = {memory: phase for phase, memory, writes in accesses if writes}
    return any(written.get(memory, phase) is not phase for phase, memory, _ in accesses)


class GpuEmitter(Emitter):
    convention: ClassVar[str]

    def add_launch(self, launch: ops.LaunchOp, symbol: str) -> None:
        self.start_function(symbol)
        self.indices = GpuIndices(self.function, self.values)
        self._parameters: list[LlvmValue] = []
        self._passes_through_device_memory = _passes_through_device_memory(launch)
        for value in _outer_values(launch):
            if isinstance(value.owner, arith.ConstantOp):
                self.emit(value.owner)
            else:
                self.values[value] = self._received(value)
        offsets, size = local_layout(launch)
        if offsets:
            block = self.local_memory(size)
            self.values.update((value, self.indices.address(block, Index.of(at))) for value, at in offsets.items())
        self.values[launch.body.args[0]], self._item = self.group_and_item()
        self.emit_body(launch.body)
        self.function.do("ret void")
        parameters = ", ".join(map(str, self._parameters))
        attributes = self.group_size(launch.items)
        self.function.finish(f"{self.convention} void @{symbol}({parameters}) convergent nounwind {attributes}")

    def group_and_item(self) -> tuple[LlvmValue, LlvmValue]:
        raise NotImplementedError

    def group_size(self, items: int) -> str:
        """The attribute that fixes a function's group size."""
        raise NotImplementedError

    def barrier(self, orders_device_memory: bool) -> None:
        raise NotImplementedError

    def local_memory(self, size: int) -> LlvmValue:
        raise NotImplementedError

    def array_parameter(self) -> LlvmValue:
        return self.parameter(GLOBAL)

    def parameter(self, element: str) -> LlvmValue:
        self._parameters.append(LlvmValue(element, 0, f"%p{len(self._parameters)}"))
        return self._parameters[-1]

    def _received(self, value: SSAValue) -> LlvmValue:
        if value.type == types.ARRAY:
            return self.array_parameter()
        if value.type == i1:
            return self.indices.compare("ne", self.parameter("i8"), 0)
        return self.parameter("i64" if value.type == types.INDEX else self.shape(value.type)[0])

    def emit_alloc(self, op: ops.AllocOp) -> None:
        """Placed on entry."""

    def emit_items(self, op: ops.ItemsOp) -> None:
        launch, count = op.parent_op(), op.count.constant
        assert isinstance(launch, ops.LaunchOp)
        self.values[op.body.args[0]] = self._item
        everyone = count == launch.items
        with nullcontext() if everyone else self.function.when(self._is_among_first(count)):
            self.emit_body(op.body)
        if op.next_op:
            self.barrier(self._passes_through_device_memory)

    def _is_among_first(self, count: int) -> LlvmValue:
        return self.indices.compare("ult", self.indices.resized(self._item, 32), count)

    def emit_for(self, op: ops.SequentialOp) -> list[LlvmValue]:
        """A loop of one trip or none is a branch. A driver's compiler cannot tell, and would unroll it."""
        start, stop = op.bounds
        if not always(start + 1 - stop, effort=4):
            return super().emit_for(op)
        initial = [self.values[value] for value in op.initial]
        self.values.update(zip(op.body.args, (self.indices.scalar(start), *initial), strict=True))
        return self._where([stop - start - 1], lambda: self.emit_body(op.body), initial)

    def emit_load(self, op: ops.LoadOp) -> list[LlvmValue]:
        element, _ = self.shape(op.result.type)
        text = f"load {element}, {self._place(op, element)}"
        return self._where(op.guards, lambda: [self.function.emit(element, 0, text)], [constant(element, 0)])

    def _where(
        self, guards: Sequence[Index], body: Callable[[], list[LlvmValue]], otherwise: list[LlvmValue]
    ) -> list[LlvmValue]:
        if not guards:
            return body()
        function = self.function
        condition, skipped = self.indices.condition(guards), function.label
        with function.when(condition):
            values, taken = body(), function.label
        return [
            function.emit(value.element, 0, f"phi {value.type} [{value.name}, %{taken}], [{other.name}, %{skipped}]")
            for value, other in zip(values, otherwise, strict=True)
        ]

    def emit_store(self, op: ops.StoreOp) -> None:
        value = self.values[op.value]
        text = f"store {value}, {self._place(op, value.element)}"
        with self.function.when(self.indices.condition(op.guards)) if op.guards else nullcontext():
            self.function.do(text)

    def _place(self, op: ops.AccessOp, element: str) -> str:
        size = bits_of(element) // 8
        is_aligned = size <= op.array.type.itemsize and _is_multiple(op.offset, size)
        return f"{self.indices.address(self.values[op.buffer], op.offset)}, align {size if is_aligned else 1}"

    def emit_function(self, op: Operation) -> LlvmValue:
        name = function_of(op) or ""
        if name in _LOGICAL and op.results[0].type == i1:
            left, right = (self.values[operand] for operand in op.operands)
            return self.function.emit("i1", 0, f"{_LOGICAL[name]} {left}, {right.name}")
        return super().emit_function(op)

    def call(self, result: str, callee: str, arguments: Sequence[LlvmValue] = (), convention: str = "") -> str:
        """The text of a call that LLVM must not move across control flow."""
        parameters = ", ".join(argument.type for argument in arguments)
        self.module.globals[callee] = f"declare {convention}{result} @{callee}({parameters}) convergent nounwind"
        return f"call {convention}{result} @{callee}({', '.join(map(str, arguments))})"


class SpirvEmitter(GpuEmitter):
    convention = "spir_kernel"

    def group_and_item(self) -> tuple[LlvmValue, LlvmValue]:
        calls = (self._builtin("i64", name, 0) for name in ("_Z12get_group_idj", "_Z12get_local_idj"))
        group, item = (self.function.emit("i64", 0, call) for call in calls)
        return group, item

    def group_size(self, items: int) -> str:
        return "!reqd_work_group_size " + self.module.metadata(f"!{{i32 {items}, i32 1, i32 1}}")

    def barrier(self, orders_device_memory: bool) -> None:
        local_fence, global_fence = 1, 2
        self.function.do(self._builtin("void", "_Z7barrierj", local_fence | global_fence * orders_device_memory))

    def local_memory(self, size: int) -> LlvmValue:
        """The last parameter. PoCL would share a variable of the module among groups that run at the same time."""
        return self.parameter(LOCAL)

    def array_parameter(self) -> LlvmValue:
        """OpenCL passes whole buffers, so the place of element zero comes after each."""
        return self.indices.advanced(self.parameter(GLOBAL), self.parameter("i64"))

    def emit_function(self, op: Operation) -> LlvmValue:
        name = function_of(op)
        if name == "extui":
            # LLVM would fold a truncation before it into an `and` of mismatched widths.
            value, (element, _) = self.values[op.operands[0]], self.shape(op.results[0].type)
            opaque = self.function.emit(value.element, 0, f"freeze {value}")
            return self.function.emit(element, 0, f"zext {opaque} to {element}")
        if name not in ("maximumf", "minimumf"):
            return super().emit_function(op)
        # LLVM would select OpenCL's fmax and fmin, which drop NaN.
        emit, (left, right) = self.function.emit, (self.values[operand] for operand in op.operands)
        wins = emit("i1", 0, f"fcmp {'ogt' if name == 'maximumf' else 'olt'} {left}, {right.name}")
        keeps = emit("i1", 0, f"or {wins}, {emit('i1', 0, f'fcmp une {left}, {left.name}').name}")
        return emit(left.element, 0, f"select {keeps}, {left}, {right}")

    def _builtin(self, result: str, name: str, argument: int) -> str:
        return self.call(result, name, [constant("i32", argument)], "spir_func ")


class PtxEmitter(GpuEmitter):
    convention = "ptx_kernel"

    def group_and_item(self) -> tuple[LlvmValue, LlvmValue]:
        calls = (self.function.call_text("i32", f"llvm.nvvm.read.ptx.sreg.{name}.x", ()) for name in ("ctaid", "tid"))
        group, item = (self.indices.cast("zext", self.function.emit("i32", 0, call), "i64", 0) for call in calls)
        return group, item

    def group_size(self, items: int) -> str:
        return f'"nvvm.reqntid"="{items}"'

    def barrier(self, orders_device_memory: bool) -> None:
        """PTX's barrier orders all memory among the items of a group."""
        self.function.do(self.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", [constant("i32", 0)]))

    def local_memory(self, size: int) -> LlvmValue:
        name = f"@{self.function.symbol}_local"
        self.module.globals[name] = f"{name} = internal addrspace(3) global [{size} x i8] undef, align 8"
        return LlvmValue(LOCAL, 0, name)


def _is_multiple(offset: Index, size: int) -> bool:
    """A run-time stride counts as a multiple: the launcher refuses any other."""
    return offset.constant % size == 0 and all(
        factor % size == 0 or any(variable.lo < 0 for variable in atom.variables)
        for atom, factor in offset.terms.items()
    )
