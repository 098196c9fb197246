"""Every math function is within 4 ULP, with NumPy's NaN, infinities and signed zeros."""

import numpy as np
import pytest

from support.accuracy import EXPONENTS, REFERENCES, WHOLE_EXPONENTS, expected, loop_for, ulps, worst_error
from support.expansions import MACHINES, Loop, assert_identical, on_every_machine, run, special_floats

BOUND = 4
no_wider_float = pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="long double is no wider than float64")
in_both_floats = pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=no_wider_float)])


@on_every_machine
@in_both_floats
@pytest.mark.parametrize("function", REFERENCES)
def test_function(function, dtype, machine):
    error, operands = worst_error(machine, function, dtype, 8000)
    assert error <= BOUND, operands


@pytest.mark.parametrize("machine", MACHINES[:3])
@in_both_floats
def test_constant_powers(dtype, machine):
    for exponent in (*EXPONENTS, *WHOLE_EXPONENTS, 1e-30, 1e30, np.inf, -np.inf, np.nan):
        error, operands = worst_error(machine, exponent, dtype, 1000)
        assert error <= BOUND, (exponent, operands)


@pytest.mark.parametrize("machine", MACHINES[:3])
def test_powers_fitted_while_compiling(machine):
    for exponent in np.random.default_rng(0).uniform(-2, 2, 20).tolist():
        error, operands = worst_error(machine, exponent, np.float32, 1000)
        assert error <= BOUND, (exponent, operands)


@on_every_machine
def test_a_half_power_is_the_square_root(machine):
    x = special_floats(np.float32)
    with np.errstate(invalid="ignore"):
        assert_identical(run(machine, lambda b, x: b.apply("powf", x, 0.5), x), x**0.5, x)


@pytest.mark.parametrize("lanes", [0, 2, 8, 32, 64])
@pytest.mark.parametrize("function", ["exp", "log", "erf", -0.75, -0.6])
@pytest.mark.parametrize("target", ["avx512", "avx2"])
def test_vectors_of_any_length(target, function, lanes):
    error, operands = worst_error((target, lanes), function, np.float32, 1000)
    assert error <= BOUND, operands


@on_every_machine
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_answers(dtype, machine):
    """Results that users compare with `==`, and limits that must be reached and never passed."""
    whole = np.arange(-149, 128, dtype=dtype)
    far = np.concatenate([np.linspace(20, 200, 1000), [1e30, np.inf]]).astype(dtype)
    assert_identical(run(machine, "exp2", whole), np.ldexp(dtype(1), whole.astype(int)), whole)
    assert_identical(run(machine, "log2", np.ldexp(dtype(1), whole.astype(int))), whole, whole)
    for function, at_zero in (("exp", 1), ("cos", 1), ("cosh", 1), ("erfc", 1), ("sigmoid", 0.5)):
        assert run(machine, function, np.zeros(1, dtype)) == at_zero
    for function in ("tanh", "erf"):
        assert (run(machine, function, -far) == -1).all()
        assert run(machine, function, np.linspace(3, 20, 100_000, dtype=dtype)).max() == 1
    tens, roots = np.arange(11, dtype=dtype), np.arange(-200, 200, dtype=dtype)
    assert_identical(run(machine, "log10", (10 ** np.arange(11)).astype(dtype)), tens, tens)
    assert_identical(run(machine, "cbrt", roots * roots * roots), roots, roots)
    assert run(machine, "sin", np.linspace(1.57, 1.572, 100_000, dtype=dtype)).max() <= 1


@on_every_machine
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_small_whole_powers_are_exact(dtype, machine):
    base, exponent = (grid.ravel() for grid in np.meshgrid(np.arange(-10, 11), np.arange(8)))
    assert_identical(
        run(machine, "powf", base.astype(dtype), exponent.astype(dtype)), (base**exponent).astype(dtype), base, exponent
    )


@pytest.mark.parametrize("function", [*REFERENCES, -0.75, -0.6])
def test_the_interpreter_agrees_after_expansion(function):
    """Its stand-ins for the AVX-512 instructions need no such processor."""
    operands, exact = expected(function, np.float32, 1000)
    assert ulps(loop_for(MACHINES[0], function, np.float32).interpret(*operands), exact).max() <= BOUND


def test_the_measure_notices_errors():
    exact = np.array([1, 1, 0, np.nan, np.inf, 2.0**-149])
    actual = np.array([1 + 5 * 2.0**-23, np.nan, -0.0, 1, np.finfo(np.float32).max, 2.0**-147], np.float32)
    assert ulps(actual, exact).tolist() == [5, np.inf, np.inf, np.inf, np.inf, 3]


@pytest.mark.heavy
def test_the_closest_to_the_bound_on_every_float32_that_matters():
    loop = Loop(MACHINES[0], "sigmoid", [np.float32], np.float32)
    for start in range(0xB8000000, 0xC3000000, 2**16):
        x = np.arange(start, start + 2**16, dtype=np.uint32).view(np.float32)
        assert ulps(loop(x), REFERENCES["sigmoid"](x.astype(np.float64))).max() <= 3.9
