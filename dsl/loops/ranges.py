"""`lw.range`: its bounds, and the iterator that has Python's `for` trace the body."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from lanewise.dsl import limits
from lanewise.dsl.graph.recording import ACTIVE, active
from lanewise.dsl.graph.variables import stepped_in
from lanewise.dsl.loops.body import LoopBody, left_early
from lanewise.dsl.loops.statement import ForStatement
from lanewise.dsl.numpy.subscripts.positions import as_index, run_time_integer
from lanewise.dsl.tracing.values import Value, as_extent
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index, ceil_divide
from lanewise.ir.index.bounds import smaller


def range(*bounds: Any) -> Any:
    """As Python's `range`, but in a kernel the loop stays a loop, and its bounds may be run-time values."""
    if ACTIVE.get() is None:
        return builtins.range(*bounds)
    if not 1 <= len(bounds) <= 3:
        raise InvalidType(f"lw.range takes a stop, or a start, a stop and perhaps a step, not {len(bounds)} values")
    start, stop, step = (*((0, *bounds) if len(bounds) == 1 else bounds), 1)[:3]
    first, end = (as_index(bound, "a bound of lw.range") for bound in (start, stop))
    stride = run_time_integer(step, "the step of lw.range") or as_index(step, "the step of lw.range")
    if isinstance(stride, Index) and (static := stride.static) is not None:
        if not static:
            raise InvalidValue("the step of lw.range cannot be zero")
        return Range(first, ceil_divide((end - first) * (1 if static > 0 else -1), abs(static)), static)
    by = as_extent(stride) if isinstance(stride, Index) else Value(stride)
    active().check((by != 0).term.node, "the step of lw.range cannot be zero")
    count = np.maximum(np.negative(np.floor_divide(as_extent(first - end), by)), 0)
    return Range(first, as_index(count, "the length of lw.range"), by)


class Range:
    """`count` steps from `first`, or none if it is not positive."""

    def __init__(self, first: Index, count: Index, step: Any, backwards: bool = False) -> None:
        self.first, self.count, self.step, self.backwards = first, count, step, backwards

    def __reversed__(self) -> Range:
        return Range(self.first, self.count, self.step, not self.backwards)

    def __getitem__(self, key: Any) -> Range:
        if not (type(key) is slice and key.start is key.stop is None and type(key.step) is int and key.step == -1):
            raise InvalidType("a lw.range can be reversed, but not sliced or indexed; give it other bounds or a step")
        return self.__reversed__()

    def __len__(self) -> int:
        return max(active().sizes.value(self.count), 0)

    def __iter__(self) -> Iterator[Any]:
        frame = sys._getframe(1)
        statement = ForStatement.begun_by(frame)
        if statement is None:
            raise InvalidType(
                "lw.range works only in a plain `for` statement: not in a comprehension, a generator, enumerate or "
                "zip. Index arrays with its variable, or use range, which unrolls"
            )
        graph = active()
        if graph.body and graph.body.depth >= limits.LOOP_DEPTH:
            raise InvalidValue(f"lw.range may nest at most {limits.LOOP_DEPTH} deep")
        if stepped_in([self.count]):
            is_empty = self.count.hi <= 0
        else:  # Only an empty loop limits the sizes that the program serves.
            is_empty = graph.sizes.hint(self.count) <= 0 and graph.sizes.holds(-self.count)
        return iter(()) if is_empty else self._tracings(frame, statement)

    def _tracings(self, frame: FrameType, statement: ForStatement) -> Iterator[Any]:
        counts_itself = isinstance(self.step, int) and self.step == 1 and not self.backwards
        start = self.first if counts_itself else ZERO
        first, stop = start, start + self.count

        def traced(body: LoopBody) -> Iterator[Any]:
            while not (body.peels or body.splits):
                yield self._item(body.begin().index - start)
                if body.end():
                    return

        while (stop - first).hi > 0:
            yield from traced(body := LoopBody(frame, statement, first, stop, may_peel=first is start))
            if body.peels:
                around = active().body
                yield self._item(ZERO)
                if active().body is not around:
                    raise left_early()
            elif body.splits:
                yield from traced(
                    LoopBody(frame, statement, first, smaller(first + 1, stop), False, is_first_step=True)
                )
            else:
                return
            first += 1

    def _item(self, position: Index) -> Any:
        steps = self.count - 1 - position if self.backwards else position
        if isinstance(self.step, int):
            return as_extent(self.first + steps * self.step)
        offset = np.multiply(as_extent(steps), self.step)
        return Value(np.add(offset, as_extent(self.first)).term._replace(weak=True))
