"""Products and softmaxes under a mask on axes, in many spellings, on data that are now and then not finite."""

import numpy as np

from fuzz.exact import ExactCase

_CONDITIONS = (
    "j <= i + {a}",
    "j > i - {a}",
    "2 * j < i + {a}",
    "i + j >= {a} + 40",
    "(j <= i) & (j > i - {a})",
    "(j > i) | (j <= i - {a})",
    "abs(i - j) < {a}",
    "~(abs(j - i) > {a})",
    "abs(i - j) >= {a}",
    "(j <= i) & (keep > 0)",
    "(j <= i) & (j % 3 != 1)",
    "j < {a}",
    "j <= i + shift",
    "i == j",
)
_STEPS = (
    "s = s - s.max(-1, keepdims=True, initial=-np.inf)",
    "s = s - row",
    "s = s / 4",
    "s = s * -2",
    "s = s + keep",
    "s = s[::-1]",
)
_WEIGHTINGS = ("p / p.sum(-1, keepdims=True)", "p * row", "p * keep", "-p", "p", "p", "p / row", "p + 1", "p[:, ::-1]")


class Masks(ExactCase):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick(("float32", "float32", "float64"))
        rows, columns, size = self.pick((50, 67, 130)), self.pick((1, 49, 64, 101, 130)), self.pick((3, 16, 25))
        shapes = {"q": (rows, size), "k": (columns, size), "v": (columns, size), "row": (rows, 1), "keep": (columns,)}
        self.arguments = {name: self._array(shape) for name, shape in shapes.items()}
        self.arguments["shift"] = str(self.number(-20, 20))
        condition = self.pick(_CONDITIONS).format(a=self.number(0, 24))
        self.lines += ["i, j = np.arange(q.shape[0])[:, None], np.arange(k.shape[0])", f"seen = {condition}"]
        scores = self.pick(("q @ k.T", "q @ k.T", "row * keep"))
        outside = self.pick(("-np.inf", "-np.inf", "0"))
        masked = self.pick(("np.where(seen, {}, {})", "np.where(~seen, {1}, {0})", "np.where(seen, {1}, {0})"))
        self.lines.append(f"s = {masked.format(f'{scores} / 16', outside)}")
        if outside != "0":
            self.lines += [self.pick(_STEPS) for _ in range(self.number(0, 2))]
        self.lines += [f"p = {'s' if outside == '0' else 'np.exp(s)'}", f"p = {self.pick(_WEIGHTINGS)}"]
        self.lines.append(f"return {self.pick(('p @ v', 'p @ v', 'v.T @ p.T', 'p.T @ q', 'p @ (v * 2), p'))},")

    def _array(self, shape):
        values = self.data.integers(-3, 4, shape).astype(self.dtype)
        if self.rarely(5):
            values.flat[self.number(0, values.size - 1)] = self.pick((np.inf, -np.inf, np.nan))
        return self.add_array(values)

    def compare(self, results, expected, call):
        for actual, wanted in zip(results, expected, strict=True):
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-4 * scale, err_msg=call)


def check(seed: int):
    Masks(seed).check()
