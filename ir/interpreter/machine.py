"""Runs a kernel of any stage in NumPy, and raises if it touches a byte outside its arrays.

Independent iterations run in lockstep, in batches of bounded size. Each loop puts new axes on the left of its
values, so those from outer loops broadcast as they are. A vector has one more axis on the right, for its lanes.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.function_types import IDENTITIES
from lanewise.ir.dialect.functions import constant_of, extracted_lane, function_of, shuffle_mask, table_of
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ZERO, Index, Lane, Var
from lanewise.ir.interpreter.memory import Memory
from lanewise.ir.interpreter.semantics import evaluate, numpy_dtype
from lanewise.ir.verify.rules import InvalidOp

BATCH_ITERATIONS = 2**16
BATCH_BYTES = 2**26


def run(module: ModuleOp, slots: Sequence[Any]) -> None:
    """`slots` has an integer for each size, a NumPy scalar for each scalar and a view for each array."""
    kernel = ops.kernel_of(module)
    if len(slots) != len(wanted := kernel.signature.slots):
        raise InvalidValue(f"the kernel takes {len(wanted)} sizes, scalars and arrays, not {len(slots)}")
    machine = Machine(slots)
    with np.errstate(all="ignore"):
        machine.execute(kernel.body)
    # Logical indices cannot reach padding lanes. Once there are byte offsets, zeroing them is the kernel's job.
    if not any(isinstance(op, ops.StoreOp | ops.ScatterOp) for op in kernel.walk()):
        for op in kernel.body.ops:
            if isinstance(op, ops.ArgumentOp | ops.ResultOp) and op.array.written:
                machine.values[op.result].zero_padding()


class Machine:
    """`shape` counts the iterations in lockstep; `active` marks those still within their loops, or is None for all.

    Each method `_<op>` gives the op's result, if it has one.
    """

    def __init__(self, slots: Iterable[Any]) -> None:
        self.values: dict[SSAValue, Any] = {}
        self.indices: dict[Var, Any] = {}
        self.shape: tuple[int, ...] = ()
        self.active: np.ndarray | None = None
        self._slots = iter(slots)
        self._weights: dict[Operation, int] = {}

    def execute(self, block: Block) -> list[Any]:
        """Runs a body and gives what it yields."""
        values = self.values
        for op in block.ops:
            if function := function_of(op):
                result = evaluate(function, [values[operand] for operand in op.operands], op.results[0].type)
            elif isinstance(op, ops.YieldOp):
                return [values[operand] for operand in op.operands]
            else:
                result = getattr(self, f"_{op.name.partition('.')[2]}")(op)
            if result is not None:
                values.update(zip(op.results, result if isinstance(result, list) else (result,)))
        return []

    def index(self, index: Index, lanes: int = 0) -> Any:
        """The index in every iteration, and with `lanes` in every lane."""
        if not lanes:
            return index.evaluate(self.indices)
        return index.evaluate(lambda v: np.arange(lanes) if isinstance(v, Lane) else _per_lane(self.indices[v], lanes))

    def batches(self, op: ops.Op, extents: Sequence[Any], whole: bool = False) -> Iterator[list[Any]]:
        """Enters each batch of the iterations of `op` in turn, and gives their positions along the `extents`.

        With `whole` there is one batch, for iterations that exchange values.
        """
        shape, active = self.shape, self.active
        stops = [self._largest(extent) for extent in extents]
        if min(stops, default=1) <= 0:
            return
        room = min(BATCH_ITERATIONS, BATCH_BYTES // self._weight(op)) // math.prod(shape)
        steps: list[int] = []
        for stop in reversed(stops):
            steps.insert(0, stop if whole else max(min(stop, room), 1))
            room //= steps[0]
        for starts in itertools.product(*(range(0, stop, step) for stop, step in zip(stops, steps))):
            self.shape, self.active = shape, active
            positions: list[Any] = []
            for start, step, stop, extent in reversed(list(zip(starts, steps, stops, extents))):
                position: Any = start
                if (count := min(step, stop - start)) > 1:
                    position = np.arange(start, start + count).reshape(-1, *(1,) * len(self.shape))
                    self.shape = (count, *self.shape)
                if np.ndim(extent):
                    self.active = _both(self.active, position < extent)
                positions.insert(0, position)
            yield positions
        self.shape, self.active = shape, active
        if not shape:
            for inner in op.body.walk():
                for result in inner.results:
                    self.values.pop(result, None)

    def _largest(self, value: Any) -> int:
        if not np.ndim(value):
            return int(value)
        return int(np.max(value if self.active is None else np.where(self.active, value, 0)))

    def _weight(self, op: Operation) -> int:
        """The bytes that one iteration of the op's body holds."""
        if op not in self._weights:
            total = 8
            for inner in op.regions[0].block.ops:
                total += sum(4 * (types.lanes(result_type) or 2) for result_type in inner.result_types)
                if isinstance(inner, ops.AllocOp):
                    total += self._scratch_bytes(inner)
                elif inner.regions:
                    total += self._weight(inner)
            self._weights[op] = total
        return self._weights[op]

    def _scratch_bytes(self, op: ops.AllocOp) -> int:
        """Scratch that changes its shape from step to step fills a batch, so that its steps run one at a time."""
        if any(variable not in self.indices for extent in op.array.type.shape for variable in extent.variables):
            return BATCH_BYTES
        return Memory(op.array, self.index).nbytes

    def _constant(self, op: arith.ConstantOp) -> np.ndarray:
        number = constant_of(op.result)
        return np.array(table_of(op.result) if number is None else number).astype(numpy_dtype(op.result.type))

    def _shuffle(self, op: vector.ShuffleOp) -> np.ndarray:
        both = np.concatenate(np.broadcast_arrays(*(self.values[operand] for operand in op.operands)), axis=-1)
        # A lane that may hold anything gets junk, so that a pass which relies on it gives a wrong answer here too.
        junk = np.frombuffer(b"\x01\x7b" * both.itemsize, both.dtype, count=1)
        with_junk_last = np.concatenate((both, np.broadcast_to(junk, (*both.shape[:-1], 1))), axis=-1)
        return with_junk_last[..., list(shuffle_mask(op))]

    def _extract(self, op: vector.ExtractOp) -> np.ndarray:
        return self.values[op.operands[0]][..., extracted_lane(op)]

    def _assemble(self, op: ops.AssembleOp) -> np.ndarray:
        return np.stack(np.broadcast_arrays(*(self.values[part] for part in op.parts)), axis=-1)

    def _size(self, op: ops.SizeOp) -> None:
        self.indices[op.variables[0]] = int(next(self._slots))

    def _scalar(self, op: ops.ScalarOp) -> np.ndarray:
        return np.asarray(next(self._slots), op.dtype).view(numpy_dtype(op.result.type))

    def _argument(self, op: ops.ArrayOp) -> Memory:
        return Memory(op.array, self.index).attach(next(self._slots))

    _result = _argument

    def _alloc(self, op: ops.AllocOp) -> Memory:
        return Memory(op.array, self.index).allocate(np.arange(math.prod(self.shape)).reshape(self.shape))

    def _require(self, op: ops.RequireOp) -> None:
        if not self.values[op.condition]:
            raise InvalidValue(op.message)

    def _check(self, op: ops.CheckOp) -> None:
        if not self.values[op.condition]:
            raise op.failure.exception(0 if op.culprit is None else int(self.values[op.culprit]))

    def _clamp(self, op: ops.ClampOp) -> None:
        value = np.asarray(self.values[op.value], np.int64)
        index = np.maximum(np.minimum(value, self.index(op.last)), self.index(op.first))
        self.indices[op.variables[0]] = index if np.ndim(index) else int(index)

    def _index(self, op: ops.IndexOp) -> np.ndarray:
        lanes = types.lanes(op.result.type)
        return _filled(np.asarray(self.index(op.index, lanes)).astype(numpy_dtype(op.result.type)), lanes)

    def _test(self, op: ops.TestOp) -> np.ndarray:
        lanes = types.lanes(op.result.type)
        holds = self._holding(op.guards, lanes, None)
        return _filled(np.array(True) if holds is None else holds, lanes)

    def _holding(self, guards: Sequence[Index], lanes: int, mask: np.ndarray | None) -> np.ndarray | None:
        for guard in guards:
            mask = _both(mask, self.index(guard, lanes) >= 0)
        return mask

    def _read(self, op: ops.AccessOp) -> np.ndarray:
        dtype, lanes = numpy_dtype(op.result.type), types.lanes(op.result.type)
        memory, places, mask = self._places(op)
        if mask is None:
            return memory.gather(places, dtype)
        if not mask.any():
            return _filled(np.zeros((), dtype), lanes)
        return np.where(mask, memory.gather(np.where(mask, places, 0), dtype), np.zeros((), dtype))

    def _write(self, op: ops.AccessOp) -> None:
        memory, places, mask = self._places(op)
        if mask is None:
            memory.scatter(*np.broadcast_arrays(places, self.values[op.value]))
        elif mask.any():
            places, values, mask = np.broadcast_arrays(places, self.values[op.value], mask)
            memory.scatter(places[mask], values[mask])

    _load = _gather = _read
    _store = _scatter = _write

    def _places(self, op: ops.AccessOp) -> tuple[Memory, np.ndarray, np.ndarray | None]:
        """The memory of an access, its places in that memory's bytes, and where it happens if not everywhere."""
        memory, lanes = self.values[op.buffer], types.lanes(op.value.type)
        mask = self._holding(op.guards, lanes, _per_lane(self.active, lanes))
        offsets = _filled(np.asarray(self.index(op.offset, lanes)), lanes)
        if isinstance(op, ops.IndirectOp):
            offsets = offsets + self.values[op.offsets].astype(np.int64)
        if isinstance(op, ops.ByteAccessOp):
            _check(op, "byte offset", offsets, memory.outside(offsets, types.bits(op.value.type) // 8), mask)
        else:
            for axis, (index, extent) in enumerate(zip(op.position, memory.shape)):
                position = np.asarray(self.index(index))
                _check(op, f"axis {axis} at index", position, (position < 0) | (position >= extent), mask)
        return memory, np.asarray(offsets + _per_lane(memory.origin, lanes)), mask

    def _prefetch(self, op: ops.PrefetchOp) -> None:
        """A hint changes nothing."""

    def _misalignment(self, op: ops.MisalignmentOp) -> None:
        memory = self.values[op.buffer]
        past = (memory.raw.ctypes.data % op.modulus + memory.origin + self.index(op.offset)) % op.modulus
        self.indices[op.variables[0]] = past if np.ndim(past) else int(past)

    def _where(self, op: ops.WhereOp) -> list[Any]:
        mask, otherwise = self.values[op.mask], [self.values[value] for value in op.otherwise]
        if not mask.any():
            return otherwise
        lanes = [0 if types.lanes(op.mask.type) else types.lanes(value_type) for value_type in op.result_types]
        return [np.where(_per_lane(mask, n), new, old) for n, new, old in zip(lanes, self.execute(op.body), otherwise)]

    def _once(self, op: ops.OnceOp) -> None:
        self.execute(op.body)

    def _loop(self, op: ops.BandOp) -> list[np.ndarray]:
        return self._independent(op, [self.index(extent) for extent in op.extents])

    _reduce = _loop

    def _tile(self, op: ops.TileOp) -> list[np.ndarray]:
        return self._independent(op, [op.size])

    def _launch(self, op: ops.SpreadOp) -> None:
        for (position,) in self.batches(op, [self.index(op.count)]):
            self.indices[op.variables[0]] = position
            self.execute(op.body)

    _items = _launch

    def _derive(self, op: ops.DeriveOp) -> None:
        self.indices[op.variables[0]] = self.index(op.index)

    def _independent(self, op: ops.BandOp | ops.TileOp, extents: Sequence[Any]) -> list[np.ndarray]:
        totals = [_Total(op.combiner or "", result.type, len(self.shape)) for result in op.results]
        for positions in self.batches(op, extents):
            self.indices.update(zip(op.variables, positions))
            for total, value in zip(totals, self.execute(op.body)):
                total.add(value, self.shape, self.active)
        return [total.result() for total in totals]

    def _parallel(self, op: ops.ParallelOp) -> None:
        """Any cut is allowed. Ranges of two keep both the loop inside a range and the edges between them in play."""
        total, (begin, end) = self.index(op.total), op.variables
        for (position,) in self.batches(op, [(total + 1) // 2]):
            self.indices[begin], self.indices[end] = 2 * position, np.minimum(2 * position + 2, total)
            self.execute(op.body)

    def _for(self, op: ops.SequentialOp | ops.RecurOp) -> list[Any]:
        start, stop = map(self.index, op.bounds if isinstance(op, ops.SequentialOp) else (ZERO, *op.extents))

        def step(trip: int, carried: list[Any]) -> list[Any]:
            self.indices[op.variables[0]] = start + trip
            self.values.update(zip(op.body.args[1:], carried))
            return self.execute(op.body)

        return self._in_order(op, stop - start, step, [self.values[value] for value in op.initial])

    _range = _recur = _for

    def _fold(self, op: ops.FoldOp) -> list[Any]:
        def step(depth: int, trip: int, total: list[Any]) -> list[Any]:
            self.indices[op.variables[depth]] = trip
            return along(depth + 1, total)

        def along(depth: int, total: list[Any]) -> list[Any]:
            if depth < len(op.extents):
                return self._in_order(op, self.index(op.extents[depth]), functools.partial(step, depth), total)
            self.values.update(zip(op.combining.args, total + self.execute(op.body)))
            return self.execute(op.combining)

        return along(0, [self.values[value] for value in op.initial])

    def _in_order(
        self, op: ops.Op, trips: Any, step: Callable[[int, list[Any]], list[Any]], carried: list[Any]
    ) -> list[Any]:
        active = self.active
        for trip in range(self._largest(trips)):
            running = _both(None, trip < trips)
            self.active = active if running is None else _both(active, running)
            yielded = step(trip, carried)
            carried = [
                new if running is None else np.where(_per_lane(running, types.lanes(value_type)), new, old)
                for new, old, value_type in zip(yielded, carried, op.result_types)
            ]
        self.active = active
        return carried


class _Total:
    """Combines values pairwise, within each batch and then among batches."""

    def __init__(self, combiner: str, value_type: Attribute, outer_axes: int) -> None:
        self._combiner, self._type, self._outer_axes = combiner, value_type, outer_axes
        self._lanes = types.lanes(value_type)
        identity = np.array(IDENTITIES[combiner](types.bits(value_type))).astype(numpy_dtype(value_type))
        self._identity = _filled(identity, self._lanes)
        self._partials: list[np.ndarray] = []
        self._batches = 0

    def add(self, values: np.ndarray, shape: tuple[int, ...], active: np.ndarray | None) -> None:
        if active is not None:
            values = np.where(_per_lane(active, self._lanes), values, self._identity)
        own_axes = len(shape) - self._outer_axes
        kept = ((1,) * (len(shape) + bool(self._lanes) - values.ndim) + values.shape)[own_axes:]
        values = np.broadcast_to(values, shape[:own_axes] + kept).reshape(-1, *kept)
        while half := len(values) // 2:
            pairs = self._combine(values[:half], values[half : 2 * half])
            values = np.concatenate([pairs, values[-1:]]) if len(values) % 2 else pairs
        partial = values[0]
        self._batches += 1
        for _ in range((self._batches & -self._batches).bit_length() - 1):
            partial = self._combine(self._partials.pop(), partial)
        self._partials.append(partial)

    def result(self) -> np.ndarray:
        total = self._identity
        for partial in reversed(self._partials):
            total = self._combine(partial, total)
        return total

    def _combine(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return evaluate(self._combiner, (first, second), self._type)


def _both(mask: np.ndarray | None, condition: Any) -> np.ndarray | None:
    condition = np.asarray(condition)
    if condition.all():
        return mask
    return condition if mask is None else np.asarray(mask & condition)


def _per_lane(value: Any, lanes: int) -> Any:
    return value[..., None] if lanes and np.ndim(value) else value


def _filled(value: np.ndarray, lanes: int) -> np.ndarray:
    """`value` with all of its lanes spelled out."""
    return np.broadcast_to(value, (*value.shape[:-1], lanes)) if lanes and value.shape[-1:] != (lanes,) else value


def _check(op: ops.AccessOp, what: str, positions: np.ndarray, outside: Any, mask: np.ndarray | None) -> None:
    if outside.any() and (wrong := np.asarray(outside if mask is None else outside & mask)).any():
        raise InvalidOp(op, f"{what} {np.broadcast_to(positions, wrong.shape)[wrong][0]} lies outside {op.array.name}")
