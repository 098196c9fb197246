"""Random programs against NumPy.

A plain run is short and always the same. `LANEWISE_FUZZ_PROGRAMS=5000`, as in `make fuzz`, tries that many new ones.
Hypothesis prints the smallest failing program. If the process dies instead, `-s` shows the one that it was running.
"""

import os
import random

import numpy as np
import pytest
from hypothesis import given, note, seed, settings
from hypothesis import strategies as st

from fuzz import modes
from fuzz.cases import Case
from fuzz.intervals import Interval, monotone, reduced
from fuzz.library_calls import LibraryCall
from fuzz.programs import Program
from lanewise.backend import targets
from lanewise.runtime import variants
from support.guarded_scratch import guarded_scratch

WANTED = os.environ.get("LANEWISE_FUZZ_PROGRAMS")
PROGRAMS = int(WANTED or 64)
SHARDS = 8  # So that pytest-xdist can spread a long run over the cores.


def check_cases(mode, count, scheduled=False, shard=0):
    @seed(random.getrandbits(32) if WANTED else shard)
    @settings(max_examples=max(count, 1))
    @given(st.randoms(use_true_random=False))
    def check(chance):
        case = Case(chance)
        if scheduled:
            case.choose_schedule()
        print(case, flush=True)
        try:
            mode(case)
        finally:
            note(repr(case))

    check()


@pytest.mark.parametrize("shard", range(SHARDS))
def test_compiled_code_agrees_with_numpy(shard):
    check_cases(modes.compiled, -(-PROGRAMS // SHARDS), scheduled=True, shard=shard)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_library_agrees_with_numpy(shard):
    first = random.getrandbits(32) if WANTED else shard * PROGRAMS
    for number in range(first, first + -(-PROGRAMS // (4 * SHARDS))):
        call = LibraryCall(random.Random(number))
        print(f"seed {number}: {call}", flush=True)
        call.check()


@pytest.fixture
def tiny_caches(monkeypatch):
    """Makes small arrays count as large, so that they get sweeps, packs, cache blocks, hints and streaming stores."""
    monkeypatch.setattr(targets, "_cache_sizes", lambda: {"l1": 128, "l2": 512})
    remembered = targets.host, targets._named, variants._resolved
    for each in remembered:
        each.cache_clear()
    with guarded_scratch():
        yield
    for each in remembered:
        each.cache_clear()


@pytest.mark.parametrize("shard", range(2))
def test_the_code_for_large_arrays_agrees_with_numpy(shard, tiny_caches):
    check_cases(modes.compiled, -(-PROGRAMS // SHARDS), shard=SHARDS + shard)
    test_the_library_agrees_with_numpy(SHARDS + shard)


def test_the_reference_agrees_with_numpy():
    check_cases(modes.reference, PROGRAMS)


def test_every_stage_agrees_with_numpy():
    check_cases(modes.stages, PROGRAMS // 8, scheduled=True)


def test_any_schedule_is_refused_or_right():
    check_cases(modes.with_any_schedule, PROGRAMS // 2)


def test_mutated_ir_is_refused_or_harmless():
    check_cases(modes.with_mutated_ir, PROGRAMS // 4)


def test_the_answers_are_tight():
    """A reference that allowed too much would pass anything."""
    answers = [answer for seed in range(200) for answer in Program(random.Random(seed)).results if answer.low.size]
    assert np.mean([answer.unknown.mean() for answer in answers]) < 0.1
    values = np.random.default_rng(0).uniform(0.5, 2, 1000).astype(np.float32)
    total = reduced("sum", monotone(np.exp, Interval.of(values), ulps=4), (0,))
    assert not total.rejects(np.exp(values).sum(keepdims=True)).any()
    assert total.rejects(np.exp(values[1:]).sum(keepdims=True)).all()
