"""Runs the ops' verifiers, and reports a failure in one line. `safety` adds the rules for IR from outside."""

from __future__ import annotations

from xdsl.dialects.builtin import FileLineColLoc, ModuleOp
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.definitions.kernel import BrokenRule
from lanewise.ir.errors import InvalidValue


class InvalidOp(InvalidValue):
    """An op that breaks a rule. The message starts with the op's location."""

    def __init__(self, op: Operation, reason: str) -> None:
        at = op.location
        place = f"{at.filename.data}:{at.line.data}:{at.column.data}: " if isinstance(at, FileLineColLoc) else ""
        self.op, self.reason = op, f"{op.name}: {reason}"
        super().__init__(place + self.reason)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InvalidValue, (str(self),)


def verify(module: ModuleOp) -> None:
    """Raises `InvalidOp` for the first op that breaks a rule. `module.verify()` would print the whole module."""
    children = list(module.body.block.ops)
    if len(children) != 1 or not isinstance(children[0], ops.KernelOp):
        raise InvalidOp(module, "it must hold one lw.kernel and nothing else")
    kernel, *inside = children[0].walk()
    for op in (*inside, kernel):
        try:
            op.verify_()
        except BrokenRule as error:
            raise InvalidOp(error.op, error.reason) from None
        except VerifyException as error:
            raise InvalidOp(op, " ".join(str(error).split())) from None
