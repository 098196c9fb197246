"""Kernels beside Python threads, forks and the end of the process."""

import sys

import numpy as np
import pytest

import lanewise as lw
from support.processes import run_python

PRELUDE = """
        import os, threading, time, numpy as np, lanewise as lw
        total = lw.kernel(lambda x: x.sum()).options(threads=4)
        ones = np.ones(2**20, np.float32)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")


@pytest.mark.parametrize(
    ("function", "shape"),
    [(lambda x: x.sum(), (1_000_003,)), (lambda x: x.sum(0), (30_011, 19)), (lambda x: x @ x.T, (131, 257))],
    ids=["long sum", "column sums", "contraction"],
)
def test_results_are_bit_identical_for_any_count(function, shape, rng, target):
    x = rng.standard_normal(shape, np.float32)
    results = [lw.kernel(function).options(target=target, threads=count)(x) for count in (1, 2, 3, 7)]
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], function(x.astype(np.float64)), atol=2e-3)


@linux_only
def test_small_work_starts_no_thread_and_idle_workers_sleep():
    script = """
        def tasks():
            return set(os.listdir("/proc/self/task"))

        def states():
            return {open(f"/proc/self/task/{task}/stat").read().rpartition(")")[2].split()[0] for task in workers}

        before = tasks()
        total(ones[:100])
        assert tasks() <= before
        total(ones)
        workers = tasks() - before
        while states() != {"S"}:
            time.sleep(0.05)
        print(len(workers), int(total(ones)))
    """
    assert run_python(PRELUDE + script) == "3 1048576"


def test_the_gil_is_released_and_exit_does_not_wait_for_a_running_kernel():
    script = """
        endless = total.options(dynamic=True)
        for _ in range(2):
            endless(np.broadcast_to(ones, (2, ones.size)))
        threading.Thread(target=endless, args=(np.broadcast_to(ones, (2**24, ones.size)),), daemon=True).start()
        time.sleep(0.2)
        print(int(total(ones)))
    """
    assert run_python(PRELUDE + script) == "1048576"


def test_threads_that_meet_a_new_kernel_together_compile_it_once(cache_dir):
    script = """
        meeting, results = threading.Barrier(6), []
        work = lambda: (meeting.wait(), results.append(int(total(ones))))
        callers = [threading.Thread(target=work) for _ in range(6)]
        [caller.start() for caller in callers]
        [caller.join() for caller in callers]
        print(results.count(2**20), lw.cache_info().compiles)
    """
    assert run_python(PRELUDE + script) == "6 1"


@pytest.mark.parametrize("module", ["llvmlite", "lanewise.runtime.native.library", "xdsl"])
def test_a_fork_while_another_thread_imports_the_compiler(cache_dir, module):
    script = """
        import sys
        sys.unraisablehook = lambda failure: print(failure.exc_value)
        threading.Thread(target=total, args=(ones,)).start()
        while sys.argv[1] not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            print(int(total(ones[1:])), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(PRELUDE + script, module) == "1048575"


STRESS = """
import multiprocessing, os, random, signal, sys, threading, time
import numpy as np, lanewise as lw
import numpy.random  # Python itself hangs a child that was forked while another thread was importing it.
from lanewise.runtime.cache import disk

def work(seed, rounds):
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        x, factor = rng.integers(0, 9, int(rng.integers(1, 300_000))), int(rng.integers(3))
        kernel = shared if rng.integers(4) else lw.kernel(shared.function).options(threads=3, dynamic=True)
        assert kernel(x, factor=factor) == (x * factor - x.max()).sum()

def write_for_ever():
    while True:
        disk.store(KEY, bytes([random.randrange(256)]) * 2**20)
        lw.kernel(lambda x, *, by: x + by)(np.ones(3), by=random.random())

def keep_working(seed):
    while not finished.is_set():
        work(seed, 10)

shared = lw.kernel(lambda x, *, factor: (x * factor - x.max()).sum()).options(threads=4)
KEY, finished, failures = disk.key_of("contested"), threading.Event(), []
threading.excepthook = sys.unraisablehook = failures.append
callers = [threading.Thread(target=keep_working, args=(seed,)) for seed in range(3)]
[caller.start() for caller in callers]
context, clock = multiprocessing.get_context("fork"), random.Random(0)
for round in range(int(sys.argv[1])):
    writers = [context.Process(target=write_for_ever) for _ in range(2)]
    child = context.Process(target=work, args=(100 + round, 10))
    [process.start() for process in (*writers, child)]
    time.sleep(clock.uniform(0.02, 0.2))
    for writer in writers:
        writer.kill()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
    child.join()
    assert child.exitcode == 0
    entry = disk.load(KEY)
    assert entry == entry[:1] * 2**20 if entry else not disk._path(KEY).exists()
finished.set()
[caller.join() for caller in callers]
print(failures)
"""


@pytest.mark.parametrize("rounds", [5, pytest.param(100, marks=pytest.mark.heavy)])
def test_threads_forks_and_killed_cache_writers(cache_dir, rounds):
    assert run_python(STRESS, rounds, timeout=120 + 3 * rounds) == "[]"
    assert run_python(STRESS, 0) == "[]"
