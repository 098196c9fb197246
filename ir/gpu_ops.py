"""The operations that spread a kernel over the work-groups and work-items of a GPU.

Values pass from one `lw.items` to the next only through memory, so a barrier is never written: one follows each.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xdsl.irdl import irdl_op_definition, traits_def
from xdsl.traits import NoTerminator

from lanewise.ir import ops, types
from lanewise.ir.index import Index, Var

if TYPE_CHECKING:
    from functools import cached_property
else:
    from lanewise.ir.ops import cached_property

LARGEST_GROUP = 1024


@irdl_op_definition
class DeriveOp(ops.Op):
    """Names an expression of sizes, so that the host computes it for all items. Groups: (value,). Settings: name."""

    name = "lw.derive"

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        value = self.groups[0][0]
        return (Var(self.settings["name"], value.lo, value.hi, value=self.result),)

    def problem(self) -> str | None:
        if not isinstance(self.parent_op(), ops.KernelOp):
            return "lw.derive stands at the top of a kernel"
        fits = [len(group) for group in self.groups] == [1] and list(self.result_types) == [types.INDEX]
        if self.inputs or self.regions or not fits or not isinstance(self.settings["name"], str):
            return "lw.derive takes one expression and a name, and gives an index"
        return None

    def interpret(self, machine: Any) -> None:
        machine.indices[self.variables[0]] = machine.index(self.groups[0][0])


class SpreadOp(ops.Op):
    """Independent iterations that run side by side. Groups: (count,)."""

    @property
    def count(self) -> Index:
        return self.groups[0][0]

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        return (Var.ranging("group" if isinstance(self, LaunchOp) else "item", 0, self.count, self.body.args[0]),)

    def problem(self) -> str | None:
        if self.inputs or self.results or [len(group) for group in self.groups] != [1] or len(self.body.args) != 1:
            return f"{self.name} takes one count, binds one index and gives nothing"
        return None

    def interpret(self, machine: Any) -> None:
        for (position,) in machine.batches(self, [machine.index(self.count)]):
            machine.indices[self.variables[0]] = position
            machine.execute(self.body)


@irdl_op_definition
class LaunchOp(SpreadOp):
    """Runs its body once for each work-group. A `lw.alloc` there is the group's local memory. Settings: items."""

    name = "lw.launch"
    traits = traits_def(NoTerminator())

    def problem(self) -> str | None:
        items = self.settings.get("items")
        if not isinstance(self.parent_op(), ops.KernelOp):
            return "lw.launch stands at the top of a kernel"
        if type(items) is not int or not 1 <= items <= LARGEST_GROUP or len(self.settings) != 1:
            return f"lw.launch has one setting, items, from 1 to {LARGEST_GROUP}"
        for op in self.body.ops:
            if not isinstance(op, ItemsOp | ops.AllocOp):
                return f"lw.launch holds only lw.alloc and lw.items, not {op.name}"
            if isinstance(op, ops.AllocOp) and op.array.type.nbytes.static is None:
                return "the local memory of a lw.launch has a fixed size"
        return super().problem()


@irdl_op_definition
class ItemsOp(SpreadOp):
    """Runs its body on the first `count` work-items of the group; then all of the group wait for each other."""

    name = "lw.items"
    traits = traits_def(NoTerminator())

    def problem(self) -> str | None:
        launch = self.parent_op()
        if not isinstance(launch, LaunchOp):
            return "lw.items stands directly inside a lw.launch"
        if problem := super().problem():
            return problem
        if not 1 <= (self.count.static or 0) <= launch.settings["items"]:
            return "lw.items takes a fixed count, from 1 to the items of its launch"
        return None
