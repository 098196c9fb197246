"""Runs a few IR functions over arrays at a chosen vector length, through only the two expanding passes."""

import ctypes
from functools import cached_property

import numpy as np
import pytest
from xdsl.context import Context

from lanewise.backend import host, targets
from lanewise.backend.cpu import codegen
from lanewise.backend.llvm import linking
from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import types
from lanewise.ir.errors import Unavailable
from lanewise.ir.index import lane
from lanewise.ir.interpreter import machine as interpreter
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.math.expand_math import ExpandMath
from lanewise.passes.math.expand_narrow import ExpandNarrow

# Each takes its own path through some expansion. Scalars with FMA are what the GPUs get.
MACHINES = [("avx512", 16), ("avx2", 8), ("sse4.1", 4), ("portable", 4), ("avx2", 0)]
if host.is_arm():
    MACHINES = [("aarch64", 4), ("aarch64", 0)]
on_every_machine = pytest.mark.parametrize("machine", MACHINES, ids=lambda machine: f"{machine[0]}x{machine[1]}")


class Loop:
    """`body` is the name of a function, or takes the builder and the loaded operands."""

    def __init__(self, machine, body, dtypes, result_dtype):
        self.target, self.lanes = targets.resolve(machine[0]), machine[1]
        self.body, self.dtypes, self.result_dtype = body, dtypes, np.dtype(result_dtype)

    @cached_property
    def module(self):
        return self._expanded(lambda b, trips, iteration: b.iterate("trip", 0, trips, lambda trip, _: iteration(trip)))

    def _expanded(self, repeat):
        body, dtypes = self.body, self.dtypes
        b, step = Builder(), self.lanes or 1
        trips = b.size("trips")
        names = [np.dtype(dtype).name for dtype in (*dtypes, self.result_dtype)]
        *inputs, output = (
            b.declare(Array(f"a{at}", ArrayType.dense(name, [trips * step]), written=at == len(dtypes)))
            for at, name in enumerate(names)
        )

        def iteration(trip):
            at = trip * step + (lane(step).index if self.lanes else 0)
            operands = [
                b.load(array, at * np.dtype(dtype).itemsize, types.vector(types.STORAGE[name], self.lanes))
                for array, dtype, name in zip(inputs, dtypes, names)
            ]
            named = isinstance(body, str)
            result = b.apply(body, *operands, to=types.STORAGE[names[-1]]) if named else body(b, *operands)
            b.store(output, at * self.result_dtype.itemsize, result)

        repeat(b, trips, iteration)
        module = b.module("loop")
        module.body.block.first_op.update(target=self.target)
        for expansion in (ExpandMath(), ExpandNarrow()):
            expansion.apply(Context(), module)
        return module

    @cached_property
    def code(self):
        return codegen.generate(self.module, self.target)

    @cached_property
    def _linked(self):
        try:
            targets.check_runnable(self.target)
        except Unavailable as error:
            pytest.skip(str(error))
        return linking.link(self.code.object, [self.code.symbol])

    def _slots(self, arrays):
        step = self.lanes or 1
        trips = -(-arrays[0].size // step)
        return [trips, *(np.resize(array, trips * step) for array in arrays), np.empty(trips * step, self.result_dtype)]

    def __call__(self, *arrays):
        entry = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(self._linked.address(self.code.symbol))
        trips, *buffers = self._slots(arrays)
        slots = np.array([trips, *(buffer.ctypes.data for buffer in buffers)], np.int64)
        assert entry(slots.ctypes.data, None) == 0
        return buffers[-1][: arrays[0].size]

    def interpret(self, *arrays):
        """As independent iterations, which the interpreter runs in batches."""
        slots = self._slots(arrays)
        module = self._expanded(lambda b, trips, each: b.loop([AxisPlan("trip")], [trips], lambda axes: each(*axes)))
        interpreter.run(module, slots)
        return slots[-1][: arrays[0].size]


def run(machine, body, *arrays, to=None):
    return Loop(machine, body, [array.dtype for array in arrays], to or arrays[0].dtype)(*arrays)


def random_bits(dtype, count, seed=0):
    return np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype)


def neighbours(values, reach=2):
    """Floats with those up to `reach` steps from each."""
    bits = values.view(f"i{values.itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).ravel().view(values.dtype)


def special_floats(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 7, 1 / info.eps + 1, 1e30]
    sizes = np.array([*sizes, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_identical(actual, expected, *operands):
    """Equal values, signs of zero included. All NaNs are alike."""
    same = actual == expected
    if actual.dtype.kind == "f":
        same = same & (np.signbit(actual) == np.signbit(expected)) | np.isnan(actual) & np.isnan(expected)
    wrong = np.flatnonzero(~same)[:4]
    assert not wrong.size, f"{[each[wrong] for each in operands]} gave {actual[wrong]}, not {expected[wrong]}"
