"""Steps for which the host would have to read device memory between launches, or launch in a loop."""

from __future__ import annotations

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.signature import NEGATIVE_POWER


def keep_off_the_host(kernel: ops.KernelOp) -> None:
    """Refuses them. A loop comes first, as it may bring checks. Those of scalars and sizes are the host's own."""
    for op in kernel.body.ops:
        if isinstance(op, ops.RangeOp):
            advice = "loop in Python around the call, or with range, and reduce over a comparison in place of a scatter"
            raise _refusal(kernel, op, "lw.range, a scatter or lw.top_k", advice)
    on_device: set[SSAValue] = set()
    for op in kernel.body.ops:
        if needs_the_device(op, on_device):
            if isinstance(op, ops.CheckOp):
                raise _refusal(kernel, op, *_described(op))
            on_device.update(op.results)


def needs_the_device(op: Operation, on_device: set[SSAValue]) -> bool:
    return bool(op.regions) or isinstance(op, ops.AccessOp) or not on_device.isdisjoint(op.operands)


def _described(check: ops.CheckOp) -> tuple[str, str]:
    """What it is, and how to do without."""
    if check.failure == NEGATIVE_POWER:
        advice = "take np.maximum(exponent, 0), or make the exponent unsigned or the base a float"
        return "an integer power whose exponents may be negative", advice
    if check.error == "IndexError":
        return "a checked index", "index with arrays that np.clip keeps in range"
    return f"a check on data ({check.message.replace('{}', '...')})", "check before the call"


def _refusal(kernel: ops.KernelOp, op: Operation, what: str, advice: str) -> InvalidValue:
    message = f"{kernel.label} has {what}, which only CPU targets run, not {kernel.target.name}; there, {advice}"
    if isinstance(at := op.location, FileLineColLoc):
        message += f'\n  File "{at.filename.data}", line {at.line.data}'
    return InvalidValue(message)
