"""Histories of calls against NumPy. `LANEWISE_FUZZ_PROGRAMS` asks for that many new ones."""

import os
import random

import pytest

from fuzz import histories

WANTED = os.environ.get("LANEWISE_FUZZ_PROGRAMS")
SHARDS = 4


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_call_of_a_history_agrees_with_numpy(shard):
    count = -(-int(WANTED or 16) // SHARDS)
    first = random.getrandbits(32) if WANTED else shard * count
    for seed in range(first, first + count):
        histories.check(seed)
