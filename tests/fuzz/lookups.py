"""Random statements with indices from data, masks and the everyday functions, against NumPy running the same function.

Values are kept to small integers, so every type computes them exactly. Only `e` and `f` hold rounded results, and they
feed nothing else.
"""

import re
from contextlib import nullcontext

import numpy as np

import lanewise as lw
from fuzz import plain
from fuzz.exact import ExactCase, assert_same_bits
from lanewise.ir.text import to_text
from support import stages
from support.guarded_scratch import guarded_scratch

# `x` and `y` are vectors of one length, `s` is a scalar, `k` an integer and `j` a vector of indices of that length.
VECTORS = (
    "{x} + {y}", "{x} * {y} % 13", "{x} - {s}", "{s} * {x} % 11", "np.maximum({x}, {y})",
    "np.where({x} > {s}, {x}, {y})", "{x}[::-1]", "np.flip({x})", "{x}.copy()", "{x}.ravel()",
    "{x}.reshape(-1, 1)[:, 0]", "np.clip({x}, 2, 9)", "u[{j}]", "v[{j}] + {x}", "a[{row}, {j}]", "b[{j} % len(b), {j}]",
    "({x} + 1)[{j} % max(len({x}), 1)]", "np.take(v, {j})", "np.take(u, {j}.astype(int) % 99 - 49, mode='wrap')",
    "np.take(u, {j} - 2, mode='clip')", "b[:, {j}].sum(axis=0, dtype=T) % 13", "np.roll({x}, 2)", "np.roll({x}, {k})",
    "np.pad({x}, 1)[2:]", "np.diff({x}, prepend=T(0))", "np.tile({x}, (2, 1))[1]", "np.concatenate([{x}[1:], {y}[:1]])",
    "np.stack([{x}, {y}]).max(axis=0)", "np.repeat({x}, 2)[1::2]", "np.arange(len({x})).astype(T) % 7",
    "np.full(len({x}), {s}, T)", "np.zeros_like({x})", "np.einsum('i,i->i', {x}, {y}) % 13",
    "np.select([{x} > 6, {y} > 6], [{x}, {y}], T(1))", "np.choose({j} % 2, [{x}, {y}])",
    "np.isin({x}, [1, 5]).astype(T)", "np.add.outer(u[:2], {x}).min(axis=0)",
    "np.outer({x}, v[:3]).sum(axis=1, dtype=T) % 13", "np.polyval(u[:2], {x}) % 13",
    "np.searchsorted(np.arange(0, 12, 3), {x}).astype(T)", "np.triu(np.stack([{x}, {y}]))[1]",
    "np.cumsum({x}, dtype=T) % 13", "np.maximum.accumulate({x})", "np.stack([{x}, {y}]).argmax(axis=0).astype(T)",
    "lw.fold(lambda l, r: np.where(r > 4, r, l), np.stack([{x}, {y}, {x} + 1]), 0, T(1))",
    "lw.top_k(np.stack([{x}, {y}, {x} // 2]), 2, 0)[0][1]",
)  # fmt: skip
SCALARS = (
    "{x}.sum(dtype=T) % 13", "{x} @ {y} % 13", "np.max({x}, initial=0)", "T(np.count_nonzero({x}) % 13)",
    "T(len({x}) % 5)", "{x}[{x} > {s}].sum(dtype=T) % 13", "np.sum({x}, where={y} > 4, dtype=T) % 13",
    "np.vecdot({x}, {y}) % 13", "({s} + {t}) % 13", "{s} * {t} % 11", "max(T({s}), T({t}))", "np.minimum(T({s}), {t})",
    "T({k} % 5)", "u[{column}]", "a[{row}, {column}]", "T(np.any({x} == {s}))", "np.nansum({x}, dtype=T) % 13",
    "T(np.argmin(u - p) % 13)", "T(np.argmax(np.append({x}, T(3))) % 13)", "np.trace(b, dtype=T) % 13",
    "lw.fold(np.maximum, {x}, 0, T(2), commutative=True)", "lw.fold(lambda l, r: np.where(l > 6, l, r), {x}, 0, T(0))",
    "T(lw.top_k(np.append({x}, u[:2]), 2)[1][1] % 13)",
)  # fmt: skip
# `X` is a vector that may be assigned to.
STATEMENTS = (
    "{X}[...] = {x}", "{X}[...] = ({X} + {x}) % 13", "{X} += {x}; {X} %= 13", "{X}[{y} > 5] = {s}", "{X}.fill({s})",
    "{X}[{X} > 4] -= 3", "np.add({x}, 1, out={X}, where={y} > 3); {X} %= 13", "np.copyto({X}, {x}, where={y} < 7)",
    "{w}[{j}] = {x} + 0", "{w}[{j}] = {s}", "{w}[{j}] += 1", "np.add.at({w}, {j}, {x} + 0); {w} %= 13",
    "np.maximum.at({w}, {j}, {x} + 0)", "a[{row}, {j}] = {x} + 0", "np.add.at(b, ({j} % len(b), {j}), 1); b %= 13",
    "b[:, {j}] = {x} + 0", "{w}[{column}] = {s}", "a[{row}, {column}] = {s}", "a[[{row}, 0]] = a[[0, {row}]]",
    "{w}[...] = np.bincount({j} % len(u), minlength=len(u)) % 13", "b[{row}] = a[{row}]",
    "a[:, {column}] = b[:, {column}] // 2", "b[...] = (b + a[:, {column}, None] * a[{row}]) % 13",
    "a[{k} :, {k} :] //= 2", "b[1:] = (b[:-1] + a[1:]) % 13",
    "a[...] = np.take_along_axis(b, (a % len(u)).astype(int), axis=1)", "a[...] = np.cumsum(b, axis=0) % 13",
    "{r} = {s}", "{r} = ({r} + {s}) % 13", "s, t = t, {s}", "e = e / 2 + np.sum({rounded})", "f[{part}] += {rounded}",
)  # fmt: skip
ROUNDED = (
    *(f"np.{name}({{0}} / 64)" for name in ("tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arctanh")),
    "np.cbrt({0} / 3)", "np.log10(abs({0}) + 1.5)", "np.hypot({0} / 3, 0.3)", "np.arctan2({0} + 0.5, 0.7)", "{0} / 7",
)  # fmt: skip
# What a call, and not only a trace, may refuse.
_LATE_REFUSALS = re.compile("at least one step|of no steps|an array of its own|a different length|a view in some steps")


class Lookups(ExactCase):
    """`a` and `b` are matrices. `u`, `v`, `p`, `q` and `z` are as long as their rows, and `index` points into those."""

    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.pick(("float32", "float64", "int32", "int64"))
        self.rows, self.columns = self.shape()
        self.is_wild, self.counters = self.rarely(4), []
        shapes = {"a": (self.rows, self.columns), "b": (self.rows, self.columns), "u": self.columns, "v": self.columns}
        self.arguments = {
            name: self.add_array(self.data.integers(0, 13, shape).astype(self.dtype)) for name, shape in shapes.items()
        }
        self.overlaps = self.rarely(4)
        if self.overlaps:
            a, u = self.arguments["a"], self.arguments["u"]
            self.arguments.update([self.pick((("b", a), ("v", u), ("v", f"{a}[1]"), ("v", f"{u}[::-1]")))])
        self.arguments |= {"index": self.add_array(self._indices()), "n": str(self.number(0, 4)), "m": self._scalar()}
        self.lines = [
            "T = a.dtype.type",
            f"p, q, z = {self.pick(('u + 1', 'u.copy()', 'np.ones(len(u), T)'))}, v * 2 % 13, np.zeros_like(u)",
            f"s, t, e, f = {self.pick(('0', 'u[0]', 'T(2)'))}, v[1], 0.0, np.zeros(u.shape)",
            *self.body(),
            f"return {', '.join(name for name in 'pqzstef' if not self.rarely(3)) or 's'},",
        ]

    def shape(self):
        return self.pick((2, 3, 5, 9)), self.pick((3, 4, 7, 9, 17, 33, 67, 67, 30_011))

    def _indices(self):
        dtype = np.dtype(self.pick(("int64", "int64", "int32", "int16", "uint16", "uint32")))
        indices = self.data.integers(-self.columns * (dtype.kind == "i"), self.columns, self.columns).astype(dtype)
        if self.is_wild:
            limits = np.iinfo(dtype)
            beyond = (self.columns, limits.max, *((-self.columns - 1, limits.min) if limits.min else ()))
            indices[self.number(0, min(self.columns - 1, 9))] = self.pick(beyond)
        return indices

    def _scalar(self):
        return str(self.pick((-1, 1, 2, 2, *((-3, 5, 10**6, -(2**39)) if self.is_wild else ()))))

    def body(self):
        return [self.statement() for _ in range(self.number(1, 4))]

    def statement(self):
        return self.filled(self.pick(STATEMENTS), self.part(), 2)

    def part(self):
        if self.rarely(2):
            return ":"
        first, second = self.integer(), self.integer()
        return self.pick(
            (f":{first}", f"{first}:", f"{first}:{second}", f"{first}:{first} + 3", f"{first}::-1", f"{first}::2")
        )

    def integer(self):
        own = self.pick(self.counters or ("n",))
        return self.pick((own, own, own, f"{own} + 1", f"{own} - 2", f"2 * {own}", "m", "1", f"index[{own} % 3] % 5"))

    def position(self, extent):
        if self.is_wild and self.rarely(3):
            return self.pick((self.integer(), "index[1]"))
        return self.pick(
            (f"({self.integer()}) % {extent}", f"({self.integer()}) % {extent}", f"-1 - ({self.integer()}) % 2", "-1")
        )

    def filled(self, template, part, depth):
        """Each name stands for one expression throughout the template."""
        chosen = {name: self._operand(name, part, depth) for name in dict.fromkeys(re.findall(r"{(\w+)}", template))}
        return template.format(**chosen)

    def _operand(self, name, part, depth):
        nests = depth and not self.rarely(2)
        match name:
            case "x" | "y" if nests:
                return f"({self.filled(self.pick(VECTORS), part, depth - 1)})"
            case "s" | "t" if nests:
                return f"({self.filled(self.pick(SCALARS), self.part(), depth - 1)})"
            case "x" | "y" | "X":
                row = self.pick("ab") + f"[{self.position('len(a)')}]"
                return self.pick(("u", "v", "p", "q", "z", row)) + (f"[{part}]" if part != ":" or name == "X" else "")
            case "s" | "t":
                return self.pick(("T(s)", "t", "T(3)", "v[-1]"))
            case "j":
                return self.pick(("index[{}]", "index[{}]", "index[::-1][{}]", "(p % 3).astype(int)[{}]")).format(part)
            case "row" | "column":
                return self.position("len(a)" if name == "row" else "len(u)")
            case "rounded":
                return self.pick(ROUNDED).format(f"({self._operand('x', part, depth)} % 13)")
        return {"w": self.pick("uvpqz"), "r": self.pick("st"), "k": f"({self.integer()})", "part": part}[name]

    def check(self):
        try:
            with guarded_scratch() if self.seed % 2 else nullcontext():
                return self._check()
        except Exception as error:
            raise AssertionError(f"{type(error).__name__}: {error}\n{self}") from error

    def _outcome(self, function, errors):
        """What it raises, or else its results and the memory that it leaves."""
        memory, args, _ = self.operands()
        try:
            return [*map(np.array, function(*args)), *memory.values()]
        except errors as error:
            return error

    def _check(self):
        expected = self._outcome(self.program(plain), (IndexError, ValueError, OverflowError))
        kernel = lw.kernel(self.program(lw)).options(**self.options)
        try:
            text = to_text(stages.traced(kernel, *self.operands()[1]))
        except lw.Error as error:
            assert isinstance(expected, Exception) or not isinstance(error, IndexError), error
            return None if isinstance(expected, Exception) else str(error)
        actual = self._outcome(kernel, lw.Error)
        needs_more = self.overlaps or '"captured0"' in text  # A large table becomes an argument of the IR.
        reopened = self._outcome(kernel.options(threads=1) if needs_more else self._reopened(text), lw.Error)
        if isinstance(actual, Exception):
            assert type(reopened) is type(actual), f"from its IR: {reopened}, not {actual}"
            if _LATE_REFUSALS.search(str(actual)):
                return str(actual)
            assert isinstance(expected, Exception), f"only the kernel raises: {actual}"
            assert isinstance(actual, IndexError) or not isinstance(expected, IndexError), actual
            return None
        assert not isinstance(expected, Exception), f"only NumPy raises: {expected!r}"
        assert not isinstance(reopened, Exception), f"only its IR raises: {reopened}"
        for position, (one, other, wanted) in enumerate(zip(actual, reopened, expected, strict=True)):
            assert one.shape == wanted.shape and (not one.ndim or one.dtype == wanted.dtype), f"output {position}"
            np.testing.assert_allclose(one, wanted, rtol=1e-4, atol=1e-4, err_msg=f"output {position}")
            assert_same_bits(other, one, f"output {position} of its IR on one thread")
        return None

    def _reopened(self, text):
        """This is for arguments that do not overlap, as the text is."""
        kernel = lw.from_ir(text, target=self.options["target"], threads=1)

        def call(*args):
            results = kernel(*args)
            return results if isinstance(results, tuple) else (results,)

        return call


def check(seed):
    return Lookups(seed).check()
