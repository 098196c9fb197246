"""Run-time extents and strides, and what a trace assumes of them.

Every decision is taken on the sizes of the call at hand, the hints. Two extents that must agree become
one variable, and an extent whose Python value is needed becomes static. Either takes effect in the next
trace of the function; any other assumption becomes a condition that each call must meet.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import LARGEST, Atom, Index, Var
from lanewise.ir.index.bounds import always

# An array's key and one of its dimensions.
Dimension = tuple[Hashable, int]
# What a call that fails a condition is told, and the class of that error.
Refusal = tuple[str, type[Exception]]
# No array that fills memory has a longer dimension, so a program may assume this of an extent that was asked for.
LONGEST = 2**40


class Sizes:
    """`classes` maps each dynamic dimension to one that stands for all that equal it.

    If `strict`, needing the value of one is an error.
    """

    def __init__(self, classes: dict[Dimension, Dimension], strict: bool = False) -> None:
        self.classes, self.strict = classes, strict
        self.hints: dict[Var, int] = {}
        self.origins: dict[Var, tuple[str, Dimension]] = {}  # Where to read each: "extent" or "stride".
        self.named: dict[str, set[Var]] = {}
        self.labelled: dict[str, set[Var]] = {}
        self.needed: set[Var] = set()
        self.automatic: set[Var] = set()  # The extents that turned dynamic by themselves.
        self.undecided: list[Any] = []  # The `Storage.undecided` that all arguments share.
        self.conditions: dict[Index, Refusal] = {}
        self._variables: dict[Dimension, Var] = {}
        self._parents: dict[Var, Var] = {}
        self._fixed: set[Var] = set()

    def extent(self, dimension: Dimension, name: str, hint: int, automatic: bool = False) -> Index:
        if dimension not in self.classes:
            return Index.of(hint)
        leader = self.classes[dimension]
        if leader not in self._variables:
            self._variables[leader] = self._declare(Var(name), "extent", dimension, hint)
        if automatic:
            self.automatic.add(self._variables[leader])
        return self._variables[leader].index

    def stride(self, dimension: Dimension, name: str, hint: int) -> Index:
        return self._declare(Var(name, -LARGEST), "stride", dimension, hint).index

    def _declare(self, variable: Var, kind: str, dimension: Dimension, hint: int) -> Var:
        self.hints[variable] = hint
        self.origins[variable] = (kind, dimension)
        return variable

    def hint(self, index: Index) -> int:
        return index.evaluate(self.hints) if index.terms else index.constant

    def hinted(self, shape: Iterable[Index]) -> tuple[int, ...]:
        return tuple(map(self.hint, shape))

    def label(self, names: Sequence[str], extents: Sequence[Index]) -> None:
        """Notes the default names of whole-array axes, which `dynamic=` accepts too."""
        for name, extent in zip(names, extents):
            self.labelled.setdefault(name, set()).update(extent.variables)

    def assume(self, guard: Index, refusal: Refusal | None = None) -> None:
        """Limits the program to sizes for which `guard >= 0`, as it is now."""
        if always(guard) or any((guard - known).lo >= 0 for known in self.conditions):
            return
        message = f"this kernel was compiled for sizes with {guard - guard.constant} >= {-guard.constant}"
        self.conditions[guard] = refusal or (message, InvalidValue)

    def holds(self, guard: Index, refusal: Refusal | None = None) -> bool:
        """Whether `guard >= 0` now. The program is limited to sizes that give the same answer."""
        answer = self.hint(guard) >= 0
        self.assume(guard if answer else -1 - guard, refusal)
        return answer

    def agree(self, first: Index, second: Index, refusal: Refusal | None = None) -> bool:
        """Whether two extents are equal now. If so, the program is limited to sizes for which they are."""
        if first == second:
            return True
        if self.hint(first) != self.hint(second):
            return False
        difference = first - second
        if len(difference.variables) == 1 and all(isinstance(atom, Var) for atom in difference.terms):
            self._fixed |= difference.variables
        elif not difference.constant and (pair := _equated(difference)):
            self._parents[self._root(pair[0])] = self._root(pair[1])
        else:
            refusal = refusal or (f"this kernel was compiled for sizes with {first} == {second}", InvalidValue)
            self.assume(difference, refusal)
            self.assume(-difference, refusal)
        return True

    def fix(self, index: Index) -> int:
        """Makes an expression static, because the compiler wants it so."""
        self._fixed |= index.variables & self.hints.keys()
        return self.hint(index)

    def value(self, index: Index) -> int:
        """Makes an expression static, because the kernel's Python code needs its value."""
        self.need(index.variables)
        return self.hint(index)

    def need(self, variables: frozenset[Var]) -> None:
        if self.strict and variables:
            raise InvalidValue(
                f"this needs the Python value of {', '.join(sorted(size.name for size in variables))}, which "
                "`dynamic=` makes a run-time value; use lw.require or np.where on it, or leave it out of `dynamic=`"
            )
        self.needed |= variables

    def is_automatic(self, index: Index) -> bool:
        return index.variables <= self.automatic

    def confine(self, index: Index, limit: int) -> bool:
        """Limits the program to extents small enough that `abs(index) <= limit`, if it can.

        The conditions bound each extent alone, since one on the expression itself would overflow with it.
        """
        if -limit <= index.lo and index.hi <= limit:
            return True
        extents = sorted(index.variables, key=lambda size: size.serial)
        choices = [dict.fromkeys(extents, LONGEST)]
        if self.is_automatic(index):  # A call outside these bounds traces again.
            bits = {size: self.hints[size].bit_length() for size in extents}
            choices += [{size: 2 ** (bits[size] + room) for size in extents} for room in reversed(range(32))]
        for bounds in choices:
            if all(self.hints[size] <= bounds[size] for size in extents) and _magnitude(index, bounds) <= limit:
                for size in extents:
                    self.assume(bounds[size] - size.index)
                return True
        return False

    def learned(self, also_fixed: Iterable[Var] = ()) -> dict[Dimension, Dimension]:
        """The classes for the next trace."""
        fixed = {self._root(variable) for variable in (*self._fixed, *also_fixed)}
        roots = {dimension: self._root(self._variables[leader]) for dimension, leader in self.classes.items()}
        leaders: dict[Var, Dimension] = {}
        return {
            dimension: leaders.setdefault(root, dimension) for dimension, root in roots.items() if root not in fixed
        }

    def dimensions_of(self, variables: Iterable[Var]) -> set[Dimension]:
        """Every dimension that equals one of the variables."""
        roots = set(map(self._root, variables))
        return {dimension for dimension, leader in self.classes.items() if self._root(self._variables[leader]) in roots}

    def _root(self, variable: Var) -> Var:
        while self._parents.get(variable, variable) is not variable:
            variable = self._parents[variable]
        return variable


def _magnitude(index: Index, bounds: dict[Var, int]) -> int:
    """A bound on the absolute value of an expression of extents."""

    def of(atom: Atom) -> int:
        if isinstance(atom, Var):
            return bounds[atom]
        left, right = _magnitude(atom.left, bounds), _magnitude(atom.right, bounds)
        return {"*": left * right, "//": left, "%": right}.get(atom.kind, max(left, right))

    return abs(index.constant) + sum(abs(factor) * of(atom) for atom, factor in index.terms.items())


def _equated(difference: Index) -> list[Var]:
    """The two variables of `k * a - k * b`, and otherwise nothing."""
    variables = [atom for atom in difference.terms if isinstance(atom, Var)]
    return variables if len(variables) == len(difference.terms) == 2 and not sum(difference.terms.values()) else []
