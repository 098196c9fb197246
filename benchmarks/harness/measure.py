"""Checks and times one case, in a process whose thread counts are already set."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache, partial
from typing import Any

from benchmarks.first_call import FirstCall
from benchmarks.harness import tables
from benchmarks.harness.tables import OURS
from benchmarks.harness.timing import QUICK_ROUNDS, let_pools_sleep, race
from benchmarks.peers import runs
from benchmarks.problem import Loader, Problem, SelfTimed, Work, WrongAnswer
from lanewise.backend import targets
from lanewise.runtime.native import peaks

skipped: dict[str, str] = {}
best_rates: dict[str, float] = {}


def _load(peer: str, wanted: Collection[str]) -> Any:
    """The peer's module, or None if it is not wanted or not installed."""
    if peer in skipped or (wanted and not {peer, peer.partition("-")[0]} & {*wanted}):
        return None
    try:
        return runs.load(peer)
    except ImportError as error:
        skipped[peer] = str(error)
        return None


@cache
def _loader(*wanted: str) -> Loader:
    return partial(_load, wanted=wanted)


def _limit_seconds(work: Work) -> float:
    let_pools_sleep()
    if work.kind == "copy":
        return min(peaks.copy_seconds(work.amount, threads) for threads in {1, runs.threads()})
    # A busy host lowers any one reading, so the peak is the best so far.
    rate = peaks.operations_per_second(work.kind, targets.resolve(None), runs.threads())
    best_rates[work.kind] = max(rate, best_rates.get(work.kind, 0))
    return work.amount / best_rates[work.kind]


def _first_call(case: FirstCall, wanted: Collection[str]) -> dict[str, Any]:
    times = {side: case.times(side) for side in (OURS, "numba") if side == OURS or _load(side, wanted)}
    if times[OURS]["wrong"]:
        raise WrongAnswer(times[OURS]["wrong"])
    whole = ", ".join(f"{side} {t['process'] - t['checking']:.2f} s" for side, t in times.items())
    return tables.row({side: [t["seconds"]] for side, t in times.items()}, {}) | {"facts": {"whole process": whole}}


def measure(
    problem: Problem | FirstCall | SelfTimed, wanted: Collection[str], rounds: int, quick: bool
) -> dict[str, Any]:
    """One row of a table. `wanted` names the peers to time; if it is empty, all are."""
    if isinstance(problem, FirstCall):
        return _first_call(problem, wanted)
    if isinstance(problem, SelfTimed):
        return problem.row(_loader(*wanted), with_facts=not quick and runs.threads() == 1)
    expected = problem.expected()
    ours = problem.our_run()
    if wrong := problem.wrong_share(ours, expected):
        raise WrongAnswer(wrong)

    contestants, notes = {OURS: ours.call}, {}
    for name, build in problem.peers.items():
        module = _load(name, wanted) if name in runs.MODULES else name
        if module is None:
            continue
        try:
            run = build(module)
            wrong = problem.wrong_share(run, expected) if run.is_checked else 0
        except (ImportError, RuntimeError) as error:
            if name not in runs.MODULES:
                raise
            notes[name] = f"skipped: {str(error).strip().splitlines()[0]}"
            continue
        contestants[name] = run.call
        if note := ", ".join(filter(None, [run.note, wrong and f"{100 * wrong:.3g}% wrong"])):
            notes[name] = note

    row = tables.row(race(OURS, contestants, QUICK_ROUNDS if quick else rounds, ours.on_openmp), notes)
    row |= {"facts": {}} if quick or runs.threads() > 1 else {"facts": problem.facts(), "missed": problem.missed()}
    if problem.work:
        row |= {"limit": problem.work.kind, "share": _limit_seconds(problem.work) / row["ours"]}
    return row
