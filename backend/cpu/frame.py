"""The frame of a CPU kernel, `i32 kernel(ptr slots, ptr context)`: arguments, checks, scratch and threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace

from xdsl.ir import Block, SSAValue

from lanewise.backend.cpu.forms import DECLARATIONS, Forms
from lanewise.backend.cpu.memory import SCRATCH_ALIGNMENT, MemoryEmitter
from lanewise.backend.llvm.writer import LlvmValue, bits_of, constant, type_text
from lanewise.backend.targets import is_x86
from lanewise.ir.arrays import ArrayType
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, Var, ceil_divide, maximum, minimum
from lanewise.ir.index.bounds import greatest
from lanewise.ir.target import Target

STACK_BYTES = 32 * 1024
OUT_OF_MEMORY = -1
_ABI_STACK_ALIGNMENT = 16
_NO_ALLOCATOR_HAS = 2**56
_CONTEXT = {
    "run_parallel": "ptr",
    "allocate": "ptr",
    "release": "ptr",
    "threads": "i64",
    "constants": "ptr",
    "fill": "i64",
}


class CpuEmitter(MemoryEmitter):
    def __init__(self, kernel: ops.KernelOp, target: Target, lines: bool = False) -> None:
        super().__init__(kernel, target, lines)
        self.forms = Forms(kernel)
        self._context = LlvmValue("ptr", 0, "%context")
        self._exits: list[tuple[LlvmValue, str]] = []
        self._checks = 0

    def run(self) -> str:
        """The module's text."""
        declarations = (op for op in self.kernel.body.ops if isinstance(op, DECLARATIONS))
        for slot, op in enumerate(declarations):
            element = "i64" if isinstance(op, ops.SizeOp) else "ptr"
            if isinstance(op, ops.ScalarOp):
                element, _ = self.shape(op.result.type)
            self.values[op.result] = self._field(LlvmValue("ptr", 0, "%slots"), 8 * slot, element)
        self._function_body(self.kernel.body, f"i32 @{self.symbol}(ptr %slots, ptr %context)")
        return self.module.text()

    def _declared_on_entry(self, op: ops.Op) -> None:
        pass

    emit_size = emit_scalar = emit_argument = emit_result = emit_alloc = _declared_on_entry

    def emit_require(self, op: ops.RequireOp) -> None:
        if op.parent is not self.kernel.body:
            self.refuse(op)
        self._checks += 1
        self._exit_unless(self.values[op.condition], constant("i32", self._checks))

    def emit_check(self, op: ops.CheckOp) -> None:
        """The caller finds the culprit in the first slot."""
        function = self.function
        passed, failed = function.new_label("passed"), function.new_label("failed")
        function.do(f"br {self.values[op.condition]}, label %{passed}, label %{failed}")
        function.start_block(failed)
        if op.culprit is not None:
            function.do(f"store {self.values[op.culprit]}, ptr %slots, align 1")
        self._exits.append((constant("i32", op.failure.status), failed))
        function.do("br label %exit")
        function.start_block(passed)

    def emit_range(self, op: ops.RangeOp) -> list[LlvmValue]:
        return self.emit_for(op)

    def emit_once(self, op: ops.OnceOp) -> None:
        """A call that fills a form does nothing else."""
        is_wanted = self.indices.compare("eq", self._from_context("fill"), list(self.forms.by_once).index(op) + 1)
        with self.function.when(is_wanted):
            self.emit_body(op.body)
            self.finish_streams()
            self._exit_unless(constant("i1", 0), constant("i32", 0))

    def emit_parallel(self, op: ops.ParallelOp) -> None:
        total, work = op.total, op.work
        begin, end = constant("i64", 0), self.indices.scalar(total)
        if not _may_use_threads(op, self.target):
            self.values.update(zip(op.body.args, (begin, end)))
            self._unless_empty(total, lambda: self.emit_body(op.body))
            self.finish_streams()
            return
        body, closure = self._outlined(op)
        wanted = self.indices.scalar(minimum(total, work // self.target.model.cycles_per_thread))
        threads = self.indices.intrinsic("smin", wanted, self._from_context("threads"))

        def launch() -> None:
            function = self.function
            alone, shared, joined = (function.new_label(hint) for hint in ("alone", "shared", "joined"))
            function.do(f"br {self.indices.compare('sle', threads, 1)}, label %{alone}, label %{shared}")
            function.start_block(alone)
            own = function.emit("i32", 0, f"call i32 {body.name}({closure}, {begin}, {end})")
            function.do(f"br label %{joined}")
            function.start_block(shared)
            arguments = f"{self._context}, {body}, {closure}, {end}, {threads}, {wanted}"
            pooled = function.emit("i32", 0, f"call i32 {self._from_context('run_parallel').name}({arguments})")
            function.do(f"br label %{joined}")
            function.start_block(joined)
            status = function.emit("i32", 0, f"phi i32 [{own.name}, %{alone}], [{pooled.name}, %{shared}]")
            self._exit_unless(self.indices.compare("eq", status, 0), constant("i32", OUT_OF_MEMORY))

        self._unless_empty(total, launch)

    def _unless_empty(self, total: Index, write: Callable[[], object]) -> None:
        with nullcontext() if total.lo > 0 else self.function.when(self.indices.condition((total - 1,))):
            write()

    def _outlined(self, op: ops.ParallelOp) -> tuple[LlvmValue, LlvmValue]:
        """The body as a function, and a closure filled with the outer values that it uses."""
        used = {value: self.values[value] for value in _operands(op.body, []) if value in self.values}
        fields: dict[LlvmValue, int] = {}
        size = 0
        for value in (self._context, *used.values()):
            if not value.is_constant and value not in fields:
                fields[value] = size
                size += 8 * -(-bits_of(value.element) * (value.lanes or 1) // 64)
        closure = self.function.alloca(size)
        for value, offset in fields.items():
            self.function.do(f"store {value}, {self.indices.address(closure, Index.of(offset))}, align 8")

        outer = self.function, self.values, self.indices, self._context, self._exits
        symbol = f"{self.symbol}.{self.function.new_label('parallel')}"
        self.start_function(symbol)
        loaded = {v: self._field(LlvmValue("ptr", 0, "%closure"), at, v.element, v.lanes) for v, at in fields.items()}
        self.values.update((old, loaded.get(value, value._replace(depth=0))) for old, value in used.items())
        self.values.update(zip(op.body.args, (LlvmValue("i64", 0, "%begin"), LlvmValue("i64", 0, "%end"))))
        self._context, self._exits = loaded[self._context], []
        self._function_body(op.body, f"internal i32 @{symbol}(ptr %closure, i64 %begin, i64 %end)")
        self.function, self.values, self.indices, self._context, self._exits = outer
        return LlvmValue("ptr", 0, f"@{symbol}"), closure

    def _function_body(self, body: Block, signature: str) -> None:
        function = self.function
        heap = self._allocate(list(_allocations(body, self.target)))
        self.emit_body(body)
        self.finish_streams()
        function.locate(None)
        self._exits.append((constant("i32", 0), function.label))
        function.do("br label %exit")
        function.start_block("exit")
        edges = ", ".join(f"[{status.name}, %{label}]" for status, label in self._exits)
        status = function.emit("i32", 0, f"phi i32 {edges}")
        if heap:
            function.do(f"call void {self._from_context('release').name}({self._context}, {heap})")
        function.do(f"ret {status}")
        function.finish(f"{signature} {self._attributes()}")

    def _attributes(self) -> str:
        if not is_x86(self.target):
            return f'nounwind "tune-cpu"="{self.target.cpu}"'
        # Tuning for most AVX-512 processors would otherwise split each 512-bit vector in two.
        width = 8 * self.target.vector_bytes
        # LLVM does not align the stack for spills, and one that straddles a page slows a whole loop by half.
        aligned = f" alignstack({self.target.vector_bytes})" if self.target.vector_bytes > _ABI_STACK_ALIGNMENT else ""
        return (
            f'nounwind{aligned} "tune-cpu"="{self.target.cpu}" "prefer-vector-width"="{width}" '
            f'"min-legal-vector-width"="{width}"'
        )

    def _allocate(self, allocations: list[ops.AllocOp]) -> LlvmValue | None:
        """Places a function's scratch on entry, and returns the one heap block that holds what the stack cannot."""
        indices, stack, on_heap = self.indices, 0, []
        layouts = {op: self._at_its_largest(op.array.type) for op in allocations}
        for op in sorted(allocations, key=lambda op: layouts[op].nbytes.hi):
            size = _whole_lines(layouts[op])
            if op.result in self.forms.places:
                form, offset = self.forms.places[op.result]
                block = self._field(self._from_context("constants"), 8 * form, "ptr")
                self.values[op.result] = indices.address(block, offset)
            elif stack + size.hi <= STACK_BYTES:
                self.values[op.result] = self.function.alloca(max(size.hi, 1))
                stack += size.hi
            else:
                on_heap.append(op)
        if not on_heap:
            return None
        offsets = [constant("i64", 0)]
        for op in on_heap:
            end = indices.binary("add", offsets[-1], self._saturated_size(layouts[op]))
            offsets.append(indices.intrinsic("umin", end, constant("i64", _NO_ALLOCATOR_HAS)))
        function, allocate = self.function, self._from_context("allocate")
        heap = function.emit("ptr", 0, f"call ptr {allocate.name}({self._context}, {offsets[-1]})")
        failed, granted = function.new_label("failed"), function.new_label("granted")
        function.do(f"br {function.emit('i1', 0, f'icmp eq {heap}, null')}, label %{failed}, label %{granted}")
        function.start_block(failed)
        function.do(f"ret i32 {OUT_OF_MEMORY}")
        function.start_block(granted)
        self.values.update((op.result, indices.advanced(heap, offset)) for op, offset in zip(on_heap, offsets))
        return heap

    def _at_its_largest(self, layout: ArrayType) -> ArrayType:
        """Scratch in a `lw.range` may change its shape from step to step."""

        def is_unknown(variable: Var) -> bool:
            return variable.value not in self.values

        if not any(is_unknown(variable) for extent in layout.shape for variable in extent.variables):
            return layout
        return replace(layout, shape=tuple(maximum(greatest(extent, is_unknown), 0) for extent in layout.shape))

    def _saturated_size(self, layout: ArrayType) -> LlvmValue:
        """In whole cache lines, at least one. The extents of broadcast arguments can multiply past 64 bits."""
        indices, size = self.indices, constant("i64", layout.itemsize)
        if layout.nbytes.hi < _NO_ALLOCATOR_HAS:
            return indices.scalar(maximum(_whole_lines(layout), SCRATCH_ALIGNMENT))
        for extent in layout.padded_shape:
            size = indices.intrinsic("umul.fix.sat", size, indices.scalar(maximum(extent, 0)), constant("i32", 0))
        size = indices.intrinsic("umin", size, constant("i64", _NO_ALLOCATOR_HAS))
        return indices.binary("and", indices.binary("add", size, SCRATCH_ALIGNMENT), -SCRATCH_ALIGNMENT)

    def _exit_unless(self, condition: LlvmValue, status: LlvmValue) -> None:
        passed = self.function.new_label("passed")
        self._exits.append((status, self.function.label))
        self.function.do(f"br {condition}, label %{passed}, label %exit")
        self.function.start_block(passed)

    def _from_context(self, name: str) -> LlvmValue:
        return self._field(self._context, 8 * list(_CONTEXT).index(name), _CONTEXT[name])

    def _field(self, record: LlvmValue, offset: int, element: str, lanes: int = 0) -> LlvmValue:
        pointer = self.indices.address(record, Index.of(offset))
        return self.function.emit(element, lanes, f"load {type_text(element, lanes)}, {pointer}, align 8")


def _whole_lines(layout: ArrayType) -> Index:
    return ceil_divide(layout.nbytes, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT


def _may_use_threads(op: ops.ParallelOp, target: Target) -> bool:
    total, work = op.total, op.work
    return total.hi > 1 and work.hi >= 2 * target.model.cycles_per_thread


def _allocations(body: Block, target: Target) -> Iterator[ops.AllocOp]:
    """Those that belong to the function that holds `body`."""
    for op in body.ops:
        if isinstance(op, ops.AllocOp):
            yield op
        elif op.regions and not (isinstance(op, ops.ParallelOp) and _may_use_threads(op, target)):
            yield from _allocations(op.regions[0].block, target)


def _operands(body: Block, found: list[SSAValue]) -> list[SSAValue]:
    for op in body.ops:
        found += op.operands
        if op.regions:
            _operands(op.regions[0].block, found)
    return found
