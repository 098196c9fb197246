"""`ml_dtypes` is imported only when one of its types appears."""

import pytest

from support.processes import run_python

PRELUDE = "import sys, numpy as np, lanewise as lw\nx = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)\n"


def test_numpys_own_types_leave_ml_dtypes_alone():
    script = """
import lanewise.cli
from lanewise.primitives import max_pool2d
half = x.astype(np.float16)
assert (max_pool2d(half, size=2) == half[..., 1::2, 1::2]).all()
scaled = lw.kernel(lambda a: a * 0.1)
assert (scaled(half) == half * 0.1).all() and (scaled.reference(half) == half * 0.1).all()
print("ml_dtypes" in sys.modules)
"""
    assert run_python(PRELUDE + script) == "False"


@pytest.mark.parametrize(
    "expression, expected",
    [
        ('lw.kernel(lambda a: a.astype("bfloat16"))(x).dtype', "bfloat16"),
        ('lw.spec((4,), "float8_e5m2").dtype', "float8_e5m2"),
        ('lw.primitives.qconv2d(x.astype("u1"), x.astype("i1"), dtype="bfloat16").dtype', "bfloat16"),
    ],
)
def test_a_name_is_enough(expression, expected):
    assert run_python(f"{PRELUDE}print({expression})") == expected
