"""The first call of a kernel in a new process. `python -m benchmarks.first_call KERNEL SIDE` is one such process."""

from __future__ import annotations

import atexit
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import load
from benchmarks.problem import Call, Problem, Run, WrongAnswer
from benchmarks.problems import contractions, fused, overheads, windows

STARTUP = "startup"


def _dynamic(problem: Problem) -> Problem:
    for call in problem.calls:
        call.kernel = call.kernel.options(dynamic=True)
    return problem


WITH_NUMBA: dict[str, Callable[[], Problem]] = {
    **{build.__name__: partial(build, (512, 1000)) for build in fused.ALL},
    "lrn": partial(windows.lrn, (1, 96, 27, 27), "nhwc"),
    "qconv1x1": partial(contractions.qconv, contractions.Layer(28, 64, 256)),
}
PROBLEMS = WITH_NUMBA | {
    "matmul": partial(contractions.matmul, (), 128, 768, 768, "float32"),
    "conv3x3": partial(contractions.conv, contractions.Layer(28, 64, 64, 3)),
    "dynamic conv3x3": lambda: _dynamic(PROBLEMS["conv3x3"]()),
}


class FirstCall(NamedTuple):
    """A case that is timed in processes of its own. Numba always starts with an empty cache.

    `kernel` is one of PROBLEMS, or STARTUP for all of a small program up to its first result.
    """

    kernel: str
    from_disk: bool

    def times(self, side: str) -> dict[str, float]:
        """Seconds for the first call and for the whole process, and the share of wrong answers."""
        return _numba_times(self.kernel) if side == "numba" else _our_times(self.kernel, self.from_disk, 0)

    def seconds(self, round_number: int) -> float:
        times = _our_times(self.kernel, self.from_disk, round_number)
        if times["wrong"]:
            raise WrongAnswer(times["wrong"])
        return times["seconds"]


def in_new_process(module: str, *arguments: str, cache_folder: str) -> dict[str, float]:
    """The JSON that a module prints, and under "process" how long it ran."""
    start = time.perf_counter()
    environment = os.environ | {"LANEWISE_CACHE_DIR": cache_folder}
    done = subprocess.run([sys.executable, "-m", module, *arguments], env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
    return {"process": time.perf_counter() - start} | json.loads(done.stdout.splitlines()[-1])


def peak_megabytes() -> int | None:
    """This process's peak resident memory, on Linux. getrusage would count the parent's too."""
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(r"VmHWM:\s*(\d+)", status.read_text())):
        return round(int(peak[1]) * 1024 / 1e6)
    return None


@cache
def _cache_folder(kernel: str, round_number: int) -> str:
    folder = tempfile.mkdtemp(prefix="lanewise-first-call-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def _our_times(kernel: str, from_disk: bool, round_number: int) -> dict[str, float]:
    if from_disk:
        _our_times(kernel, False, round_number)  # It fills the cache.
    folder = _cache_folder(kernel, round_number)
    if kernel != STARTUP:
        return in_new_process(__name__, kernel, "lanewise", cache_folder=folder)
    start = time.monotonic()  # One clock for all processes.
    times = in_new_process("benchmarks.startup", cache_folder=folder)
    return times | {"seconds": times["finished"] - start}


@cache
def _numba_times(kernel: str) -> dict[str, float]:
    return in_new_process(__name__, kernel, "numba", cache_folder="")


def _numba_arguments(kernel: str, call: Call) -> tuple[Any, ...]:
    x, *others = call.arguments
    out = call.keywords["out"]
    if kernel == "lrn":
        parameters = (np.float32(call.keywords[name]) for name in ("alpha", "beta", "k"))
        return x.transpose(0, 2, 3, 1), out.transpose(0, 2, 3, 1), call.keywords["size"], *parameters
    if kernel == "qconv1x1":
        pixels, results = (array.transpose(0, 2, 3, 1).reshape(-1, array.shape[1]) for array in (x, out))
        return pixels, np.array(others[0])[:, :, 0, 0], *others[1:], results
    return x, *others, out


def main(kernel: str, side: str) -> None:
    problem = PROBLEMS[kernel]()
    (call,) = problem.calls
    unrelated = random([100]), random([100])
    if side == "numba":
        loops = load("numba")
        loops.jit("add", cached=False)(*unrelated, aligned([100]))
        first = partial(loops.jit(kernel, cached=False), *_numba_arguments(kernel, call))
    else:
        overheads.add(*unrelated)
        first = call.bound()
    start = time.perf_counter()
    first()
    seconds = time.perf_counter() - start
    wrong = problem.wrong_share(Run(first), problem.expected())
    print(json.dumps({"seconds": seconds, "wrong": wrong, "checking": time.perf_counter() - start - seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
