"""Indices from data that differ from lane to lane, and the vectors of offsets that follow from them."""

from __future__ import annotations

from xdsl.ir import Attribute, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.index import Atom, Compound, Index, Lane, Var
from lanewise.ir.index.bounds import fits
from lanewise.passes.memory.lookups.clamps import Unwidened

_FUNCTIONS = {"*": "muli", "min": "minsi", "max": "maxsi", "//": "floordiv.s", "%": "mod.s"}


class Positions:
    """Each variable in `vectors` stands for a vector of integers. It must not stay in any op's indices."""

    def __init__(self, b: Builder) -> None:
        self.b = b
        self.vectors: dict[Var, Unwidened] = {}

    def occur_in(self, index: Index | Atom) -> bool:
        return not self.vectors.keys().isdisjoint(index.variables)

    def split(self, index: Index) -> tuple[Index, Index]:
        """The part that all lanes share, and the rest."""
        own = {
            atom: factor
            for atom, factor in index.terms.items()
            if any(isinstance(variable, Lane) or variable in self.vectors for variable in atom.variables)
        }
        return index - Index(own, 0), Index(own, 0)

    def offsets(self, index: Index, lanes: int) -> SSAValue:
        """In 32 bits where they fit."""
        return self.vector(index, types.vector(types.INTEGER[32 if _fits_throughout(index, 32) else 64], lanes))

    def vector(self, index: Index, value_type: Attribute) -> SSAValue:
        """Sums and products wrap to the type, which must hold the operands of any other operation."""
        b, from_data = self.b, {atom: factor for atom, factor in index.terms.items() if self.occur_in(atom)}
        total = b.index(index - Index(from_data, 0), value_type)
        for atom, factor in from_data.items():
            total = b.apply("addi", total, b.apply("muli", self._atom(atom, value_type), factor))
        return total

    def _atom(self, atom: Atom, value_type: Attribute) -> SSAValue:
        if isinstance(atom, Compound):
            sides = (self.vector(side, value_type) for side in (atom.left, atom.right))
            return self.b.apply(_FUNCTIONS[atom.kind], *sides)
        value, signed = self.vectors[atom]
        growth = types.bits(value_type) - types.bits(value.type)
        cast = "trunci" if growth < 0 else "extsi" if signed and atom.lo < 0 else "extui"
        return self.b.apply(cast, value, to=types.element(value_type)) if growth else value


def _fits_throughout(index: Index, bits: int) -> bool:
    sides = (side for atom in index.terms if isinstance(atom, Compound) for side in (atom.left, atom.right))
    return fits(index, bits) and all(_fits_throughout(side, bits) for side in sides)
