"""Reads PTX and runs it, with the threads of many groups in lockstep as the elements of NumPy arrays."""

import re
from collections import defaultdict

import numpy as np

from support.cuda.instructions import PREDICATE, TYPES, meaning, unsigned
from support.cuda.memory import UNWRITTEN, Fault, elements

_MOST_THREADS = 2**15
_MOST_SHARED_BYTES = 48 * 1024
_ENTRY = re.compile(r"\.entry (\S+)\((.*?)\)\s*\.reqntid (\d+)\s*\{(.*?)^\}", re.S | re.M)
_STATEMENT = re.compile(r"([$\w]+):|(?:@(!?%\w+) )?([\w.]+)\s*([^;]*);")
_OPERAND = re.compile(r"\{.*?\}|[^,\s]+")


def entries_of(text):
    return {name: Entry(*parts) for name, *parts in _ENTRY.findall(re.sub(r"//.*", "", text))}


class Entry:
    def __init__(self, parameters, threads, body):
        declared = re.findall(r"\.param \.(\w+).* (\w+)", parameters)
        self.parameters = {name: TYPES[kind].itemsize for kind, name in declared}
        self.threads, self.labels, self.code = int(threads), {}, []
        shared, size = (re.findall(r"\.shared .* (\w+)\[(\d+)\]", body) or [("", 0)])[0]
        self.shared_bytes = int(size)
        self.symbols = {shared: 0} | {name: 8 * number for number, name in enumerate(self.parameters)}
        if self.shared_bytes > _MOST_SHARED_BYTES:
            raise Fault(f"{size} bytes of shared memory are too many")
        for label, guard, opcode, operands in _STATEMENT.findall(body):
            if label:
                self.labels[label] = len(self.code)
            elif not opcode.startswith("."):
                self.code.append((guard, opcode, _OPERAND.findall(operands)))
        self.joins = set(self.labels.values())

    def run(self, memory, groups, arguments):
        """`arguments` are the bytes of each parameter. The last groups go first, as no order is promised."""
        arguments = np.frombuffer(b"".join(each.ljust(8, b"\xff") for each in arguments), np.uint8)
        step = _MOST_THREADS // self.threads
        with np.errstate(all="ignore"):
            for first in reversed(range(0, groups, step)):
                _Threads(self, memory, arguments, first, min(step, groups - first)).run()


class _Threads:
    """`active` holds the threads that run the current instruction. Each register is kept in 64 bits."""

    def __init__(self, entry, memory, arguments, first, groups):
        self.entry, self.memory, self.arguments = entry, memory, arguments
        self.group, item = np.divmod(np.arange(groups * entry.threads), entry.threads)
        self.registers = defaultdict(lambda: np.full(item.size, -1).view(np.uint64))
        self.registers |= {"%tid.x": item.view(np.uint64), "%ctaid.x": (first + self.group).view(np.uint64)}
        self.shared = np.full(groups * entry.shared_bytes, UNWRITTEN, np.uint8)

    def run(self):
        end = len(self.entry.code)
        places, waits = np.zeros(self.group.size, int), np.zeros(self.group.size, bool)
        while places.min() < end:
            if (place := np.where(waits, end, places).min()) == end:
                if np.ptp(places.reshape(-1, self.entry.threads), axis=1).any():
                    raise Fault("the threads of a group do not all reach the same barrier")
                waits[:] = False
                continue
            chosen = (places == place) & ~waits
            self.active, self.count = slice(None) if chosen.all() else np.flatnonzero(chosen), chosen.sum()
            places[self.active], waits[self.active] = self._run_block(place)

    def _run_block(self, start):
        """Gives the place at which each active thread goes on, and whether they wait at a barrier."""
        for following, (guard, opcode, operands) in enumerate(self.entry.code[start:], start + 1):
            if opcode in ("bra", "bra.uni"):
                taken = self._read(guard.lstrip("!"), PREDICATE) != guard.startswith("!") if guard else True
                return np.where(taken, self.entry.labels[operands[0]], following), False
            if guard:
                raise NotImplementedError(f"a guard on {opcode}")
            if opcode in ("ret", "bar.sync"):
                return (len(self.entry.code), False) if opcode == "ret" else (following, True)
            self._execute(opcode, *operands)
            if following in self.entry.joins:
                return following, False
        raise Fault("the code ends without a return")

    def _execute(self, opcode, first, *rest):
        name, *_, kind = opcode.split(".")
        if name in ("ld", "st"):
            self._access(opcode, *((rest[0], first) if name == "ld" else (first, rest[0])))
        elif name == "mov" and first.startswith("{"):
            whole, names = self._read(rest[0], TYPES[kind]), _names(first)
            for register, part in zip(names, whole.view(f"u{whole.itemsize // len(names)}").reshape(self.count, -1).T):
                self._write(register, part)
        elif name == "mov" and rest[0].startswith("{"):
            names = _names(rest[0])
            parts = [self._read(part, np.dtype(f"u{TYPES[kind].itemsize // len(names)}")) for part in names]
            self._write(first, np.stack(parts, 1).view(TYPES[kind])[:, 0])
        else:
            function, kinds = meaning(opcode)
            self._write(first, function(*map(self._read, rest, kinds)))

    def _access(self, opcode, address, registers):
        name, space, *_, kind = opcode.split(".")
        (base, _, offset), dtype, names = address.strip("[]").partition("+"), TYPES[kind], _names(registers)
        addresses = self._read(base, TYPES["s64"]) + int(offset or 0)
        if (addresses % (dtype.itemsize * len(names))).any():
            raise Fault(f"{opcode} has a misaligned address")
        for number, register in enumerate(names):
            held = self._read(register, dtype)
            for threads, (values, indices) in self._locate(space, addresses + number * dtype.itemsize, dtype):
                if name == "ld":
                    held[threads] = values[indices]
                else:
                    values[indices] = held[threads]
            if name == "ld":
                self._write(register, held)

    def _locate(self, space, addresses, dtype):
        """For each block that the addresses touch, the threads that do, and their elements."""
        if space == "param":
            return [(..., elements(self.arguments, addresses, dtype))]
        if space == "shared":
            elements(self.shared[: self.entry.shared_bytes], addresses, dtype)
            return [(..., elements(self.shared, addresses + self.group[self.active] * self.entry.shared_bytes, dtype))]
        return [(threads, elements(data, offsets, dtype)) for threads, data, offsets in self.memory.split(addresses)]

    def _read(self, operand, dtype):
        if operand in self.entry.symbols:
            bits = np.full(self.count, self.entry.symbols[operand], np.uint64)
        elif operand.startswith("%") or operand.isidentifier():
            bits = self.registers[operand][self.active]
        else:
            text = re.sub("^0[fd]", "0x", operand).removesuffix("U")
            bits = np.full(self.count, int(text, 0) % 2**64, np.uint64)
        return bits != 0 if dtype == PREDICATE else bits.astype(unsigned(dtype)).view(dtype)

    def _write(self, register, values):
        """A signed value is extended, as a load or a conversion into a wider register does."""
        self.registers[register][self.active] = (
            values if values.dtype.kind in "biu" else values.view(unsigned(values.dtype))
        )


def _names(operand):
    return operand.strip("{}").replace(",", " ").split()
