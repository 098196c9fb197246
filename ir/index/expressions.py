"""Integer expressions for extents, indices, offsets and guards.

An `Index` is a sum of atoms with integer coefficients. Each atom knows its range, so `//` and `%`
simplify as they are built: with `lane` in 0..15, `(16 * block + lane) // 16` is `block`.
A guard is an `Index` that holds where it is at least zero.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

LARGEST = 2**62
_serials = itertools.count()
_SERIAL = operator.attrgetter("serial")
_NO_VARIABLES: frozenset[Var] = frozenset()


class Var:
    """A loop variable, a run-time size or a lane number. Two are equal only if they are one object."""

    __slots__ = ("first", "hi", "index", "last", "lo", "name", "proofs", "serial", "value", "variables")

    def __init__(
        self,
        name: str,
        lo: int = 0,
        hi: int = LARGEST,
        first: Index | None = None,
        last: Index | None = None,
        value: Any = None,
    ) -> None:
        self.name = name
        self.lo, self.hi = lo, hi
        self.first = Index.of(lo) if first is None else first
        self.last = Index.of(hi) if last is None else last
        self.value = value  # The SSA value, for a variable of the dialect.
        self.serial = next(_serials)  # Bounds mention only variables with a smaller serial.
        self.variables = frozenset((self,))
        self.proofs: dict[tuple[Index, int], bool] = {}  # What `always` has found of guards in which it is innermost.
        self.index = Index({self: 1}, 0)

    @staticmethod
    def ranging(name: str, start: IndexLike, stop: IndexLike, value: Any = None) -> Var:
        first, last = Index.of(start), Index.of(stop) - 1
        return Var(name, first.lo, max(first.lo, last.hi), first, last, value)

    def __repr__(self) -> str:
        return self.name


class Lane(Var):
    """The position in a vector. An expression that holds it has one value per lane."""

    __slots__ = ()


@cache
def lane(width: int) -> Lane:
    variable = Lane("lane", 0, width - 1)
    variable.serial = LARGEST
    return variable


class Compound:
    """An atom that is not linear: `kind` is one of `//`, `%`, `*`, `min` and `max`."""

    __slots__ = ("_hash", "bounds", "hi", "index", "kind", "left", "lo", "right", "variables")

    def __init__(self, kind: str, left: Index, right: Index, lo: int, hi: int) -> None:
        self.kind, self.left, self.right = kind, left, right
        self.lo, self.hi = lo, hi
        self.variables: frozenset[Var] = left.variables | right.variables
        self._hash = hash(kind) ^ (hash(left) + hash(right))
        self.index = Index({self: 1}, 0)
        self.bounds: dict[tuple[Var, bool], Index] = {}  # Those that `bounds.py` has worked out.

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Compound) or self.kind != other.kind:
            return False
        if self.left == other.left and self.right == other.right:
            return True
        return self.kind not in ("//", "%") and self.left == other.right and self.right == other.left

    def substitute(self, replacements: Mapping[Var, Index], memo: Memo | None) -> Index:
        if memo and (known := memo.get(self)):
            variables, given, result = known
            if all(map(operator.is_, map(replacements.get, variables), given)):
                return result
        left, right = self.left.substitute(replacements, memo), self.right.substitute(replacements, memo)
        result = self.index if left is self.left and right is self.right else BUILD[self.kind](left, right)
        if memo is not None:
            memo[self] = self.variables, list(map(replacements.get, self.variables)), result
        return result


Atom = Var | Compound
# What each atom last became: its variables, their replacements at the time, and the result.
Memo = dict[Compound, tuple[frozenset[Var], list["Index | None"], "Index"]]


class Index:
    """An immutable integer expression. `lo` and `hi` bound its value; `==` compares its form."""

    __slots__ = ("_hash", "_variables", "constant", "hi", "lo", "terms")

    def __init__(self, terms: dict[Atom, int], constant: int) -> None:
        self.terms, self.constant = terms, constant
        lo = hi = constant
        for atom, factor in terms.items():
            if factor > 0:
                lo, hi = lo + factor * atom.lo, hi + factor * atom.hi
            else:
                lo, hi = lo + factor * atom.hi, hi + factor * atom.lo
        self.lo, self.hi = lo, hi
        self._hash: int | None = None
        self._variables: frozenset[Var] | None = None

    @staticmethod
    def of(value: IndexLike) -> Index:
        if isinstance(value, Index):
            return value
        return value.index if isinstance(value, Var) else _number(operator.index(value))

    @property
    def static(self) -> int | None:
        """The value, if no variable appears."""
        return None if self.terms else self.constant

    @property
    def variable(self) -> Var | None:
        """The variable, if the expression is nothing else."""
        if len(self.terms) == 1 and not self.constant:
            ((atom, factor),) = self.terms.items()
            if factor == 1 and isinstance(atom, Var):
                return atom
        return None

    @property
    def variables(self) -> frozenset[Var]:
        if self._variables is None:
            found = _NO_VARIABLES
            for atom in self.terms:
                found = found | atom.variables if found else atom.variables
            self._variables = found
        return self._variables

    @property
    def lane(self) -> Lane | None:
        return next((variable for variable in self.variables if isinstance(variable, Lane)), None)

    def step(self, variable: Var) -> Index | None:
        """How much the value grows when `variable` grows by one, or None if that depends on `variable`."""
        if variable not in self.variables:
            return ZERO
        parts = []
        for atom, factor in self.terms.items():
            if atom is variable:
                parts.append((ONE, factor))
            elif isinstance(atom, Compound) and variable in atom.variables:
                varying, fixed = (atom.left, atom.right) if variable in atom.left.variables else (atom.right, atom.left)
                inner = varying.step(variable) if atom.kind == "*" and variable not in fixed.variables else None
                if inner is None:
                    return None
                parts.append((inner * fixed, factor))
        return combine(parts)

    def substitute(self, replacements: Mapping[Var, Index], memo: Memo | None = None) -> Index:
        """A caller that meets the same atoms in many expressions can keep a `memo`, which starts empty."""
        if not self.terms or replacements.keys().isdisjoint(self.variables):
            return self
        parts = []
        for atom, factor in self.terms.items():
            part = replacements.get(atom, atom.index) if isinstance(atom, Var) else atom.substitute(replacements, memo)
            if self is atom.index:
                return part
            parts.append((part, factor))
        return combine(parts, self.constant)

    def evaluate(self, values: Mapping[Var, Any] | Callable[[Var], Any]) -> Any:
        """The value for the given integers, or NumPy arrays of them."""
        lookup = values if callable(values) else values.__getitem__
        total = self.constant
        for atom, factor in self.terms.items():
            if isinstance(atom, Var):
                total = total + factor * lookup(atom)
            else:
                total = total + factor * _EVALUATE[atom.kind](atom.left.evaluate(lookup), atom.right.evaluate(lookup))
        return total

    def format(self, name_of: Callable[[Var], str] = repr) -> str:
        """The expression in Python's syntax."""
        text = ""
        for atom, factor in self.terms.items():
            term = _format_atom(atom, name_of, bare=factor == 1 or (factor == -1 and bool(text)))
            term = term if abs(factor) == 1 else f"{abs(factor)} * {term}"
            text += f" {'-' if factor < 0 else '+'} {term}" if text else f"-{term}" if factor < 0 else term
        if not text:
            return str(self.constant)
        return f"{text} {'-' if self.constant < 0 else '+'} {abs(self.constant)}" if self.constant else text

    def __repr__(self) -> str:
        return self.format()

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant)) if self.terms else hash(self.constant)
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Index):
            return self.constant == other.constant and self.terms == other.terms
        return not self.terms and self.constant == other

    def __add__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant + other) if other else self
        return combine(((self, 1), (Index.of(other), 1)))

    __radd__ = __add__

    def __sub__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.constant - other) if other else self
        return combine(((self, 1), (Index.of(other), -1)))

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __neg__(self) -> Index:
        return self * -1

    def __mul__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            if other == 1:
                return self
            terms = {atom: factor * other for atom, factor in self.terms.items()} if other else {}
            return Index(terms, self.constant * other)
        return _multiply(self, Index.of(other))

    __rmul__ = __mul__

    def __floordiv__(self, other: IndexLike) -> Index:
        """Floor division by a positive value."""
        return _divide(self, Index.of(other))

    def __mod__(self, other: IndexLike) -> Index:
        return _remainder(self, Index.of(other))


IndexLike = Index | Var | int
ZERO, ONE = Index({}, 0), Index({}, 1)


@lru_cache(1024)
def _number(value: int) -> Index:
    return Index({}, value)


def combine(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
    """The sum of expressions, each times its factor."""
    terms: dict[Atom, int] = {}
    for part, scale in parts:
        constant += part.constant * scale
        for atom, factor in part.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * scale
    if 0 in terms.values():
        terms = {atom: factor for atom, factor in terms.items() if factor}
    for atom, factor in terms.items():
        # c * (x // c) + x % c is x, which is how a split axis becomes contiguous again.
        if type(atom) is Compound and atom.kind == "%" and not atom.right.terms and len(terms) > 1:
            divided = _divide(atom.left, atom.right)
            quotient = next(iter(divided.terms), atom)
            if divided == quotient.index and terms.get(quotient) == factor * atom.right.constant:
                del terms[atom], terms[quotient]
                return combine(((Index(terms, constant), 1), (atom.left, factor)))
    return Index(terms, constant)


def product(factors: Iterable[IndexLike]) -> Index:
    result = ONE
    for factor in factors:
        result = result * factor
    return result


def ceil_divide(value: IndexLike, divisor: IndexLike) -> Index:
    return (Index.of(value) + divisor - 1) // divisor


def minimum(left: IndexLike, right: IndexLike) -> Index:
    a, b = Index.of(left), Index.of(right)
    difference = a - b
    if difference.hi <= 0 or difference.lo >= 0:
        return a if difference.hi <= 0 else b
    return Compound("min", a, b, min(a.lo, b.lo), min(a.hi, b.hi)).index


def maximum(left: IndexLike, right: IndexLike) -> Index:
    a, b = Index.of(left), Index.of(right)
    difference = a - b
    if difference.hi <= 0 or difference.lo >= 0:
        return a if difference.lo >= 0 else b
    return Compound("max", a, b, max(a.lo, b.lo), max(a.hi, b.hi)).index


def _multiply(a: Index, b: Index) -> Index:
    if not a.terms or not b.terms:
        return b * a.constant if b.terms else a * b.constant
    parts = [(Index(a.terms, 0), b.constant), (Index(b.terms, 0), a.constant)] if a.constant or b.constant else []
    for (x, p), (y, q) in itertools.product(a.terms.items(), b.terms.items()):
        parts.append((_product_of_atoms([*_factors(x), *_factors(y)]), p * q))
    return combine(parts, a.constant * b.constant)


def _factors(atom: Atom) -> list[Atom]:
    if isinstance(atom, Compound) and atom.kind == "*":
        return [factor for side in (atom.left, atom.right) for inner in side.terms for factor in _factors(inner)]
    return [atom]


def _product_of_atoms(atoms: list[Atom]) -> Index:
    """Outer variables are multiplied first, so equal products have one form and loops can hoist the rest."""
    atoms.sort(key=lambda atom: max(map(_SERIAL, atom.variables)))
    result = atoms[0]
    for atom in atoms[1:]:
        corners = result.lo * atom.lo, result.lo * atom.hi, result.hi * atom.lo, result.hi * atom.hi
        result = Compound("*", result.index, atom.index, min(corners), max(corners))
    return result.index


def _split(value: Index, divisor: int) -> tuple[Index, Index]:
    """A quotient and a rest such that `value` is `divisor * quotient + rest`."""
    quotient = {atom: factor // divisor for atom, factor in value.terms.items() if factor % divisor == 0}
    rest = Index({atom: factor for atom, factor in value.terms.items() if factor % divisor}, value.constant % divisor)
    whole = rest.lo // divisor if rest.lo // divisor == rest.hi // divisor else 0
    return Index(quotient, value.constant // divisor + whole), rest - whole * divisor


def _common_factor(value: Index, divisor: int) -> tuple[int, Index, Index] | None:
    """A factor g of `divisor` with `value = g * high + low` and `low` in 0..g-1."""
    for factor in sorted({math.gcd(factor, divisor) for factor in value.terms.values()} - {1}, reverse=True):
        high, low = _split(value, factor)
        if low.lo >= 0 and low.hi < factor:
            return factor, high, low
    return None


def _divide(value: Index, divisor: Index) -> Index:
    if divisor.terms:
        return value if value == 0 else Compound("//", value, divisor, min(value.lo, 0), max(value.hi, 0)).index
    by = max(divisor.constant, 1)
    quotient, rest = _split(value, by)
    if rest.lo >= 0 and rest.hi < by:
        return quotient
    if shared := _common_factor(rest, by):
        return quotient + shared[1] // (by // shared[0])
    if len(rest.terms) == 1:
        ((atom, factor),) = rest.terms.items()
        if factor == 1 and isinstance(atom, Compound) and atom.kind == "//" and not atom.right.terms:
            return quotient + (atom.left + atom.right * rest.constant) // (atom.right * by)
    return quotient + Compound("//", rest, Index.of(by), rest.lo // by, rest.hi // by).index


def _remainder(value: Index, divisor: Index) -> Index:
    if divisor.terms:
        return value if value == 0 else Compound("%", value, divisor, 0, max(divisor.hi - 1, 0)).index
    by = max(divisor.constant, 1)
    _, rest = _split(value, by)
    if rest.lo >= 0 and rest.hi < by:
        return rest
    if shared := _common_factor(rest, by):
        factor, high, low = shared
        return high % (by // factor) * factor + low
    return Compound("%", rest, Index.of(by), 0, by - 1).index


def _format_atom(atom: Atom, name_of: Callable[[Var], str], bare: bool) -> str:
    if isinstance(atom, Var):
        return name_of(atom)
    left, right = atom.left.format(name_of), atom.right.format(name_of)
    if atom.kind in ("min", "max"):
        return f"{atom.kind}({left}, {right})"
    left, right = (
        text if side.variable or not side.terms else f"({text})"
        for text, side in ((left, atom.left), (right, atom.right))
    )
    return f"{left} {atom.kind} {right}" if bare else f"({left} {atom.kind} {right})"


BUILD: dict[str, Callable[[Index, Index], Index]] = {
    "//": _divide,
    "%": _remainder,
    "*": _multiply,
    "min": minimum,
    "max": maximum,
}
# Written with arithmetic so that they serve integers and arrays alike. A zero divisor counts as one.
_EVALUATE: dict[str, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: a // (b + (b == 0)),
    "%": lambda a, b: a % (b + (b == 0)),
    "*": operator.mul,
    "min": lambda a, b: b + (a - b) * (a < b),
    "max": lambda a, b: b + (a - b) * (a > b),
}
