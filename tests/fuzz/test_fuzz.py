"""Random programs against NumPy. This run is short and always the same; `make fuzz` tries many new ones."""

import random

import numpy as np
import pytest

from fuzz import campaign, faults
from fuzz.generators import GENERATORS
from fuzz.kernels.intervals import Interval, monotone, reduced
from fuzz.kernels.programs import Program

QUICK = [(name, seed) for name, generator in GENERATORS.items() for seed in range(generator.quick)]


@pytest.mark.parametrize(("name", "seed"), QUICK)
def test_a_random_program_agrees_with_numpy(name, seed):
    GENERATORS[name].check(seed)


def test_a_long_run_has_as_many_programs_as_were_asked_for():
    assert sum(campaign.shares(20_001, GENERATORS).values()) == 20_001


def test_a_failure_a_crash_and_a_hang_each_cost_one_program(capfd):
    tally = campaign.run_shard("views", range(5), patience=1, check=faults.fail_crash_and_hang)
    assert (tally["programs"], tally["failed"]) == (5, 3)
    printed = capfd.readouterr().out
    assert [f"FAILED views, seed {seed};" in printed for seed in range(5)] == [False, True, True, True, False]
    assert printed.count("def program(") == 2


def test_the_answers_are_tight():
    """A reference that allowed too much would pass anything."""
    answers = [answer for seed in range(200) for answer in Program(random.Random(seed)).results if answer.low.size]
    assert np.mean([answer.unknown.mean() for answer in answers]) < 0.1
    values = np.random.default_rng(0).uniform(0.5, 2, 1000).astype(np.float32)
    total = reduced("sum", monotone(np.exp, Interval.of(values), ulps=4), (0,))
    assert not total.rejects(np.exp(values).sum(keepdims=True)).any()
    assert total.rejects(np.exp(values[1:]).sum(keepdims=True)).all()
