"""Leaves the host only sizes, scalars and checks, and puts all that touches memory in top-level loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ONE, ZERO, Index
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import is_private
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.gpu.host_steps import needs_the_device
from lanewise.passes.gpu.statements import Scratch, storable, used_by

_PLACED = ops.AccessOp | ops.IndexOp | ops.TestOp


class Isolator(Rebuilder):
    def run(self) -> Builder:
        for op in walk(self.kernel):
            self._check(op)
        self.saved: dict[SSAValue, Scratch] = {}
        self.clamps: set[ops.ClampOp] = set()  # Of values on the device.
        on_device: set[SSAValue] = set()
        bare: list[Operation] = []
        for op in self.kernel.body.ops:
            if isinstance(op, ops.LoopOp):
                self._wrap(bare)
                bare = []
                self._statement(op)
            elif needs_the_device(op, on_device):
                if isinstance(op, ops.RequireOp):
                    raise self._refusal(op, "a lw.require that reads an array")
                if isinstance(op, ops.ClampOp) and not all(isinstance(u.operation, _PLACED) for u in op.result.uses):
                    raise self._refusal(op, "an extent that comes from an array's element")
                bare.append(op)
                on_device.update(op.results)
            else:
                self.visit(op)
        self._wrap(bare)
        return self.b

    def _check(self, op: Operation) -> None:
        if isinstance(op, ops.ParallelOp | ops.OnceOp | ops.PrefetchOp):
            raise self._refusal(op, op.name)
        if isinstance(op, ops.AllocOp) and op.parent_op() is not self.kernel:
            if not isinstance(loop := op.parent_op(), ops.LoopOp) or loop.parent_op() is not self.kernel:
                raise self._refusal(op, "a lw.alloc inside an inner loop")
        elif isinstance(op, ops.AccessOp) and is_private(op.buffer):
            itemsize = op.array.type.itemsize
            if types.bits(op.value.type) > 8 * itemsize or op.offset % itemsize != 0:
                raise self._refusal(op, "an access across the elements of a loop's own lw.alloc")
        if any(types.lanes(result.type) for result in op.results) or (isinstance(op, ops.TileOp) and op.vector):
            raise self._refusal(op, "vectors")

    def _refusal(self, op: Operation, what: str) -> InvalidValue:
        at = op.location
        where = f" ({at.filename.data}, line {at.line.data})" if isinstance(at, FileLineColLoc) else ""
        return InvalidValue(
            f"the target {self.target.name!r} cannot take {what}{where}; write the kernel without, or use a CPU target"
        )

    def _statement(self, op: ops.LoopOp) -> None:
        def body(axes: list[Index]) -> None:
            self._restore([op])
            self.enter(op, axes)

        self.b.location = op.location
        self.b.loop(op.plans, self.all_indices(op.extents), body)

    def _wrap(self, bare: Sequence[Operation]) -> None:
        """Runs the ops as a loop of one iteration, and saves the values that later statements use."""
        if not bare:
            return
        members = {inner for op in bare for inner in op.walk()}
        results = (result for op in bare for result in op.results)
        used = [result for result in results if any(use.operation not in members for use in result.uses)]
        escaping = {value: Scratch(self.b, "saved", value.type, ONE) for value in dict.fromkeys(map(storable, used))}

        def body(_: list[Index]) -> None:
            self._restore(bare)
            for op in bare:
                self.visit(op)
            for value, scratch in escaping.items():
                scratch.store(ZERO, self.values[value])

        self.b.location = bare[0].location
        self.b.loop([AxisPlan("once")], [ONE], body)
        self.saved |= escaping
        self.clamps.update(op for op in bare if isinstance(op, ops.ClampOp))

    def _restore(self, users: Sequence[Operation]) -> None:
        for user in users:
            for value in used_by(user):
                if value in self.saved:
                    self.values[value] = self.saved[value].load(ZERO)
                elif isinstance(value.owner, ops.ClampOp) and value.owner in self.clamps:
                    self._restore([value.owner])
                    self.visit(value.owner)


@dataclass(frozen=True)
class IsolateStatements(KernelPass):
    """`s = sum(x); for i: y[i] = x[i] / s` becomes `for once: t[0] = sum(x)`, then `for i: y[i] = x[i] / t[0]`."""

    name = "isolate-statements"

    def rewrite(self, kernel: ops.KernelOp) -> Builder:
        return Isolator(kernel).run()
