"""Times this tree beside another revision. A ratio is the revision's time over ours.

Each side is a process that runs this tree's benchmarks, so on the same seeded data, with its own copy of the package
and the examples, and an empty cache. They take turns, round by round.
"""

from __future__ import annotations

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from benchmarks import suites
from benchmarks.harness import tables
from benchmarks.harness.timing import QUICK_ROUNDS
from benchmarks.problem import Case, Suite
from lanewise.backend import targets

ROOT = Path(__file__).resolve().parents[1]
MUST_KEEP = 0.97  # Of the revision's speed, in each suite's mean.
WORST_SHOWN = 3


class Failed(Exception):
    pass


class Missing(Failed):
    """The case needs a package that is not installed."""


class Worker:
    """One side's process. A crash fails one case, and the next request starts a new process."""

    def __init__(self, name: str, folder: Path, environment: Mapping[str, str]) -> None:
        self.name, self._process = name, None
        own = {"PYTHONPATH": f"{folder}{os.pathsep}{ROOT}", "LANEWISE_CACHE_DIR": str(folder / "cache")}
        # Only the references use BLAS, on both sides at once.
        self._environment = os.environ | own | {"OPENBLAS_NUM_THREADS": "1"} | dict(environment)

    def send(self, *request: Any) -> None:
        if self._process is None:
            command, pipe = [sys.executable, "-P", "-m", "benchmarks.harness.against_worker"], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=self._environment, cwd=ROOT)
        with suppress(BrokenPipeError):  # `receive` reports it.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self) -> dict[str, Any]:
        if line := self._process.stdout.readline():
            return json.loads(line)
        return {"error": f"the process ended with status {self.close()}"}

    def close(self) -> int | None:
        process, self._process = self._process, None
        if process:
            process.communicate()
        return process and process.returncode


def ask(workers: Sequence[Worker], *request: Any) -> list[Any]:
    """Each worker's answer. They work at the same time."""
    for worker in workers:
        worker.send(*request)
    replies = [worker.receive() for worker in workers]
    for worker, reply in zip(workers, replies):
        if "missing" in reply:
            raise Missing(reply["missing"])
        if "error" in reply:
            raise Failed(f"{worker.name}: {reply['error']}")
    return [reply["value"] for reply in replies]


def commit_of(revision: str) -> str | None:
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"]
    with suppress(FileNotFoundError):
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None
    return None


def check_out(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def install(tree: Path, folder: Path) -> Path:
    """Lays a tree out as its wheel is, with bytecode, so that both sides import in the same way."""
    packages = tomllib.loads((tree / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    for package, source in sorted((packages | {"examples": "examples"}).items()):
        shutil.copytree(tree / source, folder.joinpath(*package.split(".")), ignore=shutil.ignore_patterns("*.pyc"))
    compileall.compile_dir(folder, quiet=1)
    return folder


def measure(workers: Sequence[Worker], suite: Suite, case: Case, threads: int, rounds: int) -> tables.Row:
    """One row of a table. Ours is the first worker."""
    ask(workers, "prepare", suite.name, case.name, threads)
    times: dict[str, list[float]] = {worker.name: [] for worker in workers}
    for number in range(rounds):
        for worker in reversed(workers) if number % 2 else workers:
            times[worker.name] += ask([worker], "time", number)
    return tables.row(times, {}) | {"facts": {}}


def run_suite(
    workers: Sequence[Worker], suite: Suite, counts: Sequence[int], match: str, quick: bool
) -> list[tables.Row]:
    """A result for each thread count. A case runs at every count in turn, which shares its compile and reference."""
    start, cases, revision = time.perf_counter(), suites.matching(suite, match), workers[1].name
    own_goal = suite.against and commit_of(suite.against) == commit_of(revision)
    goal = {"mean": suite.mean, "least": suite.least} if own_goal else {"mean": MUST_KEEP, "least": None}
    results = [{"suite": suite.name, "title": suite.title, "threads": count, "rows": [], **goal} for count in counts]
    print(f"\n{suite.name}: {len(cases)} cases against {revision}", flush=True)
    try:
        if suite.needs and suite.needs not in targets.host_features():
            raise Missing(f"this CPU lacks {suite.needs}")
        for case in cases:
            for result in results:
                try:
                    row = measure(workers, suite, case, result["threads"], QUICK_ROUNDS if quick else suite.rounds)
                except Missing:
                    raise
                except Failed as error:
                    row = {"error": str(error)}
                result["rows"].append({"case": case.name} | row)
    except Missing as reason:
        results = [result | {"skipped": str(reason)} for result in results]
    for result in results:
        print(f"  = {tables.threads(result['threads'])}: {tables.verdict(result)}")
        rows = sorted(result["rows"], key=lambda row: row.get("ratio", 0))
        shown = rows if suite.against else rows[: WORST_SHOWN + sum("error" in row for row in rows)]
        for row in shown:
            print(tables.line(row, max(len(row["case"]) for row in shown)))
    print(f"  ({time.perf_counter() - start:.0f} s)", flush=True)
    return results


def run(revision: str, chosen: Sequence[Suite], counts: Sequence[int], match: str, quick: bool) -> Iterator[tables.Row]:
    """The results, as each suite ends."""
    if not (commit := commit_of(revision)):
        for suite in chosen:
            result = {"suite": suite.name, "title": suite.title, "threads": counts[0], "rows": []}
            yield result | {"mean": suite.mean, "least": suite.least, "skipped": f"git has no commit {revision} here"}
        return
    with tempfile.TemporaryDirectory(prefix="lanewise-against-") as temporary:
        folder = Path(temporary)
        theirs = install(check_out(commit, folder / "source"), folder / "theirs")
        sides = {tables.OURS: install(ROOT, folder / "ours"), revision: theirs}
        for environment in dict.fromkeys(tuple(suite.environment.items()) for suite in chosen):
            with ExitStack() as stack:
                workers = [Worker(name, package, dict(environment)) for name, package in sides.items()]
                for worker in workers:
                    stack.callback(worker.close)
                for found, package in zip(ask(workers, "location"), sides.values()):
                    if not Path(found).is_relative_to(package):
                        raise Failed(f"a worker imported {found}, not the copy in {package}")
                for suite in chosen:
                    if tuple(suite.environment.items()) == environment:
                        yield from run_suite(workers, suite, counts if suite.threaded else counts[:1], match, quick)
