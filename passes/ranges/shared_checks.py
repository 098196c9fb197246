"""Lets a sum over looked-up elements stand in for the pass that checks their indices.

`check max_k index[k] < n` before `sum_k w[k] * x[index[k]]` must hold if the sum is a number when each term with
another index than 0 to `n - 1` is made NaN. That sum need not count negative indices from the end, either.
"""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, operands_if
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import fits
from lanewise.passes.core.analysis import read_in


class SharedCheck(NamedTuple):
    """The check holds if `value`, an index in the body of `scan`, is always from 0 to `limit - 1`, and `limit > 0`."""

    check: ops.CheckOp
    scan: ops.ReduceOp
    value: SSAValue
    limit: Index


def _as_limit(value: SSAValue) -> Index | None:
    number = constant_of(value)
    index = value.owner.index if isinstance(value.owner, ops.IndexOp) else None
    index = Index.of(number) if isinstance(number, int) else index
    return index if index is not None and fits(index, types.bits(value.type)) else None


def _of_largest_index(check: ops.CheckOp) -> SharedCheck | None:
    for condition in operands_if(check.condition, "ori") or (check.condition,):
        if not (sides := operands_if(condition, "cmpi.ult")):
            continue
        scan, limit = sides[0].owner, _as_limit(sides[1])
        if isinstance(scan, ops.ReduceOp) and scan.combiner == "maxui" and limit is not None:
            choices = operands_if(scan.yielded[0], "minui") or scan.yielded
            index = next((each for each in choices if not operands_if(each, "addi")), choices[0])
            return SharedCheck(check, scan, (operands_if(index, "extsi") or (index,))[0], limit)
    return None


def _repeats_reads(op: ops.ReduceOp, scan: ops.ReduceOp) -> bool:
    """Two slices of one length may have different bounds, so only the step can tell that the sum is as long."""
    pairs = zip(op.extents, scan.extents)
    is_alike = len(op.extents) == len(scan.extents) and all(a == b or (a.terms and b.terms) for a, b in pairs)
    return is_alike and read_in(scan) <= read_in(op)


def shared_checks(op: ops.RangeOp, written: set[SSAValue]) -> dict[ops.ReduceOp, list[SharedCheck]]:
    """For the sums of one step, the earlier checks that they can take over. `written` is what the steps change."""
    found: dict[ops.ReduceOp, list[SharedCheck]] = {}
    waiting: list[SharedCheck] = []
    for inner in op.body.ops:
        if isinstance(inner, ops.CheckOp) and (shared := _of_largest_index(inner)):
            waiting += [shared] * (shared.scan.parent is op.body and written.isdisjoint(read_in(shared.scan)))
        elif isinstance(inner, ops.ReduceOp) and inner.combiner == "addf":
            taken = [each for each in waiting if _repeats_reads(inner, each.scan)]
            if taken and written.isdisjoint(read_in(inner)):
                found[inner], waiting = taken, [each for each in waiting if each not in taken]
    return found
