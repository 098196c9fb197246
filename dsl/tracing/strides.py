"""The strides that NumPy would give each array, which decide whether a reshape is a view or a copy.

They are no part of the compiled code. With run-time sizes, each decision is taken on the hints and notes its guards;
these become conditions of the program only if a write could tell a view from a copy.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import stepped_in
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ONE, ZERO, Index

Shape = tuple[Index, ...]
Order = Sequence[int]  # Dimensions from the outermost in memory to the innermost.

_VARIES = "a reshaped array is a view in some steps of this lw.range and a copy in others; make it a .copy()"


class Strides(NamedTuple):
    """`steps` is None for a dense array in C order, and `unit` is the step between neighbouring elements."""

    steps: Shape | None = None
    unit: int = 1
    guards: frozenset[Index] = frozenset()

    def of(self, shape: Shape) -> Shape:
        """The steps, with zero where an extent is 1."""
        steps = _c_steps(shape, self.unit) if self.steps is None else self.steps
        return tuple(ZERO if extent == 1 else step for step, extent in zip(steps, shape))

    def normalized(self, shape: Shape) -> Strides:
        """With no `steps` if they are those of C order for all sizes."""
        dense = self._replace(steps=None)
        return dense if self.steps is None or self.of(shape) == dense.of(shape) else self


C_ORDER = Strides()


def dense_steps(shape: Shape, order: Order, unit: int = 1) -> Shape:
    steps, step = [ZERO] * len(shape), Index.of(unit)
    for d in reversed(order):
        steps[d], step = step, step * shape[d]
    return tuple(steps)


@lru_cache(maxsize=64)
def _c_steps(shape: Shape, unit: int) -> Shape:
    return dense_steps(shape, range(len(shape)), unit)


def order_letter(order: Any, allowed: str, default: str) -> str:
    letter = default if order is None else order.upper() if isinstance(order, str) else None
    if letter is None or letter not in list(allowed):
        raise InvalidValue(f"order must be one of {', '.join(allowed)}, not {order!r}")
    return letter


class Decision:
    """NumPy's rules on the strides of some arrays. `guards` gathers what the answers rest on."""

    def __init__(self, sources: Iterable[Strides]) -> None:
        self.sizes = active().sizes
        self.guards: set[Index] = set().union(*(source.guards for source in sources))

    def commit(self) -> None:
        """Limits the program to sizes that give the same answers."""
        for guard in sorted(self.guards, key=repr):
            self.sizes.assume(guard, (_VARIES, InvalidValue) if stepped_in([guard]) else None)

    def dense(self, shape: Shape, order: Order) -> Strides:
        """Those of a new array."""
        steps = None if list(order) == sorted(order) else dense_steps(shape, order)
        return Strides(steps, 1, frozenset(self.guards)).normalized(shape)

    def is_contiguous(self, shape: Shape, strides: Strides, order: Order) -> bool:
        steps, dense = strides.of(shape), dense_steps(shape, order, strides.unit)
        uneven = [d for d in order if shape[d] != 1 and steps[d] != dense[d]]
        if not uneven or self._is_empty(shape):
            return True
        return all(not self._holds(shape[d] - 2) or self._equal(steps[d], dense[d]) for d in uneven)

    def is_fortran(self, shape: Shape, strides: Strides) -> bool:
        """Whether `order="A"` means F."""
        c = range(len(shape))
        return not self.is_contiguous(shape, strides, c) and self.is_contiguous(shape, strides, c[::-1])

    def copy_order(self, shape: Shape, strides: Strides, letter: str) -> Order:
        """That of `copy`, `astype` and `empty_like`, as in NumPy's `PyArray_NewLikeArray`."""
        c = range(len(shape))
        if letter == "F":
            return c[::-1]
        if letter == "C" or strides.steps is None or self.is_contiguous(shape, strides, c):
            return c
        if self.is_contiguous(shape, strides, c[::-1]):
            return c[::-1]
        if letter == "A":
            return c
        steps, order = list(map(self._magnitude, strides.steps)), list[int]()
        for d in c:
            order.insert(sum(self._holds(steps[other] - steps[d]) for other in order), d)
        return order

    def loop_order(self, rank: int, operands: Sequence[tuple[Shape, Shape]]) -> Order:
        """That of a ufunc's result, as in `npyiter_find_best_axis_ordering`. An operand is a shape and its steps."""
        if rank < 2:
            return range(rank)
        moving = [
            {
                d: self._magnitude(step)
                for d, (extent, step) in enumerate(zip(shape, steps), rank - len(shape))
                if self._holds(extent - 2) and not self._equal(step, ZERO)
            }
            for shape, steps in operands
        ]
        order: list[int] = []
        for d in reversed(range(rank)):
            place = 0
            for position, other in enumerate(order):
                votes = [self._holds(steps[other] - steps[d] - 1) for steps in moving if d in steps and other in steps]
                if not all(votes):  # Where operands disagree, C order wins.
                    break
                place = position + 1 if votes else place
            order.insert(place, d)
        return order

    def reshaped(self, old: Shape, strides: Strides, new: Shape) -> Strides | None:
        """Those of a view in the new shape, if there is one, as in NumPy's `_attempt_nocopy_reshape`."""
        if strides.steps is None or self._is_empty(old):
            return Strides(None, strides.unit, frozenset(self.guards))
        # Runs of old dimensions that step evenly, from the innermost. No new dimension may span two of them.
        runs: list[tuple[Index, Index]] = []
        for extent, step in reversed(list(zip(old, strides.steps))):
            if runs and step == runs[-1][0] * runs[-1][1]:
                runs[-1] = runs[-1][0] * extent, runs[-1][1]
            elif not self._holds(extent - 2):
                continue
            elif runs and self._equal(step, runs[-1][0] * runs[-1][1]):
                runs[-1] = runs[-1][0] * extent, runs[-1][1]
            else:
                runs.append((extent, step))
        steps, taken = list[Index](), ONE
        for extent in reversed(new):
            steps.insert(0, runs[0][1] * taken if runs else ZERO)
            taken *= extent
            if runs[1:] and self._holds(taken - runs[0][0]):
                if not self._holds(runs[0][0] - taken):
                    return None
                runs, taken = runs[1:], ONE
        return Strides(tuple(steps), strides.unit, frozenset(self.guards)).normalized(new)

    def _holds(self, guard: Index) -> bool:
        answer = self.sizes.hint(guard) >= 0
        if guard.terms:
            self.guards.add(guard if answer else -1 - guard)
        return answer

    def _equal(self, a: Index, b: Index) -> bool:
        return self._holds(a - b) and self._holds(b - a)

    def _magnitude(self, step: Index) -> Index:
        return step if self._holds(step) else -step

    def _is_empty(self, shape: Shape) -> bool:
        return not all(self._holds(extent - 1) for extent in shape)
