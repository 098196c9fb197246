"""Generated index arithmetic and masks against Python's integers."""

import numpy as np
import pytest

from lanewise.backend import targets
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.index import lane, maximum, minimum
from support.low_level import Native, declare, lowered

SIGNED = (-(2**40) - 1, -(2**31) - 3, -300, -65, -17, -3, -1, 0, 1, 2, 7, 16, 63, 64, 65, 127, 129, 2**32 + 5, 2**40)
DIVISORS = (1, 3, 16, 2**33)
FORMULAS = [
    lambda s, d, at, low, high: s - at,
    lambda s, d, at, low, high: at - s,
    lambda s, d, at, low, high: s - 3 * at,
    lambda s, d, at, low, high: 2 * at + s - 5,
    lambda s, d, at, low, high: s + at % 3 - at // 4,
    lambda s, d, at, low, high: (s + at) // 4,
    lambda s, d, at, low, high: (s + at) // 7,
    lambda s, d, at, low, high: (s - at) % 6 - 2,
    lambda s, d, at, low, high: (s + at) // d,
    lambda s, d, at, low, high: (s + at) % d - 1,
    lambda s, d, at, low, high: s * at - 9,
    lambda s, d, at, low, high: low(s, at) - high(d - at, 2),
    lambda s, d, at, low, high: s // 5 + s % d,
]


@pytest.mark.parametrize("lanes", [0, 2, 8, 16, 64])
def test_indices_and_guards(target, lanes):
    target, b, width = targets.resolve(target), Builder(), lanes or 1
    s, d = b.size("s", signed=True), b.size("d")
    dtypes = ("int64", "int8") if lanes <= 8 else ("int8",)
    outs = [declare(b, f"out{n}", t, len(FORMULAS), width, written=True) for n, t in enumerate((*dtypes, "int8"))]
    at = lane(lanes).index if lanes else s * 0
    for number, formula in enumerate(FORMULAS):
        index, place = formula(s, d, at, minimum, maximum), at + number * width
        for out, dtype in zip(outs, dtypes):
            b.store(out, place * np.dtype(dtype).itemsize, b.index(index, types.vector(types.STORAGE[dtype], lanes)))
        holds = b.broadcast(b.test((index, d - 2)), lanes)
        b.store(outs[-1], place, b.apply("extui", holds, to=types.STORAGE["int8"]))
    native = Native(lowered(b, target), target)
    results = [np.empty((len(FORMULAS), width), dtype) for dtype in (*dtypes, "int8")]
    for s in SIGNED:
        for d in DIVISORS:
            assert native(s, d, *results) == 0
            exact = np.array([[formula(s, d, at, min, max) for at in range(width)] for formula in FORMULAS])
            for result in results[:-1]:
                np.testing.assert_array_equal(result, exact.astype(result.dtype), f"{s=} {d=}")
            np.testing.assert_array_equal(results[-1], (exact >= 0) & (d >= 2), f"{s=} {d=}")


def test_a_division_hoisted_from_an_empty_loop_does_not_trap():
    target, b = targets.host(), Builder()
    n, m = b.size("n"), b.size("m")
    out = declare(b, "out", "int64", 1, written=True)
    b.iterate("i", 0, n, lambda i, _: b.store(out, i * 0, b.index(m // n + i)))
    result = np.array([-1])
    native = Native(lowered(b, target), target)
    assert (native(0, 9, result), result[0]) == (0, -1)
    assert (native(2, 9, result), result[0]) == (0, 5)
