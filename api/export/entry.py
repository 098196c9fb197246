"""The exported function itself, in LLVM's text: it checks the call, fills the kernel's slots and runs it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lanewise.backend.llvm.indices import Indices
from lanewise.backend.llvm.writer import Function, LlvmValue, Module, constant
from lanewise.export.constants import Data
from lanewise.export.prototype import Parameter, Prototype
from lanewise.export.status import Status, failures
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.index import LARGEST, Index, ceil_divide, combine, maximum, minimum
from lanewise.ir.signature import Array, Scalar, Size, Slot
from lanewise.ir.verify import safety

SYMBOL = "entry.point"
DATA = "embedded.data"
_NULL = LlvmValue("ptr", 0, "null")
# The bits of a footprint's masks. Code may use a result in any way, so even an array that is not `used` must avoid it.
_ARGUMENT, _RESULT = 1, 2


@dataclass(frozen=True)
class _Saturating:
    """An unsigned number that stops at its largest value instead of wrapping."""

    indices: Indices
    value: LlvmValue

    def combined(self, intrinsic: str, other: _Saturating | int, *more: LlvmValue) -> _Saturating:
        operand = constant("i64", min(other, LARGEST)) if isinstance(other, int) else other.value
        return _Saturating(self.indices, self.indices.intrinsic(intrinsic, self.value, operand, *more))

    def __add__(self, other: _Saturating | int) -> _Saturating:
        return self if other == 0 else self.combined("uadd.sat", other)

    def __mul__(self, other: _Saturating | int) -> _Saturating:
        return self if other == 1 else self.combined("umul.fix.sat", other, constant("i32", 0))

    __radd__, __rmul__ = __add__, __mul__


def _larger(a: Any, b: Any) -> Any:
    if isinstance(a, _Saturating):
        return a.combined("umax", b)
    return b.combined("umax", a) if isinstance(b, _Saturating) else max(a, b)


class Entry:
    def __init__(self, module: Module, prototype: Prototype) -> None:
        self._prototype = prototype
        self._function = Function(module, SYMBOL)
        self._values = {
            each.name: LlvmValue(_type_of(each.slot), 0, f"%p{each.number}") for each in prototype.parameters
        }
        self._indices = Indices(self._function, self._values)

    def write(self, kernel: str, data: Data, untrusted: ModuleOp | None) -> None:
        """Adds the function to the module. `untrusted` is hand-written IR, whose indices too must not overflow."""
        function = self._function
        started = function.emit("i32", 0, "call i32 @start()")
        self._return_if(self._indices.compare("ne", started, 0), started)
        self._check_sizes(untrusted)
        self._check_pointers()
        self._check_overlap()
        status = function.emit("i32", 0, f"call i32 @{kernel}({self._slots(data)}, ptr @context)")
        self._return_if(self._indices.compare("eq", status, 0), Status.OK)
        for number, (code, _) in failures(self._prototype.interface).items():
            self._return_if(self._indices.compare("eq", status, number), code)
        function.do(f"ret i32 {Status.OUT_OF_MEMORY}")
        function.finish(f"i32 @{SYMBOL}({', '.join(map(str, self._values.values()))}) nounwind")

    def _check_sizes(self, untrusted: ModuleOp | None) -> None:
        """Afterwards no extent is negative, and no arithmetic on the arrays' types overflows."""
        indices, sizes = self._indices, self._prototype.sizes
        reach = {
            size.variable: _Saturating(indices, indices.intrinsic("abs", indices.scalar(size), constant("i1", 0)))
            for size in sizes.values()
            if size.variable
        }
        if not reach:
            return
        bounds: list[Any] = list(reach.values())
        for _, slot in self._prototype.arrays():
            count, span = 1, slot.type.itemsize
            for step in _steps(slot.type):
                extent, stride = (_larger(safety.magnitude(index, reach, _larger), 1) for index in step)
                count, span = count * extent, span + extent * stride
            bounds += count, span
        if untrusted:
            given = [reach[size.variable] if size.variable else abs(size.constant) for _, size in sorted(sizes.items())]
            bounds += (bound for _, bound in safety.magnitudes(untrusted, given, _larger))
        self._return_if(indices.compare("uge", reduce(_larger, bounds).value, LARGEST), Status.BAD_SIZE)
        extents = [size for size in sizes.values() if size.variable and size.lo >= 0]
        extents += (extent for _, slot in self._prototype.arrays() for extent in slot.type.shape if extent.lo < 0)
        if extents:
            least = reduce(lambda a, b: indices.intrinsic("smin", a, b), map(indices.scalar, dict.fromkeys(extents)))
            self._return_if(indices.compare("slt", least, 0), Status.BAD_SIZE)

    def _check_pointers(self) -> None:
        missing = [
            self._indices.binary("and", self._equal(self._values[each.name], _NULL), self._is_filled(slot.type))
            for each, slot in self._prototype.arrays()
        ]
        self._return_if(self._any(missing), Status.NULL_POINTER)

    def _check_overlap(self) -> None:
        function, arrays = self._function, self._prototype.arrays()
        if not any(slot.written for _, slot in arrays):
            return
        twins = defaultdict(list)
        for written, read in self._prototype.in_place():
            twins[read.number].append(self._coincide(written, read))
        footprints = [self._footprint(each, slot, twins[each.number]) for each, slot in arrays]
        for footprint, (_, slot) in zip(footprints, arrays):
            if slot.written and not safety.is_dense(slot.type):
                self._return_if(function.emit("i1", 0, f"call i1 @overlaps_itself({footprint})"), Status.OVERLAP)
        meet = function.emit("i1", 0, f"call i1 @any_collide({self._cells(footprints)}, i64 {len(footprints)})")
        self._return_if(meet, Status.OVERLAP)

    def _footprint(self, parameter: Parameter, slot: Array, twins: list[LlvmValue]) -> LlvmValue:
        """A `%Footprint` of overlap.ll. An input that is the very same as its output is checked as that output."""
        indices, interface, steps = self._indices, self._prototype.interface, _steps(slot.type)
        spans = [maximum(extent - 1, 0) * stride for extent, stride in steps]
        below, above = (combine((bound(span, 0), 1) for span in spans) for bound in (minimum, maximum))
        counts = indices.binary("and", self._is_filled(slot.type), indices.binary("xor", self._any(twins), 1))
        ends = [indices.address(self._values[parameter.name], offset) for offset in (below, above + slot.type.itemsize)]
        ends = [self._function.emit("ptr", 0, f"select {counts}, {end}, {_NULL}") for end in ends]
        writes = _RESULT if slot.result else _ARGUMENT * (parameter.number in interface.written)
        suffers = _RESULT | _ARGUMENT * (parameter.number in interface.used)
        numbers = (constant("i64", number) for number in (writes, suffers, slot.type.itemsize, len(steps)))
        return self._cells([*ends, *numbers, *(indices.scalar(index) for step in steps for index in step)])

    def _coincide(self, first: Parameter, second: Parameter) -> LlvmValue:
        """The two have one shape."""
        assert isinstance(first.slot, Array) and isinstance(second.slot, Array)
        indices, same = self._indices, self._equal(self._values[first.name], self._values[second.name])
        for (extent, stride), (_, other) in zip(_steps(first.slot.type), _steps(second.slot.type)):
            if stride != other:
                equal = self._equal(indices.scalar(stride), indices.scalar(other))
                same = indices.binary("and", same, self._any([equal, indices.condition([1 - extent])]))
        return same

    def _slots(self, data: Data) -> LlvmValue:
        """The packed constants follow the kernel's own slots."""
        indices, block = self._indices, LlvmValue("ptr", 0, f"@{DATA}")
        cells = dict.fromkeys(range(len(self._prototype.interface.signature.slots)), _NULL)
        cells |= {each.number: self._values[each.name] for each in self._prototype.parameters}
        cells |= {number: indices.scalar(size) for number, size in self._prototype.sizes.items()}
        cells |= {number: indices.address(block, Index.of(at)) for number, at in data.arguments.items()}
        packed = (indices.address(block, Index.of(at)) for at in data.packed.values())
        return self._cells([*cells.values(), *packed])

    def _cells(self, values: Sequence[LlvmValue]) -> LlvmValue:
        """Eight bytes for each, on the stack. A failed check writes to the first, even if there is no slot."""
        cells = self._function.alloca(8 * max(len(values), 1))
        for position, value in enumerate(values):
            self._function.do(f"store {value}, {self._indices.address(cells, Index.of(8 * position))}")
        return cells

    def _is_filled(self, layout: ArrayType) -> LlvmValue:
        return self._indices.condition([extent - 1 for extent in layout.shape if extent.lo < 1])

    def _equal(self, a: LlvmValue, b: LlvmValue) -> LlvmValue:
        return self._function.emit("i1", 0, f"icmp eq {a}, {b.name}")

    def _any(self, conditions: Iterable[LlvmValue]) -> LlvmValue:
        return reduce(lambda a, b: self._indices.binary("or", a, b), conditions, constant("i1", 0))

    def _return_if(self, condition: LlvmValue, status: LlvmValue | Status) -> None:
        function = self._function
        taken, passed = function.new_label("return"), function.new_label("passed")
        function.do(f"br {condition}, label %{taken}, label %{passed}")
        function.start_block(taken)
        function.do(f"ret {constant('i32', status) if isinstance(status, Status) else status}")
        function.start_block(passed)


def _type_of(slot: Slot) -> str:
    """C passes a bool as a byte, and here a narrow float as its bits."""
    if isinstance(slot, Scalar):
        return {"float32": "float", "float64": "double"}.get(slot.dtype, f"i{8 * ITEMSIZE[slot.dtype]}")
    return "i64" if isinstance(slot, Size) else "ptr"


def _steps(layout: ArrayType) -> list[tuple[Index, Index]]:
    """The extent and stride of each physical dimension."""
    sizes = {block.axis: block.size for block in layout.blocks}
    extents = [ceil_divide(extent, sizes.get(axis, 1)) for axis, extent in enumerate(layout.shape)]
    blocks = ((Index.of(block.size), Index.of(block.stride)) for block in layout.blocks)
    return [*zip(extents, layout.strides), *blocks]
