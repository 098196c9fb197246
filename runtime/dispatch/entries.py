"""Turns a call that Python has checked into an entry of the native dispatcher, which then serves calls like it.

An entry may reject a call that is valid, which only costs time. It must reject every call that Python would treat
in another way: other types, layouts, compile-time values or captured values, or another kind of overlap.
"""

from __future__ import annotations

import ctypes
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lanewise.dsl.captures.guards import Guard, is_value
from lanewise.dsl.dtypes import DTYPES
from lanewise.dsl.trees import LEAF, NOTHING
from lanewise.ir.index import Index, IndexLike, Var, combine, maximum, minimum
from lanewise.ir.signature import Scalar, Size
from lanewise.runtime.arrays import overlap, pytorch
from lanewise.runtime.arrays.blocked import Blocked, Layout
from lanewise.runtime.arrays.values import CallOperand, Constant, scalar_as
from lanewise.runtime.cache.counters import TRACES_IN_PROGRESS
from lanewise.runtime.dispatch import entry_containers, entry_results, entry_tensors, slots
from lanewise.runtime.dispatch.bytecode import ANY, ARGUMENTS, KEYWORDS, Assembler, Operation, Value
from lanewise.runtime.dispatch.entry_guards import Unsupported, check_guards, check_value
from lanewise.runtime.dispatch.interface import Binding, Interface
from lanewise.runtime.dispatch.parameters import Call, Place
from lanewise.runtime.native import cpython_layout, library

_MOST_PAIRS = 128  # Of arrays that must lie apart. More are checked sooner by sorting their addresses.


@dataclass
class _Memory:
    """An array of the call: its address, and the extent and stride of each dimension that moves the address."""

    address: Value
    itemsize: int
    steps: list[tuple[Index, Index]]

    @property
    def reach(self) -> tuple[Index, Index]:
        """The offset of the first byte, and of the one after the last."""
        spans = [(maximum(extent - 1, 0) * stride) for extent, stride in self.steps]
        below, above = (combine((bound(span, 0), 1) for span in spans) for bound in (minimum, maximum))
        return below, above + self.itemsize


class EntryBuilder:
    """Checks go from the likeliest to fail to the least, as a call may be tried against many entries."""

    def __init__(self, interface: Interface, call: Call, binding: Binding) -> None:
        self.code = Assembler()
        self._interface, self._call, self._binding = interface, call, binding
        self._slots = interface.signature.slots
        self._objects: dict[Place, Value] = {}
        self._leaves: dict[str, Value] = {}  # The objects that the caller passed, by their operands' names.
        self._given: dict[int, Value] = {}  # The Python object in each slot.
        self._cells: dict[int, Value] = {}
        self._memory: dict[int, _Memory] = {}
        self._written_tensors: list[Value] = []
        self._pending: list[tuple[Value, Index]] = []  # Pairs to compare once every size is known.
        self._sizes_in: defaultdict[int, list[int]] = defaultdict(list)  # The slots that are read from each array.
        for number, source in enumerate(interface.sources):
            if source.kind in ("extent", "stride"):
                self._sizes_in[source.key].append(number)

    def check_arguments(self, guards: Sequence[Guard]) -> None:
        code, call = self.code, self._call
        code.expect(ARGUMENTS, cpython_layout.SIZE, len(call.args))
        code.expect(KEYWORDS, cpython_layout.SIZE, len(call.kwargs))
        self._open_containers()
        filled = [number for number, operand in enumerate(self._binding.operands) if operand]
        for number in sorted(filled, key=self._check_order):
            self._check_operand(number)
        for number, slot in enumerate(self._slots):
            if isinstance(slot, Size):
                self._check_size(number, slot.variable)
        for value, index in self._pending:
            code.equal(value, code.evaluate(index))
        for condition in self._interface.conditions:
            code.require(condition)
        if not self._memory:  # Scalars and constants look the same inside a trace, where the call must be inlined.
            code.expect(ctypes.addressof(TRACES_IN_PROGRESS), 0, 0)
        self._check_compile_time_values()
        check_guards(code, guards)

    def pin_sizes(self, numbers: Sequence[int] | None = None) -> None:
        for number, slot in enumerate(self._slots):
            if isinstance(slot, Size) and (numbers is None or number in numbers):
                self.code.equal(self._cells[number], self._binding.sizes[slot.variable])

    def check_overlap(self) -> None:
        for number, slot in self._interface.arrays():
            if number in self._memory and (slot.written or slot.result):
                self._check_no_self_overlap(self._memory[number])
        clusters = overlap.clusters(self._interface, self._binding)
        # A constant may be passed for a plain array. It has no `_Memory`, as nothing can write to it.
        clusters = [cluster for cluster in clusters if cluster.slots[0] in self._memory]
        # That interleaved arrays share no element holds only for these very sizes and distances.
        if not all(self._coincide(cluster.slots) for cluster in clusters):
            self.pin_sizes()
        spans = [self._span(cluster.slots) for cluster in clusters]
        if sum(cluster.written for cluster in clusters) * len(clusters) > _MOST_PAIRS:
            self._check_apart(spans, [cluster.written for cluster in clusters])
            return
        for (first, one), (second, other) in itertools.combinations(zip(spans, clusters), 2):
            if one.written or other.written:
                self.code.emit(Operation.OUTSIDE, first.address, *self._meeting_range(first, second))

    def require_overlap(self, written: int, other: int) -> None:
        """Keeps the slower code for overlapping arrays from the calls that do not need it."""
        first = self._memory[written]
        start, length = self._meeting_range(first, self._memory[other])
        self.code.ordered(start, first.address)
        self.code.ordered(first.address, self.code.add(start, length))

    def finish(self, launch: bytes) -> bytes:
        """Allocates the results and launches."""
        code, interface = self.code, self._interface
        fresh = [number for number, _ in interface.arrays() if number not in self._cells]
        if fresh or interface.returns not in (LEAF, NOTHING):
            code.hold_entry()
        for number in fresh:
            declared = interface.array(number).type
            layout = slots.result_layout(declared, self._binding)
            self._given[number], self._cells[number] = entry_results.allocate(code, declared, layout)
        result = entry_results.new_tree(code, interface.returns, (self._given[n] for n in interface.results))
        entry_tensors.mark_written(code, self._written_tensors)
        code.emit(
            Operation.LAUNCH,
            code.data(memoryview(launch).cast("q")),
            code.row([self._cells[n] for n in range(len(self._slots))] or [0]),
            result,
        )
        return code.finish()

    def _check_order(self, number: int) -> tuple[bool, bool, bool]:
        operand = self._binding.operand(number)
        by_keyword = not isinstance(self._call.places.get(operand.name), int)
        return by_keyword, not isinstance(operand.given, Constant), isinstance(self._slots[number], Scalar)

    def _argument(self, place: Place) -> Value:
        if place not in self._objects:
            if isinstance(place, int):
                self._objects[place] = self.code.load(ARGUMENTS, cpython_layout.TUPLE_ITEMS + 8 * place)
            else:
                self._objects[place] = self.code.call("PyDict_GetItem", KEYWORDS, self.code.keep(place))
                self.code.ordered(1, self._objects[place])
        return self._objects[place]

    def _open_containers(self) -> None:
        call = self._call
        roots = {name: tree for name, tree in call.structure.items() if tree != LEAF}
        if call.out_tree != LEAF:
            roots["out"] = call.out_tree
        for name, tree in roots.items():
            if name != "out" and name not in call.places:
                root: Value = self.code.keep(call.defaults[name])
            else:
                root = self._argument(call.places.get(name, name))
            self._leaves.update(zip(tree.names(name), [*entry_containers.leaves_of(self.code, root, tree)]))

    def _passed(self, name: str) -> Value | None:
        """The object that the caller passed under an operand's name. None stands for a default."""
        place = "out" if name == "out" and self._call.outs else self._call.places.get(name)
        return self._leaves.get(name) if place is None else self._argument(place)

    def _check_operand(self, number: int) -> None:
        slot, operand = self._slots[number], self._binding.operand(number)
        instance = self._passed(operand.name) or self.code.keep(operand.given)
        self._given[number] = instance
        if isinstance(slot, Scalar):
            self._cells[number] = self._scalar(instance, operand, slot.dtype)
        elif isinstance(operand.given, Constant):
            self._check_constant(number, instance, operand)
        elif operand.layout:
            self._check_blocked(number, instance, operand, operand.layout)
        elif isinstance(operand.given, np.ndarray):
            self._learn_sizes(number, *self._check_array(number, instance, type(operand.given), operand))
        elif pytorch.describer(operand.given):
            self._learn_sizes(number, *self._check_tensor(number, instance, operand))
        else:
            raise Unsupported

    def _scalar(self, instance: Value, operand: CallOperand, dtype: str) -> Value:
        code, kind = self.code, type(operand.given)
        if isinstance(instance, int):
            return int.from_bytes(scalar_as(operand, dtype).tobytes(), "little")
        code.expect_type(instance, kind)
        if isinstance(operand.given, np.generic):
            return code.load(instance, cpython_layout.VALUE)
        value = (
            code.load(instance, cpython_layout.VALUE) if isinstance(operand.given, float) else code.integer(instance)
        )
        if DTYPES[dtype].kind in "biu":
            if dtype not in ("bool", "int64"):
                code.ordered(np.iinfo(dtype).min, value)
                code.ordered(value, min(np.iinfo(dtype).max, 2**63 - 1))
            if dtype == "uint64":  # A Python integer has this type only from 2**63 up.
                raise Unsupported
            return value
        if dtype not in ("float32", "float64"):
            raise Unsupported
        double = value if isinstance(operand.given, float) else code.compute(Operation.TO_DOUBLE, value)
        return double if dtype == "float64" else code.compute(Operation.TO_FLOAT, double)

    def _check_constant(self, number: int, instance: Value, operand: CallOperand) -> None:
        """The entry serves this one constant, whose packed form it holds."""
        if not isinstance(instance, int):
            self.code.expect_type(instance, Constant)
            contents = self.code.keep(operand.given._value)
            self.code.expect(instance, cpython_layout.slot_offset(Constant, "_value"), contents)
        self._cells[number] = operand.address
        declared, given = self._interface.array(number).type, operand.array
        # Any size that it shares with another array can have only its present value.
        for index in (*declared.shape, *declared.strides):
            self._pending += [(self._binding.sizes[variable], variable.index) for variable in index.variables]
        self._learn_sizes(number, given.shape, given.strides)

    def _check_blocked(self, number: int, instance: Value, operand: CallOperand, layout: Layout) -> None:
        code = self.code
        code.expect_type(instance, type(operand.given))
        code.expect(instance, cpython_layout.slot_offset(Blocked, "_layout"), code.keep(layout))
        data = code.load(instance, cpython_layout.slot_offset(Blocked, "_data"))
        extents, strides = self._check_array(number, data, np.ndarray, operand)
        extents = [extents[layout.order.index(axis)] for axis in range(len(layout.order))]
        strides = [strides[layout.order.index(axis)] for axis in range(len(layout.order))]
        shape = code.load(instance, cpython_layout.slot_offset(Blocked, "_shape"))
        for axis, _ in layout.blocks:
            extents[axis] = code.integer(code.load(shape, cpython_layout.TUPLE_ITEMS + 8 * axis))
            self._pending.append((extents[axis], self._interface.array(number).type.shape[axis]))
        self._learn_sizes(number, extents, strides)

    def _check_array(
        self, number: int, array: Value, kind: type, operand: CallOperand
    ) -> tuple[list[Value], list[Value]]:
        """Returns its extents and strides."""
        code, slot, data = self.code, self._interface.array(number), operand.data
        template = [code.keep(kind), data.ndim, cpython_layout.word(data.dtype, cpython_layout.DTYPE_IDENTITY)]
        template.append(cpython_layout.WRITEABLE if slot.written or slot.result else 0)
        template += itertools.chain.from_iterable(self._fixed_sizes(number, operand))
        self._cells[number] = code.compute(Operation.ARRAY, array, code.data(template))
        extents, strides = (partial(code.load, array, at) for at in (cpython_layout.SHAPE, cpython_layout.STRIDES))
        return self._read_layout(number, operand, extents, strides, 1)

    def _check_tensor(self, number: int, tensor: Value, operand: CallOperand) -> tuple[list[Value], list[Value]]:
        code, slot, itemsize = self.code, self._interface.array(number), operand.data.itemsize
        self._cells[number], extents, strides = entry_tensors.check_tensor(code, tensor, operand.given)
        for axis, (extent, stride) in enumerate(self._fixed_sizes(number, operand)):
            if extent != ANY:
                code.expect(extents, 8 * axis, extent)
            if stride != ANY:
                code.expect(strides, 8 * axis, stride // itemsize)
        self._written_tensors += [tensor] * (slot.written or slot.result)
        return self._read_layout(number, operand, lambda: extents, lambda: strides, itemsize)

    def _fixed_sizes(self, number: int, operand: CallOperand) -> Iterator[tuple[int, int]]:
        """Each extent and stride, or ANY. A stride is unchecked only while its extent is one, or the array empty."""
        data, declared = operand.data, slots.physical(self._interface.array(number).type, operand.layout)
        for length, extent, stride, moves in zip(data.shape, *declared, _moving(data)):
            pinned = not extent.terms or length == min(data.size, 1)
            yield length if pinned else ANY, stride.constant if moves and not stride.terms else ANY

    def _read_layout(
        self, number: int, operand: CallOperand, extents: Callable[[], Value], strides: Callable[[], Value], unit: int
    ) -> tuple[list[Value], list[Value]]:
        """The callables give the addresses of the extents and of the strides, which count `unit` bytes."""
        data, moving = operand.data, _moving(operand.data)
        shape, steps = slots.physical(self._interface.array(number).type, operand.layout)
        if data.size:
            spans = list(itertools.compress(zip(shape, steps), moving))
            self._memory[number] = _Memory(self._cells[number], data.itemsize, spans)
        return self._read(extents, 1, shape, [True] * data.ndim), self._read(strides, unit, steps, moving)

    def _read(
        self, locate: Callable[[], Value], unit: int, declared: Sequence[Index], significant: list[bool]
    ) -> list[Value]:
        """Loads the extents or the strides that are dynamic, and has those that matter checked later."""
        values: list[Value] = [index.constant for index in declared]
        dynamic = [axis for axis, index in enumerate(declared) if index.terms]
        address = locate() if dynamic else 0
        for axis in dynamic:
            value = self.code.load(address, 8 * axis)
            values[axis] = value if unit == 1 else self.code.compute(Operation.AFFINE, value, unit)
            if significant[axis]:
                self._pending.append((values[axis], declared[axis]))
        return values

    def _expect_equal(self, a: Index, b: Index) -> None:
        if a != b:
            self.code.equal(self.code.evaluate(a), self.code.evaluate(b))

    def _learn_sizes(self, number: int, extents: Sequence[Value], strides: Sequence[Value]) -> None:
        """Fills the slot of each size that is read from this array."""
        for size in self._sizes_in[number]:
            kind, _, dimension = self._interface.sources[size]
            value = (extents if kind == "extent" else strides)[dimension or 0]
            factor, offset = self._interface.size_equation(size)
            if (factor, offset) != (1, 0):
                sign = 1 if factor > 0 else -1
                shifted = self.code.compute(Operation.AFFINE, value, sign, -sign * offset)
                value = self.code.compute(Operation.DIVIDE, shifted, abs(factor))
            self._cells[size] = value

    def _check_size(self, number: int, variable: Var) -> None:
        value = self.code.known[variable] = self._cells[number]
        self.code.ordered(variable.lo, value)
        self.code.ordered(value, variable.hi)

    def _check_compile_time_values(self) -> None:
        call = self._call
        used = set(filter(None, self._binding.operands))
        outs = zip(call.out_tree.names("out"), call.outs or ())
        for name, operand in (*call.operands.items(), *outs):
            if (instance := self._passed(name)) and operand is None:
                check_value(self.code, instance, None)
            elif instance and operand not in used:
                raise Unsupported
        for name, value in call.static.items():
            if name in call.places:
                check_value(self.code, self._argument(call.places[name]), value)
            elif not is_value(value):  # A default may be changed in place.
                check_value(self.code, self.code.keep(value), value)
        if call.outs is None and "out" in call.kwargs and "out" not in call.places:
            check_value(self.code, self._argument("out"), None)

    def _coincide(self, numbers: list[int]) -> bool:
        first, *others = map(self._binding.operand, numbers)
        return all(overlap.same_elements(first, other) and first.layout is other.layout for other in others)

    def _span(self, numbers: list[int]) -> _Memory:
        """Checks that the arrays of a cluster lie among themselves as they do now, and gives the memory of all."""
        code, operands = self.code, list(map(self._binding.operand, numbers))
        first = self._memory[numbers[0]]
        for number, operand in zip(numbers[1:], operands[1:]):
            code.equal(code.add(first.address, operand.address - operands[0].address), self._memory[number].address)
        if not self._coincide(numbers):
            starts, stops = zip(*map(overlap.extent_in_memory, operands))
            return _Memory(code.add(first.address, min(starts) - operands[0].address), max(stops) - min(starts), [])
        for number in numbers[1:]:
            pairs = [pair for steps in zip(first.steps, self._memory[number].steps) for pair in zip(*steps)]
            if operands[0].layout:
                pairs += zip(*(self._interface.array(n).type.shape for n in (numbers[0], number)))
            for left, right in pairs:
                self._expect_equal(left, right)
        return first

    def _check_apart(self, spans: list[_Memory], written: list[bool]) -> None:
        code, words = self.code, list[Value]()
        for span, is_written in zip(spans, written):
            words += [*(code.add(span.address, code.evaluate(offset)) for offset in span.reach), int(is_written)]
        function = library.library().address("ranges_apart")
        code.equal(code.compute(Operation.CALL, function, code.cells(words), len(spans)), 1)

    def _check_no_self_overlap(self, array: _Memory) -> None:
        """Each dimension must step past all those that step less far, in the order that they have in this call."""
        sizes = self._binding.sizes
        reach: IndexLike = array.itemsize
        for extent, stride in sorted(array.steps, key=lambda step: abs(step[1].evaluate(sizes))):
            step = stride if stride.evaluate(sizes) > 0 else -stride
            self.code.require(step - reach)
            reach = step * (extent - 1) + reach

    def _meeting_range(self, first: _Memory, second: _Memory) -> tuple[Value, Value]:
        """The start and length of the range of addresses at which `first` would touch `second`."""
        (first_below, first_above), (second_below, second_above) = first.reach, second.reach
        start = self.code.add(second.address, self.code.evaluate(second_below - first_above + 1))
        return start, self.code.evaluate(second_above - second_below + first_above - first_below - 1)


def _moving(array: np.ndarray) -> list[bool]:
    return [bool(array.size) and extent > 1 for extent in array.shape]
