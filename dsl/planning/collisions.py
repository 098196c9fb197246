"""Whether indices can reach one element twice. Each answer errs on the safe side, and holds for all sizes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lanewise.dsl.graph.variables import AxisVar, axes_in
from lanewise.ir.index import ZERO, Atom, Compound, Index, Var
from lanewise.ir.index.bounds import always, never_zero


def may_meet(first: Sequence[Index], second: Sequence[Index]) -> bool:
    """Whether the two may index the same element, in one iteration or in different ones."""
    if any(not one.terms and not other.terms and one.constant != other.constant for one, other in zip(first, second)):
        return False  # The pieces of a stack, which are compared in pairs.
    elsewhere: dict[Var, Index] = {axis: AxisVar(axis.name, axis.extent).index for axis in axes_in(*second)}
    return not any(never_zero(one - other.substitute(elsewhere)) for one, other in zip(first, second))


def may_repeat(indices: Sequence[Index], axes: Iterable[AxisVar]) -> bool:
    """Whether two points of the axes may give the same indices."""
    unknown: set[Var] = {axis for axis in axes if axis.extent.hi > 1}
    known: set[Atom] = set()
    for _ in range(len(unknown)):
        for index in indices:
            known.update(_digits(index, unknown))
        for atom in known:
            if isinstance(atom, Var):
                unknown.discard(atom)
            elif atom.kind == "%" and Compound("//", atom.left, atom.right, 0, 0) in known:
                unknown.difference_update(_digits(atom.left, unknown))
    return bool(unknown)


def _digits(index: Index, unknown: set[Var]) -> list[Atom]:
    """The unknown terms of an index, if its value decides them as a number decides its digits."""
    digits = [(abs(factor), atom) for atom, factor in index.terms.items() if atom.variables & unknown]
    digits.sort(key=lambda digit: digit[0])
    span = ZERO
    for factor, atom in digits:
        if not always(factor - 1 - span):
            return []
        span += (atom.last if isinstance(atom, Var) else Index.of(atom.hi - atom.lo)) * factor
    return [atom for _, atom in digits]
