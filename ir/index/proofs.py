"""Proves inequalities between indices, by Fourier-Motzkin elimination with integer rounding.

A fact is an `Index` that is at least zero. A failed proof means only that none was found.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from lanewise.ir.index import Atom, Compound, Index, Var
from lanewise.ir.index.bounds import always

MAX_FACTS = 400
MAX_CHOICES = 8


def follows(goal: Index, facts: Sequence[Index]) -> bool:
    return always(goal) or contradictory([-goal - 1, *facts])


def contradictory(facts: Sequence[Index]) -> bool:
    """Whether no integers satisfy all the facts. Only those linked to the first one are used."""
    linked, reached, rest = [facts[0]], set(facts[0].variables), [*facts[1:], *_ranges(facts)]
    while near := [fact for fact in rest if not fact.variables or fact.variables & reached]:
        linked += near
        reached.update(*(fact.variables for fact in near))
        rest = [fact for fact in rest if fact not in near]
    atoms: dict[Atom, None] = {}
    _collect(linked, atoms)
    choices: list[tuple[Index, Index]] = []
    for atom in atoms:
        linked += [atom.index - atom.lo, atom.hi - atom.index]
        if isinstance(atom, Compound) and atom.kind == "%" and atom.left.lo >= 0:
            linked.append(_difference(atom.left, atom.index))
        if isinstance(atom, Compound) and atom.kind in ("min", "max"):
            gaps = [(atom.index - side) * (1 if atom.kind == "max" else -1) for side in (atom.left, atom.right)]
            linked += gaps
            choices.append((-gaps[0], -gaps[1]))
        elif isinstance(atom, Compound) and atom.kind in ("//", "%") and (divisor := atom.right.static):
            rest_of_division = atom.left - _quotient(atom).index * divisor
            linked += [rest_of_division, divisor - 1 - rest_of_division]
            if atom.kind == "%":
                linked += [_difference(atom.index, rest_of_division), _difference(rest_of_division, atom.index)]
        elif isinstance(atom, Compound) and atom.kind == "%":  # It is zero if its run-time divisor is.
            choices.append((atom.right - 1 - atom.index, -atom.index))
    return _refuted(linked, choices[:MAX_CHOICES])


def _ranges(facts: Sequence[Index]) -> list[Index]:
    """The bounds that are more than numbers, of the variables in the facts and in those bounds."""
    found: dict[Var, list[Index]] = {}
    pending = [variable for fact in facts for variable in sorted(fact.variables, key=lambda each: each.serial)]
    while pending:
        if (variable := pending.pop()) not in found:
            ends = (variable.first, 1), (variable.last, -1)
            found[variable] = [(variable.index - end) * sign for end, sign in ends if end.terms]
            pending += sorted(variable.first.variables | variable.last.variables, key=lambda each: each.serial)
    return [bound for bounds in found.values() for bound in bounds]


def _quotient(atom: Compound) -> Compound:
    return Compound("//", atom.left, atom.right, atom.left.lo // atom.right.lo, atom.left.hi // atom.right.lo)


def _difference(first: Index, second: Index, first_scale: int = 1, second_scale: int = 1) -> Index:
    """Term by term: `combine` would use, and so erase, the identity that links `//` and `%`."""
    terms = {
        atom: factor
        for atom in {**first.terms, **second.terms}
        if (factor := first.terms.get(atom, 0) * first_scale - second.terms.get(atom, 0) * second_scale)
    }
    return Index(terms, first.constant * first_scale - second.constant * second_scale)


def _collect(indices: Iterable[Index], atoms: dict[Atom, None]) -> None:
    for index in indices:
        for atom in index.terms:
            if atom not in atoms and isinstance(atom, Compound):
                _collect((atom.left, atom.right), atoms)
            atoms[atom] = None


def _refuted(facts: list[Index], choices: list[tuple[Index, Index]]) -> bool:
    """One fact of each pair in `choices` holds too."""
    if _eliminates(facts):
        return True
    return bool(choices) and all(_refuted([*facts, side], choices[1:]) for side in choices[0])


def _eliminates(facts: list[Index]) -> bool:
    while len(facts) <= MAX_FACTS:
        tightest: dict[Index, int] = {}
        for fact in facts:
            if not fact.terms and fact.constant < 0:
                return True
            if common := math.gcd(*fact.terms.values()):
                slope = Index({atom: factor // common for atom, factor in fact.terms.items()}, 0)
                tightest[slope] = min(fact.constant // common, tightest.get(slope, fact.constant // common))
        facts = [slope + constant for slope, constant in tightest.items()]
        sides: dict[Atom, tuple[list[Index], list[Index]]] = {}
        for fact in facts:
            for atom, factor in fact.terms.items():
                sides.setdefault(atom, ([], []))[factor < 0].append(fact)
        if not sides:
            return False
        # Removing an atom whose factors are all one loses nothing over the integers.
        atom = min(sides, key=lambda a: (_coarseness(a, *sides[a]), len(sides[a][0]) * len(sides[a][1])))
        facts = [fact for fact in facts if atom not in fact.terms] + [
            _difference(lower, upper, -upper.terms[atom], -lower.terms[atom])
            for lower in sides[atom][0]
            for upper in sides[atom][1]
        ]
    return False


def _coarseness(atom: Atom, lower: list[Index], upper: list[Index]) -> int:
    return min(max((abs(fact.terms[atom]) for fact in side), default=0) for side in (lower, upper))
