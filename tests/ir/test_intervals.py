"""The limits of integer functions, beside the interpreter's results for every pair of bytes within them."""

import numpy as np
import pytest
from xdsl.dialects.builtin import i8, i16

from lanewise.ir.index.intervals import RULES, WRAPPING, Limits, limits_after
from lanewise.ir.interpreter.semantics import evaluate

SPANS = [(-128, 127), (-128, -3), (-9, 5), (0, 0), (0, 6), (1, 1), (2, 7), (3, 40), (100, 127)]


@pytest.mark.parametrize("function", RULES)
def test_the_limits_hold(function):
    is_cast, claims = function in ("extsi", "extui", "trunci"), 0
    for left in SPANS:
        for right in [left] if is_cast else SPANS:
            found = limits_after(function, [Limits.of(*left), Limits.of(*right)], 8)
            if not found or (function == "shrui" and not 0 <= right[0] <= right[1] < 8):
                continue
            low, high = found.numbers
            if function in WRAPPING and not -128 <= low <= high <= 127:
                continue
            a, b = (np.arange(first, last + 1).astype(np.int8) for first, last in (left, right))
            operands = [a] if is_cast else [a[:, None], b]
            condition = [np.array([False, True])[:, None, None]] * (function == "select")
            results = evaluate(function, [*condition, *operands], i16 if function.startswith("ext") else i8)
            assert low <= results.min() <= results.max() <= high, (left, right)
            claims += 1
    assert claims
