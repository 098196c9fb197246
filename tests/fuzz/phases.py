"""Windows whose taps a stride zeroes, in many spellings. The data are small integers, and now and then not finite."""

import numpy as np

from fuzz.exact import ExactCase

_CONDITIONS = (
    "{s} % {m} == 0",
    "{s} % {m} == 0",
    "{s} % {m} == {m} - 1",
    "{s} // {m} * {m} == {s}",
    "~({s} % {m} != 0)",
    "{s} % {m} < 1",
    "{s} % {m} != 1",
    "{s} & ({m} - 1) == 0",
)


class Phases(ExactCase):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype, rank = self.pick(("float32", "float32", "float64", "int32")), self.number(1, 2)
        channels, outputs = self.pick((1, 3, 16)), self.pick((1, 5, 16))
        self.pixels = [self.pick((1, 2, 5, 9)) for _ in range(rank)]
        self.sizes = [self.pick((1, 2, 3, 8, 17, 20)) for _ in range(rank)]
        self.arguments["x"] = self._array(*self.pixels, channels)
        totals = [self._window(name, channels, outputs) for name in "wv"[: 1 + self.rarely(4)]]
        every_other = f"np.where(np.arange({self.sizes[-1]})[:, None] % 2, 7, {{}})"
        result = self.pick(("{}", "{}", every_other, "np.maximum({}, 1)", "np.minimum({}, 3).sum(0, dtype=x.dtype)"))
        # Adding zero hides the sign of a zero, which a reordered sum may change.
        self.lines.append(f"return {result.format(' + '.join(totals))} + 0,")

    def _array(self, *shape):
        values = self.data.integers(-3, 4, shape).astype(self.dtype)
        if self.dtype != "int32" and self.rarely(3):
            values.flat[self.number(0, values.size - 1)] = self.pick((np.inf, np.nan))
        return self.add_array(values)

    def _window(self, w, channels, outputs):
        """The terms have the dimensions (positions, taps, channels, outputs)."""
        rank = len(self.sizes)
        taps, strides = ([self.pick(choices) for _ in range(rank)] for choices in ((1, 2, 3, 4, 5), (1, 2, 2, 2, 3, 4)))
        self.arguments[w] = self._array(*taps, channels, outputs)
        places, conditions, pixels = [f"{w}{at}" for at in range(rank)], [], []
        for at, (s, m) in enumerate(zip(places, strides)):
            h = f"np.arange({self.sizes[at]})[:{', None' * (2 * rank - 1 - at)}]"
            r = f"np.arange({taps[at]})[:{', None' * (rank - 1 - at)}]"
            slopes = self.pick((1, 1, 1, 2, -1)), self.pick((-1, -1, 1, -2, 3))
            self.lines.append(f"{s} = {slopes[0]} * {h} + {slopes[1]} * {r} + {self.number(0, 3)}")
            conditions.append(f"({self.pick(_CONDITIONS).format(s=s, m=m)})")
            pixels.append(f"np.clip({s} // {m}, 0, {self.pixels[at] - 1})")
        live, pixel = f"({' & '.join(conditions)})[..., None, None]", f"x[{', '.join(pixels)}][..., None]"
        summed = tuple(range(rank, 2 * rank + 1))
        spelling = self.pick(("term", "term", "factor", "factor", "mask", "stuffed", "max"))
        if spelling == "max":
            least = -(2**31) if self.dtype == "int32" else "-np.inf"
            return f"np.where({live}, {pixel} + {w}, {least}).max({summed}).clip(-9, 9)"
        if spelling == "stuffed":
            shape = [m * extent + 99 for m, extent in zip(strides, self.pixels)]
            keys = [f"40:{40 + m * extent}:{m}" for m, extent in zip(strides, self.pixels)]
            self.lines += [f"{w}x = np.zeros({(*shape, channels)}, x.dtype)", f"{w}x[{', '.join(keys)}] = x"]
            pixel = f"{w}x[{', '.join(f'{s} + 40' for s in places)}][..., None]"
        forms = {
            "term": "np.where({0}, {1} * {2}, 0)",
            "factor": "np.where({0}, {1}, 0) * {2}",
            "mask": "{0} * {1} * {2}",
        }
        return f"({forms.get(spelling, '{1} * {2}').format(live, pixel, w)}).sum({summed}, dtype=x.dtype)"


def check(seed: int):
    Phases(seed).check()
