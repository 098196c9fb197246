"""Gradients of random statements, loops and index maps, against finite differences of their forward pass."""

from contextlib import nullcontext

import numpy as np

import lanewise as lw
from fuzz.exact import ExactCase
from fuzz.lookups import Lookups
from fuzz.loops import Loops
from lanewise.ir.text import from_text, to_text
from support import stages
from support.guarded_scratch import guarded_scratch

_STEP = 1e-6


def _check_gradients(case, forward, wrt):
    """`forward` takes the case's arguments. A direction in which it has a corner or a jump is left out."""
    _, args, _ = case.operands()
    results = forward(*args)
    cotangents = tuple(case.data.standard_normal(np.shape(result)) for result in results)
    kernel = lw.vjp(case.program, wrt).options(**case.options)
    from_text(to_text(stages.traced(kernel, cotangents, *args)))
    with guarded_scratch() if case.seed % 2 else nullcontext():
        gradients = kernel(cotangents, *args)

    def total(at, change):
        moved = forward(*args[:at], args[at] + change, *args[at + 1 :])
        return sum(float((cotangent * result).sum()) for cotangent, result in zip(cotangents, moved))

    for name, gradient in zip(wrt, gradients, strict=True):
        at = list(case.arguments).index(name)
        direction = case.data.standard_normal(args[at].shape)
        before, now, after = (total(at, direction * step) for step in (-_STEP, 0, _STEP))
        slope, scale = (after - before) / (2 * _STEP), 1 + np.abs(np.nan_to_num(gradient) * direction).sum()
        allowed = 1e-4 * scale + 1e-8 * abs(now)
        if abs(after - 2 * now + before) / _STEP <= allowed:
            found = (gradient * direction).sum()
            assert abs(found - slope) <= allowed, f"along a direction in {name}: {found}, not {slope}"


class _Differentiated:
    @property
    def program(self):
        scope = {"np": np, "lw": lw}
        exec(self.source, scope)
        return scope["program"]

    def check(self):
        try:
            with np.errstate(all="ignore"):
                return self._check()
        except Exception as error:
            raise AssertionError(f"{type(error).__name__}: {error}\n{self}") from error


class Statements(_Differentiated, Loops):
    """The programs of `lookups` and `loops`, on copies of real numbers."""

    def __init__(self, seed):
        super().__init__(seed)
        self.lines[:0] = ["a, b, u, v, n = a.copy(), b.copy(), u.copy(), v.copy(), max(min(n, 4), 0)"]
        self.lines[-1] += " a, b, u, v" * self.rarely(2)

    def add_array(self, values):
        is_index = len(self.memory) == 4
        return super().add_array(values if is_index else self.data.uniform(0, 13, values.shape))

    def body(self):
        return Lookups.body(self) if self.rarely(3) else super().body()

    def _check(self):
        try:
            self.program(*self.operands()[1])
            lw.kernel(self.program).options(**self.options)(*self.operands()[1])
        except (IndexError, ValueError, OverflowError, lw.Error):
            return None  # The other generators check these.
        try:
            return _check_gradients(self, self.program, list("abuv"))
        except lw.Error as error:
            if "had room for" not in str(error):
                raise
            return str(error)


class IndexMaps(_Differentiated, ExactCase):
    """Reductions of products of padded reads, whose indices are random sums, quotients, remainders and clamps."""

    def __init__(self, seed):
        super().__init__(seed)
        self.axes = "ijkl"[: self.number(1, 4)]
        self.ranks = {name: self.number(1, 3) for name in "xy"}
        for name, rank in self.ranks.items():
            shape = [self.pick((1, 2, 3, 5, 8, 13, 19)) for _ in range(rank)]
            self.arguments[name] = self.add_array(self.data.standard_normal(shape))
        self.arguments["at"] = self.add_array(self.data.integers(-2, 9, 12))
        self.lines = [f"{axis} = lw.axis('{axis}', {self.pick((1, 2, 3, 3, 4, 6, 9))})" for axis in self.axes]
        kept = self.shuffled(self.axes)[: self.number(0, len(self.axes))]
        summed = "".join(f"{axis}, " for axis in self.axes if axis not in kept)
        term = self.pick(("{} * {}", "{} * {}", "{} + {}", "np.sin({}) * {}", "np.where({2} >= 2, {0} * {1}, 0)"))
        term = term.format(self._read("x"), self._read(self.pick("xyyy")), self._index(1))
        self.lines.append(
            f"return lw.array(({term}).{self.pick(('sum', 'sum', 'max'))}(({summed})), {', '.join(kept)}),"
        )

    def _read(self, name):
        source = self.pick((name, name, f"np.tanh({name})", f"{name}[::-1]", f"{name}.T", f"{name}[::2]"))
        indices = ", ".join(self._index(2) for _ in range(self.ranks[name]))
        return f"{source}.padded({self.pick(('0', '0', '1.5', 'y.sum()'))})[{indices}]"

    def _index(self, depth):
        axis = self.pick(self.axes)
        if not depth or self.rarely(3):
            return self.pick((axis, axis, axis, axis, f"{self.number(-3, 4)} * {axis}", str(self.number(0, 2))))
        first, second, by = self._index(depth - 1), self._index(depth - 1), self.number(2, 4)
        forms = [f"{first} + {second}", f"{by} * ({first}) + {second}", f"{first} - ({second}) + {by}", f"{first} - 1"]
        forms += [f"({first}) // {by}", f"({first}) % {by}", f"np.clip({first}, 1, {by})", f"at[{axis}]"]
        return self.pick(forms)

    def _check(self):
        _check_gradients(self, lw.kernel(self.program).options(dynamic=False).reference, ["x", "y"])


def check_statements(seed):
    return Statements(seed).check()


def check_index_maps(seed):
    return IndexMaps(seed).check()
