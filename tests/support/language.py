"""Compares a kernel's traced program with NumPy running the same function."""

import numpy as np

import lanewise as lw
from lanewise.dsl.dtypes import DTYPES, NARROW_FLOATS, kind
from lanewise.ir.text import from_text, to_text
from support.stages import traced

TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}
TOLERANCES |= {"float8_e4m3fn": 0.26, "float8_e5m2": 0.51}
WIDE_TYPES = [name for name in DTYPES if name not in NARROW_FLOATS]


def sample(shape, dtype="float32", seed=0):
    """Small values with both signs, which every type holds exactly."""
    numbers = np.random.default_rng(seed).integers(-4, 5, shape)
    if kind(dtype) == "f":
        return np.asarray(numbers / 2).astype(DTYPES[dtype])
    return np.asarray(numbers > 0 if dtype == "bool" else abs(numbers) if kind(dtype) == "u" else numbers).astype(dtype)


def assert_same(actual, expected):
    if expected is None or isinstance(expected, tuple):
        assert type(actual) is type(expected)
        for one, other in zip(actual or (), expected or (), strict=True):
            assert_same(one, other)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if tolerance := TOLERANCES.get(expected.dtype.name):
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(actual, expected)


def check(function, *args, expected=None, compiled=False, dynamic=None, **static):
    """The results, and what is left in the arguments, are those of `expected`, by default the function itself."""

    def copies():
        return [arg.copy(order="K") if isinstance(arg, np.ndarray) else arg for arg in args]

    kernel, ours, theirs = lw.kernel(function).options(dynamic=dynamic), copies(), copies()
    with np.errstate(all="ignore"):
        wanted = (expected or function)(*theirs, **static)
    from_text(ir_of(kernel, *ours, **static))  # It verifies.
    assert_same((kernel if compiled else kernel.reference)(*ours, **static), wanted)
    for one, other in zip(ours, theirs):
        if isinstance(one, np.ndarray):
            assert_same(one, other)


def ir_of(function, *args, **kwargs):
    return to_text(traced(lw.kernel(function), *args, **kwargs))
