"""The traits that xDSL lacks."""

from __future__ import annotations

from xdsl.ir import Operation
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
