"""Times calls on a machine that is doing other things too."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from timeit import Timer
from typing import Any

ROUND_SECONDS = 0.002


class Stopwatch:
    """Times a function in short rounds. `reset` runs before each round, off the clock."""

    def __init__(self, function: Callable[[], Any], reset: Callable[[], Any] = lambda: None) -> None:
        self._timer, self._calls = Timer(function, reset), 1
        while (seconds := self._timer.timeit(self._calls)) < ROUND_SECONDS / 4:
            self._calls *= 4
        self._calls = max(round(self._calls * ROUND_SECONDS / seconds), 1)
        self.round_seconds = max(seconds, ROUND_SECONDS)

    def round(self) -> float:
        """The seconds of one call."""
        if self.round_seconds < 10 * ROUND_SECONDS:  # A longer call refills the caches at no visible cost.
            self._timer.timeit(1)
        return self._timer.timeit(self._calls) / self._calls

    def median(self, seconds: float) -> float:
        """Of the rounds that fit in about this time."""
        return statistics.median(self.round() for _ in range(max(int(seconds / self.round_seconds), 3)))


def time_ratios(first: Stopwatch, second: Stopwatch, rounds: int) -> list[float]:
    """The first's time over the second's, in alternating rounds so that both meet the same noise."""
    return [first.round() / second.round() for _ in range(rounds)]


def duration(seconds: float) -> str:
    unit, scale = next((pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= pair[1]), ("ns", 1e-9))
    return f"{seconds / scale:.{0 if seconds >= 100 * scale else 1}f} {unit}"
