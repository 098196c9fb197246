"""The steps that matter, the loops around each, and when each array changes."""

from __future__ import annotations

import bisect
import math
from collections.abc import Hashable

from lanewise.dsl.graph.nodes import Buffer, Node, Read
from lanewise.dsl.graph.recording import Graph
from lanewise.dsl.graph.steps import Enter, Leave, Step, Write


class Timeline:
    """A time is the number of a step. A loop that writes an array also changes it where it starts and ends."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steps, self.nodes = _live(graph)
        self._around: dict[float, tuple[int, ...]] = {}
        self._changes: dict[Hashable, list[int]] = {}
        starts: tuple[int, ...] = ()
        changed: list[set[Hashable]] = [set()]
        for time, step in self.steps.items():
            self._around[time] = starts
            if isinstance(step, Write):
                changed[-1].add(memory := self._memory(step.buffer))
                self._changes.setdefault(memory, []).extend([] if step.deferred else [time])
            elif isinstance(step, Enter):
                starts += (time,)
                changed.append(set())
            elif isinstance(step, Leave):
                for memory in changed.pop():
                    changed[-1].add(memory)
                    self._changes[memory] += (starts[-1], time)
                starts = starts[:-1]
        for times in self._changes.values():
            times.sort()

    def _memory(self, buffer: Buffer) -> Hashable:
        return id(self.graph.writes_to(buffer))

    def window(self, read: Read) -> tuple[int, float]:
        """The first and the last step before which the read gives the same value."""
        times = self._changes.get(self._memory(read.buffer), [])
        following = bisect.bisect_left(times, read.time)
        return times[following - 1] + 1 if following else 0, times[following] if following < len(times) else math.inf

    def loops_around(self, time: float) -> tuple[int, ...]:
        """Where they start, outermost first."""
        return self._around.get(time, ())

    def hoisted(self, time: float, earliest: int) -> float:
        """The time, moved out of each loop that starts at `earliest` or later."""
        return next((start for start in self.loops_around(time) if start >= earliest), time)


def _live(graph: Graph) -> tuple[dict[int, Step], list[Node]]:
    """The steps less the writes to scratch that nothing reads, and the nodes that they need, operands first."""
    waiting: dict[Buffer, list[Write]] = {}
    pending = [check.condition for check in graph.checks]
    for step in graph.steps:
        if isinstance(step, Write) and step.buffer.role == "scratch":
            waiting.setdefault(step.buffer, []).append(step)
        else:
            pending += step.values
    found: set[Node] = set()
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.operands
            if node.kind == "read":
                pending += (write.value for write in waiting.pop(node.detail.buffer, ()))
    dead = {write for writes in waiting.values() for write in writes}
    steps = {time: step for time, step in enumerate(graph.steps) if step not in dead}
    return steps, sorted(found, key=lambda node: node.serial)
