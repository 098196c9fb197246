"""The thread pool and the scratch allocator, called as a kernel calls them."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanewise.runtime.native import library

POINTER, INT64 = ctypes.c_void_p, ctypes.c_int64
BODY = ctypes.CFUNCTYPE(ctypes.c_int32, POINTER, INT64, INT64)


def service(name, result, *arguments):
    return ctypes.CFUNCTYPE(result, POINTER, *arguments)(library.library().address(name))


def run_parallel(body, total, threads, pieces=None):
    wrapped = BODY(lambda _, begin, end: body(begin, end) or 0)
    run = service("run_parallel_anywhere", ctypes.c_int32, BODY, POINTER, INT64, INT64, INT64)
    return run(None, wrapped, None, total, threads, pieces or threads)


def allocate(size):
    return service("allocate", POINTER, INT64)(None, size)


def release(block):
    service("release", None, POINTER)(None, block)


def shares(total, threads, pieces=None):
    found = []
    assert run_parallel(lambda *share: found.append(share), total, threads, pieces) == 0
    return sorted(found)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("total", [1, 2, 5, 64, 2**62 + 1])
def test_the_shares_are_even_and_cover_the_range_once(total, threads):
    found = shares(total, threads)
    assert len(found) == min(total, threads)
    assert [begin for begin, _ in found] + [total] == [0] + [end for _, end in found]
    assert {end - begin for begin, end in found} <= {total // len(found), total // len(found) + 1}


@pytest.mark.parametrize("threads", [2, 3, 7, 16])
@pytest.mark.parametrize(("total", "pieces"), [(64, 64), (1001, 100), (2**62 + 1, 2**40)])
def test_the_pieces_of_a_long_job_cover_the_range_once(total, pieces, threads):
    found = shares(total, threads, pieces)
    assert threads < len(found) <= 8 * threads
    assert [begin for begin, _ in found] + [total] == [0] + [end for _, end in found]


def test_others_finish_the_share_of_a_thread_that_is_held_up():
    rest_is_done = threading.Event()

    def body(begin, end):
        if end == 500:
            rest_is_done.set()
        return begin == 0 and not rest_is_done.wait(60)

    assert run_parallel(body, 1000, 2, pieces=100) == 0


def test_the_shares_run_at_the_same_time():
    meeting = threading.Barrier(4, timeout=60)
    run_parallel(lambda *_: meeting.wait() and 0, 4, 4)
    assert not meeting.broken


@pytest.mark.parametrize("failing", range(3))
def test_a_failure_in_any_share_is_reported(failing):
    assert run_parallel(lambda begin, _: -(begin == failing), 3, 3) == -1
    assert run_parallel(lambda begin, end: -(begin <= 40 * failing < end), 99, 3, pieces=99) == -1


def test_callers_at_the_same_time_each_get_their_whole_range():
    def covered(total):
        return sum(end - begin for begin, end in shares(total, 3, pieces=total))

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(covered, range(1, 200))) == list(range(1, 200))


def test_scratch_is_aligned_and_reused():
    first, second = allocate(100_000), allocate(100_000)
    assert first % 64 == second % 64 == 0
    assert abs(first - second) >= 100_000
    release(first)
    release(second)
    again = [allocate(100_000), allocate(100_000)]
    assert set(again) == {first, second}
    for block in again:
        release(block)


def test_large_scratch_starts_in_a_huge_page():
    block = allocate(90 * 2**20)
    assert block % 2**21 == 64
    release(block)


def test_live_blocks_never_overlap(rng):
    live = {}
    for size in rng.choice([0, 1, 64, 5000, 9000, 2**20, 30 * 2**20, 70 * 2**20], 400).tolist():
        block = allocate(size)
        assert all(block + size <= other or other + length <= block for other, length in live.items())
        live[block] = size
        while len(live) > rng.integers(12):
            release(live.popitem()[0])
    for block in live:
        release(block)


@pytest.mark.parametrize("size", [-1, 2**60, 2**63 - 1])
def test_an_impossible_allocation_gives_null(size):
    assert allocate(size) is None
