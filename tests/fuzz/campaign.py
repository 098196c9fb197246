"""The long run of `make fuzz`: many new programs, in shards that each have a process of their own.

A failure is printed at once with its seed and program. A crash or a hang costs only the program that caused it.
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from fuzz.generators import GENERATORS

SHARD = 200  # Programs in one process.


def shares(programs, generators):
    """How many programs each generator runs. They add up to `programs`."""
    total, counts, given = sum(each.share for each in generators.values()), {}, 0
    for name, each in generators.items():
        given += each.share
        counts[name] = programs * given // total - sum(counts.values())
    return counts


def _report(name, seed, text):
    again = f"make fuzz ONLY={name} SEED={seed} PROGRAMS=1"
    print(f"\nFAILED {name}, seed {seed}; to run it again: {again}\n{text}", flush=True)


def _check(name, seed):
    return GENERATORS[name].check(seed)


def _work(check, name, seeds, patience, progress):
    faulthandler.enable(sys.__stderr__)
    for seed in seeds:
        faulthandler.dump_traceback_later(patience, exit=True, file=sys.__stderr__)
        start, failed, refused = time.process_time(), False, False
        try:
            refused = bool(check(name, seed))
        except Exception:
            failed = True
            _report(name, seed, traceback.format_exc())
        progress.send((failed, refused, time.process_time() - start))
    faulthandler.cancel_dump_traceback_later()


def run_shard(name, seeds, patience, check=_check):
    """Counts the programs that ran, those that failed or were refused, and their CPU seconds."""
    context, tally = multiprocessing.get_context("spawn"), Counter()
    while remaining := seeds[tally["programs"] :]:
        receiver, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(check, name, remaining, patience, sender))
        worker.start()
        sender.close()
        try:
            for _ in remaining:
                failed, refused, seconds = receiver.recv()
                tally.update(programs=1, failed=failed, refused=refused, seconds=seconds)
        except EOFError:
            worker.join()
            seed, build = seeds[tally["programs"]], GENERATORS[name].build
            cause = f"It crashed or ran for {patience} s (exit code {worker.exitcode})"
            _report(name, seed, f"{cause}, in a process that began at seed {remaining[0]}.\n{build(seed)}")
            tally.update(programs=1, failed=1)
        worker.join()
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000, help="in all")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="the first of each generator")
    parser.add_argument("--only", nargs="+", choices=GENERATORS, default=list(GENERATORS))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--patience", type=int, default=300, help="seconds until a program counts as hung")
    options = parser.parse_args()
    os.environ["LANEWISE_CACHE_MB"] = "0"
    counts = shares(options.programs, {name: GENERATORS[name] for name in options.only})
    print(f"{options.programs:,} programs, from seed {options.seed}", flush=True)
    shards = [
        (name, range(options.seed, options.seed + count)[start : start + SHARD])
        for name, count in counts.items()
        for start in range(0, count, SHARD)
    ]
    shards.sort(key=lambda shard: (shard[1].start - options.seed) / counts[shard[0]])  # Every generator starts early.
    tallies = {name: Counter() for name in counts}
    with ThreadPoolExecutor(options.jobs) as pool:
        for (name, _), tally in zip(shards, pool.map(lambda shard: run_shard(*shard, options.patience), shards)):
            tallies[name].update(tally)
            print(f"{name}: {tallies[name]['programs']:,} of {counts[name]:,}", flush=True)
    total = tallies["in all"] = sum(tallies.values(), Counter())
    print(f"\n{'generator':20}{'programs':>10}{'failed':>8}{'refused':>9}{'CPU seconds':>13}")
    for name, tally in tallies.items():
        print(f"{name:20}{tally['programs']:10,}{tally['failed']:8,}{tally['refused']:9,}{tally['seconds']:13,.1f}")
    return bool(total["failed"])


if __name__ == "__main__":
    sys.exit(main())
