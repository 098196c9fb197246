"""Run-time extents and strides, and what a trace assumes of them.

Every decision is taken on the sizes of the call at hand, the hints. Two extents that must agree become
one variable, and an extent whose Python value is needed becomes static. Either takes effect in the next
trace of the function; any other assumption becomes a condition that each call must meet. What holds the
variable of a step is proved for all steps, or else checked in each.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from lanewise.dsl.graph.variables import DataVar, StepVar, is_stepped, longest, stepped_in
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import LARGEST, Atom, Index, Var
from lanewise.ir.index.bounds import always, greatest, least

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
        self.assert_when_met: Callable[[Index, Refusal], None]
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
        return index.evaluate(self._hint) if index.terms else index.constant

    def _hint(self, variable: Var) -> int:
        if isinstance(variable, StepVar):
            return (self.hint(variable.first) + self.hint(variable.last) + 1) // 2
        return self.hints[variable]

    def hinted(self, shape: Iterable[Index]) -> tuple[Any, ...]:
        """An extent that changes from step to step stays an expression."""

        def shown(extent: Index) -> Any:
            if any(isinstance(variable, DataVar) for variable in extent.variables):
                return Var(f"at most {self.hint(longest(extent))}", 0, 1)
            return extent if stepped_in([extent]) else self.hint(extent)

        return tuple(map(shown, shape))

    def label(self, names: Sequence[str], extents: Sequence[Index]) -> None:
        """Notes the default names of whole-array axes, which `dynamic=` accepts too."""
        for name, extent in zip(names, extents):
            self.labelled.setdefault(name, set()).update(extent.variables)

    def assume(self, guard: Index, refusal: Refusal | None = None) -> None:
        """Limits the program to sizes for which `guard >= 0`, as it is now."""
        if always(guard) or any((guard - known).lo >= 0 for known in self.conditions):
            return
        if stepped_in([guard]):
            if not self.proves(guard):
                self.assert_when_met(guard, refusal or (f"this step of the kernel needs {guard} >= 0", InvalidValue))
            return
        message = f"this kernel was compiled for sizes with {guard - guard.constant} >= {-guard.constant}"
        self.conditions[guard] = refusal or (message, InvalidValue)

    def proves(self, guard: Index) -> bool:
        """Whether `guard >= 0` in every step. If so, the program is limited to sizes for which it is."""
        if always(guard):
            return True
        worst = least(guard, is_stepped)
        if self.hint(worst) < 0:
            return False
        self.assume(worst)
        return True

    def holds(self, guard: Index, refusal: Refusal | None = None) -> bool:
        """Whether `guard >= 0` now. The program is limited to sizes that give the same answer.

        If the answer may differ from step to step, it is yes, and a step for which it is not raises the `refusal`.
        """
        if stepped_in([guard]):
            return self._holds_in_steps(guard, refusal)
        answer = self.hint(guard) >= 0
        self.assume(guard if answer else -1 - guard, refusal)
        return answer

    def _holds_in_steps(self, guard: Index, refusal: Refusal | None) -> bool:
        if self.proves(guard):
            return True
        if not self.holds(greatest(guard, is_stepped)):
            return False
        if not refusal:
            raise _varies(guard)
        self.assert_when_met(guard, refusal)
        return True

    def agree(self, first: Index, second: Index, refusal: Refusal | None = None) -> bool:
        """Whether two extents are equal now. If so, the program is limited to sizes for which they are."""
        if first == second:
            return True
        difference = first - second
        if stepped_in([difference]):
            if always(difference - 1) or always(-difference - 1):
                return False
            refusal = refusal or ("a slice has a different length from the array that it meets", InvalidValue)
            return self.holds(difference, refusal) and self.holds(-difference, refusal)
        if self.hint(difference):
            return False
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
        if stepped_in([index]):
            raise _varies(index)
        self._fixed |= index.variables & self.hints.keys()
        return self.hint(index)

    def value(self, index: Index) -> int:
        """Makes an expression static, because the kernel's Python code needs its value."""
        if stepped_in([index]):
            raise _varies(index)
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
        if stepped_in([index]):
            return all(self.confine(extreme(index, is_stepped), limit) for extreme in (least, greatest))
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


def _varies(index: Index) -> InvalidValue:
    names = ", ".join(sorted({"data" if each.name == "p" else f"`{each.name}`" for each in stepped_in([index])}))
    return InvalidValue(
        f"this needs a length or a position that is known when the kernel is traced, but it depends on {names}; "
        "use lw.range in place of range, and slices, indices and np.where in place of other shapes"
    )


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
