"""Calls of primitives, each beside the PyTorch function that it must match."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest

import lanewise as lw
from benchmarks.arrays import random
from support.primitives import assert_close, on

LAYOUTS = ("first", "last", "blocked")
_BLOCKED = {3: "nCw8c", 4: "nChw16c", 5: "nCdhw8c"}


def laid_out(values, layout):
    """A copy with the channels first, last or in blocks."""
    if layout == "first" or values.ndim < 2:
        return values
    if layout == "blocked" and values.ndim in _BLOCKED:
        return lw.blocked(values, _BLOCKED[values.ndim])
    return np.moveaxis(np.moveaxis(values, 1, -1).copy(), -1, 1)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@dataclass
class Case:
    """A list stands for random floats of that shape. `peer` takes `torch`, then what the kernel takes."""

    kernel: object
    peer: Callable
    arguments: dict
    options: dict = field(default_factory=dict)

    def __str__(self):
        options = "".join(f"-{name}={value}" for name, value in self.options.items())
        return f"{self.kernel.__name__}{options}".replace(" ", "")

    def values(self, dtype):
        def made(seed, given):
            if isinstance(given, list):
                return random(given, dtype, seed)
            return given.astype(dtype) if given.dtype.kind == "f" else given

        return {name: made(seed, given) for seed, (name, given) in enumerate(self.arguments.items())}

    def in_pytorch(self, values):
        """The arguments as tensors, in float64, and the results."""
        torch = pytest.importorskip("torch")
        tensors = {
            name: torch.tensor(v) if v.dtype.kind == "i" else torch.tensor(v.astype(np.float64), requires_grad=True)
            for name, v in values.items()
        }
        return tensors, as_tuple(self.peer(torch, *tensors.values(), **self.options))

    def check(self, layout, dtype="float64", target=None):
        values = self.values(dtype)
        first = next(iter(values))
        kernel = on(target, self.kernel) if target else self.kernel
        results = as_tuple(kernel(**values | {first: laid_out(values[first], layout)}, **self.options))
        assert results[0].dtype == dtype
        self._compare(results, values)

    def check_dynamic(self, resized):
        """Compiles for the case's shapes, and calls with an `x` of another."""
        values = self.values("float64")
        compiled = self.kernel.options(dynamic=True).compile(**values, **self.options)
        values["x"] = random(resized(*values["x"].shape), "float64")
        self._compare(as_tuple(compiled(**values)), values)

    def _compare(self, results, values):
        for result, answer in zip(results, self.in_pytorch(values)[1], strict=True):
            assert_close(np.asarray(result), answer.detach().numpy())


def in_each_layout(cases):
    """Each case in one layout, and as heavy tests in the others."""
    return [
        pytest.param(case, layout, id=f"{case}-{layout}", marks=[pytest.mark.heavy] * bool((number - at) % 3))
        for number, case in enumerate(cases)
        for at, layout in enumerate(LAYOUTS)
    ]
