"""The limit on a kernel's code, which keeps any compile to about a minute."""

from __future__ import annotations

from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.passes.core import budgets


def check_size(kernel: ops.KernelOp, size: int) -> None:
    """`size` is at most what the kernel will have once its math is expanded and its tiles are unrolled."""
    if size > budgets.MOST_OPERATIONS:
        raise InvalidValue(
            f"{kernel.label} would have over {budgets.MOST_OPERATIONS:,} operations once its math functions are "
            "expanded and its loops unrolled; split the kernel, or ask its schedule for fewer copies"
        )
