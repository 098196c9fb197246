"""One side of a comparison of two revisions. It answers each line of JSON with another, and is idle in between."""

from __future__ import annotations

import gc
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks import suites
from benchmarks.first_call import FirstCall
from benchmarks.harness import timing
from benchmarks.problem import SelfTimed, WrongAnswer


class Side:
    def __init__(self) -> None:
        self._cores = timing.cores()
        self._case: tuple[str, str] | None = None
        self._expected: Sequence[np.ndarray] | None = None
        self._round: Callable[[int], float] | None = None

    def location(self) -> str:
        return lw.__file__

    def prepare(self, suite: str, case: str, threads: int) -> None:
        """Builds, compiles and checks a case. Both sides do this at once, as none of it is timed."""
        self._round, self._threads = None, threads
        gc.collect()
        if self._case != (suite, case):
            self._case, self._expected = (suite, case), None
        os.environ["LANEWISE_NUM_THREADS"] = str(threads)
        timing.pin(self._cores)
        problem = next(each for each in suites.named(suite)[0].cases if each.name == case).build()
        if isinstance(problem, FirstCall | SelfTimed):
            self._round = problem.seconds
            return
        self._expected = self._expected or problem.expected()
        ours = problem.our_run()
        if wrong := problem.wrong_share(ours, self._expected):
            raise WrongAnswer(wrong)
        rounds = timing.Rounds(ours.call)
        self._round = lambda _: rounds.next()

    def time(self, number: int) -> float:
        """Seconds for a call in that round, on the same cores as the other side."""
        assert self._round
        timing.pin(self._cores[-self._threads :])
        return self._round(number)


def main() -> None:
    side = Side()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        reply: dict[str, Any]
        try:
            with redirect_stdout(sys.stderr):
                reply = {"value": getattr(side, method)(*arguments)}
        except ModuleNotFoundError as error:
            reply = {"missing": str(error)}
        except Exception as error:  # One broken case must not hide the others.
            reply = {"error": f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"}
        timing.let_pools_sleep()
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
