"""Random nests of `lw.range` around the statements of `lookups`, which carry scalars, tuples, arrays and views."""

from fuzz.lookups import Lookups

# `x` is a whole vector, and `P` and `Q` are two of the kernel's own.
REBINDINGS = (
    "{P} = {x} + 0", "{P} = ({P} + {x}) % 13", "{P} = ({Q} * 2 + {P}[::-1]) % 13", "{P}, {Q} = {Q}, {P}",
    "p, q, z = q, z, p", "u, v = v, u", "a, b = b, a", "u, {P} = {P}, u", "{P} = {P}[::-1]", "{P} = {Q}",
    "{P} = {Q}.copy()", "{P} = a[{row}]", "{P}, {Q} = {Q}, ({P} + {Q}) % 13", "u = (u + {x}) % 13",
    "b = (a + b[::-1]) % 13", "n = (n + 1) % 4", "pair = (pair[1] + 0, (pair[0] + {x}) % 13)",
    "{P} = (pair[0] + pair[1]) % 13", "total = (total + {x}) % 13",
    "last = {x} + 0 if last is None else (last + {x}) % 13", "held['x'] = (held['x'] + {x}) % 13",
)  # fmt: skip
# Updates from neighbours, and the borders that go with them.
STENCILS = (
    "{w}[1:-1] = ({w}[:-2] + {w}[2:]) % 13", "{w}[1:-1] = ({w}[2:] + {x}[2:]) % 13", "{w}[0] = {w}[1]",
    "{w}[...] = ({w}[::-1] + 1) % 13", "a[:, 1:] = (a[:, :-1] + b[:, 1:]) % 13", "a[:, 1:] = a[::-1, 1:]",
    "{w}[1:] = {w}[:-1]; {w}[0] = {s}", "a[:, 1:] = a[:, :-1]; a[:, 0] = a[::-1, -1]",
)  # fmt: skip


class Loops(Lookups):
    def body(self):
        self.budget = self.number(2, 7)
        lines = self._loop()
        while self.budget > 0:
            lines += self._block()
        text = "\n".join(lines)
        for name, first, use in (
            ("pair", "(u + 0, v + 0)", "pair[1]"),
            ("total", "0", "total"),
            ("last", "None", "(0 if last is None else last)"),
            ("held", "{'x': u + 0}", "held['x']"),
        ):
            if name in text:
                lines = [f"{name} = {first}", *lines, f"z = z + {use}"]
        return lines

    def _block(self):
        lines = []
        for _ in range(self.number(1, 3)):
            self.budget -= 1
            if len(self.counters) < 3 and self.budget > 0 and self.rarely(3):
                lines += self._loop()
            elif self.rarely(5):
                lines.append(self.filled(self.pick(STENCILS), ":", 0))
            else:
                lines.append(self._rebinding() if self.rarely(3) else self.statement())
        return lines

    def _rebinding(self):
        first, second, _ = self.shuffled("pqz")
        return self.filled(self.pick(REBINDINGS).replace("{P}", first).replace("{Q}", second), ":", 1)

    def _bound(self):
        own = self.pick(self.counters or ("n",))
        return self.pick((own, own, f"{own} + 1", "n", "len(a)", "len(a) - 1", "3", "4", "9", f"index[{own} % 3] % 4"))

    def _loop(self):
        low, high = self._bound(), self._bound()
        step = "max(min(m, 3), -3)"
        forms = (
            high,
            high,
            high,
            f"1, {high}",
            f"{low}, {high}",
            f"{high}, -1, -1",
            f"-2, {high}, 2",
            f"{low}, {high}, {step}",
        )
        steps = self.pick(("lw.range({})",) * 5 + ("reversed(lw.range({}))",)).format(self.pick(forms))
        self.counters.append("ijk"[len(self.counters)])
        lines = self._block()
        return [f"for {self.counters.pop()} in {steps}:", *(f"    {line}" for line in lines)]


def check(seed):
    return Loops(seed).check()
