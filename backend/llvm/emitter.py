"""The ops that every target writes alike: constants, functions, indices, shuffles and sequential loops.

A subclass adds the function's frame and its memory accesses, as an `emit_<op>` method for each.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import FileLineColLoc, f16, f32, f64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from lanewise.backend.llvm.indices import Indices
from lanewise.backend.llvm.intrinsics import Intrinsic, intrinsic_of
from lanewise.backend.llvm.writer import (
    Function,
    LlvmValue,
    Module,
    bits_of,
    constant,
    mangled,
    symbol_for,
    table,
    type_text,
)
from lanewise.backend.targets import is_x86
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, extracted_lane, function_of, operands_if, shuffle_mask, table_of
from lanewise.ir.dialect.shortcuts import ops_of
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import always
from lanewise.ir.instructions import INSTRUCTIONS
from lanewise.ir.numpy_types import DTYPES
from lanewise.ir.target import Target
from lanewise.passes.math.expansions.narrow import is_native
from lanewise.passes.memory.lookups.clamps import can_exceed, unwrapped


def _pairs(text: str) -> dict[str, str]:
    return {pair.partition(":")[0]: pair.rpartition(":")[2] for pair in text.split()}


_BINARY = _pairs(
    "addf:fadd subf:fsub mulf:fmul divf:fdiv addi:add subi:sub muli:mul andi:and ori:or xori:xor "
    "divsi:sdiv divui:udiv remsi:srem remui:urem shli:shl shrsi:ashr shrui:lshr"
)
_CASTS = _pairs("extsi:sext extui:zext trunci:trunc extf:fpext truncf:fptrunc sitofp uitofp fptosi fptoui bitcast")
_INTRINSICS = _pairs(
    "absf:fabs copysign sqrt floor ceil trunc roundeven fma maximumf:maximum minimumf:minimum "
    "absi:abs maxsi:smax minsi:smin maxui:umax minui:umin"
)
_ROUNDINGS = ("floor", "ceil", "trunc", "roundeven")


class Emitter:
    """Translates one op at a time into `self.function`, and refuses any op that has no `emit_<op>` method."""

    def __init__(self, kernel: ops.KernelOp, target: Target, lines: bool = False) -> None:
        self.kernel, self.target = kernel, target
        self.symbol = symbol_for(kernel.label)
        self.module = Module(target.triple, lines)
        self._emitters: dict[type, Callable[[Any], LlvmValue | Sequence[LlvmValue] | None]] = {}
        self._shapes: dict[int, tuple[str, int, Attribute]] = {}
        self._intrinsics: dict[Hashable, Intrinsic] = {}
        self.start_function(self.symbol)

    def start_function(self, symbol: str) -> None:
        """Writes into a new function from here on. It knows no values yet."""
        self.function = Function(self.module, symbol)
        self.values: dict[Any, LlvmValue] = {}
        self.indices = Indices(self.function, self.values)

    def shape(self, value_type: Attribute) -> tuple[str, int]:
        """LLVM's element type and the lanes. A narrow float is an integer of its width."""
        known = self._shapes.get(id(value_type))  # Hashing an xDSL type costs more than writing an instruction.
        if known is None:
            scalar = types.element(value_type)
            element = "float" if scalar == f32 else "double" if scalar == f64 else f"i{types.bits(scalar)}"
            known = self._shapes[id(value_type)] = (element, types.lanes(value_type), value_type)
        return known[:2]

    def emit_body(self, block: Block) -> list[LlvmValue]:
        """Writes the ops of a body and returns what it yields."""
        for op in ops_of(block):
            if isinstance(op, ops.YieldOp):
                return [self.values[value] for value in op.operands]
            self.emit(op)
        return []

    def emit(self, op: Operation) -> None:
        emitter = self._emitters.get(type(op))
        if emitter is None:
            name = "function" if function_of(op) else op.name.partition(".")[2]
            emitter = self._emitters[type(op)] = getattr(self, f"emit_{name}", self.refuse)
        if self.module.lines:
            at = op.location
            self.function.locate((at.filename.data, at.line.data) if isinstance(at, FileLineColLoc) else None)
        results = emitter(op)
        if isinstance(results, LlvmValue):
            self.values[op.results[0]] = results
        elif results:
            self.values.update(zip(op.results, results, strict=True))

    def refuse(self, op: Operation) -> LlvmValue:
        what = f"{function_of(op)} to {op.results[0].type}" if function_of(op) else op.name
        raise InvalidValue(f"the target {self.target.name} has no code for {what}: the passes must lower it first")

    def mask(self, guards: Sequence[Index], lanes: int, bits: int) -> LlvmValue:
        """A vector of `i1` that says where the guards hold, to be used on lanes of `bits`."""
        if self.target.has_opmasks:
            return self.function.shared((tuple(guards), lanes), lambda: self.indices.opmask(guards, lanes))
        return self.indices.compared_mask(guards, lanes, bits)

    def with_lanes(self, vector: LlvmValue, lanes: int) -> LlvmValue:
        """Its first `lanes`, followed by any values if it has fewer."""
        picks = [number if number < vector.lanes else -1 for number in range(lanes)]
        return vector if lanes == vector.lanes else self._shuffle(vector, vector, picks)

    def fenced(self, vector: LlvmValue) -> LlvmValue:
        """The same vector, but LLVM cannot fold what computes it into what uses it. This costs no instruction."""
        element, lanes = vector[:2]
        per_double = 64 // bits_of(element)
        doubles = max(-(-lanes // per_double), 2)
        if lanes != doubles * per_double:
            return self.with_lanes(self.fenced(self.with_lanes(vector, doubles * per_double)), lanes)
        hidden = self._bitcast(vector, ("double", doubles))
        call = self.function.call_text(hidden.type, f"llvm.arithmetic.fence.{mangled('double', doubles)}", [hidden])
        return self._bitcast(self.function.emit("double", doubles, call), (element, lanes))

    def emit_constant(self, op: arith.ConstantOp) -> LlvmValue:
        result = op.results[0]
        element, lanes = self.shape(result.type)
        number = constant_of(result)
        numbers = list(table_of(result) or ()) if number is None else [number]
        if (scalar := types.element(result.type)) in types.NARROW_FLOATS:
            stored = np.array(numbers).astype(DTYPES[types.dtype_of(scalar)])
            numbers = stored.view(f"i{stored.itemsize}").tolist()
        return constant(element, numbers[0], lanes) if len(numbers) == 1 else table(element, numbers)

    def emit_function(self, op: Operation) -> LlvmValue:
        name = function_of(op) or ""
        operands = [self.values[operand] for operand in op.operands]
        element, lanes = self.shape(op.results[0].type)
        family, _, predicate = name.partition(".")
        if name == "broadcast":
            return self.indices.splat(operands[0], lanes)
        if name in INSTRUCTIONS:
            return self._instruction(op, name, operands)
        if name in ("extf", "truncf") and "i" in (element[0], operands[0].element[0]):
            return self._half_conversion(op, operands[0])
        if name in _BINARY:
            text = f"{_BINARY[name]} {operands[0]}, {operands[1].name}"
        elif name in _CASTS:
            text = f"{_CASTS[name]} {operands[0]} to {type_text(element, lanes)}"
        elif family in ("cmpf", "cmpi"):
            text = f"{family[3]}cmp {predicate} {operands[0]}, {operands[1].name}"
        elif name in ("select", "negf"):
            text = f"{'fneg' if name == 'negf' else name} {', '.join(map(str, operands))}"
        elif name in _INTRINSICS and self.has_instruction(name):
            operands += [constant("i1", 0)] if name == "absi" else []
            callee = f"llvm.{_INTRINSICS[name]}.{mangled(element, lanes)}"
            text = self.function.call_text(type_text(element, lanes), callee, operands)
        else:
            return self.refuse(op)
        result = self.function.emit(element, lanes, text)
        # After narrowing four 64-bit lanes to bytes, LLVM 22 drops a select or a shuffle that clears the upper two.
        is_misread = name == "trunci" and element == "i8" and 2 < lanes <= 8 and self.target.has_opmasks
        return self.fenced(result) if is_misread else result

    def has_instruction(self, function: str) -> bool:
        """Whether LLVM turns this function's intrinsic into instructions rather than a library call."""
        if function == "fma":
            return self.target.has_fma
        return function not in _ROUNDINGS or self.target.has_rounding

    def emit_shuffle(self, op: vector.ShuffleOp) -> LlvmValue:
        first, second = (self.values[operand] for operand in op.operands)
        mask = shuffle_mask(op)
        lanes = first.lanes
        is_shift = mask[0] > 0 and mask == tuple(range(mask[0], mask[0] + lanes)) and lanes in (4, 8, 16)
        if not (is_shift and first.element == "float" and is_x86(self.target)):
            return self._shuffle(first, second, mask)
        # LLVM picks valignd and palignr only for integers, and the fence keeps it from seeing floats again.
        shifted = self._shuffle(self._bitcast(first, ("i32", lanes)), self._bitcast(second, ("i32", lanes)), mask)
        return self._bitcast(self.fenced(shifted), ("float", lanes))

    def emit_extract(self, op: vector.ExtractOp) -> LlvmValue:
        source = self.values[op.operands[0]]
        return self.function.emit(source.element, 0, f"extractelement {source}, i64 {extracted_lane(op)}")

    def emit_assemble(self, op: ops.AssembleOp) -> LlvmValue:
        element, lanes = self.shape(op.result.type)
        result = LlvmValue(element, lanes, "poison")
        for number, part in enumerate(op.parts):
            result = self.function.emit(element, lanes, f"insertelement {result}, {self.values[part]}, i64 {number}")
        return result

    def emit_index(self, op: ops.IndexOp) -> LlvmValue:
        index, bits, lanes = op.index, types.bits(op.result.type), types.lanes(op.result.type)
        if lanes:
            return self.indices.vector(index, lanes, bits)
        return self.indices.resized(self.indices.scalar(index), bits)

    def emit_clamp(self, op: ops.ClampOp) -> LlvmValue:
        """An index is nearly always inside its bounds, so a branch passes it on sooner than `min` and `max` would."""
        indices, function, (below, above) = self.indices, self.function, can_exceed(op)
        if not (below or above):
            return indices.resized(self.values[op.value], 64)
        first, last = indices.scalar(op.first), indices.scalar(op.variables[0].last)
        # An outlined body has only the outer values that are operands in it.
        usual = indices.resized(self.values.get(unwrapped(op), self.values[op.value]), 64)
        offset = usual if op.first == 0 else indices.binary("sub", usual, first)
        span = indices.scalar(op.variables[0].last - op.first)
        outside, skipped = function.emit("i1", 0, f"icmp ugt {offset}, {span.name}"), function.label
        with function.when(outside, rare=True):
            value = indices.resized(self.values[op.value], 64)
            clamped, taken = indices.intrinsic("smax", indices.intrinsic("smin", value, last), first), function.label
        return function.emit("i64", 0, f"phi i64 [{clamped.name}, %{taken}], [{usual.name}, %{skipped}]")

    def emit_test(self, op: ops.TestOp) -> LlvmValue:
        lanes = types.lanes(op.result.type)
        if not lanes:
            return self.indices.condition(op.guards)
        filling_a_register = 8 * self.target.vector_bytes // (1 << (lanes - 1).bit_length())
        return self.mask(op.guards, lanes, min(max(filling_a_register, 8), 64))

    def emit_for(self, op: ops.SequentialOp) -> list[LlvmValue]:
        start, stop = op.bounds

        def body(counter: LlvmValue, carried: list[LlvmValue]) -> list[LlvmValue]:
            self.values.update(zip(op.body.args, (counter, *carried), strict=True))
            return self.emit_body(op.body)

        initial = [self.values[value] for value in op.initial]
        bounds = self.indices.scalar(start), self.indices.scalar(stop)
        innermost = not any(map(ops.is_nest, op.body.ops))
        return self.function.loop(*bounds, initial, body, always(stop - start - 1, effort=4), innermost)

    def emit_where(self, op: ops.WhereOp) -> list[LlvmValue]:
        function, mask = self.function, self.values[op.mask]
        otherwise, needed = [self.values[value] for value in op.otherwise], mask
        if mask.lanes:
            callee = f"llvm.vector.reduce.or.{mangled('i1', mask.lanes)}"
            needed = function.emit("i1", 0, function.call_text("i1", callee, [mask]))
        skipped = function.label
        with function.when(needed, op.rare):
            chosen = self.emit_body(op.body)
            if mask.lanes:
                chosen = [function.emit(*a[:2], f"select {mask}, {a}, {b}") for a, b in zip(chosen, otherwise)]
            taken = function.label
        return [
            function.emit(*a[:2], f"phi {a.type} [{a.name}, %{taken}], [{b.name}, %{skipped}]")
            for a, b in zip(chosen, otherwise)
        ]

    def _shuffle(self, first: LlvmValue, second: LlvmValue, mask: Sequence[int]) -> LlvmValue:
        picks = ("i32 " + ", i32 ".join(map(str, mask))).replace("-1", "poison")
        text = f"shufflevector {first}, {second}, <{len(mask)} x i32> <{picks}>"
        return self.function.emit(first.element, len(mask), text)

    def _instruction(self, op: Operation, name: str, operands: list[LlvmValue]) -> LlvmValue:
        key = (name, self.shape(op.results[0].type), *(operand[:2] for operand in operands))
        if key not in self._intrinsics:
            self._intrinsics[key] = intrinsic_of(name, op.operand_types, op.results[0].type, self.target)
        intrinsic = self._intrinsics[key]
        if INSTRUCTIONS[name].takes_a_lane:
            operands = [self._as_one_lane(old) or value for old, value in zip(op.operands, operands)]
        arguments = [self._bitcast(value, _parsed(text)) for value, text in zip(operands, intrinsic.parameters)]
        for argument in intrinsic.extra:
            kind, _, number = argument.rpartition(" ")
            arguments.append(LlvmValue(*_parsed(kind), number))
        call = self.function.call_text(intrinsic.result, intrinsic.name, arguments)
        return self._bitcast(self.function.emit(*_parsed(intrinsic.result), call), self.shape(op.results[0].type))

    def _as_one_lane(self, value: SSAValue) -> LlvmValue | None:
        """A broadcast that its user can fold. LLVM would fold it into the load, which then takes a vector pipe."""
        scalars = operands_if(value, "broadcast")
        if not scalars or not isinstance(scalars[0].owner, ops.LoadOp):
            return None
        element, lanes = self.shape(value.type)
        text = f"insertelement {type_text(element, lanes)} poison, {self.values[scalars[0]]}, i64 0"
        first = self.fenced(self.function.emit(element, lanes, text))
        return self._shuffle(first, first, [0] * lanes)

    def _half_conversion(self, op: Operation, source: LlvmValue) -> LlvmValue:
        """Any other narrow conversion would call a helper that the process may lack."""
        small, wide = sorted((types.element(value.type) for value in (*op.operands, *op.results)), key=types.bits)
        if not is_native(self.target, small, wide):
            return self.refuse(op)
        element, lanes = "half" if small == f16 else "bfloat", source.lanes
        if source.element == "float":
            half = self.function.emit(element, lanes, f"fptrunc {source} to {type_text(element, lanes)}")
            return self._bitcast(half, ("i16", lanes))
        half = self._bitcast(source, (element, lanes))
        return self.function.emit("float", lanes, f"fpext {half} to {type_text('float', lanes)}")

    def _bitcast(self, value: LlvmValue, shape: tuple[str, int]) -> LlvmValue:
        return value if value[:2] == shape else self.function.emit(*shape, f"bitcast {value} to {type_text(*shape)}")


def _parsed(text: str) -> tuple[str, int]:
    lanes, _, element = text.strip("<>").rpartition(" x ")
    return element, int(lanes or 0)
