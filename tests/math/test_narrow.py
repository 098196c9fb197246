"""Conversions of the 8- and 16-bit floats agree with NumPy and ml_dtypes, bit for bit."""

import ml_dtypes
import numpy as np
import pytest

from support.expansions import assert_identical, neighbours, on_every_machine, random_bits, run, special_floats

NARROW = [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("narrow", NARROW),
    pytest.mark.parametrize("wide", [np.float32, np.float64]),
    on_every_machine,
]


def bits(x):
    return x.view(f"u{x.itemsize}")


def every_value(narrow):
    size = np.dtype(narrow).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(narrow)


def assert_same_bits(actual, x):
    """A processor's own float16 conversion makes a signalling NaN quiet, and so does the step to float64."""
    expected = x.astype(actual.dtype)
    signalling = np.zeros(x.shape, bool)
    if np.float16 in (x.dtype, actual.dtype):
        signalling = np.isnan(x) & (bits(x) >> np.finfo(x.dtype).nmant - 1 & 1 == 0)
    assert np.isnan(actual[signalling]).all()
    assert_identical(bits(actual)[~signalling], bits(expected)[~signalling], bits(x)[~signalling])


def test_widening_every_bit_pattern(narrow, wide, machine):
    x = every_value(narrow)
    assert_same_bits(run(machine, "extf", x, to=wide), x)


def test_narrowing_at_every_rounding_boundary(narrow, wide, machine):
    values = np.unique(np.abs(every_value(narrow).astype(np.float64)))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    boundaries = np.concatenate([values, (values[1:] + values[:-1]) / 2])
    near = [neighbours(boundaries.astype(wide)), neighbours(boundaries.astype(np.float32), 1).astype(wide)]
    x = np.concatenate([*near, -near[0], special_floats(wide), random_bits(wide, 100_000)])
    assert_same_bits(run(machine, "truncf", x, to=narrow), x)
