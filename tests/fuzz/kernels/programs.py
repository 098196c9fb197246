"""Random kernels, as Python source with the answer that NumPy gives.

A value's reference has one dimension for each axis of the program, of extent one where it does not use that axis.
"""

import math
import operator
from dataclasses import dataclass, replace

import numpy as np

from fuzz.kernels import intervals
from fuzz.kernels.intervals import NARROW, Interval, computed_as, is_float

INTEGERS = ("int32", "int8", "uint8", "int16", "int64", "uint16", "uint32", "uint64")
DTYPES = ("float32",) * 10 + ("float64", "float64", "int32", "int32", "bfloat16", "bool", *INTEGERS, *NARROW)
EXTENTS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 70, 100, 130, 257, 1000, 4099, 70001)
OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
}
COMPARISONS = {"<": np.less, ">=": np.greater_equal, "==": np.equal, "!=": np.not_equal, ">": np.greater}
ROUNDED = ("negative", "floor", "rint", "sqrt", "ceil", "trunc", "sign")
APPROXIMATE = {
    **{f"np.{name}": getattr(np, name) for name in ("exp", "tanh", "log", "exp2", "expm1", "log1p", "log2")},
    "lw.sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "lw.erf": np.vectorize(math.erf, otypes=[float]),
}


@dataclass(frozen=True, eq=False)
class Value:
    text: str
    axes: frozenset
    answer: Interval


class Choices:
    def __init__(self, chance):
        self.number = chance.randint

    def pick(self, options):
        return options[self.number(0, len(options) - 1)]

    def rarely(self, odds):
        return self.number(1, odds) == odds

    def shuffled(self, items):
        items = list(items)
        return [items.pop(self.number(0, len(items) - 1)) for _ in range(len(items))]


class Program(Choices):
    """`arguments` are the inputs by name. After a call, `arrays` holds their contents and `results` the results."""

    may_be_whole = True

    def __init__(self, chance):
        super().__init__(chance)
        self.data = np.random.default_rng(self.number(0, 255))
        self.whole = self.may_be_whole and self.rarely(5)
        self.extents = self._extents()
        self.arguments, self.arrays, self.results, self.written = {}, {}, [], set()
        self._lines, self._values, self._count, self.sized_axes = [], [], 0, {}
        with np.errstate(all="ignore"):
            statements = self.pick((1, 1, 1, 2, 2, 3))
            returned = [self._statement(last=left == 0) for left in reversed(range(statements))]
        if returned := [text for text in returned if text]:
            self._lines.append(f"return {', '.join(returned)}")
        declared = [] if self.whole else [self._declaration(axis) for axis in self.extents]
        self.source = "\n    ".join([f"def program({', '.join(self.arguments)}):", *declared, *self._lines]) + "\n"

    def _extents(self):
        room, extents = self.pick((300, 3000, 3000, 20000, 20000, 150000)), []
        for _ in range(self.pick((1, 2, 2, 2, 3, 3, 3, 4, 4, 5))):
            extents.append(self.pick([extent for extent in EXTENTS if extent <= room]))
            room //= extents[-1]
        if self.rarely(40):
            extents[0] = 0
        return dict(zip("ijklm", self.shuffled(extents)))

    def _declaration(self, axis):
        """An axis takes its extent from an argument if it can, so that `dynamic` reaches it."""
        return f'{axis} = lw.axis("{axis}", {self.sized_axes.get(axis, self.extents[axis])})'

    def _statement(self, last):
        dtype, axes = self._outline()
        kind = self.pick(("result", "result", "update") + ("stage", "stage") * (not last))
        if kind == "update":
            return self._update(dtype, axes)
        value = self._right_side(dtype, axes)
        order = [axis for axis in self.extents if axis in value.axes]
        order = self.shuffled(order) if self.rarely(3) else order
        name = self._bind(self._as_array(value, order), "t")
        answer = value.answer.moved(lambda values: self._arranged(values, order))
        if kind == "stage" and dtype not in NARROW:
            self.arrays[name] = answer
            return None
        self.results.append(intervals.cast(answer, dtype))
        return name

    def _outline(self):
        """The dtype and the axes of a statement."""
        return self.pick(DTYPES), [axis for axis in self.extents if not self.rarely(3)]

    def _right_side(self, dtype, axes):
        return self.expression(dtype, axes, self.number(1, 4))

    def _update(self, dtype, axes):
        order = self.shuffled(axes) if self.rarely(3) else axes
        steps = [self.pick((1, 1, 1, 1, 2, -1)) for _ in order]
        starts = [self.rarely(4) * (step > 0) for step in steps]
        shape = [start + abs(step) * self.extents[axis] for axis, start, step in zip(order, starts, steps)]
        name = self._argument(dtype, shape)
        slices = tuple(slice(start or None, None, step) for start, step in zip(starts, steps))
        old = self._indexed(name, list(zip(order, steps, starts)))
        self._values.append(old)
        value = self._binary(self._right_side(dtype, axes), old)
        if self.whole or self.rarely(3):
            place = ", ".join(f"{each.start or ''}::{each.step}" for each in slices) or "..."
            self._lines.append(f"{name}[{place}] = {self._as_array(value, order)}")
        else:
            self._lines.append(f"{old.text} = {value.text}")
        new = intervals.cast(value.answer, dtype).moved(lambda values: self._arranged(values, order))
        parts = {field: getattr(self.arrays[name], field).copy() for field in ("low", "high", "unknown")}
        for field, values in parts.items():
            values[slices] = getattr(new, field)
        self.arrays[name] = Interval(dtype, **parts)
        self.written.add(name)
        # A slice of a whole array is a view, whose meaning the write changes.
        self._values.remove(old)

    def _as_array(self, value, order):
        if not self.whole:
            return f"lw.array({', '.join([value.text, *order])})"
        kept = [axis for axis in self.extents if axis in order]
        text = f"{value.text}[{', '.join(':' if axis in order else '0' for axis in self.extents)}]"
        return text if kept == order else f"{text}.transpose({[kept.index(axis) for axis in order]})"

    def _arranged(self, values, order):
        names = list(self.extents)
        ranks = [names.index(axis) for axis in order]
        values = values.transpose(ranks + [rank for rank in range(len(names)) if rank not in ranks])
        return values.reshape([self.extents[axis] for axis in order])

    def _bind(self, text, prefix="v"):
        self._count += 1
        self._lines.append(f"{prefix}{self._count} = {text}")
        return f"{prefix}{self._count}"

    def _define(self, text, operands, answer, without=()):
        value = Value(self._bind(text), frozenset().union(*(each.axes for each in operands)) - set(without), answer)
        self._values.append(value)
        return value

    def _numbers(self, dtype, shape):
        style = self.number(0, 5)
        if dtype == "bool":
            return np.asarray(self.data.random(shape) < (0.5, 0.03, 0.97)[style % 3])
        if not is_float(dtype):
            limits = np.iinfo(dtype)
            limit = (4, 64, limits.max + 1)[min(style, 2)]
            return np.asarray(self.data.integers(max(limits.min, -limit), limit, shape, dtype))
        if style < 3:
            return np.asarray(self.data.integers(-8, 9, shape) / (1, 4, 4)[style]).astype(dtype)
        values = np.asarray(self.data.standard_normal(shape) if style != 3 else self.data.uniform(0.5, 2, shape))
        if style == 5 and values.size:
            values.flat[self.data.integers(0, values.size, 3)] = self.data.choice([np.nan, np.inf, -np.inf, 3e9], 3)
        return values.astype(dtype)

    def _argument(self, dtype, shape):
        name, values = f"a{len(self.arguments)}", self._numbers(dtype, shape)
        if values.size and self.rarely(10):
            repeated = [slice(0, 1) if self.rarely(2) else slice(None) for _ in shape]
            values = np.broadcast_to(values[(*repeated, ...)], shape)
        self.arguments[name], self.arrays[name] = values, Interval.of(values)
        return name

    def _position(self, axis):
        return np.arange(self.extents[axis]).reshape([-1 if other == axis else 1 for other in self.extents])

    def _gathered(self, name, positions):
        shape = np.broadcast_shapes((1,) * len(self.extents), *map(np.shape, positions))
        return self.arrays[name].moved(lambda values: np.broadcast_to(values[tuple(positions)], shape))

    def _indexed(self, name, dimensions):
        """Reads an array along an (axis, step, start) for each dimension; a step of -1 goes from the end."""
        texts, positions = [], []
        for dimension, (axis, step, start) in enumerate(dimensions):
            extent = self.extents[axis]
            positions.append(step * self._position(axis) + (start if step > 0 else extent - 1))
            if self.whole:
                texts.append(f"{start or ''}::{step}" if (step, start) != (1, 0) else ":")
            elif step < 0:
                texts.append(f"{name}.shape[{dimension}] - 1 - {axis}")
            else:
                texts.append(f"{step} * " * (step > 1) + axis + f" + {start}" * bool(start))
                if (step, start) == (1, 0) and name in self.arguments:
                    self.sized_axes.setdefault(axis, f"{name}.shape[{dimension}]")
        text, order = f"{name}[{', '.join(texts) or '()'}]", [axis for axis, _, _ in dimensions]
        if self.whole:
            ranks = [order.index(axis) for axis in self.extents if axis in order]
            text = (text if order else name) + f".transpose({ranks})" * (ranks != sorted(ranks))
            text += f"[{', '.join(':' if axis in order else 'None' for axis in self.extents)}]"
        return Value(text, frozenset(order), self._gathered(name, positions))

    def read(self, dtype, axes, needed=()):
        used = [axis for axis in self.extents if axis in needed or (axis in axes and not self.rarely(4))]
        used = self.shuffled(used) if self.rarely(4) else used
        known = [name for name, array in self.arrays.items() if array.dtype == dtype]
        if known and not needed and (value := self._reread(self.pick(known[::-1]), axes)):
            return value
        if used and not self.whole and all(self.extents.values()) and self.rarely(3):
            return self._window(dtype, used)
        steps = [self.pick((2, -1, 3)) if self.rarely(12) else 1 for _ in used]
        dimensions = [(axis, step, self.rarely(12) * (step > 0)) for axis, step in zip(used, steps)]
        shape = [start + abs(step) * self.extents[axis] for axis, step, start in dimensions]
        return self._indexed(self._argument(dtype, shape), dimensions)

    def _reread(self, name, axes):
        shape, dimensions = self.arrays[name].low.shape, []
        if self.rarely(3) or (self.whole and name in self.written):
            return None
        for extent in shape:
            taken = [axis for axis, _, _ in dimensions] * (self.whole or not self.rarely(8))
            if fitting := [axis for axis in axes if self.extents[axis] == extent and axis not in taken]:
                dimensions.append((self.pick(fitting), -1 if self.rarely(8) else 1, 0))
        if len(dimensions) == len(shape) and (self.whole or not shape or not self.rarely(3)):
            return self._indexed(name, dimensions)
        if self.whole or not axes or not all(shape):
            return None
        return self._padded(name, [self._index([self.pick(axes)]) for _ in shape])

    def _index(self, axes):
        """The text, the values and the axes of one index."""
        text = " + ".join(f"{self.pick(('', '', '', '2 * ', '3 * '))}{axis}" for axis in axes)
        if self.rarely(6):
            text = f"({text}) {self.pick(('//', '%'))} {self.pick((2, 3, 4, 16))}"
        text += self.pick(("", " - 1", " - 2", " + 1", " - 17"))
        return text, eval(text, {axis: self._position(axis) for axis in axes}), axes

    def _window(self, dtype, used):
        groups = [[axis] for axis in used]
        for _ in range(self.pick((1, 0, 1, 2))):
            if len(groups) > 1:
                smallest = min(groups, key=lambda group: math.prod(self.extents[axis] for axis in group))
                groups.remove(smallest)
                self.pick(groups[::-1]).extend(smallest)
        plain = [len(group) == 1 and not self.rarely(3) for group in groups]
        indices = [(g[0], self._position(g[0]), g) if simple else self._index(g) for g, simple in zip(groups, plain)]
        ends = [int(values.max()) + 1 for _, values, _ in indices]
        shape = [end if simple else max(end - self.pick((0, 1, 2)), 1) for end, simple in zip(ends, plain)]
        name = self._argument(dtype, shape)
        for dimension, group in enumerate(groups):
            if plain[dimension]:
                self.sized_axes.setdefault(group[0], f"{name}.shape[{dimension}]")
        return self._padded(name, indices)

    def _padded(self, name, indices):
        array, text, positions, inside = self.arrays[name], name, [], np.array(True)
        for (_, values, _), extent in zip(indices, array.low.shape):
            inside = inside & (values >= 0) & (values < extent)
            positions.append(np.clip(values, 0, extent - 1))
        answer = self._gathered(name, positions)
        if not inside.all() or not inside.size:
            pad = self.pick((False, True) if array.dtype == "bool" else (0, 0, 1, 3))
            text += f".padded({pad})"
            answer = intervals.where(Interval.of(inside), answer, Interval.of(np.array(pad).astype(array.dtype)))
        axes = frozenset(axis for _, _, group in indices for axis in group)
        return Value(f"{text}[{', '.join(index for index, _, _ in indices)}]", axes, answer)

    def expression(self, dtype, axes, depth):
        fitting = [value for value in self._values if value.answer.dtype == dtype and value.axes <= set(axes)]
        if fitting and self.rarely(4):
            return self.pick(fitting[::-1])
        if depth <= 0:
            return self.read(dtype, axes)
        kind = self.pick(("binary", "binary", "binary", "unary", "reduce", "reduce", "contract", "cast", "where"))
        if kind == "binary":
            first = self.expression(dtype, axes, depth - 1)
            second = self._scalar(dtype) if self.rarely(4) else self.expression(dtype, axes, self.number(0, depth - 1))
            return self._binary(*self.shuffled([first, second]))
        if kind == "cast":
            source = self.pick([each for each in DTYPES if dtype not in NARROW or each in ("float32", "float64")])
            return self._cast(self.expression(source, axes, depth - 1), dtype)
        if kind == "where":
            test = self._condition(axes, depth - 1)
            a, b = self.expression(dtype, axes, depth - 1), self.expression(dtype, axes, 0)
            answer = intervals.where(test.answer, a.answer, b.answer)
            return self._define(f"np.where({test.text}, {a.text}, {b.text})", (test, a, b), answer)
        if dtype == "bool" and kind != "reduce":
            return self._condition(axes, depth)
        if kind == "unary":
            return self._unary(self.expression(dtype, axes, depth - 1))
        candidates = [axis for axis in self.extents if axis not in axes] * 3 + list(self.extents)
        over = sorted({self.pick(candidates) for _ in range(self.pick((1, 1, 1, 2, 3)))})
        inner = [axis for axis in self.extents if axis in axes or axis in over]
        if kind == "contract":
            return self._contraction(dtype, inner, over)
        return self._reduction(dtype, inner, over, depth)

    def _scalar(self, dtype):
        if dtype == "bool" or dtype in NARROW or self.rarely(2):
            number = self.pick((True, False) if dtype == "bool" else (2, 1, 0, 3, 7, *(0.5, -1.25) * is_float(dtype)))
            return Value(f"({number})", frozenset(), replace(Interval.of(computed_as(dtype).type(number)), dtype=dtype))
        name = f"s{len(self.arguments)}"
        self.arguments[name] = self._numbers(dtype, ())[()]
        return Value(name, frozenset(), Interval.of(self.arguments[name]))

    def _cast(self, value, dtype):
        if value.answer.dtype == dtype:
            return value
        return self._define(f'{value.text}.astype("{dtype}")', (value,), intervals.cast(value.answer, dtype))

    def _binary(self, a, b, symbol=None):
        dtype, operands = a.answer.dtype, (a.answer, b.answer)
        choices = ("+", "*", "-", "+", "*", "maximum", "minimum")
        choices = ("&", "|", "^") if dtype == "bool" else (*choices, "/") if is_float(dtype) else (*choices, *OPERATORS)
        symbol = symbol or self.pick(choices)
        function = OPERATORS.get(symbol) or getattr(np, symbol, None)
        if not is_float(dtype):
            answer = intervals.exact(function, *operands)
        elif symbol in "*/":
            answer = (intervals.multiply if symbol == "*" else intervals.divide)(*operands)
        else:
            answer = intervals.monotone(function, *operands)
        text = f"np.{symbol}({a.text}, {b.text})" if symbol.isalpha() else f"{a.text} {symbol} {b.text}"
        return self._define(text, (a, b), answer)

    def _unary(self, value):
        answer = value.answer
        if not is_float(answer.dtype):
            name = self.pick(("negative", "abs", "invert", "square", "sign"))
            return self._define(f"np.{name}({value.text})", (value,), intervals.exact(getattr(np, name), answer))
        kind = self.pick(("abs", "rounded", "approximate", "approximate", "power", "wave"))
        if kind == "abs":
            text, answer = f"abs({value.text})", intervals.absolute(answer)
        elif kind == "power":
            power = self.pick((2, 0.5, -0.75, -1, 1.5, 3, -0.5, 0.3))
            base = intervals.monotone(lambda x: x + 1, intervals.absolute(answer))
            text, answer = f"(abs({value.text}) + 1) ** {power}", self._power(base, power)
        elif kind == "approximate":
            name = self.pick(list(APPROXIMATE))
            text, answer = f"{name}({value.text})", intervals.monotone(APPROXIMATE[name], answer, ulps=6)
        else:
            name = self.pick(ROUNDED if kind == "rounded" else ("sin", "cos"))
            evaluate = intervals.monotone if kind == "rounded" else intervals.wave
            text, answer = f"np.{name}({value.text})", evaluate(getattr(np, name), answer)
        return self._define(text, (value,), answer)

    def _power(self, base, power):
        exponent = float(np.dtype(base.dtype).type(power))  # A Python scalar is rounded to a narrow float too.
        return intervals.monotone(lambda x: x**exponent, base, ulps=5)

    def _condition(self, axes, depth):
        symbol = self.pick(list(COMPARISONS))
        if axes and not self.whole and self.rarely(3):
            (left, low, first), (right, high, second) = (self._index([self.pick(axes)]) for _ in range(2))
            if self.rarely(2):
                high = self.number(0, 40)
                right, second = str(high), []
            answer = Interval.of(COMPARISONS[symbol](low, high))
            return Value(f"({left} {symbol} {right})", frozenset(first + second), answer)
        dtype = self.pick([each for each in DTYPES if each != "bool"])
        a = self.expression(dtype, axes, depth - 1)
        b = self._scalar(dtype) if self.rarely(2) else self.expression(dtype, axes, 0)
        answer = intervals.compare(COMPARISONS[symbol], a.answer, b.answer)
        return self._define(f"{a.text} {symbol} {b.text}", (a, b), answer)

    def _reduction(self, dtype, axes, over, depth):
        kinds = ("sum", "sum", "sum", "prod")
        if all(self.extents[axis] for axis in over):
            kinds += ("max", "min", "max", "mean") if is_float(dtype) else ("max", "min")
        kind = self.pick(("any", "all") if dtype == "bool" else kinds)
        value = self.expression(dtype, axes, depth - 1) if depth > 1 else self.read(dtype, axes, over)
        if not value.axes >= set(over):
            value = self._binary(value, self.read(dtype, axes, over))
        return self._reduced(kind, value, over)

    def _reduced(self, kind, value, over):
        dtype, ranks = value.answer.dtype, tuple(list(self.extents).index(axis) for axis in over)
        text = f"axis={ranks}, keepdims=True" if self.whole else f"({', '.join(over)},)" if over[1:] else over[0]
        text += f', dtype="{dtype}"' * (kind in ("sum", "prod") and not is_float(dtype))
        answer = intervals.reduced(kind, value.answer, ranks)
        return self._define(f"{value.text}.{kind}({text})", (value,), answer, without=over)

    def _contraction(self, dtype, axes, over):
        """Each free axis belongs to one operand or, rarely, to both."""
        narrow = {"float32": ("float32", "float32", "bfloat16", "float16"), "int32": ("int8", "uint8", "int8", "int16")}
        if dtype == "float32" and self.rarely(3):
            return self._cast(self._contraction("int32", axes, over), dtype)
        sides = {axis: self.pick(((0,), (1,), (0,), (1,), (0, 1))) for axis in axes if axis not in over}
        operands, stored = [], self.pick(narrow.get(dtype, (dtype,)))
        for side in (0, 1):
            own = [axis for axis in axes if side in sides.get(axis, (0, 1))]
            stored = self.pick(narrow[dtype]) if dtype == "int32" else stored
            operands.append(self._cast(self.read(stored, own, own), dtype))
            if dtype == "int32" and self.rarely(4):
                operands[-1] = self._binary(operands[-1], self._scalar(dtype), "-")
        return self._reduced("sum", self._binary(*operands, "*"), over)
