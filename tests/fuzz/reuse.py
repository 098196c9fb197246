"""Values that are used twice. Plain arithmetic has NumPy's bits, and any other value has the same bits at each use."""

import numpy as np

from fuzz.exact import ExactCase, assert_same_bits

_FUNCTIONS = (
    "np.exp(np.sin({}))",
    "np.exp(-abs({}))",
    "np.tanh({})",
    "np.cos({})",
    "np.log(abs({}) + 0.5)",
    "np.log1p(abs({}))",
    "np.exp2(-abs({}))",
    "np.expm1(-abs({}))",
    "(abs({}) + 0.5) ** 0.3",
)


class Reuse(ExactCase):
    """`uses` has, for each result, the elements of the value `e` that it holds, or where it must equal NumPy's."""

    def __init__(self, seed):
        super().__init__(seed)
        dtype, shape = self.pick(("float32", "float32", "float64")), self.random_shape()
        kind = self.pick(("arithmetic", "arithmetic", "function", "function", "sum"))
        if self.rarely(3):
            self.options["fma"] = True
        self.is_exact = kind == "arithmetic" and "fma" not in self.options
        summed = self.number(0, len(shape))
        terms = self.pick((3, 9, 33, 100) if np.prod(shape) < 2000 else (3, 9))
        given = (*shape[:summed], terms, *shape[summed:]) if kind == "sum" else shape
        self.arguments = {name: self.add_array(self.data.normal(size=given).astype(dtype)) for name in "xy"}
        value = self._arithmetic(self.number(kind == "arithmetic", 2))
        if kind != "arithmetic":
            value = f"{value}.{self.pick(('sum', 'mean'))}({summed})" if kind == "sum" else self._function(value)
            value = self.pick(("{}", "{}", "{} * 1.7", "{} * 0.3 + 1.1")).format(value)
        self.elements = np.arange(np.prod(shape)).reshape(shape)
        uses = [self._view, self._view, self._difference, self._difference, self._extremum]
        texts, self.uses = zip(*(self.pick(uses)() for _ in range(self.number(1, 3))))
        self.lines = [f"e = {value}", f"return {', '.join(texts)},"]

    def _function(self, argument):
        return self.pick(_FUNCTIONS).format(argument)

    def _arithmetic(self, depth):
        if not depth:
            return self.pick("xy")
        left, right = self._arithmetic(depth - 1), self._arithmetic(self.number(0, depth - 1))
        forms = "{} + {}", "{} - {}", "{} * {}", "{} * 0.37 + {}", "{} / (abs({}) + 0.1)", "np.sqrt(abs({})) * {}"
        return f"({self.pick((*forms, '{0} * {0} - {1} * {1}')).format(left, right)})"

    def _elements(self, view):
        return np.asarray(eval(view, {"e": self.elements}))

    def _view(self):
        keys = []
        for extent in self.elements.shape:
            inner = ("1:", ":-1", "1:4", "-3:", "1::2") * (extent > 1)
            keys.append(self.pick((":", ":", "0", "-1", ":3", ":9", "::-1", "::2", "::5", *inner)))
        text = f"e[{', '.join(keys)}]"
        text += ".T" * (self._elements(text).ndim > 1 and self.rarely(3))
        return text, self._elements(text)

    def _difference(self):
        """It is zero wherever both sides are one element."""
        for _ in range(50):
            (left, first), (right, second) = self._view(), self._view()
            if left != right and second.shape in (first.shape, first.shape[1:], ()) and (first == second).any():
                return f"{left} {self.pick(('-', '-', '==', '<'))} {right}", np.asarray(first == second)
        return self._view()

    def _extremum(self):
        """The greatest element is one of the elements."""
        view, elements = self._view()
        if not elements.ndim:
            return view, elements
        axis = self.pick((None, 0, -1))
        forms = "({0} - {0}.max({1}, keepdims=True)).max({1})", "({0} == {0}.min({1}, keepdims=True)).any({1})"
        return self.pick(forms).format(view, axis), np.True_

    def compare(self, results, expected, call):
        if self.is_exact:
            # Whether 0.0 or -0.0 is the greater depends on the order, in NumPy too.
            results, expected = (
                [abs(value) if use is np.True_ else value for value, use in zip(values, self.uses, strict=True)]
                for values in (results, expected)
            )
            return super().compare(results, expected, call)
        seen = np.full(self.elements.size, np.nan, self.memory["m0"].dtype)
        for position, (result, answer, use) in enumerate(zip(results, expected, self.uses, strict=True)):
            what = f"result {position} of {call}"
            if use.dtype == bool:
                assert_same_bits(result, answer, what, where=use)
            else:
                np.testing.assert_allclose(result, answer, rtol=0.02, atol=0.02, err_msg=what)
                assert_same_bits(result, seen[use], f"{what}, against earlier results,", where=~np.isnan(seen[use]))
                seen[use] = result


def check(seed: int):
    Reuse(seed).check()
