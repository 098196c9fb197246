"""Inverts an index map: which points of its axes reach a given element."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.dsl.graph.recording import range_guards
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.planning.costs import points
from lanewise.ir.index import ZERO, Compound, Index, Var
from lanewise.ir.index.bounds import NEVER, always, greatest, least, simplified

# An unknown and its coefficient in an equation.
_Unknowns = list[tuple[AxisVar, int]]


class Inverse(NamedTuple):
    """For each point of `remaining` at which the guards hold, the axes reach the element from these `places`."""

    places: dict[Var, Index]
    remaining: tuple[AxisVar, ...]
    guards: tuple[Index, ...]
    equations: tuple[tuple[Index, Index], ...]

    def guard(self, guard: Index) -> Index:
        """A guard on the axes. One that only bounds an index becomes a bound on the element."""
        for index, target in self.equations:
            for sign in (1, -1):
                rest = guard - index * sign
                if rest.variables.isdisjoint(self.places):
                    return rest + target * sign
        return guard.substitute(self.places)


def invert(
    indices: Sequence[Index], targets: Sequence[Index], axes: Sequence[AxisVar], keeps_taps: bool
) -> Inverse | None:
    """Solves `indices == targets` for the axes, or gives None if the map is not affine with `//` and `%`.

    With `keeps_taps`, a strided window still runs over all of its taps, under a guard on their parity. Its weights
    then do not depend on the element.
    """
    solver = _Solver(axes, keeps_taps)
    try:
        for index, target in zip(indices, targets):
            solver.equations.append(solver.linear(index.substitute(solver.places)) - target)
    except _NotAffine:
        return None
    solver.solve()
    guards = simplified(guard for guard in solver.guards if not always(guard))
    if any(axis.extent == 0 for axis in axes):
        guards = (NEVER,)
    return Inverse(solver.places, tuple(solver.unknowns), guards, tuple(zip(indices, targets)))


class _NotAffine(Exception):
    pass


class _Solver:
    """Eliminates one unknown at a time from equations that say that an index is zero."""

    def __init__(self, axes: Sequence[AxisVar], keeps_taps: bool) -> None:
        self.keeps_taps = keeps_taps
        self.unknowns: list[AxisVar] = []
        self.equations: list[Index] = []
        self.guards: list[Index] = []
        self.divisions: dict[tuple[Index, int], tuple[Index, Index]] = {}
        self.remainders: set[Var] = set()
        # The targets may hold the very same axes.
        self.places: dict[Var, Index] = {axis: self._unknown(loop_name(axis), axis.extent) for axis in axes}

    def _unknown(self, name: str, extent: Index) -> Index:
        if extent == 1:
            return ZERO
        self.unknowns.append(AxisVar(name, extent))
        return self.unknowns[-1].index

    def linear(self, index: Index) -> Index:
        """The index with a new unknown for each quotient and remainder."""
        total = Index.of(index.constant)
        for atom, factor in index.terms.items():
            part = atom.index
            if isinstance(atom, Compound) and not atom.variables.isdisjoint(self.unknowns):
                if atom.kind not in ("//", "%") or atom.right.static is None:
                    raise _NotAffine
                part = self._divided(atom.left, atom.right.static)[atom.kind == "%"]
            total += part * factor
        return total

    def _divided(self, dividend: Index, by: int) -> tuple[Index, Index]:
        if (dividend, by) not in self.divisions:
            low, high = (end(dividend, self.unknowns.__contains__) // by for end in (least, greatest))
            linear = self.linear(dividend)
            quotient, remainder = low + self._unknown("q", high - low + 1), self._unknown("m", Index.of(by))
            self.remainders |= remainder.variables
            self.equations.append(linear - quotient * by - remainder)
            self.divisions[dividend, by] = quotient, remainder
        return self.divisions[dividend, by]

    def solve(self) -> None:
        while self.equations:
            equation = min(self.equations, key=self._difficulty)
            self.equations.remove(equation)
            terms = self._terms(equation)
            if not terms:
                self.guards += (equation, -equation)
            elif _are_digits(terms):
                self._solve_digits(equation, terms)
            else:
                self._solve_window(equation, terms)

    def _terms(self, equation: Index) -> _Unknowns:
        """The unknowns that can be solved for, from the smallest coefficient up."""
        nested = {each for atom in equation.terms if isinstance(atom, Compound) for each in atom.variables}
        terms = [(each, equation.terms[each]) for each in self.unknowns if each in equation.terms]
        return sorted((term for term in terms if term[0] not in nested), key=lambda term: abs(term[1]))

    def _difficulty(self, equation: Index) -> tuple[bool, bool, int]:
        terms = self._terms(equation)
        return len(terms) < len(equation.variables.intersection(self.unknowns)), not _are_digits(terms), len(terms)

    def _solve_digits(self, equation: Index, terms: _Unknowns) -> None:
        value = _value(equation, terms)
        for unknown, factor in reversed(terms):
            self._assign(unknown, _oriented(unknown, factor, value // abs(factor)))
            value %= abs(factor)
        self.guards.append(-value)

    def _solve_window(self, equation: Index, terms: _Unknowns) -> None:
        """Solves for the longest unknown. First, the one with the largest step may be cut to the values in reach."""
        *others, (coarse, factor) = terms
        longest = max(terms, key=lambda term: points([term[0]]))
        finest = max(others, key=lambda term: points([term[0]]))
        span = sum(((unknown.extent - 1) * abs(step) for unknown, step in others), ZERO).static
        is_tap = self.keeps_taps and finest[0] not in self.remainders
        if span is not None and not is_tap:
            reach = span // abs(factor) + 1
            if reach * points([longest[0]]) < points([coarse, finest[0]]):
                place = _value(equation, terms) // abs(factor) - self._unknown(finest[0].name, Index.of(reach))
                place = _oriented(coarse, factor, place)
                self._assign(coarse, place)
                equation, longest = equation.substitute({coarse: place}), finest
        self._solve_digits(equation, [longest])

    def _assign(self, unknown: AxisVar, place: Index) -> None:
        known: dict[Var, Index] = {unknown: place}
        self.unknowns.remove(unknown)
        self.places = {axis: index.substitute(known) for axis, index in self.places.items()}
        self.equations = [equation.substitute(known) for equation in self.equations]
        self.guards = [*(guard.substitute(known) for guard in self.guards), *range_guards([place], [unknown.extent])]


def _oriented(unknown: AxisVar, factor: int, place: Index) -> Index:
    """An unknown with a negative coefficient is counted from its end."""
    return place if factor > 0 else unknown.extent - 1 - place


def _value(equation: Index, terms: _Unknowns) -> Index:
    """What the oriented unknowns, each times the size of its coefficient, add up to."""
    return sum((_oriented(unknown, factor, unknown.index) * abs(factor) for unknown, factor in terms), -equation)


def _are_digits(terms: _Unknowns) -> bool:
    span = ZERO
    for unknown, factor in terms:
        if not always(abs(factor) - 1 - span):
            return False
        span += (unknown.extent - 1) * abs(factor)
    return True


def loop_name(axis: AxisVar) -> str:
    return axis.name if axis.position is None else "k"
