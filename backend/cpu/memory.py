"""Loads and stores on a CPU: plain, masked, or lane by lane."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

from lanewise.backend.llvm.emitter import Emitter
from lanewise.backend.llvm.indices import fits
from lanewise.backend.llvm.writer import LlvmValue, bits_of, constant, mangled, type_text
from lanewise.backend.targets import is_x86
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index, Lane, Var, lane
from lanewise.ir.index.bounds import NEVER, greatest, simplified
from lanewise.passes.memory.vectors.lanes import at_lane, is_contiguous, is_dynamic, split_by_lane

SCRATCH_ALIGNMENT = 64


class MemoryEmitter(Emitter):
    has_streamed = False

    def emit_load(self, op: ops.LoadOp) -> LlvmValue:
        element, lanes = self._memory_shape(op)
        base, offset, guards = self.values[op.buffer], op.offset, op.guards
        if not is_contiguous(op):
            return self._gather(base, offset, guards, element, lanes)
        whole, by_lane = _split_guards(op)
        pointer = self._or_zeros(self.indices.address(base, at_lane(offset, 0)), whole, element, lanes)
        if not by_lane:
            text = f"load {type_text(element, lanes)}, {pointer}, align {_alignment(op)}"
            return self.function.emit(element, lanes, text)
        mask = self._move_mask(by_lane, element, lanes)
        zeros, callee = constant(element, 0, mask.lanes), f"llvm.masked.load.{mangled(element, mask.lanes)}.p0"
        loaded = self.function.emit(element, mask.lanes, self._masked_call(zeros.type, callee, (pointer, mask, zeros)))
        return self.with_lanes(loaded, lanes)

    def emit_store(self, op: ops.StoreOp) -> None:
        element, lanes = self._memory_shape(op)
        base, offset, value = self.values[op.buffer], op.offset, self.values[op.value]
        if not is_contiguous(op):
            self._scatter(base, offset, op.guards, value)
            return
        whole, by_lane = _split_guards(op)
        pointer = self.indices.address(base, at_lane(offset, 0))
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

    def _gather(self, base: LlvmValue, offset: Index, guards: Sequence[Index], element: str, lanes: int) -> LlvmValue:
        result = constant(element, 0, lanes)
        if self.target.has_gathers(bits_of(element) // 8):
            arguments = (self._pointers(base, offset, lanes), self.mask(guards, lanes, 32), result)
            callee = f"llvm.masked.gather.{mangled(element, lanes)}.v{lanes}p0"
            return self.function.emit(element, lanes, self._masked_call(result.type, callee, arguments))
        if _needs_a_loop(guards, lanes):
            buffer = self._lane_buffer(result)

            def load(own: LlvmValue, pointer: LlvmValue, own_guards: Sequence[Index]) -> None:
                source = self._or_zeros(pointer, own_guards, element, 0)
                self.function.do(f"store {self.function.emit(element, 0, f'load {element}, {source}, align 1')}, {own}")

            self._loop_over_lanes(base, offset, guards, result, load)
            return self.function.emit(element, lanes, f"load {result.type}, {buffer}, align 64")
        for number, pointer, own_guards in self._each_lane(base, offset, guards, lanes):
            source = self._or_zeros(pointer, own_guards, element, 0)
            loaded = self.function.emit(element, 0, f"load {element}, {source}, align 1")
            result = self.function.emit(element, lanes, f"insertelement {result}, {loaded}, i64 {number}")
        return result

    def _scatter(self, base: LlvmValue, offset: Index, guards: Sequence[Index], value: LlvmValue) -> None:
        element, lanes = value.element, value.lanes
        # The scatter instructions are slower than plain stores, but they spare a branch for each lane.
        if self.target.has_gathers(bits_of(element) // 8) and any(map(is_dynamic, guards)):
            arguments = (value, self._pointers(base, offset, lanes), self.mask(guards, lanes, 32))
            callee = f"llvm.masked.scatter.{mangled(element, lanes)}.v{lanes}p0"
            self.function.do(self._masked_call("void", callee, arguments))
            return
        if _needs_a_loop(guards, lanes):

            def store(own: LlvmValue, pointer: LlvmValue, own_guards: Sequence[Index]) -> None:
                stored = self.function.emit(element, 0, f"load {element}, {own}")
                self._do_if(own_guards, f"store {stored}, {pointer}, align 1")

            self.function.do(f"store {value}, {self._lane_buffer(value)}, align 64")
            self._loop_over_lanes(base, offset, guards, value, store)
            return
        for number, pointer, own_guards in self._each_lane(base, offset, guards, lanes):
            stored = self.function.emit(element, 0, f"extractelement {value}, i64 {number}")
            self._do_if(own_guards, f"store {stored}, {pointer}, align 1")

    def _pointers(self, base: LlvmValue, offset: Index, lanes: int) -> LlvmValue:
        uniform, pattern, mixed = split_by_lane(offset)
        distances = self.indices.vector(pattern + mixed, lanes, 32 if fits(pattern + mixed, 32) else 64)
        # Beside its use, LLVM sees a base and a vector of offsets rather than a vector of addresses.
        return self.function.emit("ptr", lanes, f"getelementptr i8, {self.indices.address(base, uniform)}, {distances}")

    def _each_lane(
        self, base: LlvmValue, offset: Index, guards: Sequence[Index], lanes: int
    ) -> Iterator[tuple[int, LlvmValue, tuple[Index, ...]]]:
        step = offset.step(lane(lanes))
        pointer = None
        for number in range(lanes):
            if pointer is not None and step is not None and step.terms:
                # One register for a run-time stride, not one for each of its multiples.
                pointer = self.function.emit("ptr", 0, f"getelementptr i8, {pointer}, {self.indices.scalar(step)}")
            else:
                pointer = self.indices.address(base, at_lane(offset, number))
            own_guards = simplified(at_lane(guard, number) for guard in guards)
            if NEVER not in own_guards:
                yield number, pointer, own_guards

    def _lane_buffer(self, vector: LlvmValue) -> LlvmValue:
        size = bits_of(vector.element) // 8 * vector.lanes
        return self.function.shared(("lanes", size), lambda: self.function.alloca(size))

    def _loop_over_lanes(
        self,
        base: LlvmValue,
        offset: Index,
        guards: Sequence[Index],
        vector: LlvmValue,
        move: Callable[[LlvmValue, LlvmValue, Sequence[Index]], None],
    ) -> None:
        """`move` takes a lane's place in the lane buffer, its place in the array, and its guards."""

        def body(counter: LlvmValue, _: list[LlvmValue]) -> list[LlvmValue]:
            number = Var.ranging("lane", 0, vector.lanes, value=counter).index
            self.values[counter] = counter
            own = self.indices.address(self._lane_buffer(vector), number * (bits_of(vector.element) // 8))
            move(own, self.indices.address(base, at_lane(offset, number)), [at_lane(g, number) for g in guards])
            return []

        self.function.loop(
            constant("i64", 0), constant("i64", vector.lanes), (), body, never_empty=True, innermost=True
        )

    def _masked_call(self, result: str, callee: str, arguments: Sequence[LlvmValue]) -> str:
        """Without an `align` on its pointers, LLVM would take the vector's natural alignment."""
        self.function.call_text(result, callee, arguments)
        texts = (f"{a.type} align 1 {a.name}" if a.element == "ptr" else str(a) for a in arguments)
        return f"call {result} @{callee}({', '.join(texts)})"


def _needs_a_loop(guards: Sequence[Index], lanes: int) -> bool:
    """A test for each of many lanes is long to compile, and such edges run too seldom to repay it."""
    return lanes > 4 and any(guard.lane and is_dynamic(guard) for guard in guards)


def _split_guards(op: ops.AccessOp) -> tuple[Sequence[Index], Sequence[Index]]:
    """The guards of the whole access, and those that make its mask.

    A masked move takes hundreds of cycles on a page that is not mapped, even with every lane off. So a vector that
    may lie far outside its array, in a missing row or block, must not be left to its mask.
    """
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
