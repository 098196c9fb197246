"""The ufuncs that are short formulas, and SciPy's, compiled and compared with the originals."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import lanewise as lw
from support.expansions import all_pairs, assert_identical, random_bits, special_floats
from support.language import check, sample
from support.ufuncs import on_floats, on_integers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_as_numpy(function, target, *operands):
    for actual, wanted in zip(lw.kernel(function).options(target=target)(*operands), function(*operands), strict=True):
        assert actual.dtype == wanted.dtype
        wide = wanted.dtype if wanted.dtype.kind in "iub" else np.float64
        assert_identical(actual.astype(wide), wanted.astype(wide), *operands)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_functions_of_floats(dtype, target):
    x, y = (np.append(edges, random_bits(dtype, 3000, n)) for n, edges in enumerate(all_pairs(special_floats(dtype))))
    reach = 5 * np.finfo(dtype).maxexp // 2
    counts = np.random.default_rng(0).integers(-reach, reach, x.size)
    counts[::50], counts[1::50] = 2**40, -(2**40)
    assert_as_numpy(on_floats, target, x, y, counts)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_a_narrow_float_steps_to_its_own_neighbour(dtype, target):
    x, y = (each.astype(dtype) for each in all_pairs(special_floats(np.float32)))
    x, y = np.append(x, random_bits(dtype, 999)), np.append(y, random_bits(dtype, 999, 1))
    assert_as_numpy(lambda x, y: (np.nextafter(x, y), np.signbit(x), np.spacing(x)), target, x, y)


@pytest.mark.parametrize("integer", [np.int8, np.uint16, np.int32, np.uint64])
def test_exact_functions_of_integers(integer, target):
    limits, fibonacci = np.iinfo(integer), [0, 1]
    while sum(fibonacci[-2:]) <= limits.max:
        fibonacci.append(sum(fibonacci[-2:]))
    edges = np.array([0, 1, 6, 45, limits.max, limits.min, *fibonacci[-2:]], integer)
    x, y = all_pairs(np.concatenate([edges, -edges, random_bits(integer, 9)]))
    assert_as_numpy(on_integers, target, x, y)


def test_float_power_of_a_half_is_no_square_root(target):
    x = np.array([-0.0, -np.inf, -4, 4, np.inf])
    assert_as_numpy(lambda x: (np.float_power(x, 0.5),), target, x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "bfloat16", "float32", "float64"])
def test_scipys_ufuncs_have_scipys_types(dtype):
    def functions(x):
        return special.erf(x), special.erfc(x), special.expit(x), special.logit(x)

    check(functions, sample(21, dtype), compiled=dtype.startswith("float"))


def test_dtype_leaves_a_count_alone():
    x, counts = sample(5), sample(5, "int32")
    check(lambda x, n: (np.ldexp(x, n, dtype=np.float64), np.bitwise_count(n, dtype=np.uint8)), x, counts)


def test_scipys_other_ufuncs_are_refused():
    with pytest.raises(lw.Error, match="gammaln is not supported"):
        lw.kernel(lambda x: special.gammaln(x))(np.ones(3))
