"""The packed forms of constants. Kernels that would fill one alike share it, and it goes with the last of them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from lanewise.ir.index import BUILD, Index, Var, combine
from lanewise.ir.signature import Form, Inputs
from lanewise.runtime.arrays.huge_pages import lasting_bytes
from lanewise.runtime.arrays.values import Constant
from lanewise.runtime.dispatch.interface import Binding
from lanewise.runtime.native.cpython_layout import address_of

_shared: weakref.WeakValueDictionary[Hashable, np.ndarray] = weakref.WeakValueDictionary()


class FillFailed(Exception):
    """A check ahead of the `lw.once` failed, or its scratch could not be had. The argument is the status."""


class FormTable:
    """The addresses of one kernel's forms for one set of constants. It keeps those forms alive."""

    def __init__(self, count: int) -> None:
        self.addresses = np.zeros(count, np.int64)
        self.blocks: dict[int, np.ndarray] = {}
        self.watchers: list[weakref.ref[Constant]] = []


def described(forms: tuple[Form, ...], inputs: Inputs, slots: dict[Var, int]) -> dict[str, Any]:
    """As JSON, for the header of an executable."""
    listed = [[form.digest, _encode(form.nbytes, slots), *form.inputs] for form in forms]
    return {"forms": listed, "inputs": inputs}


class KernelForms:
    """Finds or fills the forms of one executable."""

    def __init__(self, description: dict[str, Any]) -> None:
        self._forms: list[Any] = description["forms"]
        self._inputs = Inputs(*description["inputs"])
        self.slots = sorted({slot for _, _, slots, _ in self._forms for slot in slots})
        self._tables: dict[Hashable, FormTable] = {}

    def found(self, binding: Binding, values: list[Any]) -> FormTable | None:
        return self._tables.get(_identities(self.slots, binding, values))

    def filled(self, binding: Binding, values: list[Any], fill: Callable[[FormTable, int], int]) -> FormTable:
        """`fill` runs the `lw.once` of that number, and gives the kernel's status."""
        keys: list[Hashable] = []
        for digest, _, slots, earlier in self._forms:
            keys.append((digest, _identities(slots, binding, values), *(keys[number] for number in earlier)))
        table = FormTable(len(keys))
        needed = set(self._inputs.forms)
        blocks = [_shared.get(key) for key in keys]
        for number in reversed(range(len(keys))):
            if number in needed and blocks[number] is None:
                needed.update(self._forms[number][3])
        for number in sorted(needed):
            _, nbytes, slots, _ = self._forms[number]
            if (block := blocks[number]) is None:
                block = lasting_bytes(_decode(nbytes, values).constant)
                table.addresses[number] = address_of(block)
                if status := fill(table, number):
                    raise FillFailed(status)
                # Until now the block was this thread's own, so no other call has seen it half filled.
                block = _shared.setdefault(keys[number], block)
                for constant in _constants([slot for slot in slots if slot not in self._inputs.slots], binding):
                    constant._page_out()
            table.blocks[number], table.addresses[number] = block, address_of(block)
        table.blocks = {number: table.blocks[number] for number in self._inputs.forms}
        key, tables = _identities(self.slots, binding, values), self._tables
        table.watchers = [
            weakref.ref(each, lambda _: tables.pop(key, None)) for each in _constants(self.slots, binding)
        ]
        return tables.setdefault(key, table)


def _constants(slots: list[int], binding: Binding) -> list[Constant]:
    return [operand.given for operand in map(binding.operands.__getitem__, slots) if operand]


def _identities(slots: list[int], binding: Binding, values: list[Any]) -> tuple[int, ...]:
    """A constant's serial number, or a size's value."""
    return tuple(operand.given._serial if (operand := binding.operands[slot]) else values[slot] for slot in slots)


def _encode(index: Index, slots: dict[Var, int]) -> list[Any]:
    """As JSON: the constant, then each factor with its slot number or its operation."""
    return [index.constant] + [
        [factor, slots[atom]]
        if isinstance(atom, Var)
        else [factor, [atom.kind, _encode(atom.left, slots), _encode(atom.right, slots)]]
        for atom, factor in index.terms.items()
    ]


def _decode(encoded: list[Any], values: list[Any]) -> Index:
    parts = [
        (Index.of(values[atom]), factor)
        if isinstance(atom, int)
        else (BUILD[atom[0]](_decode(atom[1], values), _decode(atom[2], values)), factor)
        for factor, atom in encoded[1:]
    ]
    return combine(parts, encoded[0])
