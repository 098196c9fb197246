"""Reasoning about `Index` ranges when loop bounds are themselves expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from lanewise.ir.index import BUILD, Atom, Compound, Index, Lane, Var, ceil_divide, combine, maximum, minimum

NEVER = Index.of(-1)


def least(value: Index, varies: Callable[[Var], bool]) -> Index:
    """A lower bound of `value` that mentions no variable for which `varies` holds."""
    while candidates := [variable for variable in value.variables if varies(variable)]:
        value = _bound(value, max(candidates, key=lambda variable: variable.serial), upper=False)
    return value


def greatest(value: Index, varies: Callable[[Var], bool]) -> Index:
    return -least(-value, varies)


def always(guard: Index, effort: int = 12) -> bool:
    """Whether `guard >= 0` is proved for every value of its variables."""
    if guard.lo >= 0 or guard.hi < 0 or effort <= 0:
        return guard.lo >= 0
    innermost = max(guard.variables, key=lambda variable: variable.serial)
    # The cases of nested `min`s and `max`s lead to the same questions again. A lane lives for ever, so it keeps none.
    proofs = {} if isinstance(innermost, Lane) else innermost.proofs
    if (proved := proofs.get((guard, effort))) is None:
        proved = proofs[guard, effort] = _prove(guard, innermost, effort)
    return proved


def _prove(guard: Index, innermost: Var, effort: int) -> bool:
    for atom, factor in guard.terms.items():
        if not isinstance(atom, Compound) or innermost not in atom.variables:
            continue
        rest = guard - atom.index * factor
        if atom.kind in ("min", "max"):
            either = (atom.kind == "max") == (factor > 0)
            sides = (always(rest + side * factor, effort - 2) for side in (atom.left, atom.right))
            return any(sides) if either else all(sides)
        if atom.kind == "//" and (by := atom.right.static) and rest.variables & atom.variables:
            # by * (x // by) lies between x - by + 1 and x.
            scaled = rest * by + (atom.left - (by - 1) * (factor > 0)) * factor
            if always(scaled + (by - 1), effort - 2):
                return True
    return always(_bound(guard, innermost, upper=False), effort - 1)


def fits(index: Index, bits: int) -> bool:
    """Whether a signed integer of `bits` holds its every value."""
    return -(1 << bits - 1) <= index.lo and index.hi < 1 << bits - 1


def larger(a: Index, b: Index) -> Index:
    """As `maximum`, but without one where the variables' bounds decide it."""
    return a if always(a - b) else b if always(b - a) else maximum(a, b)


def smaller(a: Index, b: Index) -> Index:
    return a if always(b - a) else b if always(a - b) else minimum(a, b)


def solve(slope: int, rest: Index) -> tuple[Index | None, Index | None]:
    """The first x with `slope * x + rest >= 0`, or the one after the last, whichever exists."""
    return (ceil_divide(-rest, slope), None) if slope > 0 else (None, rest // -slope + 1)


def simplified(guards: Iterable[Index]) -> tuple[Index, ...]:
    """The guards that can fail, less those that another implies; `(NEVER,)` if one must fail."""
    tightest: dict[Index, Index] = {}
    for guard in guards:
        if guard.hi < 0:
            return (NEVER,)
        if guard.lo < 0:
            slope = guard - guard.constant
            if slope not in tightest or guard.constant < tightest[slope].constant:
                tightest[slope] = guard
    return tuple(tightest.values())


def decided(index: Index, wins: Callable[[Index, Index, Index], bool]) -> Index:
    """`index` with one side in place of each minimum and maximum, inner ones first, for which a side `wins`.

    That takes the side, the other side, and the guard under which the first is the result.
    """
    if not any(type(atom) is Compound for atom in index.terms):
        return index
    parts = []
    for atom, factor in index.terms.items():
        part = atom.index
        if isinstance(atom, Compound):
            left, right = decided(atom.left, wins), decided(atom.right, wins)
            sign = {"max": 1, "min": -1}.get(atom.kind)
            pairs = ((left, right), (right, left)) if sign else ()
            winner = next((side for side, other in pairs if wins(side, other, (side - other) * (sign or 0))), None)
            if winner is not None:
                part = winner
            elif left is not atom.left or right is not atom.right:
                part = BUILD[atom.kind](left, right)
        parts.append((part, factor))
    return combine(parts, index.constant)


def unclamped(index: Index, variable: Var) -> tuple[Index, list[Index]]:
    """`index` away from the borders at which a minimum or a maximum holds `variable` back, and the guards of that."""
    guards = []

    def moves(side: Index, other: Index, guard: Index) -> bool:
        if wins := variable in side.variables and variable not in other.variables:
            guards.append(guard)
        return wins

    return decided(index, moves), guards


def _bound(value: Index, variable: Var, upper: bool) -> Index:
    if variable not in value.variables:
        return value
    parts = [(_atom_bound(atom, variable, upper == (factor > 0)), factor) for atom, factor in value.terms.items()]
    return combine(parts, value.constant)


def _atom_bound(atom: Atom, variable: Var, upper: bool) -> Index:
    if variable not in atom.variables:
        return atom.index
    if isinstance(atom, Var):
        return atom.last if upper else atom.first
    if (variable, upper) not in atom.bounds:
        atom.bounds[variable, upper] = _compound_bound(atom, variable, upper)
    return atom.bounds[variable, upper]


def _compound_bound(atom: Compound, variable: Var, upper: bool) -> Index:
    left, right = atom.left, atom.right
    rising = (
        atom.kind in ("min", "max")
        or (atom.kind == "//" and variable not in right.variables)
        or (atom.kind == "*" and left.lo >= 0 and right.lo >= 0)
    )
    if rising:
        return BUILD[atom.kind](_bound(left, variable, upper), _bound(right, variable, upper))
    if atom.kind == "%" and upper and variable not in right.variables:
        return right - 1
    return Index.of(atom.hi if upper else atom.lo)


def never_zero(index: Index) -> bool:
    """Whether its sign is known, or its terms all step over zero as those of `2 * i + 1` do."""
    step = math.gcd(*index.terms.values())
    return bool(step and index.constant % step) or always(index - 1) or always(-index - 1)
