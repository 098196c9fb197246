"""Random `lw.range`s over the rows of `a`, whose steps are independent or very nearly so."""

from contextlib import suppress

import numpy as np

import lanewise as lw
from fuzz.exact import assert_same_bits
from fuzz.lookups import Lookups

# `R` is the step's row of `a`, `X` a part of it, and `g` and `h` are a vector and a scalar of the step's own.
STATEMENTS = (
    "{X}[...] = {x}", "{X}[...] = ({X} + {x}) % 13", "{X}[{y} > 5] = {s}", "{R}[{column}] = {s}", "{R}[0] = {s}",
    "{R}[1] = {x} @ u[{j}] % 13", "{R}[-1] = (v[{j}] * {x}).sum() % 13", "{R}[{j}] = {x} + 0", "h = {s}",
    "np.add.at({R}, {j}, 1); {R}[...] %= 13", "g[{part}] = {x}", "g[{column}] = {s}", "{X}[...] = g[::-1][{part}]",
    "{X}[...] = np.rint(np.exp({x} % 13 / 8) - np.exp({x} % 13 / 8)[::-1] / 99)", "h = (h + {s}) % 13",
)  # fmt: skip
INNER = (
    "{R}[k] = {s}", "h = (h + b[i % len(b), k] * u[index[k]]) % 13", "{R}[k] = ({R}[k - 1] + v[k]) % 13",
    "{R}[k] = u[index[k]]", "g[k] = (g[k] + {s}) % 13", "h = (h + {s}) % 13", "{R}[k] = b[k % len(b), i % len(u)]",
)  # fmt: skip
# These make one step depend on another.
SPOILERS = ("p[{column}] = {s}", "t = {s}", "a[i - 1, 0] = {s}", "h = a[i // 2, 1]", "g = g + z; z[...] = g % 13")


class Steps(Lookups):
    def shape(self):
        return self.pick(((9, 9), (17, 33), (33, 7), (19, 19), (40, 67), (700, 67)))

    def body(self):
        steps = self.pick(
            ("len(a)",) * 4 + ("1, len(a)", "n + 7", "2, len(a), 2", "len(a) - 1, -1, -1", "len(a) + n - 3")
        )
        self.counters = ["i"]
        lines = [self._line() for _ in range(self.number(1, 3))]
        text = "\n".join(lines)
        before = ["g = u * 2 % 13"] * ("g[" in text or "g +" in text) + ["h = T(1)"] * ("h" in text)
        after = ["a[i, 2] = h"] * ("h = " in text) + ["a[i] = (a[i] + g) % 13"] * ("g[" in text and self.rarely(2))
        body = "\n".join([*before, *lines, *after]).splitlines()
        return [f"for i in lw.range({steps}):", *(f"    {line}" for line in body)]

    def _line(self):
        if not self.rarely(3):
            return self.filled(self.pick(SPOILERS if self.rarely(10) else STATEMENTS), self.part(), self.number(0, 2))
        steps = self.pick(("len(u)", "1, len(u)", "i % len(u)", "index[i % 3] % 5, index[i % len(u)] % 7", "n", "i"))
        self.counters.append("k")
        line = self.filled(self.pick(INNER), ":", 1)
        self.counters.pop()
        return f"for k in lw.range({steps}):\n    {line}"

    def integer(self):
        return self.pick(("i", "index[i % len(u)]", super().integer(), super().integer()))

    def filled(self, template, part, depth):
        own = template.replace("a[{row}, ", "b[{row}, ").replace("{R}", "a[i]")
        return super().filled(own, part, depth)

    def _operand(self, name, part, depth):
        if name == "X":
            return f"a[i, {part}]"
        if name in ("x", "y") and (not depth or self.rarely(2)):
            return self.pick(("u", "v", "b[i % len(b)]", "b[i]", "b[i]", "a[i]")) + f"[{part}]"
        return super()._operand(name, part, depth)

    def _check(self):
        refusal = super()._check()
        if not refusal and self.rows < 100:
            kernel, memories = lw.kernel(self.program(lw)).options(**self.options), []
            for run in (kernel, kernel.reference):
                memory, args, _ = self.operands()
                with suppress(lw.Error), np.errstate(all="ignore"):
                    run(*args)
                memories.append(memory.values())
            for actual, expected in zip(*memories):
                assert_same_bits(actual, expected, "what the steps in order leave, even if they raise")
        return refusal


def check(seed):
    return Steps(seed).check()
