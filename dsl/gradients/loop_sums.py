"""Sums what the steps of a reversed loop add to the cotangent of something that the loop only reads."""

from __future__ import annotations

from lanewise.dsl.gradients.adjoints import Adjoint, Region, Use
from lanewise.dsl.gradients.cotangents import Cotangent, in_order
from lanewise.dsl.gradients.inversion import loop_name
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import AxisVar, StepVar, stepped_in
from lanewise.dsl.planning.costs import points
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.ir.index import ZERO, Index
from lanewise.ir.index.bounds import larger


class LoopSum:
    """Made before the loop. The uses from outside it wait, so that they need not go through memory."""

    def __init__(self, adjoint: Adjoint) -> None:
        self.adjoint, self.waiting, self.is_new = adjoint, adjoint.uses, adjoint.memory is None
        self.products: list[tuple[list[tuple[Buffer, list[Index]]], tuple[AxisVar, ...]]] = []
        adjoint.uses = []
        adjoint.flush()
        self.zeros = adjoint.memory

    @property
    def _is_zero(self) -> bool:
        return (
            self.is_new and self.zeros is self.adjoint.memory and self.zeros is not None and not self.zeros.writes[1:]
        )

    def end_step(self, step: StepVar) -> None:
        adjoint = self.adjoint
        if not stepped_in([step.last]):
            adjoint.uses = [use for use in adjoint.uses if not self._postponed(use, step)]
            if adjoint.uses and self._is_zero and (slab := self._slab_of(step)):
                adjoint.allocate(slab)
        adjoint.flush()

    def _postponed(self, use: Use, step: StepVar) -> bool:
        """A product of small factors, such as a weight's gradient, is kept as those: one large product is faster."""
        cotangent, adjoint = use.cotangent, self.adjoint
        if len(cotangent.factors) != 2 or sum(points(each.free) for each in cotangent.factors) >= points(adjoint.axes):
            return False
        region, found = adjoint.update(use)
        if region != adjoint.whole or not found or found[0].guards or found[0].taken or found[0].support:
            return False
        factors, summed = found[0].factors, found[0].summed
        if stepped_in(axis.extent for axis in summed):
            return False
        steps = AxisVar(step.name, larger(step.last + 1, ZERO))
        self.products.append(([_kept(factor, summed, step, steps) for factor in factors], (steps, *summed)))
        return True

    def _slab_of(self, step: StepVar) -> Region | None:
        """The elements that this step alone changes, if the steps cover them all."""
        adjoint = self.adjoint
        for d, (axis, index) in enumerate(zip(adjoint.axes, adjoint.uses[0].indices)):
            if axis.extent == step.last + 1 and index in (step.index, step.last - step.index):
                places = (*adjoint.places[:d], index, *adjoint.places[d + 1 :])
                slab = Region(tuple(each for each in adjoint.axes if each is not axis), places)
                return slab if all(adjoint.lies_in(use.indices, slab) for use in adjoint.uses) else None
        return None

    def finish(self) -> None:
        adjoint = self.adjoint
        if self._is_zero:
            adjoint.memory = None
        adjoint.uses = self.waiting
        for factors, summed in self.products:
            reads = tuple(active().read(*factor) for factor in factors)
            adjoint.add(Cotangent(reads, tuple(axis for axis in summed if axis.extent != 1)))


def _kept(factor: Node, summed: tuple[AxisVar, ...], step: StepVar, steps: AxisVar) -> tuple[Buffer, list[Index]]:
    axes = (*(axis for axis in summed if axis in factor.free), *in_order(factor.free.difference(summed)))
    buffer = lay_out(Buffer("factor", "scratch", factor.dtype), [axis.extent for axis in (steps, *axes)], ())
    places = [axis.place for axis in axes]
    active().write(buffer, axes, list(map(loop_name, axes)), [step.index, *places], factor)
    return buffer, [steps.place, *places]
