"""The derivative of each function."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.dsl.dtypes import kind, ufunc_types
from lanewise.dsl.gradients.rules import RULES
from lanewise.dsl.numpy.ufuncs import PREDICATES, UFUNCS
from lanewise.ir.dialect.math_functions import APPROXIMATE
from support.gradients import check_named, check_vjp
from support.primitives import assert_close

X, Y = np.array([-0.83, -0.31, 0.17, 0.64]), np.array([0.37, -1.9, -0.41, 1.3])
POSITIVE = (np.sqrt, np.log, np.log2, np.log10, np.power, np.float_power, np.arccosh)
FLOAT_UFUNCS = [
    ufunc
    for ufunc, rules in UFUNCS.items()
    if any("f" in key for key in rules) and ufunc not in (*PREDICATES, np.ldexp, np.spacing)
]


def test_every_math_function_has_a_rule():
    assert all(len(RULES[name]) == function.arity for name, function in APPROXIMATE.items())


@pytest.mark.parametrize("ufunc", FLOAT_UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs(ufunc):
    assert kind(ufunc_types(ufunc, (("float64", False),) * ufunc.nin)[-1]) == "f"
    check_vjp(lambda x, y: ufunc(*(x, y)[: ufunc.nin]), X + 2 * (ufunc in POSITIVE), Y)


def test_functions_of_bits_and_of_several_results():
    check_vjp(lambda x: (*np.modf(5 * x), np.frexp(5 * x)[0], np.ldexp(x, 3), np.sinc(x), np.nan_to_num(x)), X)


def test_special_functions():
    special = pytest.importorskip("scipy.special")
    check_vjp(lambda x: (special.erf(x), special.erfc(x), special.expit(x), special.logit(x * x)), X)
    check_named(lambda x, y: lw.fma(lw.rsqrt(x + 1), y, x), X, Y)


def test_powers():
    check_vjp(lambda x, p: (x**3, x**-2, x**0, abs(x) ** 0.75, abs(x) ** p, 2**x), X, 1.5)
    dx, dp = lw.grad(lambda x, p: (x**p + x**3).sum(), "x p").reference(np.zeros(3), np.array([0.0, 1, 2]))
    assert (dx.tolist(), dp.tolist()) == ([0, 1, 0], [0, 0, 0])


def test_ties_share_equally():
    gradient = lw.grad(lambda x: x.max() + np.minimum(x, 1).sum() + abs(x).sum()).reference(np.array([2.0, 1, 2, 0]))
    assert gradient.tolist() == [1.5, 1.5, 1.5, 1]


@pytest.mark.parametrize("x", [[2.0, 3, 5], [2.0, 0, 5], [0.0, 3, 0]])
def test_a_product_with_zeros_has_two_derivatives(x):
    gradient, (a, b, c) = lw.grad(lambda x: x.prod()), x
    assert_close(gradient.reference(np.array(x)), [b * c, a * c, a * b])
    assert_close(
        lw.vjp(gradient).reference(np.array([1.0, 10, 100]), np.array(x)), [10 * c + 100 * b, c + 100 * a, b + 10 * a]
    )


def test_conversions():
    def total(x, y):
        return (x.astype(np.float16) * y + x.astype(np.int32) + x.view(np.int64) % 2).sum()

    dx, dy = lw.grad(total, "x y").reference(4 * X, Y.astype(np.float32))
    assert (dx.dtype, dy.dtype) == (np.float64, np.float32)
    np.testing.assert_allclose([dx, dy], [Y, (4 * X).astype(np.float16)], 1e-6)
