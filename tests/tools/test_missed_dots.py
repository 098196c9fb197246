"""`explain()` names each product that misses its dot-product instruction."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw

i16, i32 = np.int16, np.int32
A, B = lw.spec((16, 64), np.uint8), lw.spec((64, 16), np.int8)
LONG, COLUMNS = lw.spec((2**17,), np.uint8), lw.spec((64, 64), np.int8)
BFLOAT = lw.spec((16, 16), ml_dtypes.bfloat16)


def said(function, a, b, target="cascadelake"):
    report = lw.kernel(function).options(target=target).compile(a, b).explain()
    return " ".join(report.partition("\nDot products\n")[2].partition("\n\n")[0].split())


@pytest.mark.parametrize(
    "function, a, b, target, reason",
    [
        (lambda a, b: a.astype(i32) @ b, lw.spec((16, 64), i16), B, "cascadelake", "stored in 16 bits"),
        (lambda a, b: a.astype("f4") @ b.astype("f4"), A, B, "cascadelake", "summed as floats"),
        (lambda a, b: (a.astype(i32) * b).sum(), LONG, LONG, "cascadelake", "dtype=np.int32"),
        (lambda a, b: ((a.astype(i16) - 200) * b * 3).sum(dtype=i32), A, A, "cascadelake", "may wrap"),
        (lambda a, b: (a.astype(i32) ^ 4) @ b, A, B, "cascadelake", "more than a stored byte"),
        (lambda a, b: (a.astype(i32) * b).sum(0, dtype=i32), COLUMNS, COLUMNS, "cascadelake", "no summed axis"),
        (lambda a, b: a @ b, A, B, "x86-64-v3", "two products a step"),
        (lambda a, b: a @ b, BFLOAT, BFLOAT, "cascadelake", "cascadelake has none"),
    ],
)
def test_a_miss_has_its_reason_and_its_line(function, a, b, target, reason):
    text = said(function, a, b, target)
    assert reason in text
    assert f"test_missed_dots.py:{function.__code__.co_firstlineno}" in text


def test_nothing_is_said_of_a_dot_product_or_of_floats():
    assert not said(lambda a, b: (a.astype(i16) - 128).astype(i32) @ b, A, B)
    assert not said(lambda a, b: a @ b, *[lw.spec((16, 16), np.float32)] * 2)
