"""Asks for the next strip of each large array while a stage computes from cache.

The stages of a strip take turns: one waits for memory, and the next leaves it idle. With hints in the busiest of them
for the lines that the others will touch one strip later, the two overlap.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.index import ZERO, Index
from lanewise.ir.machine_model import LINE
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import follows_data, nominal, within
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.memory.vectors.lanes import at_lane, is_contiguous


class _Run(NamedTuple):
    """The bytes of an array that the next strip touches and this one does not."""

    buffer: SSAValue
    start: Index
    length: int


def _nest_of(loop: ops.ForOp) -> list[ops.ForOp]:
    """The loops of its statement, outermost first."""
    parent = loop.parent_op()
    return [*(_nest_of(parent) if isinstance(parent, ops.ForOp) else ()), loop]


def _trips(loop: ops.ForOp) -> int:
    return max(nominal(loop.stop - loop.start), 0)


def _runs(strips: ops.RangeOp, loop: ops.ForOp, target: Target) -> Iterator[_Run]:
    strip, nest = strips.variables[0], _nest_of(loop)
    for op in loop.body.ops:
        if not isinstance(op, ops.LoadOp | ops.StoreOp) or not is_contiguous(op) or follows_data(op):
            continue
        is_streamed = isinstance(op, ops.StoreOp) and op.streaming
        if is_streamed or nominal(op.array.type.nbytes) <= target.model.l3_share_bytes:
            continue
        start = at_lane(op.offset, 0)
        for each in reversed(nest):
            start = start.substitute({each.variables[0]: each.start})
        is_known = not any(strips.is_ancestor(each.value.owner) for each in start.variables - {strip})
        if is_known and not strips.is_ancestor(op.buffer.owner):
            following, after = (start.substitute({strip: strip.index + steps}) for steps in (1, 2))
            if 0 < (length := nominal(after - following)) <= target.l1:
                yield _Run(op.buffer, following, length)


def _prefetch(strips: ops.RangeOp, target: Target) -> None:
    loops = [op for op in walk(strips, ops.ForOp) if not op.results and next(walk(op, ops.ForOp), None) is None]
    work = {loop: sum(1 for _ in within(loop)) * math.prod(map(_trips, _nest_of(loop))) for loop in loops}
    host = max(work, key=work.__getitem__, default=None)
    if host is None or not work[host]:
        return
    runs: list[_Run] = []
    for loop in (loop for loop in loops if _nest_of(loop)[0] is not _nest_of(host)[0] and work[loop]):
        for run in _runs(strips, loop, target):
            gaps = ((run.start - other.start).static for other in runs if other.buffer is run.buffer)
            if not any(gap is not None and abs(gap) < run.length for gap in gaps):
                runs.append(run)
    done, trips = ZERO, 1
    for loop in _nest_of(host):
        done, trips = done * _trips(loop) + loop.variables[0] - loop.start, trips * _trips(loop)
    hints = []
    for run in runs:
        step = -(-run.length // trips)
        hints += [ops.PrefetchOp(run.buffer, run.start + done * step + line) for line in range(0, step, LINE)]
    if len(hints) * trips <= target.model.most_hint_share * work[host]:
        assert host.body.first_op is not None
        for hint in hints:
            hint.location = host.location
        host.body.insert_ops_before(hints, host.body.first_op)


@dataclass(frozen=True)
class PrefetchStrips(KernelPass):
    name = "prefetch-strips"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        for op in walk(kernel, ops.RangeOp):
            if ops.ParallelOp.encloses(op) and next(walk(op, ops.RangeOp), None) is None:
                _prefetch(op, kernel.target)
