"""Elementwise math whose speed depends on its values: sines, and a power or a division by one run-time scalar."""

from __future__ import annotations

from functools import partial
from itertools import product
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import numba_peers, tensor
from benchmarks.problem import Call, Case, Problem, Run, case

COUNT = 2**15
_IN_TORCH = {"power": "pow"}


@lw.kernel
def of_array(x, y, *, ufunc):
    y[...] = ufunc(x)


@lw.kernel
def with_scalar(x, scalar, y, *, ufunc):
    y[...] = ufunc(x, scalar)


def _problem(name: str, x: np.ndarray, *scalars: Any) -> Problem:
    ufunc, out = getattr(np, name), aligned(x.shape, x.dtype)
    # NumPy's `x ** 2` calls `square`, which for integers is quicker than `power`.
    with_numpy = partial(np.square, x, out) if (name, scalars) == ("power", (2,)) else partial(ufunc, x, *scalars, out)
    loops = "scalar_integer_power" if name == "power" and x.dtype.kind == "i" else f"scalar_{name}"
    peers = {
        "numpy": lambda _: Run(with_numpy),
        "torch": lambda torch: Run(
            partial(getattr(torch, _IN_TORCH.get(name, name)), tensor(x), *scalars, out=tensor(out))
        ),
        **numba_peers(loops, x, *map(x.dtype.type, scalars), out),
    }
    if x.dtype.kind == "u" and x.itemsize > 1:  # PyTorch has no arithmetic on these.
        del peers["torch"]
    call = Call(with_scalar if scalars else of_array, x, *scalars, out, ufunc=ufunc)
    return Problem([call], [out], lambda: [ufunc(x, *scalars)], peers, tolerance=1e-5 if x.dtype.kind == "f" else 0)


def trigonometric(name: str, dtype: str) -> Problem:
    return _problem(name, aligned([COUNT], dtype, random([COUNT]) * 50))


def power(exponent: float, dtype: str) -> Problem:
    bases = np.abs(random([COUNT])) + 0.01 if np.dtype(dtype).kind == "f" else random([COUNT], np.int8)
    return _problem("power", aligned([COUNT], dtype, bases), exponent)


def division(name: str, dtype: str) -> Problem:
    return _problem(name, random([COUNT], dtype), 7)


_FLOATS = ("float32", "float64")
CASES: list[Case] = [
    *(case(f"{name} {dtype}", trigonometric, name, dtype) for name, dtype in product(("sin", "cos", "tan"), _FLOATS)),
    *(case(f"x ** {p} {dtype}", power, p, dtype) for dtype, p in product(_FLOATS, (2, 0.5, 3, -1, 1.7))),
    *(case(f"x ** {p} {dtype}", power, p, dtype) for dtype, p in product(("int32", "int64"), (2, 3))),
    *(
        case(f"x {symbol} 7 {dtype}", division, name, dtype)
        for symbol, name in (("//", "floor_divide"), ("%", "remainder"))
        for dtype in ("uint8", "int16", "int32", "uint32", "int64")
    ),
]
