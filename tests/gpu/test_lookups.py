"""Clamped indices from data."""

import numpy as np
import pytest

import lanewise as lw
from support.lookups import CASES, case

# The rest differ from these only in what a CPU makes of them.
NAMES = [name for name in CASES if "row" in name] + ["bytes by bytes", "any length", "a matrix", "guarded by data"]


@pytest.mark.parametrize("name", NAMES)
def test_wild_indices_stay_inside(name, gpu, rng):
    text, arguments, expected = case(name, rng)
    np.testing.assert_array_equal(lw.from_ir(text, target=gpu)(*arguments), expected)
