"""Programs built around the shapes that have passes of their own, which a free expression seldom hits."""

from fuzz.kernels.programs import DTYPES, Program

STORED = {
    "float32": [("float32", "float32")] * 3 + [("bfloat16", "bfloat16")] * 2 + [("float16", "float32")],
    "int32": [(a, b) for a in ("uint8", "int8") for b in ("int8", "int8", "uint8")] + [("int16", "int16")],
    "float64": [("float64", "float64")],
}


class Convolution(Program):
    """A sum of products over k and the taps m and n, for each output j at the positions i and l, then an epilogue."""

    may_be_whole = False

    def _extents(self):
        extents = {"i": self.pick((7, 1, 2, 5, 13, 14, 33, 100)), "j": self.pick((16, 1, 3, 8, 17, 33, 48, 64, 70))}
        extents["k"] = self.pick((16, 1, 2, 3, 4, 6, 17, 20, 32, 35, 64))
        room = 150_000 // (extents["i"] * extents["j"] * extents["k"])
        for axis, choices in (("m", (3, 1, 2, 3, 5, 7)), ("l", (1, 4, 7, 9, 18)), ("n", (1, 3, 2, 3))):
            extent = self.pick(choices)
            if self.number(0, 2) and extent <= room:
                extents[axis], room = extent, room // extent
        return dict(sorted(extents.items()))

    def _outline(self):
        dtype = self.pick(("float32", "int32", "float32", "int32", "uint8", "bfloat16", "float64"))
        return dtype, [axis for axis in self.extents if axis in "ijl"]

    def _operand(self, dtype, texts):
        indices, shape = [], []
        for text in self.shuffled(texts) if self.rarely(3) else texts:
            axes = [axis for axis in self.extents if axis in text]
            indices.append((text, eval(text, {axis: self._position(axis) for axis in axes}), axes))
            border = self.pick((1, 0, 2)) if "-" in text else 0
            shape.append(max(int(indices[-1][1].max()) + 1 - border, 1))
        name = self._argument(dtype, shape)
        for dimension, (text, _, _) in enumerate(indices):
            if text in self.extents:
                self.sized_axes.setdefault(text, f"{name}.shape[{dimension}]")
        return self._padded(name, indices)

    def _right_side(self, dtype, axes):
        summed = dtype if dtype in STORED and not self.rarely(4) else self.pick(("float32", "int32"))
        places = []
        for position, tap in ("im", "ln"):
            terms = [f"{self.pick(('', '', '2 * '))}{axis}" for axis in (position, tap) if axis in self.extents]
            if terms:
                places.append(" + ".join(terms) + self.pick((" - 1", "", " - 2")) * (tap in self.extents))
        channel = self.pick(("k", "k", "k", "k", f"j // 8 * {self.extents['k']} + k", "j + k"))
        taps = [axis for axis in "mn" if axis in self.extents]
        factors = []
        for stored, texts in zip(self.pick(STORED[summed]), ([*places, channel], ["j", *taps, "k"])):
            factors.append(self._cast(self._operand(stored, texts), summed))
            if summed == "int32" and self.rarely(3):
                offset = self.read(summed, ["j"]) if self.rarely(3) else self._scalar(summed)
                factors[-1] = self._binary(factors[-1], offset, "-")
        value = self._reduced("sum", self._binary(*self.shuffled(factors), "*"), ["k", *taps])
        # What an epilogue could share of the products would be as large as the whole iteration space.
        self._values = [each for each in self._values if each.axes <= set(axes)]
        for step in ("float32", dtype) if summed != dtype else (dtype,):
            value = self._cast(value, step)
            if self.rarely(2):
                value = self._binary(value, self.expression(step, axes, 0))
        return value


class Normalization(Program):
    """Rounds of reducing some axes and combining the result with what was reduced."""

    def _outline(self):
        return self.pick(DTYPES), list(self.extents)

    def _right_side(self, dtype, axes):
        value = self.read(dtype, axes) if self._values else self.read(dtype, axes, axes)
        over = sorted({self.pick(axes[::-1]) for _ in range(self.pick((1, 1, 2)))})
        for _ in range(self.number(1, 3)):
            if dtype != "bool" and self.rarely(2):
                value = self._unary(value)
            over = [self.pick(axes)] if self.rarely(6) else over
            if not value.axes >= set(over):
                value = self._binary(value, self.read(dtype, axes, over))
            kinds = ("sum", "max", "min") if all(self.extents[axis] for axis in over) else ("sum",)
            summary = self._reduced(self.pick(("any", "all") if dtype == "bool" else kinds), value, over)
            value = self._binary(value if self.number(0, 3) else self.expression(dtype, axes, 1), summary)
        return value


class Statistics(Program):
    """Several reductions of one array over the same axes, in one statement or in several."""

    _subject = None

    def _outline(self):
        if self._subject is None or self.written:
            dtype, axes = self.pick(DTYPES), list(self.extents)
            self._subject = dtype, self.read(dtype, axes, axes), sorted({axes[0], self.pick(axes[:2])})
        dtype, _, over = self._subject
        return dtype, [axis for axis in self.extents if axis not in over]

    def _right_side(self, dtype, axes):
        _, value, over = self._subject
        kinds = ("sum", "max", "min") if all(self.extents[axis] for axis in over) else ("sum",)
        total = None
        for _ in range(self.number(1, 4)):
            term = self._unary(value) if dtype != "bool" and self.rarely(2) else value
            term = self._binary(term, total) if total and self.rarely(5) else term
            summary = self._reduced(self.pick(("any", "all") if dtype == "bool" else kinds), term, over)
            total = self._binary(total, summary) if total else summary
        return total


FAMILIES = (Program, Program, Program, Convolution, Convolution, Normalization, Statistics)
