"""A best-first search over schedules, judged by the clock and remembered in the disk cache."""

from __future__ import annotations

import heapq
import importlib.util
import itertools
import json
import logging
import math
import numbers
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm

from lanewise.ir.errors import Error, InvalidType, InvalidValue
from lanewise.ir.target import Target
from lanewise.passes.schedule.steps import PLACEMENTS, Schedule
from lanewise.runtime.cache import disk
from lanewise.runtime.cache.lock import COMPILING
from lanewise.runtime.native.threads import default_threads
from lanewise.timing import Stopwatch, time_ratios
from lanewise.tuning.sandbox import Runnable, Sandbox

if TYPE_CHECKING:
    from lanewise.tuning.neighbours import Plans, Space

    # A schedule, and where it lies if its placement has been tried before.
    _Candidate = tuple[Schedule, tuple[Space, Plans] | None]

log = logging.getLogger("lanewise.tune")
# A candidate wins only if it takes at most this share of the time: anything closer may be noise.
_WIN = 0.98
# Each later neighbour of a schedule waits as if its parent were this much slower.
_RANK_PENALTY = 0.01
_HOPELESS = 1.25
_ROUNDS, _FINAL_ROUNDS = 6, 15


@dataclass(frozen=True)
class _Trial:
    """`time` is relative to that of the automatic schedule."""

    compiled: Runnable
    stopwatch: Stopwatch
    time: float


def tune(
    compile_with: Callable[[Schedule | None], Runnable],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    target: Target,
    given: Schedule | None,
    seconds: float,
) -> Schedule | None:
    """The fastest schedule for this call, or None if that is the automatic one."""
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise InvalidType(f"seconds must be a number, not {seconds!r}")
    if not 0 <= seconds < math.inf:
        raise InvalidValue(f"seconds must be finite and not negative, not {seconds}")
    start = time.perf_counter()
    if target.is_gpu:
        raise InvalidValue(f"tune() searches the schedules of CPU targets; {target.name} maps its loops by itself")
    build = compile_with(given).build  # Refuses an illegal schedule, as a call would.
    threads = build.threads or default_threads()
    processor = llvm.get_host_cpu_name(), replace(target, features=frozenset()), sorted(target.features)
    key = disk.key_of("tuned", build.variant.digest, processor, threads, given)
    choice, spent = given, 0.0
    if entry := disk.load(key):
        text, spent = json.loads(entry)
        choice = None if text is None else Schedule.parse(text)
    if not entry or spent < seconds:
        with _progress_bar(build.name, seconds) as report:
            search = _Search(compile_with, args, kwargs, threads)
            choice = search.run(choice, start + seconds, lambda note: report(time.perf_counter() - start, note))
        disk.store(key, json.dumps([None if choice is None else repr(choice), float(seconds)]).encode())
    return choice


class _Search:
    def __init__(
        self,
        compile_with: Callable[[Schedule | None], Runnable],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        threads: int,
    ) -> None:
        self._compile = compile_with
        self._threads = threads
        automatic = self._compile(None)
        self._sandbox = Sandbox(automatic, args, kwargs)
        self._automatic = self._best = _Trial(automatic, self._sandbox.stopwatch(automatic), 1.0)

    def run(self, given: Schedule | None, deadline: float, report: Callable[[str], None]) -> Schedule | None:
        """The fastest schedule, or None if that is the automatic one. `given` is the first to be tried."""
        with COMPILING:
            from lanewise.tuning.neighbours import Space
            from lanewise.tuning.placements import other_placements

        queue: list[tuple[float, int, Iterator[_Candidate]]] = []
        serial, seen = itertools.count(), set[Schedule]()

        def expand(trial: _Trial, known: tuple[Space, Plans] | None, priority: float) -> None:
            """A trial with a placement of its own starts a new space, and has other placements as neighbours too."""
            build = trial.compiled.build
            if known is None:
                placement = [step for step in build.schedule if step.kind in PLACEMENTS]
                space = Space(build.module("schedule"), placement, self._threads)
                known = space, space.start
                seen.update((space.schedule(space.start), Schedule(placement)))
                others = other_placements(build.module(build.stages[build.stages.index("place") - 1]), placement)
                heapq.heappush(queue, (priority, next(serial), ((each, None) for each in others)))
            space, plans = known
            nearby = ((space.schedule(each), (space, each)) for each in space.neighbours(plans))
            heapq.heappush(queue, (priority, next(serial), nearby))

        for start in (self._automatic, *filter(None, [None if given is None else self._try(given)])):
            expand(start, None, start.time)
        final_seconds = 2 * _FINAL_ROUNDS * self._automatic.stopwatch.round_seconds
        deadline -= min(final_seconds, 0.2 * (deadline - time.perf_counter()))
        while queue and time.perf_counter() < deadline:
            priority, _, neighbours = heapq.heappop(queue)
            schedule, known = next((each for each in neighbours if each[0] not in seen), (None, None))
            if schedule is None:
                continue
            seen.add(schedule)
            heapq.heappush(queue, (priority + _RANK_PENALTY * self._best.time, next(serial), neighbours))
            trial = self._try(schedule)
            if trial and trial.time < _HOPELESS * self._best.time:
                # A tie mostly repeats its parent's neighbours, so it waits until those have been tried.
                expand(trial, known, trial.time + (trial is not self._best) * 20 * _RANK_PENALTY * self._best.time)
            report(f"{len(seen)} schedules, the best {1 / self._best.time:.2f}x as fast")
        return self._best.compiled.build.schedule if self._confirmed() else None

    def _try(self, schedule: Schedule) -> _Trial | None:
        try:
            compiled = self._compile(schedule)
            agrees = self._sandbox.agrees(compiled)
        except Error as error:
            log.debug("refused: %s", error)
            return None
        if not agrees:
            log.debug("another result: %r", list(schedule))
            return None
        stopwatch = self._sandbox.stopwatch(compiled)
        ratios = time_ratios(stopwatch, self._best.stopwatch, 1)
        if ratios[0] < 2 * _HOPELESS:
            ratios += time_ratios(stopwatch, self._best.stopwatch, 1)
        if min(ratios) < 1.05:
            ratios += time_ratios(stopwatch, self._best.stopwatch, _rounds(stopwatch, _ROUNDS))
        if statistics.median(ratios) < _WIN:  # Lucky rounds would otherwise add up, one false winner after another.
            ratios = time_ratios(stopwatch, self._best.stopwatch, _rounds(stopwatch, _ROUNDS))
        trial = _Trial(compiled, stopwatch, statistics.median(ratios) * self._best.time)
        log.debug("%.3f of the automatic time: %r", trial.time, list(schedule))
        if trial.time < _WIN * self._best.time:
            self._best = trial
        return trial

    def _confirmed(self) -> bool:
        """The best of many noisy trials flatters itself, so it must win most rounds of a fresh race."""
        best, automatic = self._best.stopwatch, self._automatic.stopwatch
        if best is automatic:
            return False
        ratios = time_ratios(best, automatic, _rounds(automatic, _FINAL_ROUNDS))
        _, median, upper_quartile = statistics.quantiles(ratios, method="inclusive")
        log.info("%.3f of the automatic time: %r", median, list(self._best.compiled.build.schedule))
        return median < _WIN and upper_quartile < 1


def _rounds(stopwatch: Stopwatch, most: int) -> int:
    """Long calls average out their own noise."""
    return max(min(most, int(0.01 * most / stopwatch.round_seconds)), most // 5)


@contextmanager
def _progress_bar(name: str, seconds: float) -> Iterator[Callable[[float, str], None]]:
    """Drawn only on a terminal or in a notebook, and only between trials: a drawing thread would disturb them."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    console = Console(stderr=True)
    visible = importlib.util.find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[note]}")
    with Progress(*columns, console=console, auto_refresh=False, transient=True, disable=not visible) as progress:
        task = progress.add_task(f"Tuning {name}", total=seconds, note="")
        yield lambda spent, note: progress.update(task, completed=spent, note=note, refresh=True)
