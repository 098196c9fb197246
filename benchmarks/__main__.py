"""Time lanewise beside its peers. A ratio is the fastest peer's time over ours, so above 1 is a win."""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import against, suites
from benchmarks.harness import tables
from benchmarks.harness.timing import cores, pin
from benchmarks.peers.runs import MODULES
from benchmarks.problem import Suite

POOLS = ("LANEWISE", "OMP", "OPENBLAS", "MKL", "NUMBA")
STALLED = 3


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = ", ".join(suite.name for suite in suites.SUITES)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"{names}; or a prefix, such as lrn (default: all)")
    parser.add_argument("--threads", metavar="1|all|N", help="default: 1, then all")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases with these words; | parts alternatives")
    parser.add_argument("--peers", default="", metavar="A,B", help=f"only these of {', '.join(MODULES)}, or none")
    parser.add_argument("--against", metavar="REV", help="time this git revision in place of the peers")
    parser.add_argument("--quick", action="store_true", help="three rounds, and one thread unless --threads is given")
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results for `python -m benchmarks.report`")
    parser.add_argument(
        "--show", metavar="WHAT", help="print schedule, explain, asm, llvm, traced or a stage; no timing"
    )
    options = parser.parse_args()

    options.peers = [peer for peer in options.peers.split(",") if peer]
    for peer in options.peers:
        if peer not in (*MODULES, "none"):
            parser.error(f"unknown peer {peer!r}; the peers are {', '.join(MODULES)}")
    for name in options.suites:
        if not suites.named(name):
            parser.error(f"unknown suite {name!r}; the suites are {names}")
    if options.against and (options.peers or options.show):
        parser.error("--against takes neither --peers nor --show")
    if options.against and not against.commit_of(options.against):
        parser.error(f"git has no commit {options.against!r} here")
    default = [suite for suite in suites.SUITES if not (options.against and suite.name in suites.REPEATS)]
    chosen = [suite for name in options.suites for suite in suites.named(name)] or default
    options.suites = [suite for suite in chosen if suites.matching(suite, options.match)]
    if not options.suites:
        parser.error(f"no case matches {options.match!r}")
    if options.threads is None:
        options.threads = [1] if options.quick or options.show else sorted({1, len(cores())})
    elif options.threads == "all":
        options.threads = [len(cores())]
    elif options.threads.isdecimal() and 1 <= int(options.threads) <= len(cores()):
        options.threads = [int(options.threads)]
    else:
        parser.error(f"--threads takes all or a number from 1 to {len(cores())}")
    return options


def run_worker(
    chosen: list[Suite], threads: int, options: argparse.Namespace, shared: str
) -> tuple[int, Mapping[str, Any]]:
    """Libraries read their thread counts and instruction sets once, so each setting gets a process.

    In the folder `shared`, a case may leave work for the next process.
    """
    environment = os.environ | {f"{pool}_NUM_THREADS": str(threads) for pool in POOLS} | dict(chosen[0].environment)
    if root := os.environ.get("ONEDNN_ROOT"):
        # On the loader's path, since oneDNN needs the C++ library that came with it.
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [f"{root}/lib", os.getenv("LD_LIBRARY_PATH")]))

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        job = {name: getattr(options, name) for name in ("match", "peers", "quick", "show")}
        job |= {"suites": [suite.name for suite in chosen], "report": str(report)}
        environment |= {"BENCHMARK_JOB": json.dumps(job), "BENCHMARK_SHARED": shared}
        command = [sys.executable, "-m", "benchmarks.harness.worker"]
        # JAX has no setting for its threads, but counts the cores that it may use.
        status = subprocess.run(command, env=environment, preexec_fn=lambda: pin(cores()[-threads:])).returncode
        return status, json.loads(report.read_text()) if report.exists() else {}


def flag_stalled_peers(results: list[tables.Row]) -> list[str]:
    """A peer far slower on many threads than on one probably lost its cores. Notes that in each such row."""
    rows = [(result["suite"], result["threads"], row) for result in results for row in result["rows"]]
    alone = {(suite, row["case"]): row.get("peers", {}) for suite, threads, row in rows if threads == 1}
    warnings = []
    for suite, threads, row in rows:
        for peer, seconds in alone.get((suite, row["case"]), {}).items():
            if (slowdown := row.get("peers", {}).get(peer, 0) / seconds) > STALLED:
                row["stalled"] = f"{peer} is {slowdown:.0f}x slower on {threads} threads than on one"
                warnings.append(f"Warning: {suite}, {row['case']}: {row['stalled']}.")
    return warnings


def main() -> int:
    options = parse()
    versions = {"python": platform.python_version()} | {
        name: version(name) for name in ("lanewise", "llvmlite", "numpy")
    }
    record: dict[str, Any] = {"cpu": processor(), "cores": len(cores()), "command": sys.argv[1:]}
    record |= {"versions": versions, "skipped": {}, "results": []}
    if not options.show:
        print(
            f"{record['cpu']}, {record['cores']} cores. Columns: ratio, our time, share of the limit, peers.",
            flush=True,
        )

    groups, revisions = defaultdict(list), defaultdict(list)
    for suite in options.suites:
        if (revision := options.against or suite.against) and not options.show:
            revisions[revision].append(suite)
            continue
        for threads in options.threads if suite.threaded else options.threads[:1]:
            groups[threads, tuple(suite.environment.items())].append(suite)

    def save() -> None:
        if options.json:
            options.json.write_text(json.dumps(record, indent=1) + "\n")

    crashed, warnings = False, []
    with tempfile.TemporaryDirectory() as shared:
        for (threads, _), chosen in sorted(groups.items()):
            status, report = run_worker(chosen, threads, options, shared)
            if status:
                crashed = True
                print(f"The process for {', '.join(suite.name for suite in chosen)} ended with status {status}.")
            record["results"] += report.get("results", [])
            for key in ("versions", "skipped"):
                record[key] |= report.get(key, {})
            warnings = flag_stalled_peers(record["results"])
            save()
    for revision, chosen in revisions.items():
        for result in against.run(revision, chosen, options.threads, options.match, options.quick):
            record["results"].append(result)
            save()
    if options.show:
        return crashed

    if len(record["results"]) > 1 or revisions:
        print()
        for result in record["results"]:
            print(f"{result['suite']:<17} {tables.threads(result['threads']):<10} {tables.verdict(result)}")
    print("\n" + ", ".join(f"{name} {number}" for name, number in record["versions"].items()))
    for warning in warnings:
        print(warning)
    for peer, reason in record["skipped"].items():
        print(f"{peer} skipped: {reason}")
    return crashed or any("error" in row for result in record["results"] for row in result["rows"])


if __name__ == "__main__":
    sys.exit(main())
