"""The one mechanism for edges: an axis that runs past its extent puts a guard on what it touches."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, Var
from lanewise.passes.core.analysis import clamps_in, enclosing_axes
from lanewise.passes.core.rebuild import Rebuilder


class EdgeGuarding(Rebuilder):
    """`edges` maps an old axis to the guard that holds while it is inside its extent."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.edges: dict[Var, Index] = {}

    @contextmanager
    def overrunning(self, edges: Mapping[Var, Index]) -> Iterator[None]:
        outer = self.edges
        self.edges = {**outer, **{axis: guard for axis, guard in edges.items() if guard.lo < 0}}
        yield
        self.edges = outer

    def edges_of(self, op: ops.AccessOp) -> dict[Var, Index]:
        if not self.edges:
            return {}
        used = {variable for index in op.position for variable in index.variables}
        used.update(variable for clamp in clamps_in(op) for bound in clamp.expressions for variable in bound.variables)
        if not op.results:
            assert isinstance(op.buffer.owner, ops.Op)
            used.update(self.edges.keys() - enclosing_axes(op.buffer.owner))
        used.update(variable for guard in op.guards for variable in guard.variables)
        return {axis: guard for axis, guard in self.edges.items() if axis in used}

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        own = super().guards(op)
        return (*own, *self.edges_of(op).values()) if isinstance(op, ops.AccessOp) else own

    def inside_edges(self, op: ops.BandOp) -> SSAValue:
        """Whether the axes of `op` are all inside their extents."""
        return self.b.test([self.edges[axis] for axis in op.variables if axis in self.edges])
