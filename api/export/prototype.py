"""The exported function's parameters, which the header and the entry point both follow."""

from __future__ import annotations

from dataclasses import dataclass, replace

from lanewise.build import Build
from lanewise.export.constants import Known
from lanewise.export.names import identifiers
from lanewise.ir.index import Index, Var
from lanewise.ir.signature import Array, Size, Slot
from lanewise.runtime.dispatch.interface import Interface


@dataclass(frozen=True)
class Parameter:
    """`number` is its slot, and `label` what Python calls it. Types mention sizes by their names in C."""

    name: str
    label: str
    number: int
    slot: Slot


@dataclass(frozen=True)
class Prototype:
    """`sizes` has each size's slot: a parameter's variable, or the number that a constant's shape fixes."""

    name: str
    interface: Interface
    parameters: tuple[Parameter, ...]
    sizes: dict[int, Index]

    @staticmethod
    def of(name: str, build: Build, known: Known) -> Prototype:
        interface = build.variant.interface
        slots = interface.signature.slots
        labels = {number: slot.name for number, slot in enumerate(slots)}
        for number, label in zip(interface.results, interface.returns.names("out")):
            if interface.sources[number].kind != "argument" and build.function:
                labels[number] = label
        passed = [number for number in labels if number not in known.arrays and number not in known.sizes]
        passed.sort(key=lambda number: _place(interface, number))
        names = dict(zip(passed, identifiers(labels[number] for number in passed)))
        sizes = {number: Index.of(value) for number, value in known.sizes.items()}
        variables = {number: slot.variable for number, slot in enumerate(slots) if isinstance(slot, Size)}
        for number in variables.keys() - sizes.keys():
            sizes[number] = Var(names[number], variables[number].lo, variables[number].hi, value=names[number]).index
        renaming = {variable: sizes[number] for number, variable in variables.items()}

        def renamed(slot: Slot) -> Slot:
            return replace(slot, type=slot.type.substitute(renaming)) if isinstance(slot, Array) else slot

        parameters = tuple(Parameter(names[n], labels[n], n, renamed(slots[n])) for n in passed)
        return Prototype(name, interface, parameters, sizes)

    def arrays(self) -> list[tuple[Parameter, Array]]:
        return [(each, each.slot) for each in self.parameters if isinstance(each.slot, Array)]

    def in_place(self) -> list[tuple[Parameter, Parameter]]:
        """The (written, read) pairs that may be the very same elements."""
        arrays = {each.number: (each, slot.type.blocks) for each, slot in self.arrays()}
        pairs = ((arrays[written], arrays[read]) for written, read in sorted(self.interface.in_place))
        return [(written, read) for (written, blocks), (read, other_blocks) in pairs if blocks == other_blocks]


def _place(interface: Interface, number: int) -> tuple[int, ...]:
    """Arguments come first, then results, then extents, then strides. Those two go by their arrays and axes."""
    kind, array, dimension = interface.sources[number]
    if dimension is None:
        return int(kind in ("out", "result")), number
    return 2 if kind == "extent" else 3, array, dimension
