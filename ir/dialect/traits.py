"""The traits that xDSL lacks."""

from __future__ import annotations

from functools import cache

from xdsl.ir import Operation, SSAValue
from xdsl.traits import OpTrait
from xdsl.utils.exceptions import VerifyException


class InKernel(OpTrait):
    """`HasParent(KernelOp)`, for the ops that `KernelOp` itself is built on."""

    @staticmethod
    def holds_for(op: Operation) -> bool:
        parent = op.parent_op()
        return parent is not None and parent.name == "lw.kernel"

    def verify(self, op: Operation) -> None:
        if not self.holds_for(op):
            raise VerifyException("it must stand directly in the kernel")


class HoldsStatements(OpTrait):
    """The ops of its body run one after another on the calling thread, and each nest there is scheduled on its own."""


@cache
def _holds_statements(kind: type[Operation]) -> bool:
    return kind.has_trait(HoldsStatements)


def is_statement(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and _holds_statements(type(parent))


def is_uniform(value: SSAValue) -> bool:
    """Whether no statement changes this `index`: a size, the step of a `lw.range`, or one clamped between them."""
    owner = value.owner
    if isinstance(owner, Operation):
        return owner.name == "lw.size" or (owner.name == "lw.clamp" and is_statement(owner))
    loop = owner.parent_op()
    return loop is not None and _holds_statements(type(loop))


class AmongStatements(OpTrait):
    def verify(self, op: Operation) -> None:
        parent = op.parent_op()
        if not is_statement(parent if parent is not None and parent.name == "lw.parallel" else op):
            raise VerifyException("it must stand directly in the kernel or in a lw.range")
