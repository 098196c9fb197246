"""Accesses on a CPU, each as one instruction: a plain or masked move, a gather or a scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from lanewise.backend.llvm.emitter import Emitter
from lanewise.backend.llvm.writer import LlvmValue, bits_of, constant, mangled, type_text
from lanewise.backend.targets import is_x86
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import operands_if
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index, Lane, lane
from lanewise.ir.index.bounds import greatest, simplified
from lanewise.passes.memory.vectors.lanes import at_lane, is_contiguous

SCRATCH_ALIGNMENT = 64


class MemoryEmitter(Emitter):
    has_streamed = False

    def emit_load(self, op: ops.LoadOp) -> LlvmValue:
        element, lanes = self._memory_shape(op)
        whole, by_lane = _split_guards(op)
        pointer = self._or_zeros(self._start(op), whole, element, lanes)
        if not by_lane:
            text = f"load {type_text(element, lanes)}, {pointer}, align {_alignment(op)}"
            return self.function.emit(element, lanes, text)
        mask = self._move_mask(by_lane, element, lanes)
        zeros, callee = constant(element, 0, mask.lanes), f"llvm.masked.load.{mangled(element, mask.lanes)}.p0"
        loaded = self.function.emit(element, mask.lanes, self._masked_call(zeros.type, callee, (pointer, mask, zeros)))
        return self.with_lanes(loaded, lanes)

    def emit_store(self, op: ops.StoreOp) -> None:
        element, lanes = self._memory_shape(op)
        whole, by_lane = _split_guards(op)
        pointer, value = self._start(op), self.values[op.value]
        if by_lane:
            mask = self._move_mask(by_lane, element, lanes)
            value, callee = self.with_lanes(value, mask.lanes), f"llvm.masked.store.{mangled(element, mask.lanes)}.p0"
            # Given a narrowing store whose mask has one lane on, LLVM 22 writes that lane at its old width.
            value = self.fenced(value) if self.target.has_opmasks else value
            self._do_if(whole, self._masked_call("void", callee, (value, pointer, mask)))
        elif op.streaming and is_x86(self.target):
            self._stream(value, pointer)
        else:
            self._do_if(whole, f"store {value}, {pointer}, align {_alignment(op)}")

    def emit_gather(self, op: ops.GatherOp) -> LlvmValue:
        (element, lanes), pointers = self._memory_shape(op), self._pointers(op)
        if not lanes:
            source = self._or_zeros(pointers, op.guards, element, 0)
            return self.function.emit(element, 0, f"load {element}, {source}, align 1")
        zeros, callee = constant(element, 0, lanes), f"llvm.masked.gather.{mangled(element, lanes)}.v{lanes}p0"
        arguments = (pointers, self.mask(op.guards, lanes, 32), zeros)
        return self.function.emit(element, lanes, self._masked_call(zeros.type, callee, arguments))

    def emit_scatter(self, op: ops.ScatterOp) -> None:
        (element, lanes), pointers, value = self._memory_shape(op), self._pointers(op), self.values[op.value]
        if not lanes:
            self._do_if(op.guards, f"store {value}, {pointers}, align 1")
            return
        callee = f"llvm.masked.scatter.{mangled(element, lanes)}.v{lanes}p0"
        self.function.do(self._masked_call("void", callee, (value, pointers, self.mask(op.guards, lanes, 32))))

    def _start(self, op: ops.AccessOp) -> LlvmValue:
        if not is_contiguous(op):
            raise InvalidValue(f"the lanes of this {op.name} are not contiguous: `lower-gathers` must lower it first")
        return self.indices.address(self.values[op.buffer], at_lane(op.offset, 0))

    def _pointers(self, op: ops.IndirectOp) -> LlvmValue:
        """Beside their use, LLVM sees a base and a vector of offsets rather than a vector of addresses."""
        return self._moved(self.indices.address(self.values[op.buffer], op.offset), op.offsets)

    def _moved(self, base: LlvmValue, offsets: SSAValue) -> LlvmValue:
        """A running offset becomes a running pointer, which is all that Arm's moves of one lane can take."""

        def move() -> LlvmValue:
            parts = operands_if(offsets, "addi") if offsets.type == i64 else ()
            start, by = (self._moved(base, parts[0]), self.values[parts[1]]) if parts else (base, self.values[offsets])
            return self.function.emit("ptr", by.lanes, f"getelementptr i8, {start}, {by}")

        return move() if types.lanes(offsets.type) else self.function.shared((base, offsets), move)

    def _move_mask(self, guards: Sequence[Index], element: str, lanes: int) -> LlvmValue:
        """Eight bytes move as sixteen, with the upper lanes off.

        LLVM 22 would clear those lanes with a `kmovb`, which it drops as a mere copy if it spills the mask.
        """
        if self.target.has_opmasks and bits_of(element) == 8 and 4 < lanes <= 8:
            wide = lane(16).index
            guards, lanes = [*(guard.substitute({lane(lanes): wide}) for guard in guards), lanes - 1 - wide], 16
        return self.mask(guards, lanes, bits_of(element))

    def _stream(self, value: LlvmValue, pointer: LlvmValue) -> None:
        """The instruction needs an aligned address."""
        function, size = self.function, 1 << (bits_of(value.element) // 8 * (value.lanes or 1) - 1).bit_length()
        address = function.emit("i64", 0, f"ptrtoint {pointer} to i64")
        past = function.emit("i64", 0, f"and {address}, {size - 1}")
        aligned = function.emit("i1", 0, f"icmp eq {past}, 0")
        plain, streaming, after = (function.new_label(hint) for hint in ("plain", "streaming", "after"))
        function.do(f"br {aligned}, label %{streaming}, label %{plain}")
        bypass = f"align {size}, !nontemporal {self.module.metadata('!{i32 1}')}"
        for label, manner in ((plain, "align 1"), (streaming, bypass)):
            function.start_block(label)
            function.do(f"store {value}, {pointer}, {manner}")
            function.do(f"br label %{after}")
        function.start_block(after)
        self.has_streamed = True

    def finish_streams(self) -> None:
        """Streaming stores are not ordered with the store that tells another thread that they are done."""
        if self.has_streamed:
            self.function.do(self.function.call_text("void", "llvm.x86.sse.sfence", ()))
            self.has_streamed = False

    def emit_prefetch(self, op: ops.PrefetchOp) -> None:
        pointer = self.indices.address(self.values[op.buffer], at_lane(op.offset, 0))
        to_read, into_every_cache, as_data = (constant("i32", number) for number in (0, 3, 1))
        arguments = (pointer, to_read, into_every_cache, as_data)
        self.function.do(self.function.call_text("void", "llvm.prefetch.p0", arguments))

    def emit_misalignment(self, op: ops.MisalignmentOp) -> LlvmValue:
        pointer = self.indices.address(self.values[op.buffer], op.offset)
        return self.indices.binary("and", self.function.emit("i64", 0, f"ptrtoint {pointer} to i64"), op.modulus - 1)

    def _memory_shape(self, op: ops.AccessOp) -> tuple[str, int]:
        element, lanes = self.shape(op.value.type)
        if element == "i1":
            raise InvalidValue("memory holds a bool as i8, not as i1")
        return element, lanes

    def _or_zeros(self, pointer: LlvmValue, guards: Sequence[Index], element: str, lanes: int) -> LlvmValue:
        """Reading zeros from elsewhere costs one conditional move, and leaves a tile in one basic block."""
        if not guards:
            return pointer
        size = bits_of(element) // 8 * (lanes or 1)
        zeros = f"@zeros{size}"
        self.module.globals[zeros] = f"{zeros} = private constant [{size} x i8] zeroinitializer, align 64"
        return self.function.emit("ptr", 0, f"select {self.indices.condition(guards)}, {pointer}, ptr {zeros}")

    def _do_if(self, guards: Sequence[Index], text: str) -> None:
        with self.function.when(self.indices.condition(guards)) if guards else nullcontext():
            self.function.do(text)

    def _masked_call(self, result: str, callee: str, arguments: Sequence[LlvmValue]) -> str:
        """Without an `align` on its pointers, LLVM would take the vector's natural alignment."""
        self.function.call_text(result, callee, arguments)
        texts = (f"{a.type} align 1 {a.name}" if a.element == "ptr" else str(a) for a in arguments)
        return f"call {result} @{callee}({', '.join(texts)})"


def _split_guards(op: ops.AccessOp) -> tuple[Sequence[Index], Sequence[Index]]:
    """The guards of the whole access, and those that make its mask.

    A masked move takes hundreds of cycles on a page that is not mapped, even with every lane off. So a vector that
    may lie far outside its array, in a missing row or block, must not be left to its mask.
    """
    if not op.guards:
        return (), ()
    whole, by_lane = [guard for guard in op.guards if not guard.lane], [guard for guard in op.guards if guard.lane]
    if by_lane and op.array.type.blocks:
        any_lane = (greatest(guard, lambda variable: isinstance(variable, Lane)) for guard in by_lane)
        return simplified([*whole, *any_lane]), by_lane
    return whole, by_lane


def _alignment(op: ops.AccessOp) -> int:
    """What is known of the address: arguments may lie anywhere. SSE folds only aligned loads into arithmetic."""
    if not isinstance(op.buffer.owner, ops.AllocOp):
        return 1
    offset = at_lane(op.offset, 0)
    return math.gcd(SCRATCH_ALIGNMENT, offset.constant, *offset.terms.values())
