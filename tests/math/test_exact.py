"""The expansions with one right answer: extrema, rounding, casts, integer functions, remainders and dots."""

import math

import numpy as np
import pytest
from xdsl.dialects.builtin import f32

from lanewise.ir.dialect import types
from support.expansions import (
    MACHINES,
    all_pairs,
    assert_identical,
    neighbours,
    on_every_machine,
    random_bits,
    run,
    special_floats,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
INTEGERS = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
in_both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
in_every_integer = pytest.mark.parametrize("integer", INTEGERS, ids=str)


def special_integers(integer):
    info = np.iinfo(integer)
    numbers = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max // 3, info.max // 2, info.max - 1, info.max]
    values = np.array(numbers, integer)
    return np.concatenate([values, -values, ~values])


def integers_of_every_size(integer, count, seed):
    return random_bits(integer, count, seed) >> (
        random_bits(np.uint8, count, seed + 1) % (8 * integer.itemsize)
    ).astype(integer)


def integer_pairs(integer):
    a, b = all_pairs(special_integers(integer))
    divisors, quotients = integers_of_every_size(integer, 5000, 2), integers_of_every_size(integer, 5000, 4)
    dividends = (integers_of_every_size(integer, 5000, 0), divisors * quotients, divisors * quotients - 1)
    return np.concatenate([a, *dividends]), np.concatenate([b, *[divisors] * 3])


def signed_name(function, integer):
    return f"{function}.{'s' if integer.kind == 'i' else 'u'}"


def saturated(x, integer):
    info = np.iinfo(integer)
    return np.array([0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.tolist()], integer)


@on_every_machine
@in_both_floats
@pytest.mark.parametrize(("function", "reference"), [("maximumf", np.maximum), ("minimumf", np.minimum)])
def test_extrema_propagate_nan(function, reference, dtype, machine):
    x, y = all_pairs(special_floats(dtype))
    np.testing.assert_array_equal(run(machine, function, x, y), reference(x, y))
    for bound in (0.0, np.nan):
        np.testing.assert_array_equal(
            run(machine, lambda b, x, c=bound: b.apply(function, c, x), x), reference(bound, x)
        )


@in_both_floats
@pytest.mark.parametrize("function", ["floor", "ceil", "trunc", "roundeven"])
def test_rounding_without_the_instruction(function, dtype):
    edges = np.concatenate([np.arange(-8, 8) / 2, 2.0 ** np.arange(20, 56), -(2.0 ** np.arange(20, 56))])
    x = np.concatenate([special_floats(dtype), neighbours(edges.astype(dtype), 3)])
    assert_identical(run(("portable", 4), function, x), getattr(np, function, np.rint)(x), x)


@on_every_machine
@in_both_floats
@in_every_integer
def test_saturating_casts(integer, dtype, machine):
    edges = np.concatenate([2.0 ** np.arange(66), 2.0 ** np.arange(34) - 1, 2.0 ** np.arange(18) - 0.5]).astype(dtype)
    inside = (integers_of_every_size(np.dtype("i8"), 1000, 0) / 4).astype(dtype)
    x = np.concatenate([special_floats(dtype), neighbours(edges), -neighbours(edges), inside])
    function = "fptosi.sat" if integer.kind == "i" else "fptoui.sat"
    assert_identical(run(machine, function, x, to=integer), saturated(x, integer), x)


@pytest.mark.parametrize("machine", MACHINES[:3])
@pytest.mark.parametrize("integer", [np.dtype(name) for name in ("u1", "i1", "u2", "i4")], ids=str)
@pytest.mark.parametrize(("floor", "zero_point"), [(0.0, 0.0), (None, 0.0), (0.0, 3.0), (-2.0, 0.0)])
def test_quantizing(floor, zero_point, integer, machine):
    def body(b, x):
        whole = b.apply("addf", b.apply("roundeven", x if floor is None else b.apply("maximumf", x, floor)), zero_point)
        return b.apply("fptosi.sat" if integer.kind == "i" else "fptoui.sat", whole, to=types.STORAGE[integer.name])

    x = np.concatenate(
        [special_floats(np.float32), neighbours(np.arange(-600, 600, dtype=np.float32) / 2), [3e9]], dtype=np.float32
    )
    expected = np.rint(x if floor is None else np.maximum(x, floor)) + zero_point
    assert_identical(run(machine, body, x, to=integer), saturated(expected, integer), x)


@on_every_machine
@in_both_floats
@pytest.mark.parametrize("integer", [np.dtype("i8"), np.dtype("u8")], ids=str)
def test_long_integers_round_once(integer, dtype, machine):
    ties = np.array(
        [(2**24 + odd << shift) + off for odd in (1, 3) for shift in range(39) for off in (-1, 0, 1)], integer
    )
    x = np.concatenate([special_integers(integer), integers_of_every_size(integer, 5000, 0), ties, -ties, ties * 2])
    assert_identical(run(machine, "sitofp" if integer.kind == "i" else "uitofp", x, to=dtype), x.astype(dtype), x)


@on_every_machine
@in_every_integer
def test_integer_functions(integer, machine):
    a, b = integer_pairs(integer)
    for function, reference in (("floordiv", np.floor_divide), ("mod", np.mod), ("shr", np.right_shift)):
        assert_identical(run(machine, signed_name(function, integer), a, b), reference(a, b), a, b)
    assert_identical(run(machine, "shl.any", a, b), a << b, a, b)
    powers = np.where(b >= 0, a ** np.maximum(b, 0), np.where(np.abs(a) == 1, a ** (b & 1), 0))
    assert_identical(run(machine, signed_name("ipow", integer), a, b), powers, a, b)


@pytest.mark.parametrize("machine", [("avx2", 8), ("avx2", 0)])
@pytest.mark.parametrize("integer", [np.dtype(name) for name in ("i1", "u1", "i4", "u8", "i8")], ids=str)
def test_integer_functions_of_a_constant(integer, machine):
    a, _ = integer_pairs(integer)
    references = {"floordiv": np.floor_divide, "mod": np.mod, "shr": np.right_shift}
    for constant in np.array([0, 1, 4, 7, -1, -7, -(2 ** (8 * integer.itemsize - 1))]).astype(integer):
        for function, reference in (references | ({"ipow": np.power} if constant >= 0 else {})).items():
            name = signed_name(function, integer)
            actual = run(machine, lambda b, x, f=name, c=int(constant): b.apply(f, x, c), a)
            assert_identical(actual, reference(a, constant), a)


@on_every_machine
@in_both_floats
@pytest.mark.parametrize(("function", "reference"), [("modf", np.mod), ("floordivf", np.floor_divide)])
def test_float_remainders(function, reference, dtype, machine):
    rng, count = np.random.default_rng(0), 20_000
    a, b = (
        np.concatenate(
            [
                special,
                random_bits(dtype, count, seed),
                rng.normal(size=count) * scale,
                rng.integers(-50, 50, count) / 10,
                rng.random(count) * np.finfo(dtype).tiny * scale,
            ],
            dtype=dtype,
        )
        for special, seed, scale in zip(all_pairs(special_floats(dtype)), (1, 2), (100, 1))
    )
    b[-count:] = rng.permutation(b[-count:] * 2.0 ** -rng.integers(0, 24, count))
    a[-count // 2 :] = random_bits(dtype, count // 2, 3)
    assert_identical(run(machine, function, a, b), reference(a, b), a, b)


@pytest.mark.parametrize(
    "machine", [*MACHINES, ("skylake-avx512", 16), ("avx512", 2), ("haswell", 32), ("alderlake", 8)]
)
def test_dot_products(machine):
    def check(function, a, b, total):
        expected = total + (a.astype(np.int64) * b).reshape(len(total), -1).sum(1).astype(total.dtype)
        assert_identical(run(machine, function, total, a.view(np.int32), b.view(np.int32)), expected)

    total, a, b = (random_bits(np.int32, 1024, seed).copy() for seed in range(3))
    a[:3], b[:3] = (-1, -1, -0x7FFF8000), (0x7F7F7F7F, -0x7F7F7F80, -0x7FFF8000)
    check("dot.u8s8", a.view(np.uint8), b.view(np.int8), total)
    check("dot.u8s8.small", a.view(np.uint8), b.view(np.int8) // 2, total)
    check("dot.s8s8", a.view(np.int8), b.view(np.int8), total)
    check("dot.u8u8", a.view(np.uint8), b.view(np.uint8), total)
    check("dot.s16", a.view(np.int16), b.view(np.int16), total)

    x, y = ((each.view(np.int16) >> 8).astype(np.float32) for each in (a, b))
    words = [(each.view(np.int32) >> 16).astype(np.int16).view(np.int32) for each in (x, y)]
    start = (total >> 16).astype(np.float32)
    actual = run(machine, lambda b, *operands: b.apply("dot.bf16", *operands, to=f32), start, *words)
    assert_identical(actual, start + (x * y).reshape(-1, 2).sum(1))
