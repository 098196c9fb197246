"""Finds the exponentials that cannot overflow, as a softmax's. They need no upper clamp, and one scaling for two.

%m = lw.reduce maximumf %j { x[j] };  exp(x[k] - %m)    ->    exp.nonpositive(x[k] - %m)
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of, operands_if
from lanewise.ir.index import Index
from lanewise.passes.core.analysis import (
    enclosing_axes,
    guarded_term,
    guards_of,
    memory_of,
    read_in,
    written_in,
)
from lanewise.passes.core.editing import replace_each
from lanewise.passes.core.formulas import formula
from lanewise.passes.core.rebuild import KernelPass, walk

_MOST_AXES = 4  # Each order of them is tried.


def _maxima_within(bound: SSAValue) -> Iterator[ops.ReduceOp]:
    """The reductions that `bound` is at least, unless it is NaN."""
    for value in (bound, *operands_if(bound, "maximumf")):
        if isinstance(op := value.owner, ops.ReduceOp) and op.combiner == "maximumf":
            yield op


def _ops_between(first: Operation, inner: Operation) -> Iterator[Operation]:
    """From `first` to the later op of its block that holds `inner`."""
    op: Operation | None = first
    while op:
        yield op
        op = None if op.is_ancestor(inner) else op.next_op


def _is_only_used_under(op: Operation, guards: Sequence[Index]) -> bool:
    return not guards or all(
        function_of(use.operation) == "select"
        and use.index == 1
        and set(guards) <= set(guards_of(use.operation.operands[0]))
        for use in op.results[0].uses
    )


def _is_stored_term(value: SSAValue, maximum: ops.ReduceOp) -> bool:
    """Whether it is read from scratch that holds nothing but the terms of this run of `maximum`."""
    read = value.owner
    if not isinstance(read, ops.ReadOp) or read.guards or not isinstance(read.buffer.owner, ops.AllocOp):
        return False
    writes = [use.operation for use in read.buffer.uses if not use.operation.results]
    return read.buffer.owner.parent is maximum.parent and all(
        isinstance(write, ops.WriteOp) and write.parent is maximum.body and write.value is maximum.yielded[0]
        for write in writes
    )


def _is_repeated_term(value: SSAValue, maximum: ops.ReduceOp, user: Operation) -> bool:
    """Whether it is one of the terms of `maximum`, computed again from the same elements, wherever `user` counts."""
    axes = enclosing_axes(user)[len(enclosing_axes(maximum)) :]
    guards, term = guarded_term(maximum)
    guards_by_term = {formula(term, maximum.variables): guards, formula(maximum.yielded[0], maximum.variables): ()}
    for order in permutations(axes, len(maximum.variables)) if len(axes) <= _MOST_AXES else ():
        renamed = {old: new.index for old, new in zip(maximum.variables, order)}
        needed = guards_by_term.get(formula(value, order))
        if needed is not None and _is_only_used_under(user, [guard.substitute(renamed) for guard in needed]):
            written = {memory_of(buffer) for op in _ops_between(maximum, user) for buffer in written_in(op)}
            return written.isdisjoint(map(memory_of, read_in(maximum)))
    return False


def _cannot_overflow(op: Operation) -> bool:
    if function_of(op) != "exp" or not (sides := operands_if(op.operands[0], "subf")):
        return False
    value, bound = sides
    return any(
        _is_stored_term(value, maximum) or _is_repeated_term(value, maximum, op) for maximum in _maxima_within(bound)
    )


@dataclass(frozen=True)
class BoundExponents(KernelPass):
    name = "bound-exponents"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        bounded = filter(_cannot_overflow, walk(kernel))
        replace_each(kernel, bounded, lambda b, op: b.apply("exp.nonpositive", op.operands[0]))
