"""How the operands of a call fill a compiled kernel's slots, and whether they fit them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from lanewise.dsl.arguments import ArrayArgument, Pairs
from lanewise.dsl.graph.program import Program, Source
from lanewise.dsl.trees import LEAF, NOTHING, Tree, tuple_of
from lanewise.ir.arrays import ArrayType, Block
from lanewise.ir.errors import InvalidType, InvalidValue, OutOfMemory
from lanewise.ir.index import Atom, Index, Var
from lanewise.ir.signature import Array, Signature, Size
from lanewise.runtime.arrays.values import CallOperand, operand_of
from lanewise.runtime.dispatch.parameters import Call


@dataclass(frozen=True)
class Binding:
    """`operands` is parallel to the slots, with None for a size and for a result that is yet to be allocated."""

    operands: list[CallOperand | None]
    sizes: dict[Var, int]

    def operand(self, slot: int) -> CallOperand:
        operand = self.operands[slot]
        assert operand is not None
        return operand


@dataclass(frozen=True)
class Interface:
    """What calling needs of a traced `Program`, whose fields these are, or of hand-written IR.

    No slot in `written` may overlap another in `used`, except that the pairs in `in_place` may coincide exactly.
    `check_sizes`, if given, must see each new set of sizes before the code runs on it.
    `pairs` says of each traced array whether its bytes are those of a 4-bit constant, which the IR does not tell.
    """

    signature: Signature
    sources: tuple[Source, ...]
    results: tuple[int, ...]
    returns: Tree
    written: frozenset[int]
    used: frozenset[int]
    in_place: frozenset[tuple[int, int]] = frozenset()
    conditions: tuple[Index, ...] = ()
    errors: tuple[type[Exception], ...] = ()
    captured: tuple[Any, ...] = ()
    check_sizes: Callable[[list[int]], None] | None = None
    pairs: tuple[Pairs | None, ...] = ()

    @staticmethod
    def of_program(program: Program) -> Interface:
        return Interface(
            program.signature,
            program.sources,
            program.results,
            program.returns,
            program.written,
            program.used,
            frozenset(program.in_place),
            tuple(program.conditions),
            tuple(program.errors),
            tuple(program.captured),
            pairs=tuple(buffer.pairs if buffer else None for buffer in program.buffers),
        )

    @staticmethod
    def of_signature(signature: Signature, check_sizes: Callable[[list[int]], None]) -> Interface:
        arrays = {number: slot for number, slot in enumerate(signature.slots) if isinstance(slot, Array)}
        # IR that was traced with `out=` has arguments of these names in place of results.
        outs = {number for number, slot in arrays.items() if slot.written and re.fullmatch(r"out\d*", slot.name)}
        results = tuple(number for number, slot in arrays.items() if slot.result or number in outs)
        origins = _origins_of_sizes(arrays)
        sources = []
        for slot in signature.slots:
            if isinstance(slot, Size):
                if slot.variable not in origins:
                    raise InvalidValue(
                        f"the size {slot.name!r} is not the extent or stride of any argument, so a call cannot give it"
                    )
                sources.append(origins[slot.variable])
            elif isinstance(slot, Array) and slot.result:
                sources.append(Source("result", None))
            else:
                sources.append(Source("argument", slot.name))
        used = frozenset(number for number, slot in arrays.items() if not slot.result)
        written = frozenset(number for number in used if arrays[number].written)
        returns = tuple_of(len(results)) if len(results) > 1 else LEAF if results else NOTHING
        return Interface(signature, tuple(sources), results, returns, written, used, check_sizes=check_sizes)

    def arrays(self) -> list[tuple[int, Array]]:
        return [(number, slot) for number, slot in enumerate(self.signature.slots) if isinstance(slot, Array)]

    def array(self, number: int) -> Array:
        slot = self.signature.slots[number]
        assert isinstance(slot, Array)
        return slot

    def size_equation(self, number: int) -> tuple[int, int]:
        """The factor and the offset that make the size in this slot into the extent or stride that it is read from."""
        kind, array, dimension = self.sources[number]
        declared = self.array(int(array)).type
        index = (declared.shape if kind == "extent" else declared.strides)[dimension or 0]
        return next(iter(index.terms.values())), index.constant

    def bind(self, call: Call) -> Binding:
        """Raises an error that names the first operand that the code was not compiled for."""
        slots = self.signature.slots
        operands = [self._operand(source, call) for source in self.sources]
        for number, position in zip(self.results, call.outs_for(self.returns) or itertools.repeat(None)):
            kind = self.sources[number].kind
            if call.outs and position is not None and kind != "argument":
                operands[number] = call.outs[position]
            elif kind == "out":
                raise InvalidType(f"'out' is missing or None, but {self.signature.name} was compiled with it")
        for number, _ in self.arrays():
            if operand := operands[number]:
                self.check_kind(number, operand)
        binding = Binding(operands, {})
        for number, slot in enumerate(slots):
            if isinstance(slot, Size):
                kind, array, dimension = self.sources[number]
                given = binding.operand(int(array)).array
                factor, offset = self.size_equation(number)
                value = ((given.shape if kind == "extent" else given.strides)[dimension or 0] - offset) // factor
                binding.sizes[slot.variable] = min(max(value, slot.variable.lo), slot.variable.hi)
        for number, slot in self.arrays():
            if operand := operands[number]:
                check_layout(slot.type, operand, binding.sizes)
        for number, condition in enumerate(self.conditions):
            if condition.evaluate(binding.sizes) < 0:
                self.fail(number + 1)
        if self.check_sizes and binding.sizes:
            self.check_sizes(list(binding.sizes.values()))
        return binding

    def check_kind(self, number: int, operand: CallOperand) -> None:
        """Raises unless the operand suits the array in this slot, its sizes aside."""
        given = operand.argument
        if self.pairs and isinstance(given, ArrayArgument) and given.pairs != self.pairs[number]:
            raise InvalidType(
                f"{operand.name!r} is {_pairing(given.pairs)}, "
                f"but the code was compiled for an array that is {_pairing(self.pairs[number])}"
            )
        _check_kind(self.array(number), operand)

    def fail(self, status: int, culprit: int = 0) -> NoReturn:
        """Raises the error of a kernel that returned `status`."""
        if status < 0:
            raise OutOfMemory(f"{self.signature.name} cannot allocate its scratch memory")
        for failure in self.signature.failures:
            if failure.status == status:
                raise failure.exception(culprit)
        error = self.errors[status - 1] if status <= len(self.errors) else InvalidValue
        raise error(self.signature.messages[status - 1])

    def _operand(self, source: Source, call: Call) -> CallOperand | None:
        if source.kind == "captured":
            return operand_of(self.captured[int(source.key)], "a captured constant")
        if source.kind != "argument":
            return None
        if (operand := call.operands.get(source.key)) is None:
            raise InvalidType(f"{source.key!r} is missing or None, but {self.signature.name} was compiled with it")
        return operand


def significant_strides(shape: Sequence[int], blocks: Sequence[Block]) -> list[int]:
    """The dimensions whose stride takes part in some element's address."""
    sizes = {block.axis: block.size for block in blocks}
    return [axis for axis, extent in enumerate(shape) if extent > sizes.get(axis, 1)] if all(shape) else []


def _origins_of_sizes(arrays: dict[int, Array]) -> dict[Atom, Source]:
    """The first extent, or else stride, that each variable alone decides."""
    origins: dict[Atom, Source] = {}
    for kind in ("extent", "stride"):
        for number, slot in arrays.items():
            for dimension, index in enumerate(slot.type.shape if kind == "extent" else slot.type.strides):
                if not slot.result and len(index.terms) == 1:
                    origins.setdefault(next(iter(index.terms)), Source(kind, number, dimension))
    return origins


def _check_kind(slot: Array, operand: CallOperand) -> None:
    given, declared, name = operand.argument, slot.type, operand.name
    if not isinstance(given, ArrayArgument):
        raise InvalidType(f"{name!r} is a scalar, but the code was compiled for an array")
    if given.dtype != declared.dtype:
        raise InvalidType(f"{name!r} has the type {given.dtype}, but the code was compiled for {declared.dtype}")
    if len(given.shape) != len(declared.shape):
        raise InvalidValue(f"{name!r} has the shape {given.shape}, but the code was compiled for {declared.shape}")
    if [(block.axis, block.size) for block in given.blocks] != [(block.axis, block.size) for block in declared.blocks]:
        raise InvalidValue(
            f"{name!r} is {_blocking(given)}, but the code was compiled for one that is {_blocking(declared)}"
        )
    if slot.constant and not given.constant:
        raise InvalidType(f"{name!r} must be a lw.constant, as it was when the code was compiled")
    if slot.bound is not None and (given.bound is None or given.bound > slot.bound):
        raise InvalidValue(
            f"the code was compiled for a {name!r} that is a lw.constant of int8 within ±{slot.bound}, and this one "
            "is not; compile it with this one"
        )


def check_layout(declared: ArrayType, operand: CallOperand, sizes: dict[Var, int]) -> None:
    given, name = operand.array, operand.name
    shape = tuple(extent.evaluate(sizes) for extent in declared.shape)
    if given.shape != shape and given.pairs:
        own, wanted_shape = map(given.pairs.shape, (given.shape, shape))
        raise InvalidValue(f"{name!r} has the shape {own}, but the code was compiled for {wanted_shape}")
    if given.shape != shape:
        where = f", here {shape}" if shape != declared.shape else ""
        raise InvalidValue(
            f"{name!r} has the shape {given.shape}, but the code was compiled for {declared.shape}{where}"
        )
    strides = tuple(stride.evaluate(sizes) for stride in declared.strides)
    if any(given.strides[axis] != strides[axis] for axis in significant_strides(shape, given.blocks)):
        raise InvalidValue(f"{name!r} has the strides {given.strides}, but the code was compiled for {strides}")
    for block, wanted in zip(given.blocks, declared.blocks):
        if block.stride != wanted.stride and block.size > 1 and all(shape):
            raise InvalidValue(
                f"{name!r} has the stride {block.stride} in its blocks, but the code was compiled for {wanted.stride}"
            )


def _blocking(array: ArrayArgument | ArrayType) -> str:
    return " and ".join(f"blocked by {block.size} on axis {block.axis}" for block in array.blocks) or "not blocked"


def _pairing(pairs: Pairs | None) -> str:
    if pairs is None:
        return "no 4-bit lw.constant"
    return f"a lw.constant of {pairs.dtype} with {pairs.extent} elements along axis {pairs.axis}"
