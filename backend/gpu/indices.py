"""Indices on a GPU, where each 64-bit operation takes several instructions, and a division dozens."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.backend.llvm.indices import Indices
from lanewise.backend.llvm.writer import LlvmValue, constant
from lanewise.ir.index import Atom, Compound, Index
from lanewise.ir.index.bounds import fits


class GpuIndices(Indices):
    """Divides and compares in 32 bits wherever the bounds allow."""

    def _tests(self, guard: Index) -> list[LlvmValue]:
        return [self._holds(part) for part in _conjuncts(guard)]

    def _holds(self, guard: Index) -> LlvmValue:
        if guard.terms and all(factor < 0 for factor in guard.terms.values()):
            predicate, varying, limit = "sle", -Index(guard.terms, 0), guard.constant
        else:
            predicate, varying, limit = "sge", Index(guard.terms, 0), -guard.constant
        is_small = fits(varying, 32) and fits(Index.of(limit), 32)
        return self.compare(predicate, self._operand(varying, 0, 32 if is_small else 64), limit)

    def _compound(self, atom: Atom, lanes: int) -> LlvmValue:
        value = super()._compound(atom, lanes)
        return value if value.element == "i64" else self.cast("sext" if atom.lo < 0 else "zext", value, "i64", 0)

    def _operand(self, index: Index, lanes: int, bits: int) -> LlvmValue:
        if bits == 64:
            return self.scalar(index)
        if not index.terms:
            return constant("i32", index.constant)
        total = self._sum([(self._low_half(atom), factor) for atom, factor in index.terms.items()])
        return self.binary("add", total, index.constant) if index.constant else total

    def _low_half(self, atom: Atom) -> LlvmValue:
        value = super()._compound(atom, 0) if isinstance(atom, Compound) else self.values[atom.value]
        return self.resized(value, 32)


def _conjuncts(guard: Index) -> Iterator[Index]:
    """`min(a, b) >= 0` is two plain tests, one of which the bounds often settle."""
    if guard.lo >= 0:
        return
    for atom, factor in guard.terms.items():
        if len(guard.terms) == 1 and isinstance(atom, Compound) and atom.kind == ("min" if factor > 0 else "max"):
            for side in (atom.left, atom.right):
                yield from _conjuncts(side * factor + guard.constant)
            return
    yield guard
