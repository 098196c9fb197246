"""Cuts a reduction or an inner loop into the shares of a team's members, in whole steps and a guarded tail."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from lanewise.ir.builder import Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import ONE, ZERO, Index, ceil_divide, combine, maximum, minimum, product
from lanewise.passes.gpu import geometry
from lanewise.passes.gpu.statements import StatementRebuilder, unflatten
from lanewise.passes.gpu.tiling import Tiling

Term = Callable[[Index], Values]  # One value in a reduction, and none in a loop.

# A float sum adds at most this many terms in a row, on each of its levels but the last.
_BLOCK = 128


class Sharer(StatementRebuilder):
    tiling: Tiling

    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self._edges: tuple[Index, ...] = ()

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        return super().guards(op) + (self._edges if isinstance(op, ops.AccessOp) else ())

    def power_of_two(self, name: str, least: Index) -> Index:
        """The first power of two from `least` on, but no more than the depth of a group."""
        least = self.derive(f"least_{name}", least)
        powers = (1 << exponent for exponent in range(self.tiling.depth.bit_length() - 1))
        return self.derive(name, combine(((minimum(maximum(least - power, 0), 1), power) for power in powers), 1))

    def share(self, op: ops.BandOp, member: Index, team: Index, copies: int) -> Values:
        """Runs the iterations that fall to one member. The team lies along the innermost axis as far as that pays."""
        order = geometry.outer_first(op, geometry.distances(op, op.variables))
        *outer, inner = [self.index(op.extents[axis]) for axis in order] or [ONE]
        if order and geometry.shapes_loops(op.variables[order[-1]], op):
            copies = 1
        abreast = team
        if outer and team != 1:
            useful = ceil_divide(geometry.largest(inner), max(self.tiling.habits.least_loads // self.tiling.columns, 1))
            abreast = self.power_of_two("abreast", minimum(useful, team))
        deep, first = self.derive("deep", maximum(team // abreast, 1)) if outer else ONE, member // abreast

        def line(number: Index) -> Values:
            indices = unflatten(first + number * deep, outer)

            def term(index: Index) -> Values:
                bound = dict(zip(order, [*indices, index]))
                return self.enter(op, [bound[axis] for axis in range(len(order))])

            return self._line(op, inner, member % abreast if outer else member, abreast, copies, term)

        return self.fold(op, "line", ceil_divide(maximum(product(outer) - first, 0), deep) if outer else ONE, line)

    def fold(self, op: ops.BandOp, name: str, count: Index, term: Term, level: int = 1) -> Values:
        """The terms in order. A long float sum goes in blocks, so that its error grows as that of a tree does."""
        if count == 1:
            return term(ZERO)
        if op.combiner == "addf" and count.hi > 2 * _BLOCK and level < self.tiling.habits.levels:

            def block(number: Index) -> Values:
                length = minimum(_BLOCK, count - number * _BLOCK)
                return self.fold(op, name, length, lambda index: term(number * _BLOCK + index))

            return self.fold(op, f"{name}s", ceil_divide(count, _BLOCK), block, level + 1)
        return self.b.iterate(
            name, 0, count, lambda index, total: self._combine(op, [*total, *term(index)]), self._identity(op)
        )

    def tree(self, op: ops.BandOp, name: str, count: int, term: Term) -> Values:
        return self.b.tile(name, count, term, False, op.combiner)

    def _line(self, op: ops.BandOp, length: Index, member: Index, team: Index, copies: int, term: Term) -> Values:
        """Whole steps of `copies` terms with no guard, then one step with guards."""
        in_turn, start = self.tiling.habits.in_turn, ZERO
        if in_turn and team != 1:
            span = self.derive("span", ceil_divide(geometry.largest(length), team * copies) * copies)
            start, length = member * span, maximum(minimum(span, length - member * span), 0)
            member, team = ZERO, ONE
        stride = team * copies
        steps, rest = self.derive("steps", length // stride), self.derive("rest", length % stride)

        def whole(step: Index, copy: Index) -> Values:
            return term(start + step * stride + copy * team + member)

        def guarded(copy: Index) -> Values:
            exists = rest - 1 - copy * team - member
            with self._where(exists):
                values = whole(steps, copy)
            return [self.b.apply("select", self.b.test([exists]), *pair) for pair in zip(values, self._identity(op))]

        parts: Values = []
        if steps.hi > 0 and in_turn:  # An accumulator for each copy lets the device's compiler make them one vector.
            parts = self.tree(op, "copy", copies, lambda copy: self.fold(op, "step", steps, partial(whole, copy=copy)))
        elif steps.hi > 0:
            parts = self.fold(op, "step", steps, lambda step: self.tree(op, "copy", copies, partial(whole, step)))
        if rest.hi > 0:
            needed = min(copies, ceil_divide(rest, team).hi)
            parts = [*parts, *self.fold(op, "tail", minimum(rest, 1), lambda _: self.tree(op, "copy", needed, guarded))]
        return self._combine(op, parts)

    @contextmanager
    def _where(self, *guards: Index) -> Iterator[None]:
        outer = self._edges
        self._edges += guards
        yield
        self._edges = outer

    def _combine(self, op: ops.BandOp, values: Values) -> Values:
        self.b.location = op.location
        if len(values) == 2:
            return [self.b.accumulate(op.combiner, *values)]
        return values or self._identity(op)

    def _identity(self, op: ops.BandOp) -> Values:
        return [self.b.identity(op.combiner, result.type) for result in op.results]
