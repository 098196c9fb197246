"""Hand-written `lw.range`, `lw.clamp` and `lw.check`."""

import numpy as np
import pytest

import lanewise as lw
from support.guard_pages import SIDES, guarded

LOOKUP = """lw.kernel "lookup" version 1 {
  %n = lw.size
  %table = lw.argument float32[10, 13]
  %rows = lw.argument int64[%n]
  %y = lw.result float32[%n, 13]
  lw.loop %i < %n, %j < 13 {
    %row = lw.read %rows[%i] : i64
    %p = lw.clamp %row in 0 to 9
    %v = lw.read %table[%p, %j] : f32
    lw.write %v, %y[%i, %j] : f32
  }
}"""

SUBSTITUTION = """lw.kernel "solve" version 1 {
  %n = lw.size
  %L = lw.argument float32[%n, %n]
  %x = lw.argument float32[%n] written
  %total = lw.result float32[]
  %zero = arith.constant 0.0 : f32
  %sum = lw.range %i = 0 to %n carry(%so_far = %zero) : f32 {
    %known = lw.reduce addf %k < %i : f32 {
      %l = lw.read %L[%i, %k] : f32
      %earlier = lw.read %x[%k] : f32
      %product = arith.mulf %l, %earlier : f32
      lw.yield %product
    }
    %pivot = lw.read %L[%i, %i] : f32
    %regular = arith.cmpf une, %pivot, %zero : f32
    %row = lw.index %i : i64
    lw.check %regular, ZeroDivisionError "row {} has no pivot", %row
    %b = lw.read %x[%i] : f32
    %rest = arith.subf %b, %known : f32
    %solved = arith.divf %rest, %pivot : f32
    lw.write %solved, %x[%i] : f32
    %more = arith.addf %so_far, %solved : f32
    lw.yield %more
  }
  lw.write %sum, %total[] : f32
}"""


@pytest.mark.parametrize("side", SIDES)
def test_a_clamped_index_stays_inside_its_array(side, target, rng):
    table, rows = rng.random((10, 13), np.float32), np.array([3, -1, 10, 2**63 - 1, -(2**63), 2**32, 9] * 3)
    result = lw.from_ir(LOOKUP, target=target)(guarded(table, side), guarded(rows, side))
    np.testing.assert_array_equal(result, table[rows.clip(0, 9)])


def test_a_range_runs_its_statements_in_order_and_a_check_stops_it(target, rng):
    solve = lw.from_ir(SUBSTITUTION, target=target)
    for n in (0, 1, 77):
        lower, b = np.tril(rng.random((n, n), np.float32)) + n * np.eye(n, dtype=np.float32), rng.random(n, np.float32)
        x = guarded(b)
        total = solve(guarded(lower), x)
        np.testing.assert_allclose(lower @ x, b, atol=1e-5)
        np.testing.assert_allclose(total, x.sum(), atol=1e-5)
    lower[41, 41] = 0
    for _ in range(2):
        with pytest.raises(ZeroDivisionError, match="row 41 has no pivot") as raised:
            solve(lower, b.copy())
        assert isinstance(raised.value, lw.Error)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (LOOKUP, "0 to 9", "0 to 10", "can go past the extent 10"),
        (LOOKUP, "0 to 9", "-1 to 9", "can go below 0"),
        (LOOKUP, "%y[%i, %j]", "%y[%i, %p]", "only a read can take an index from data"),
        (LOOKUP, "%p = ", "lw.range %t = 0 to 2 { }\n%p = ", "directly in the kernel or in a lw.range"),
        (SUBSTITUTION, "%k < %i", "%k < %i + 2", "can go past the extent"),
        (SUBSTITUTION, "= 0 to %n", "= -1 to %n", "can go below 0"),
        (SUBSTITUTION, "ZeroDivisionError", "SystemExit", "expected an error"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_safe_is_refused(text, old, new, message):
    with pytest.raises(lw.Error, match=message):
        lw.from_ir(text.replace(old, new))


def test_a_gpu_refuses_a_range_by_name():
    with pytest.raises(lw.Error, match=r"lw\.range.*only CPU targets"):
        lw.from_ir(SUBSTITUTION, target="cuda")
