"""Runs one Python function as a kernel and on NumPy, and compares results and memory bit for bit."""

import random
from contextlib import nullcontext

import numpy as np

import lanewise as lw
from fuzz import plain
from fuzz.kernels.cases import TARGETS
from fuzz.kernels.programs import Choices
from support.guard_pages import SIDES, guarded
from support.guarded_scratch import guarded_scratch

EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 19, 33, 67)
LENGTHS = (*EXTENTS, 130, 1000, 1003, 40_001)


def same_bits(a, b):
    """Elementwise. Any NaN equals any NaN."""
    bits = f"u{a.itemsize}"
    return (a.view(bits) == b.view(bits)) | ((a != a) & (b != b))


def assert_same_bits(actual, expected, what, where=True):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), f"the type or shape of {what}"
    if (wrong := ~same_bits(actual, expected) & where).any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements of {what} are wrong; {at} is {actual[at]!r}, not {expected[at]!r}"
        )


class ExactCase(Choices):
    """A subclass fills `memory` with arrays, `arguments` and `outs` with views of them as text, and `lines`."""

    def __init__(self, seed):
        super().__init__(random.Random(seed))
        self.seed, self.data = seed, np.random.default_rng(seed)
        self.options = {
            "target": self.pick(TARGETS),
            "threads": self.pick((1, 2, 3, 7)),
            "dynamic": self.pick((False, False, None, True)),
        }
        self.side = self.pick(SIDES)
        self.memory, self.arguments, self.outs, self.lines = {}, {}, [], []

    def random_shape(self):
        side = self.pick(EXTENTS)
        return self.pick(((self.pick(LENGTHS),), (side,), (side, side), (side, self.pick(EXTENTS))))

    def add_array(self, values):
        """The text of an array with these values that has its own memory, in a random layout."""
        name = f"m{len(self.memory)}"
        view = self.pick(("", "", "", "", ".T", "[::-1]", "[..., ::2]"))
        shape = {".T": values.shape[::-1], "[..., ::2]": (*values.shape[:-1], 2 * values.shape[-1])}
        self.memory[name] = np.ones(shape.get(view, values.shape), values.dtype)
        eval(name + view, dict(self.memory))[...] = values
        return name + view

    @property
    def source(self):
        return "\n    ".join([f"def program({', '.join(self.arguments)}):", *self.lines])

    def program(self, library):
        scope = {"np": np, "lw": library}
        exec(self.source, scope)
        return scope["program"]

    def __repr__(self):
        arrays = [f"# {name}: {array.dtype}{list(array.shape)}" for name, array in self.memory.items()]
        out = [f"out=({', '.join(map(str, self.outs))},)"] if self.outs else []
        call = f"program({', '.join([*self.arguments.values(), *out])})"
        return "\n".join([f"# seed {self.seed}", self.source, *arrays, call, f"options = {self.options}"])

    def operands(self, **names):
        """A fresh copy of the memory between guard pages, and the arguments and outputs in it."""
        memory = {name: guarded(array, self.side) for name, array in self.memory.items()}
        args, outs = (
            [text and eval(text, memory | names) for text in texts] for texts in (self.arguments.values(), self.outs)
        )
        return memory, args, outs

    def check(self):
        try:
            with guarded_scratch() if self.seed % 2 else nullcontext():
                self._check()
        except Exception as error:
            raise AssertionError(f"{type(error).__name__}: {error}\n{self}") from error

    def _check(self):
        expected_memory, args, outs = self.operands()
        with np.errstate(all="ignore"):
            expected = [np.array(result) for result in self.program(plain)(*args) or ()]
        for position, out in enumerate(outs):
            if out is not None:
                out[...] = expected[position]
                expected[position] = out
        kernel = lw.kernel(self.program(lw)).options(**self.options)
        for call in ("the first call", "the second call"):  # The second takes the native entry point.
            memory, args, outs = self.operands()
            results = kernel(*args, **({"out": tuple(outs)} if outs else {})) or ()
            self.compare(results, expected, call)
            for name, array in memory.items():
                assert_same_bits(array, expected_memory[name], f"{name} after {call}")

    def compare(self, results, expected, call):
        for position, pair in enumerate(zip(results, expected, strict=True)):
            assert_same_bits(*pair, f"result {position} of {call}")
