"""Builds the programs that dispatch.ll runs."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum

from lanewise.ir.index import Atom, Index, Var
from lanewise.runtime.native import cpython_layout

STACK_WORDS = 1024  # A program with more registers and owned objects than this keeps them on the heap.
MAX_REGISTERS = 1 << 20
ANY = -(2**63)  # Matches every extent or stride.


class Operation(IntEnum):
    """In dispatch.ll's order. A check that fails rejects the call."""

    LOAD = 0  # the word at a + b
    EXPECT = 1  # checks that the word at a + b is c
    EXPECT_INT = 2  # the same for 32 bits
    ARRAY = 3  # checks the array a against the data at b, and gives the address of its elements
    EQUAL = 4  # checks a == b
    ORDERED = 5  # checks a <= b
    OUTSIDE = 6  # checks that a is not in b .. b + c - 1
    AFFINE = 7  # a * b + c
    DIVIDE = 8  # a // b
    MINIMUM = 9
    MAXIMUM = 10
    CALL = 11  # a(b, c)
    CALL_WIDE = 12  # a(the eight words at b)
    OWN = 13  # checks that the new object a exists, and drops it when the call ends
    STORE = 14  # writes c at a + b
    TO_DOUBLE = 15
    TO_FLOAT = 16
    ROUND_UP = 17  # a, to a multiple of the power of two b
    LAUNCH = 18  # runs the kernel and context in the data at a on the slots from register b on, and returns c


@dataclass(frozen=True)
class Register:
    number: int


Value = Register | int
ARGUMENTS, KEYWORDS, _ENTRY, _REGISTER_FILE = map(Register, range(4))


class TooLong(Exception):
    """The program needs more registers than the dispatcher has."""


class Assembler:
    """`kept` holds the objects whose addresses the program mentions, and `known` the value of each size."""

    def __init__(self) -> None:
        self.kept: list[object] = []
        self.known: dict[Atom, Value] = {}
        self._words: list[int] = []
        self._pool: list[int] = []
        self._constants: dict[int, int] = {}
        self._registers = self._most_registers = 4
        self._owned = 0
        self._holds_entry = False

    def emit(self, operation: Operation, a: Value, b: Value = 0, c: Value = 0) -> None:
        self._words += [operation, 0, *map(self._operand, (a, b, c))]

    def compute(self, operation: Operation, a: Value, b: Value = 0, c: Value = 0) -> Register:
        if self._registers >= MAX_REGISTERS:
            raise TooLong
        self._words += [operation, self._registers, *map(self._operand, (a, b, c))]
        self._registers += 1
        return Register(self._registers - 1)

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """The registers that are set inside are free again afterwards."""
        first = self._registers
        yield
        self._most_registers, self._registers = max(self._most_registers, self._registers), first

    def keep(self, value: object) -> int:
        self.kept.append(value)
        return id(value)

    def load(self, base: Value, offset: Value) -> Register:
        return self.compute(Operation.LOAD, base, offset)

    def expect(self, base: Value, offset: int, value: Value) -> None:
        self.emit(Operation.EXPECT, base, offset, value)

    def expect_type(self, instance: Value, kind: type) -> None:
        self.expect(instance, cpython_layout.TYPE, self.keep(kind))

    def expect_status(self, returned: Register, value: int) -> None:
        """Checks a C int, which leaves the upper half of its register undefined."""
        self.emit(Operation.EXPECT_INT, _REGISTER_FILE, 8 * returned.number, value)

    def equal(self, a: Value, b: Value) -> None:
        if a != b:
            self.emit(Operation.EQUAL, a, b)

    def ordered(self, a: Value, b: Value) -> None:
        self.emit(Operation.ORDERED, a, b)

    def require(self, condition: Index) -> None:
        if condition.lo < 0:
            self.ordered(-condition.constant, self.evaluate(condition - condition.constant))

    def add(self, a: Value, b: Value) -> Value:
        return a if b == 0 else b if a == 0 else self.compute(Operation.AFFINE, a, 1, b)

    def call(self, name: str, *arguments: Value) -> Register:
        if len(arguments) <= 2:
            return self.compute(Operation.CALL, cpython_layout.function(name), *arguments)
        return self.call_with(name, self.cells(arguments))

    def call_with(self, name: str, cells: Register) -> Register:
        return self.compute(Operation.CALL_WIDE, cpython_layout.function(name), cells)

    def new_reference(self, instance: Value) -> Value:
        self.call("Py_IncRef", instance)
        return instance

    def own(self, instance: Value) -> Value:
        self._owned += 1
        self.emit(Operation.OWN, instance)
        return instance

    def share(self, instance: Value) -> Value:
        """Keeps an object alive until the call ends."""
        with self.temporaries():
            return self.own(self.new_reference(instance))

    def hold_entry(self) -> None:
        """Comes before whatever may run Python code, such as an allocation, since that might drop the entry."""
        if not self._holds_entry:
            self._holds_entry = True
            self.share(_ENTRY)

    def data(self, words: Sequence[int]) -> int:
        """Puts `words` among the program's constants, and says how many words before the code they start."""
        self._pool += [word % 2**64 for word in reversed(words)]
        return -len(self._pool)

    def cells(self, values: Sequence[Value]) -> Register:
        """The address of a copy of `values`, side by side."""
        return self.compute(Operation.AFFINE, self.row(values).number, 8, _REGISTER_FILE)

    def row(self, values: Sequence[Value]) -> Register:
        """The first of the registers that hold a copy of `values`, side by side."""
        first = Register(self._registers)
        for value in values:
            self.compute(Operation.AFFINE, 0, 0, value)
        return first

    def integer(self, instance: Value) -> Register:
        """The value of a Python int, checked to fit 64 bits."""
        overflow = Register(self._registers)
        value = self.call("PyLong_AsLongLongAndOverflow", instance, self.cells([0]))
        self.equal(overflow, 0)
        return value

    def evaluate(self, index: Index) -> Value:
        total: Value = index.constant
        for atom, factor in index.terms.items():
            if atom not in self.known:
                self.known[atom] = self._evaluate_compound(atom)
            value = self.known[atom]
            total = value if (factor, total) == (1, 0) else self.compute(Operation.AFFINE, value, factor, total)
        return total

    def finish(self) -> bytes:
        registers = max(self._registers, self._most_registers) + 8  # A wide call reads eight, however few it was given.
        header = [8 * (len(self._pool) + 3), registers, registers + self._owned, *reversed(self._pool)]
        return struct.pack(f"{len(header)}Q{len(self._words)}i", *header, *self._words)

    def _evaluate_compound(self, atom: Atom) -> Value:
        assert not isinstance(atom, Var), f"the size {atom} has no value yet"
        left, right = self.evaluate(atom.left), self.evaluate(atom.right)
        if atom.kind == "%":
            whole = self.compute(Operation.AFFINE, self.compute(Operation.DIVIDE, left, right), right)
            return self.compute(Operation.AFFINE, whole, -1, left)
        operations = {"//": Operation.DIVIDE, "*": Operation.AFFINE, "min": Operation.MINIMUM, "max": Operation.MAXIMUM}
        return self.compute(operations[atom.kind], left, right)

    def _operand(self, value: Value) -> int:
        if isinstance(value, Register):
            return value.number
        if value not in self._constants:
            self._pool.append(value % 2**64)
            self._constants[value] = -len(self._pool)
        return self._constants[value]
