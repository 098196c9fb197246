"""A fold as the sequential loop that defines it, which can be differentiated like any other."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.dsl.gradients.cotangents import substituted
from lanewise.dsl.gradients.inversion import loop_name
from lanewise.dsl.graph.nodes import Buffer, Fold, Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.ir.index import ZERO, Index, Var


def in_sequence(fold: Fold, operands: Sequence[Node], free: Sequence[AxisVar]) -> list[Node]:
    """The results, for each point of `free`."""
    graph, count = active(), len(fold.combiner.results)
    terms, initial, outside = operands[:count], operands[count : 2 * count], operands[2 * count :]
    states = [lay_out(Buffer("state", "scratch", each.dtype), [axis.extent for axis in free], ()) for each in initial]
    places = [axis.place for axis in free]

    def keep(values: Sequence[Node]) -> None:
        for state, value in zip(states, values):
            graph.write(state, free, list(map(loop_name, free)), places, value)

    keep(initial)
    steps: dict[Var, Index] = {axis: graph.enter(axis.name, ZERO, axis.extent).index for axis in fold.axes}
    values = [*(graph.read(state, places) for state in states), *(substituted(term, steps) for term in terms), *outside]
    for function, dtype, numbers in fold.combiner.steps:
        values.append(graph.apply(function, dtype, *(values[number] for number in numbers)))
    keep([values[number] for number in fold.combiner.results])
    for _ in steps:
        graph.leave()
    return [graph.read(state, places) for state in states]
