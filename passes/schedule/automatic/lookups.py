"""What the scheduler needs to know of the loads whose indices come from data."""

from __future__ import annotations

from xdsl.ir import Operation

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, Var
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import clamps_in
from lanewise.passes.core.operands import Dependence
from lanewise.passes.memory.lookups.clamps import tightened
from lanewise.passes.memory.lookups.permutes import gather_cycles, permutation_for


def lookup_cycles(op: ops.AccessOp, vector: Var, lanes: int, axes_of: Dependence, target: Target) -> float:
    """For one vector, along an axis that its index follows."""
    positions = {clamp.variables[0]: tightened(clamp) for clamp in clamps_in(op) if vector in axes_of[clamp.result]}
    offset = op.offset.substitute({old: new.index for old, new in positions.items()})
    terms = {atom: factor for atom, factor in offset.terms.items() if not atom.variables.isdisjoint(positions.values())}
    plan = None if vector in offset.variables else permutation_for(op, Index(terms, 0), lanes, target)
    return plan.cycles(lanes, target.model) if plan else gather_cycles(types.itemsize(op.value.type), lanes, target)


def only_for_indices(nest: Operation) -> set[Operation]:
    """The ops whose values go nowhere but into indices. Those are narrowed, or stay scalar, or soon leave a vector."""
    found: set[Operation] = set()
    for op in nest.walk(reverse=True):
        users = [use.operation for result in op.results for use in result.uses]
        if isinstance(op, ops.ClampOp) or (users and found.issuperset(users)):
            found.add(op)
    return found
