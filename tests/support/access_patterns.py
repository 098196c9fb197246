"""Ways in which the lanes of unrolled loads or stores can lie in an array.

A pattern takes `at`, the index along the vectorized axis, and the extent `n`. It is plain arithmetic, so it gives
`Index` expressions to the builder and NumPy arrays to the reference.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lanewise.backend.cpu import codegen
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, ceil_divide, lane
from lanewise.ir.interpreter import machine
from lanewise.ir.signature import Array
from lanewise.passes.core.rebuild import walk
from lanewise.passes.memory.vectors.lanes import is_contiguous
from support.guard_pages import SIDES, guarded
from support.low_level import Native, declare, lowered


@dataclass(frozen=True)
class Pattern:
    """`siblings(at, n)` lists the logical indices and guards of each access. `gap` spreads the last axis out."""

    shape: Callable
    siblings: Callable
    block: int = 0
    gap: int = 1

    def layout(self, dtype, n):
        shape = self.shape(n)
        dense = ArrayType.dense(dtype, shape, block_sizes=[(0, self.block)] if self.block else ())
        return replace(dense, strides=tuple(stride * self.gap for stride in dense.strides))


def contiguous(before=0):
    return Pattern(lambda n: (n,), lambda at, n: [((at - before,), (at - before,))])


def reversal():
    return Pattern(lambda n: (n,), lambda at, n: [((n - 1 - at,), ())])


def one_element():
    return Pattern(lambda n: (1,), lambda at, n: [((0 * at,), ())])


def repeats(times):
    return Pattern(lambda n: ((n + times - 1) // times,), lambda at, n: [((at // times,), ())])


def view_with_gaps(step):
    return Pattern(lambda n: (n,), lambda at, n: [((at,), ())], gap=step)


def short_rows(length, columns=None, gap=1):
    return Pattern(lambda n: (n, length), lambda at, n: [((at, c), ()) for c in columns or range(length)], gap=gap)


def square(copies):
    """The row length is the extent too, so both axes have tails."""
    return Pattern(lambda n: (n, n), lambda at, n: [((at, at * 0 + c), (n - 1 - c,)) for c in range(copies)])


def strided_window(stride, taps):
    def siblings(at, n):
        return [((i,), (i, stride * n - 2 - i)) for i in (stride * at + tap for tap in taps)]

    return Pattern(lambda n: (stride * n - 1,), siblings)


def blocked_window(block, shifts, pixels=1):
    def siblings(at, n):
        return [((at + d, p), (at + d, n - 1 - at - d)) for d in shifts for p in range(pixels)]

    return Pattern(lambda n: (n, 3), siblings, block)


class Case:
    """Moves each sibling between the array and a row of a dense table. `extent=None` leaves `n` to run time."""

    def __init__(self, pattern, target, dtype, lanes, extent=None, store=False):
        self.pattern, self.target, self.dtype, self.lanes, self.store = pattern, target, dtype, lanes, store
        b = Builder()
        n = b.size("n") if extent is None else Index.of(extent)
        self.sizes = int(extent is None)
        layout, trips = pattern.layout(dtype, n), ceil_divide(n, lanes)
        self.count = len(pattern.siblings(n, n))
        array = b.declare(Array("array", layout, written=store))
        table = declare(b, "table", dtype, trips, self.count, lanes, written=not store)
        value_type = types.vector(types.STORAGE[dtype], lanes)

        def trip(i, _):
            at = i * lanes + lane(lanes)
            for number, (indices, guards) in enumerate(pattern.siblings(at, n)):
                offset, guards = layout.offset([Index.of(index) for index in indices]), (*guards, n - 1 - at)
                row = ((i * self.count + number) * lanes + lane(lanes)) * ITEMSIZE[dtype]
                if store:
                    b.store(array, offset, b.load(table, row, value_type), guards)
                else:
                    b.store(table, row, b.load(array, offset, value_type, guards))

        b.iterate("i", 0, trips, trip)
        self.module = lowered(b, target, observe=self._note_gathers)

    def _note_gathers(self, module):
        if (kernel := ops.kernel_of(module)).stage == "partial-accesses":
            self.gathers = [op for op in walk(kernel, ops.AccessOp) if not is_contiguous(op)]

    @property
    def assembly(self):
        return codegen.generate(self.module, self.target).assembly

    def check(self, *extents):
        """Compiled code between guard pages, and the interpreter, which also watches the gaps, against NumPy."""
        native = Native(self.module, self.target)
        for n in extents:
            memory, table, expected = self._expected(n)
            for side in SIDES:
                copy, own = guarded(memory, side), table.copy()
                assert native(*[n] * self.sizes, copy, own) == 0
                np.testing.assert_array_equal(copy if self.store else own, expected, f"n = {n}")
        machine.run(self.module, [*[n] * self.sizes, self._view(memory, n), table])
        np.testing.assert_array_equal(memory if self.store else table, expected)

    def _view(self, memory, n):
        shape, block = self.pattern.shape(n), self.pattern.block
        return memory[:: self.pattern.gap].reshape((-1, *shape[1:], block) if block else shape)

    def _expected(self, n):
        shape, block, rng = self.pattern.shape(n), self.pattern.block or 1, np.random.default_rng(n)
        elements = -(-shape[0] // block) * block * int(np.prod(shape[1:]))
        memory = rng.integers(1, 127, (elements - 1) * self.pattern.gap + 1).astype(self.dtype)
        table = rng.integers(1, 127, (-(-n // self.lanes), self.count, self.lanes)).astype(self.dtype)
        expected = memory.copy() if self.store else np.zeros_like(table)
        view = self._view(expected if self.store else memory, n)
        at = np.arange(len(table) * self.lanes).reshape(-1, self.lanes)
        for number, (indices, guards) in enumerate(self.pattern.siblings(at, n)):
            active = np.all([guard + 0 * at >= 0 for guard in (*guards, n - 1 - at)], axis=0)
            first, *rest = ((index + 0 * at)[active] for index in indices)
            place = (first // block, *rest, first % block) if self.pattern.block else (first, *rest)
            if self.store:
                view[place] = table[:, number][active]
            else:
                expected[:, number][active] = view[place]
        return memory, table, expected
