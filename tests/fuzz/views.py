"""Sequences of reads and writes through chains of views. The data are small integers, so every sum is exact."""

import numpy as np

from fuzz.exact import ExactCase

DTYPES = ("float32", "float32", "float32", "float64", "int32", "int64", "int16", "uint8", "bool")
_EXACT_SUM = 2**24


class Updates(ExactCase):
    """Each line runs on NumPy as it is written, so `live` has the shape and contents of every variable."""

    most_steps = 7

    def __init__(self, seed):
        super().__init__(seed)
        self.dtype, self.shape = np.dtype(self.pick(DTYPES)), self.random_shape()
        self.is_bool = self.dtype == bool
        self.choose_arguments("xyz"[: self.pick((1, 2, 2, 2, 3))])
        self.live = dict(zip(self.arguments, self.operands()[1]))
        self.values = []  # The variables that hold a computed value.
        steps = [self._define, self._copy, self._name_view, self._assign, self._assign, self._update, self._spread]
        for _ in range(self.number(min(self.most_steps, 1), self.most_steps)):
            self.pick([*steps, self._update_element])()
        results = [self._result() for _ in range(self.pick((0, 1, 1, 2, 3)))]
        self.lines.append(f"return {', '.join(results)}," if results else "return None")
        if results and self.rarely(2):
            self.outs = [self.choose_out(np.asarray(self._evaluate(result))) for result in results]

    def small_integers(self, shape):
        return self.data.integers(0 if self.dtype.kind in "ub" else -4, 2 if self.is_bool else 9, shape).astype(
            self.dtype
        )

    def choose_arguments(self, names):
        self.arguments = {name: self.add_array(self.small_integers(self.shape)) for name in names}

    def choose_out(self, result):
        return self.add_array(np.ones_like(result)) if result.ndim and not self.rarely(4) else None

    def _evaluate(self, text):
        with np.errstate(all="ignore"):
            return eval(text, {"np": np}, self.live)

    def _emit(self, line):
        self.lines.append(line)
        with np.errstate(all="ignore"):
            exec(line, {"np": np}, self.live)

    def _bind(self, text):
        name = f"v{len(self.live)}"
        self._emit(f"{name} = {text}")
        return name

    def _any_view(self, name=None):
        text = name or self.pick(list(self.live))
        for _ in range(self.pick((0, 0, 0, 1, 1, 2))):
            shape = self._evaluate(text).shape
            if len(shape) > 1 and self.rarely(8):  # A view or a copy, by the layout.
                text += self.pick((".ravel()", ".reshape(-1)", f".reshape({shape[::-1]})"))
                continue
            keys = [self.pick((":", "::-1", *("1:", ":-1", "::2", "1::2") * (extent > 1))) for extent in shape]
            if len(shape) > 1 and self.rarely(4):
                keys[self.number(0, 1)] = self.pick(("0", "-1"))
            text += ".T" if len(shape) > 1 and self.rarely(3) else f"[{', '.join(keys)}]"
        return text

    def _view(self, shape):
        """A view that broadcasts to the shape, or None."""
        for _ in range(30):
            text = self._any_view()
            found = self._evaluate(text).shape
            if found == shape or (found == shape[1:] and self.rarely(2)):
                return text
        return None

    def _element(self):
        name = self.pick(list(self.live))
        return f"{name}[{', '.join(self.pick(('0', '0', '-1')) for _ in self.live[name].shape)}]"

    def _reduction(self, text, arguments=""):
        terms = self._evaluate(text)
        if self.is_bool:
            return f"{text}.{self.pick(('any', 'all'))}({arguments})"
        is_exact = self.dtype.kind != "f" or np.abs(terms).sum(dtype=float) < _EXACT_SUM
        if is_exact and not self.rarely(3):
            reduced = f"{text}.sum({arguments}{', ' * bool(arguments)}dtype=np.{self.dtype})"
        else:
            reduced = f"{text}.{self.pick(('max', 'min'))}({arguments})"
        return f"({reduced} + 0)"  # The sign of a zero depends on the order.

    def _product(self, left):
        """A matrix product of the same shape as `left`, or None if there is none that is exact."""
        first = self._evaluate(left)
        right = self._view((first.shape[-1],) * 2)
        if not right or self.dtype.itemsize == 1 or (second := self._evaluate(right)).ndim < 2:
            return None
        is_exact = self.dtype.kind != "f" or (abs(first.astype(float)) @ abs(second)).max() < _EXACT_SUM
        return f"({left} @ {right} + 0)" if is_exact else None

    def _operator(self):
        return self.pick("^^|&" if self.is_bool else "++-*")

    def _operand(self, shape):
        kind, view = self.number(0, 9), self._view(shape)
        if kind == 0:
            return self._element()
        if kind == 1:
            return self._reduction(self._any_view())
        if kind == 2 and view:
            return self._reduction(view, f"{self.number(0, self._evaluate(view).ndim - 1)}, keepdims=True")
        if kind == 3 and view and (product := self._product(view)):
            return product
        return view if view and kind > 4 else "True" if self.is_bool else str(self.number(2, 3))

    def _expression(self, first):
        shape = self._evaluate(first).shape
        for _ in range(self.pick((1, 1, 2, 4))):
            first = f"({first} {self._operator()} {self._operand(shape)})"
        return first

    def _right_side(self, target):
        shape = self._evaluate(target).shape
        view = self._view(shape) or target
        if not self.rarely(3):
            return self._expression(view)
        return self._unshared(view, target)

    def _unshared(self, view, target):
        """NumPy's assignment overwrites its own source if that has one dimension and another stride."""
        source, written = self._evaluate(view), self._evaluate(target)
        is_unsafe = written.ndim == 1 and source.strides != written.strides and np.may_share_memory(source, written)
        return f"{view}.copy()" if is_unsafe else view

    def _define(self):
        self.values.append(self._bind(self._expression(self._any_view())))

    def _copy(self):
        self.values.append(self._bind(f"{self._any_view()}.copy()"))

    def _name_view(self):
        self._bind(self._any_view())

    def _target(self):
        return self._any_view(self.pick(list(self.arguments)) if self.rarely(2) else None)

    def _assign(self):
        target = self._target()
        self._emit(f"{target}[...] = {self._right_side(target)}")

    def _update(self):
        target = self._target()
        self._emit(f"{target}[...] {self._operator()}= {self._operand(self._evaluate(target).shape)}")

    def _update_element(self):
        self._emit(f"{self._element()} = {self._element()} {self._operator()} {self._operand(())}")

    def _spread(self):
        """One value goes to several places, and what they held may be kept."""
        value = self._bind(self._expression(self.pick(list(self.arguments))))
        for name in self.shuffled(self.arguments):
            if self.rarely(2):
                self.values.append(self._bind(f"{name}.copy()" if self.rarely(2) else self._expression(name)))
            self._emit(f"{name}[...] = {self._expression(value) if self.rarely(4) else value}")

    def _result(self):
        kind = self.number(0, 5)
        if kind < 3 and self.values:
            return self.pick(self.values)
        if kind == 3:
            return self._reduction(self._any_view(), self.pick(("", "0", "-1")))
        return self._expression(self._any_view())


def check(seed: int):
    Updates(seed).check()
