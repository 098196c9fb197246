"""A stencil that is written as shifted slices becomes a reduction over a window, whose tiles share their loads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Attribute, Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import CASTS, function_of, operands_if
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import simplified
from lanewise.ir.plan import AxisPlan
from lanewise.passes.canonical.rule import Rule, RuleBuilder
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import follows_data


class _Tap(NamedTuple):
    """`value` is `read` after `casts`, the innermost first."""

    value: SSAValue
    read: ops.ReadOp
    casts: tuple[tuple[str, Attribute], ...]


class SlicesAsWindow(Rule):
    """`x[i, j] + x[i, j + 1] + x[i + 1, j] + x[i + 1, j + 1]` is `sum_rs x[i + r, j + s]`, where order is free."""

    roots = ("addi", "andi", "ori", "maxsi", "minsi", "maxui", "minui", "maximumf", "minimumf")

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        combiner = str(function_of(op))
        is_partial = op.result.has_one_use() and any(function_of(use.operation) == combiner for use in op.result.uses)
        if is_partial or not isinstance(op.parent_op(), ops.LoopOp):
            return None
        terms = _terms(op)
        for taps in _by_array(terms, op) if len(terms) > 2 else ():
            if total := _window(combiner, taps, b):
                for tap in taps:
                    terms.remove(tap.value)
                for term in terms:
                    total = b.apply(combiner, total, term)
                return total
        return None


def _terms(op: Operation) -> list[SSAValue]:
    """The operands of a tree of one function."""
    terms: list[SSAValue] = []
    pending = list(op.operands)
    while pending:
        value = pending.pop()
        is_open = value.has_one_use() and len(terms) + len(pending) < budgets.MOST_MATCHED_TERMS
        if parts := operands_if(value, str(function_of(op))) if is_open else ():
            pending += parts
        else:
            terms.append(value)
    return terms


def _by_array(terms: Sequence[SSAValue], user: Operation) -> list[list[_Tap]]:
    """The terms that are reads, in groups whose indices differ by constants."""
    groups: dict[Hashable, list[_Tap]] = defaultdict(list)
    for value in terms:
        source: Any = value.owner
        casts: tuple[tuple[str, Attribute], ...] = ()
        while (cast := function_of(source)) in CASTS:
            source, casts = source.operands[0].owner, ((str(cast), source.result.type), *casts)
        if isinstance(source, ops.ReadOp) and not follows_data(source) and _is_current(source, user):
            start = tuple(index - index.constant for index in source.position)
            groups[source.buffer, casts, start].append(_Tap(value, source, casts))
    return [taps for taps in groups.values() if len(taps) > 2]


def _is_current(read: ops.ReadOp, user: Operation) -> bool:
    """Whether reading again at `user` gives the same."""
    between: Any = read
    for _ in range(budgets.FARTHEST_MATCHED_READ):
        if between is None or between is user or ops.has_effects(between):
            break
        between = between.next_op
    return between is user


def _window(combiner: str, taps: Sequence[_Tap], b: RuleBuilder) -> SSAValue | None:
    """Their reduction, if the taps fill a box that slides, and are guarded as reads of a padded array or not at all."""
    first, offsets = taps[0].read, {tuple(index.constant for index in tap.read.position) for tap in taps}
    corner = [index - index.constant + min(along) for index, along in zip(first.position, zip(*offsets))]
    sizes = {at: max(along) - min(along) + 1 for at, along in enumerate(zip(*offsets)) if len(set(along)) > 1}
    if not len(taps) == len(offsets) == math.prod(sizes.values()):
        return None
    # Neighbours share nothing unless they are nearer than the window is long.
    if not all(any(0 < abs(step) < size for step in corner[at].terms.values()) for at, size in sizes.items()):
        return None
    is_padded = any(tap.read.guards for tap in taps)

    def guards(position: Sequence[Index]) -> tuple[Index, ...]:
        inside = (guard for i, extent in zip(position, first.array.type.shape) for guard in (i, extent - 1 - i))
        return simplified(inside) if is_padded else ()

    def term(axes: list[Index]) -> SSAValue:
        steps = dict(zip(sizes, axes))
        position = [index + steps.get(at, 0) for at, index in enumerate(corner)]
        value = b.read(first.buffer, position, guards(position))
        for cast, to in taps[0].casts:
            value = b.apply(cast, value, to=to)
        return value

    if any(set(tap.read.guards) != set(guards(tap.read.position)) for tap in taps):
        return None
    return b.reduce(combiner, [AxisPlan(f"tap{at}") for at in sizes], [*map(Index.of, sizes.values())], term)
