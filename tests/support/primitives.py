"""What the tests of the primitives share."""

import itertools
import random

import numpy as np
import pytest

from benchmarks.arrays import logical
from lanewise.backend import host
from support import targets

# Skylake has AVX-512 without the dot-product instructions.
CPU_TARGETS = targets.CPU_TARGETS if host.is_arm() else (*targets.CPU_TARGETS, "skylake-avx512")
TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def on(target, kernel):
    """The kernel for a target, specialized to each shape. Skips the test if this CPU cannot run it."""
    return kernel.options(target=targets.require_target(target), dynamic=False)


def heavy(*values):
    return [pytest.param(value, marks=pytest.mark.heavy) for value in values]


def sampled(*choices, quick, heavy=0):
    """Seeded combinations in which each choice takes its values evenly. Those after the first `quick` are heavy."""
    generator = random.Random(0)

    def shuffled_forever(values):
        while True:
            yield from generator.sample(list(values), len(values))

    rows = itertools.islice(zip(*map(shuffled_forever, choices)), quick + heavy)
    return [pytest.param(*row, marks=[pytest.mark.heavy] * (number >= quick)) for number, row in enumerate(rows)]


def assert_close(result, expected, looser=1):
    """Within the rounding of the result's type, relative to each value plus the typical one."""
    result, expected = logical(result), np.asarray(expected)
    tolerance = TOLERANCES[result.dtype.name] * looser
    finite = np.abs(expected[np.isfinite(expected)])
    assert result.shape == expected.shape
    np.testing.assert_allclose(
        result.astype(np.float64), expected, tolerance, tolerance * finite.sum() / max(finite.size, 1)
    )
