"""Cotangents, as sums of products that are not yet formed.

A sum stays open while it goes through views, so that the sums of a contraction and of a window join in one reduction.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lanewise.dsl.gradients.inversion import Inverse, loop_name
from lanewise.dsl.graph.nodes import Node, Reduce
from lanewise.dsl.graph.recording import active, range_guards
from lanewise.dsl.graph.variables import AxisVar, axes_in
from lanewise.dsl.numpy.ufuncs import op
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.ir.index import Index, Var, product
from lanewise.ir.index.bounds import NEVER, always, greatest, simplified


class Cotangent(NamedTuple):
    """The sum over `summed` of the product of the factors, of which the first comes from the result.

    It is absent, whatever the factors hold, where a guard or a condition in `taken` fails. Those are the branches of
    `np.where`. Where one in `support` fails it is absent too, and is known to be zero already.
    """

    factors: tuple[Node, ...]
    summed: tuple[AxisVar, ...] = ()
    guards: tuple[Index, ...] = ()
    taken: tuple[Node, ...] = ()
    support: tuple[Node, ...] = ()

    @property
    def dtype(self) -> str:
        return self.factors[0].dtype

    @property
    def is_partial(self) -> bool:
        """Whether a branch makes it absent somewhere."""
        return bool(self.taken or self.support)

    def over(self, axes: Iterable[AxisVar]) -> Cotangent:
        """Summed over these axes too."""
        return self._replace(summed=(*self.summed, *in_order(axis for axis in axes if axis.extent != 1)))

    def where(self, condition: Node) -> Cotangent | None:
        """None if the condition never holds."""
        parts = [each for each in _conjuncts(condition) if not _is_constant(each, True)]
        is_never = any(_is_constant(each, False) for each in parts)
        return None if is_never else self._replace(taken=_set(self.taken, parts))

    def times(self, factors: Sequence[Node], may_be_nan: bool) -> Cotangent:
        """With other factors. If they may not be finite, the zeros must be selected again after them."""
        if may_be_nan:
            return Cotangent(tuple(factors), (), self.guards, _set(self.taken, self.support))
        return self._replace(factors=tuple(factors))

    def moved(self, places: dict[Var, Index], guard: Callable[[Index], Index] | None = None) -> Cotangent | None:
        """With other indices for its free axes. None if it is then always absent."""
        graph, summed = active(), tuple(AxisVar(loop_name(axis), axis.extent) for axis in self.summed)
        renamed: dict[Var, Index] = {old: new.index for old, new in zip(self.summed, summed)}
        everything = places | renamed

        def guards_of(guards: Iterable[Index]) -> tuple[Index, ...]:
            inner = (each.substitute(renamed) for each in guards)
            moved = (guard(each) if guard else each.substitute(places) for each in inner)
            return simplified(each for each in moved if not always(each))

        def condition(node: Node) -> Node:
            return graph.test(guards_of(node.detail)) if node.kind == "test" else substituted(node, everything)

        factors = tuple(substituted(factor, everything) for factor in self.factors)
        support = tuple(each for each in map(condition, self.support) if not _is_constant(each, True))
        found: Cotangent | None = Cotangent(factors, summed, guards_of(self.guards), (), support)
        for each in self.taken:
            found = found and found.where(condition(each))
        return None if not found or NEVER in found.guards else found

    def transposed(self, inverse: Inverse) -> Cotangent | None:
        """The cotangent of the elements that the index map reads."""
        moved = self.moved(inverse.places, inverse.guard)
        guards = simplified((*inverse.guards, *(moved.guards if moved else ())))
        if not moved or NEVER in guards:
            return None
        return moved._replace(summed=(*inverse.remaining, *moved.summed), guards=guards)._pinned()

    def _pinned(self) -> Cotangent | None:
        """Without the summed axes that a condition holds to one value, as a parity guard does a remainder."""
        tests = (guard for node in self.taken if node.kind == "test" for guard in node.detail)
        guards, places = {*self.guards, *tests}, dict[Var, Index]()
        for axis in self.summed:
            own = [guard for guard in guards if guard.terms.keys() == {axis}]
            low = max([0, *(-guard.constant for guard in own if guard.terms[axis] == 1)])
            highs = [guard.constant for guard in own if guard.terms[axis] == -1] + [axis.extent.hi - 1]
            if own and low == min(highs) < axis.extent.lo:
                places[axis] = Index.of(low)
        rest = tuple(axis for axis in self.summed if axis not in places)
        return self._replace(summed=rest).moved(places) if places else self


def held(node: Node, has_branches: bool) -> Cotangent:
    """A value that has lost its conditions. If there were any, a zero counts as absent."""
    return Cotangent((node,), support=(op("cmpf.une", node, 0),) if has_branches else ())


def in_order(axes: Iterable[AxisVar]) -> tuple[AxisVar, ...]:
    return tuple(sorted(axes, key=lambda axis: (axis.position or 0, axis.serial)))


def substituted(node: Node, places: dict[Var, Index]) -> Node:
    """The node at indices that may leave its axes' ranges, where it is unspecified."""
    axes = in_order(node.free)
    indices = [places.get(axis, axis.index) for axis in axes]
    padded = bool(range_guards(indices, [axis.extent for axis in axes])) and node.kind not in ("index", "test")
    return active().substitute(node, axes, indices, padded)


def negated(condition: Node) -> Node:
    if condition.kind == "constant":
        return active().constant(int(not condition.detail), "bool")
    if condition.kind == "test" and len(condition.detail) == 1:
        return active().test([-1 - condition.detail[0]])
    if condition.kind == "apply" and condition.detail == "xori" and _is_constant(condition.operands[1], True):
        return condition.operands[0]
    return op("xori", condition, 1)


def value_of(cotangent: Cotangent) -> Node:
    """A node that is zero where the cotangent is absent."""
    formed = _formed(cotangent)
    return _masked(formed.factors[0], formed.guards, formed.taken)


def total(cotangents: Sequence[Cotangent]) -> Cotangent:
    """Their sum, as a single factor."""
    parts = list(map(_formed, cotangents))
    if len(parts) == 1:
        return parts[0]
    guards = tuple(each for each in parts[0].guards if all(each in part.guards for part in parts))
    taken = tuple(each for each in parts[0].taken if all(each in part.taken for part in parts))
    values, alternatives = [], []
    for part in parts:
        own = [each for each in part.taken if each not in taken]
        values.append(_masked(part.factors[0], [each for each in part.guards if each not in guards], own))
        alternatives.append(_set(own, part.support))
    support = []
    if all(alternatives):
        cases = list(dict.fromkeys(_folded("andi", each) for each in alternatives))
        support = [] if any(negated(each) in cases for each in cases) else _conjuncts(_folded("ori", cases))
    return Cotangent((_folded("addf", values),), (), guards, taken, tuple(support))


def summed(node: Node, axes: Sequence[AxisVar], combiner: str = "addf") -> Node:
    detail = Reduce(combiner, tuple(axes), tuple(map(loop_name, axes)))
    return active().node("reduce", node.dtype, detail, node) if axes else node


def _formed(cotangent: Cotangent) -> Cotangent:
    """With one factor, and no open sum. What does not depend on the summed axes stays outside the reduction."""
    (first, *others), axes, guards, taken, support = cotangent
    if not axes:
        return cotangent._replace(factors=(_product(cotangent.factors),))
    inner_guards, guards = _partition(guards, lambda guard: not guard.variables.isdisjoint(axes))
    inner_taken, taken = _partition(taken, lambda condition: not condition.free.isdisjoint(axes))
    inside, outside = _partition(others, lambda factor: not factor.free.isdisjoint(axes))
    if inner_guards or inner_taken or not first.free.isdisjoint(axes):
        parts: tuple[Node, ...] = (_summand(first, inside, inner_guards, inner_taken),)
    else:
        parts, outside = (_product(inside),) if inside else (), (first, *outside)
    used, unused = _partition(axes, lambda axis: any(axis in part.free for part in parts))
    factors = [*(summed(part, used) for part in parts), *outside]
    if unused:
        count = Term(active().index(product(axis.extent for axis in unused)), "int64", True)
        factors.append(operand(count, first.dtype))
    joint, support = _partition(_set(inner_taken, support), lambda condition: not condition.free.isdisjoint(axes))
    if any(condition.kind != "test" for condition in joint):
        joint = (_folded("andi", [*joint, *([active().test(inner_guards)] if inner_guards else [])]),)
    anywhere = [*support, *(part for each in joint for part in _anywhere(each, axes))]
    return Cotangent((_product(factors),), (), guards, _set(taken, anywhere if outside else ()), _set(anywhere))


def _summand(first: Node, others: Sequence[Node], guards: Sequence[Index], taken: Sequence[Node]) -> Node:
    """A contraction's body must stay a product, under no other selection than a test of its axes. So the guards, which
    act as padding, and the conditions on data mask its factors.
    """
    tests, on_data = _partition(taken, lambda condition: condition.kind == "test")
    if others:
        other = _product(others)
        own = first.free.union(axes_in(*guards), *(condition.free for condition in on_data))
        if not own <= other.free and not (on_data and other.free <= own):
            inside = [guard for guard in guards if axes_in(guard) <= other.free]  # Beyond them it is unspecified.
            used = [part for condition in on_data for part in _anywhere(condition, condition.free - other.free)]
            return _masked(op("mulf", _masked(first, guards, on_data), _masked(other, inside, used)), (), tests)
    return _masked(_product((first, *others)), guards, taken)


def _anywhere(condition: Node, axes: Iterable[AxisVar]) -> list[Node]:
    """Conditions that hold if this one does at any point of the axes."""
    bound = condition.free.intersection(axes)
    if condition.kind != "test":
        return [summed(condition, in_order(bound), "ori")]
    guards = [each for guard in condition.detail if not always(each := greatest(guard, bound.__contains__))]
    return [active().test(guards)] if guards else []


def _masked(node: Node, guards: Sequence[Index], taken: Sequence[Node]) -> Node:
    tests, others = _partition(taken, lambda condition: condition.kind == "test")
    if others:
        node = op("select", _folded("andi", others), node, 0)
    test = active().test([*guards, *(guard for each in tests for guard in each.detail)])
    return node if _is_constant(test, True) else op("select", test, node, 0)


def _conjuncts(condition: Node) -> list[Node]:
    found, pending = list[Node](), [condition]
    while pending:
        if (each := pending.pop()).kind == "apply" and each.detail == "andi" and len(found) + len(pending) < 8:
            pending += each.operands
        else:
            found.append(each)
    return found


def _is_constant(condition: Node, truth: bool) -> bool:
    return condition.kind == "constant" and bool(condition.detail) == truth


def _product(factors: Sequence[Node]) -> Node:
    return _folded("mulf", [each for each in factors if each.kind != "constant" or each.detail != 1] or factors[:1])


def _folded(function: str, nodes: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(op, function), nodes)


def _set(*groups: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(dict.fromkeys(each for group in groups for each in group))


def _partition(things: Sequence[Any], test: Callable[[Any], bool]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    return tuple(each for each in things if test(each)), tuple(each for each in things if not test(each))
