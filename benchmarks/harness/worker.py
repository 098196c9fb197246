"""Runs suites in a process that the command line started with one thread count and one instruction set."""

from __future__ import annotations

import json
import os
import sys
import time
import traceback
from pathlib import Path
from typing import Any

from benchmarks import suites
from benchmarks.first_call import PROBLEMS, FirstCall
from benchmarks.harness import measure, tables
from benchmarks.peers import runs
from benchmarks.problem import Case, SelfTimed, Suite
from lanewise.backend import targets


def show(case: Case, what: str) -> None:
    problem = case.build()
    if isinstance(problem, SelfTimed) or (isinstance(problem, FirstCall) and problem.kernel not in PROBLEMS):
        return
    for call in (PROBLEMS[problem.kernel]() if isinstance(problem, FirstCall) else problem).calls:
        compiled = call.compile()
        print(f"# {case.name}: {call.kernel.__name__}")
        if what in ("asm", "llvm", "explain"):
            print(getattr(compiled, what)())
        else:
            print(repr(compiled.schedule) if what == "schedule" else compiled.ir(None if what == "traced" else what))


def run(suite: Suite, job: dict[str, Any]) -> dict[str, Any]:
    start, cases = time.perf_counter(), suites.matching(suite, job["match"])
    result = {"suite": suite.name, "title": suite.title, "threads": runs.threads(), "rows": []}
    result |= {"mean": suite.mean, "least": suite.least}
    print(f"\n{suite.name}: {suite.title}, {tables.threads(runs.threads())}", flush=True)
    if suite.needs and suite.needs not in targets.host_features():
        result["skipped"], cases = f"this CPU lacks {suite.needs}", []
    width = max((len(case.name) for case in cases), default=0)
    for number, case in enumerate(cases, 1):
        try:
            row = measure.measure(case.build(), job["peers"], suite.rounds, job["quick"])
        except ModuleNotFoundError as error:
            result["skipped"] = str(error)
            break
        except Exception as error:  # One broken case must not hide the others.
            if len(cases) == 1:
                traceback.print_exc()
            row = {"error": f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"}
        result["rows"].append({"case": case.name} | row)
        if not suite.worst_first:
            print(tables.line(result["rows"][-1], width), flush=True)
        elif sys.stdout.isatty():
            print(f"  {number} of {len(cases)}", end="\r", flush=True)
    if suite.worst_first:
        result["rows"].sort(key=lambda row: row.get("ratio", 0))
        print(*(tables.line(row, width) for row in result["rows"]), sep="\n")
    print(f"  = {tables.verdict(result)} ({time.perf_counter() - start:.0f} s)", flush=True)
    return result


def main(job: dict[str, Any]) -> None:
    results = []
    for suite in (suite for suite in suites.SUITES if suite.name in job["suites"]):
        if job["show"]:
            for case in suites.matching(suite, job["match"]):
                show(case, job["show"])
            continue
        results.append(run(suite, job))
        # After every suite, so that a crash loses only the one that caused it.
        report = {"results": results, "versions": runs.versions, "skipped": measure.skipped}
        Path(job["report"]).write_text(json.dumps(report))


if __name__ == "__main__":
    main(json.loads(os.environ["BENCHMARK_JOB"]))
