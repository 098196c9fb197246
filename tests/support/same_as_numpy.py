"""Runs a function as a kernel and as plain Python, and compares its results and what it leaves in its arguments."""

from functools import cache

import numpy as np

import lanewise as lw
from support.guard_pages import guarded


@cache
def _kernel(function, **options):
    return lw.kernel(function).options(**options)


def assert_same_as_numpy(function, *arguments, **options):
    outcomes = []
    for run in (function, _kernel(function, **options)):
        passed = [guarded(each.copy()) if isinstance(each, np.ndarray) else each for each in arguments]
        returned = run(*passed)
        outcomes.append(
            [*(returned if isinstance(returned, tuple) else () if returned is None else (returned,)), *passed]
        )
    for expected, actual in zip(*outcomes, strict=True):
        assert np.shape(actual) == np.shape(expected)
        if isinstance(expected, np.ndarray):
            assert actual.dtype == expected.dtype
        tolerance = 1e-5 if np.result_type(expected) == np.float32 else 1e-10
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
