"""Random calls of `lw.fold`, `lw.top_k` and the searches, whose answers no grouping of the terms can change."""

import numpy as np

from fuzz.exact import EXTENTS, LENGTHS, ExactCase

# A function, its values, its initial values, and whether it commutes. `X` is an array, and `N` one of small integers.
FOLDS = (
    ("np.add", "{N}", "3", True),
    ("np.maximum", "{X}", "T(1)", True),
    ("lambda l, r: np.where(l != 0, l, r)", "{X}", "T(0)", False),
    ("lambda l, r: np.where(r > 2, r, l)", "{X}", "T(1)", False),
    ("lambda l, r: r", "{X}", "T(5)", False),
    ("lambda l, r: (l[0] * r[0], l[1] * r[0] + r[1])", "({N} | 1, {N} + 2)", "(3, 4)", False),
    ("lambda l, r: (np.minimum(l[0], r[0]), l[1] ^ r[1], l[2] | r[2])", "({N}, {N}, {X} > 3)", "(9, 1, False)", True),
    ("lambda l, r: (l[0] | r[0], np.where(r[0], r[1], l[1] + r[1]))", "({X} > 3, {N})", "(False, 2)", False),
    ("lambda l, r: (l[0] + r[0], np.maximum(l[1], l[0] + r[1]))", "(({N} - 1).astype(int),) * 2", "(0, 0)", False),
    ("lambda l, r: (l + r) % m", "{N}.astype(int) % m", "0", True),
)
TYPES = ("float32", "float32", "float64", "float16", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64")


class Folds(ExactCase):
    def __init__(self, seed):
        super().__init__(seed)
        shape = [self.pick(EXTENTS[:9]) for _ in range(self.number(0, 2))]
        length = self.pick((*LENGTHS, 300, 2500, 70_001) if np.prod(shape) < 40 else (*EXTENTS, 300, 1003))
        shape.insert(self.number(0, len(shape)), length)
        self.shape, counts = shape, self.data.integers(0, 4, shape).astype(self.pick(("int32", "uint8", "int64")))
        self.arguments = {"x": self.add_array(self._values(np.dtype(self.pick(TYPES)))), "n": self.add_array(counts)}
        self.arguments["m"] = str(self.number(2, 9))
        calls = [self.pick((self._fold, self._fold, self._top_k, self._search))() for _ in range(self.number(1, 2))]
        self.lines = ["T = x.dtype.type", f"return {', '.join(calls)},"]
        if self.rarely(5):
            self.lines = ["T = x.dtype.type", *self._in_a_loop()]

    def _values(self, dtype):
        if dtype.kind != "f" and self.rarely(2):
            return self.data.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, self.shape, dtype, endpoint=True)
        spread = self.pick((2, 6, 100, 2000))
        values = self.data.integers(-spread * (dtype.kind != "u"), spread, self.shape).astype(dtype)
        values = np.sort(values, self.number(0, values.ndim - 1)) if self.rarely(4) else values
        for special in (np.nan, np.inf, -np.inf, -0.0) if dtype.kind == "f" else ():
            values.flat[self.data.integers(0, values.size, self.pick((0, 0, 1, 5)))] = special
        return values

    def _axis(self):
        return self.pick((int(np.argmax(self.shape)), self.number(-len(self.shape), len(self.shape) - 1)))

    def _fold(self, part="", axis=None):
        function, values, initial, commutes = self.pick(FOLDS)
        several = tuple(self.shuffled(range(len(self.shape)))[:2])
        axis = self.pick((self._axis(), self._axis(), None, several)) if axis is None else axis
        part = part or self.pick(("", "", "[::-1]", "[..., 1:]"))
        values = values.format(X=f"x{part}", N=f"n{part}")
        call = f"lw.fold({function}, {values}, {axis}, {initial}, commutative={commutes and not self.rarely(3)})"
        return f"*{call}" if initial.startswith("(") else call

    def _top_k(self):
        axis = self._axis()
        k = min(self.pick((0, 1, 1, 2, 3, 5, 20)), self.shape[axis])
        return f"*lw.top_k({self.pick(('x', 'x', 'x[::-1]', 'x * n'))}, {k}, {axis})"

    def _search(self):
        return f"x.{self.pick(('argmax', 'argmin'))}({self.pick((self._axis(), self._axis(), None))})"

    def _in_a_loop(self):
        """Each step folds a slice that grows."""
        call = f"({self._fold('[..., : 5 * i]', -1)},)[-1]"
        steps = self.pick((3, 9))
        return [
            f"y = np.zeros(({steps}, *x.shape[:-1]))",
            f"for i in lw.range({steps}):",
            f"    y[i] = {call}",
            "return y,",
        ]


def check(seed):
    return Folds(seed).check()
