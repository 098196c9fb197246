"""Times contestants in alternating short rounds."""

from __future__ import annotations

import os
import statistics
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from timeit import Timer
from typing import Any

from benchmarks.peers import openmp

ROUND_SECONDS = 0.004
LONG_CALL_SECONDS = 10 * ROUND_SECONDS
QUICK_ROUNDS = 3
TASKS = Path("/proc/self/task")
# A peer this many times slower than another after so many rounds cannot be the fastest, and stops there.
HOPELESS, TRIAL_ROUNDS = 2, 3


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def pin(chosen: Sequence[int]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, chosen)


def _others_running() -> bool:
    for task in TASKS.iterdir():
        try:
            state = (task / "stat").read_bytes().rpartition(b") ")[2][:1]
        except OSError:
            continue  # The thread has ended.
        if state == b"R" and task.name != str(threading.get_native_id()):
            return True
    return False


def let_pools_sleep() -> None:
    """Waits until the last contestant's threads stop spinning."""
    if not TASKS.exists():
        time.sleep(0.1)
        return
    deadline = time.perf_counter() + 1
    while _others_running() and time.perf_counter() < deadline:
        time.sleep(0.001)


def prepare_for(name: str, on_openmp: bool = False) -> None:
    let_pools_sleep()
    if on_openmp or name in openmp.USERS:
        openmp.spread()


class Rounds:
    """One contestant's rounds, each of about ROUND_SECONDS. It has run before, when its result was checked."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._timer, self._calls, self._last = Timer(call), 0, 0.0

    def next(self) -> float:
        """Seconds per call."""
        if not self._calls:
            calls = 1
            while (seconds := self._timer.timeit(calls)) < ROUND_SECONDS / 4:
                calls *= 4
            self._calls = max(round(calls * ROUND_SECONDS / seconds), 1)
            if seconds >= LONG_CALL_SECONDS and calls == 1:
                self._last = seconds
                return seconds
        # Wake its threads and bring its data into the caches, unless one call is long enough to hide that.
        if self._last < LONG_CALL_SECONDS:
            self._timer.timeit(-(-self._calls // 3))
        self._last = self._timer.timeit(self._calls) / self._calls
        return self._last


def race(
    ours: str, contestants: Mapping[str, Callable[[], Any]], rounds: int, ours_on_openmp: bool = False
) -> dict[str, list[float]]:
    """Each contestant's seconds per call, round by round."""
    timers = {name: Rounds(call) for name, call in contestants.items()}
    times: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(rounds):
        for name in reversed(timers) if number % 2 else timers:
            prepare_for(name, name == ours and ours_on_openmp)
            times[name].append(timers[name].next())
        if number + 1 == TRIAL_ROUNDS and len(timers) > 2:
            best = min(statistics.median(times[name]) for name in timers if name != ours)
            timers = {name: t for name, t in timers.items() if name == ours or min(times[name]) < HOPELESS * best}
    return times
