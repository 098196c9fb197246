"""Builds the dialect, sharing equal values and folding the trivial ones as it goes."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import (
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    ModuleOp,
    UnknownLoc,
    i1,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue

from lanewise.ir.arrays import float_bits
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.definitions.loops import new_body
from lanewise.ir.dialect.function_types import IDENTITIES
from lanewise.ir.dialect.functions import constant_of, make_function, operands_if, shuffle_mask
from lanewise.ir.dialect.shortcuts import AnyOp, append, create, ops_of
from lanewise.ir.folding import before_round_trip, fold
from lanewise.ir.index import Index, IndexLike, Var
from lanewise.ir.index.bounds import NEVER, larger, simplified, smaller
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array, Failure

Operand = SSAValue | int | float
Values = Sequence[SSAValue]
_NUMBER = (int, float, np.generic)
_MakeAccess = Callable[[Sequence[Index]], Operation]  # Takes the guards.


class Builder:
    """Appends ops to the innermost open body. Each op takes the current `location`, the user's source line."""

    def __init__(self) -> None:
        self.location: Any = UnknownLoc()
        self.block = Block()
        self._known: dict[Hashable, SSAValue] = {}
        self._learned: list[Hashable] = []
        self._writes = 0
        self._outermost = self.block
        self._outermost_loads: list[Hashable] = []

    def kernel(self, name: str, stage: str = "traced", target: Any = None) -> ops.KernelOp:
        """Wraps all that was built, less what nothing uses."""
        erase_unused(self.block)
        return ops.KernelOp(name, self.block, stage, target)

    def module(self, name: str) -> ModuleOp:
        return ModuleOp([self.kernel(name)])

    def add(self, op: AnyOp) -> AnyOp:
        op.location = self.location
        append(self.block, op)
        return op

    def shared(self, key: Hashable, make: Callable[[], Operation]) -> SSAValue:
        """The result of `make()`, or of the op already made for `key` in this body or around it."""
        value = self._known.get(key)
        if value is None:
            value, *_ = self.add(make()).results
            self._known[key] = value
            self._learned.append(key)
        return value

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, location, learned = self.block, self.location, len(self._learned)
        self.block = block
        yield
        for key in self._learned[learned:]:
            self._known.pop(key, None)
        del self._learned[learned:]
        self.block, self.location = outer, location

    def size(self, name: str, signed: bool = False) -> Index:
        return self.define(ops.SizeOp(name, signed))

    def define(self, op: ops.Op) -> Index:
        """Adds an op that gives an `index`, and returns its variable."""
        self.add(op).bind(op.new_variables())
        return op.variables[0].index

    def scalar(self, name: str, dtype: str) -> SSAValue:
        return self.add(ops.ScalarOp(name, dtype)).result

    def declare(self, array: Array, kind: type[ops.ArrayOp] | None = None) -> SSAValue:
        kind = kind or (ops.ResultOp if array.result else ops.ArgumentOp)
        return self.add(kind(array)).result

    def alloc(self, array: Array) -> SSAValue:
        return self.declare(array, ops.AllocOp)

    def require(self, condition: SSAValue, message: str) -> None:
        self.add(ops.RequireOp(condition, message))

    def check(self, condition: SSAValue, failure: Failure, culprit: SSAValue | None = None) -> None:
        if not constant_of(condition):
            self.add(ops.CheckOp(condition, failure, culprit))

    def clamp(self, value: SSAValue, first: Index, last: Index) -> Index:
        """An i32 or an i64 as an index from `first` to `last`."""
        if isinstance(number := constant_of(value), int):
            return larger(smaller(Index.of(number), last), first)
        if (last - first).hi <= 0:
            return first
        known = self._known.get((value, first, last))
        if known is not None:
            return ops.variable_of(known).index
        index = self.define(op := ops.ClampOp(value, first, last))
        self._known[value, first, last] = op.result
        self._learned.append((value, first, last))
        return index

    def constant(self, number: int | float, value_type: Attribute) -> SSAValue:
        scalar = types.element(value_type)
        number = float(number) if types.is_float(scalar) else types.wrapped(int(number), scalar.bitwidth)
        key = float_bits(number) if isinstance(number, float) else number, scalar
        value = self.shared(key, lambda: create(arith.ConstantOp, (), scalar, value=_number(*key)))
        return self.broadcast(value, types.lanes(value_type))

    def table(self, numbers: Sequence[Any], scalar: Attribute) -> SSAValue:
        """A constant vector. Integers are given signed."""
        value_type: Any = types.vector(scalar, len(numbers))
        return self.shared(
            (repr(tuple(numbers)), value_type),
            lambda: arith.ConstantOp(DenseIntOrFPElementsAttr.from_list(value_type, numbers)),
        )

    def identity(self, combiner: str, value_type: Attribute) -> SSAValue:
        return self.constant(IDENTITIES[combiner](types.bits(value_type)), value_type)

    def accumulate(self, combiner: str, total: SSAValue, term: SSAValue) -> SSAValue:
        """One step of a reduction. Only this add may fuse with the multiply that feeds it."""
        return self.apply("addf.contract" if combiner == "addf" else combiner, total, term)

    def broadcast(self, value: SSAValue, lanes: int) -> SSAValue:
        if not lanes or types.lanes(value.type):
            return value
        return self.raw("broadcast", (value,), types.vector(value.type, lanes))

    def apply(self, function: str, *operands: Operand, to: Attribute | None = None) -> SSAValue:
        """A lane-by-lane function. Scalars are broadcast and Python numbers take their neighbours' type.

        `to` is the result's element type, where it is not that of the operands or `i1` for a comparison.
        """
        typed = [operand.type for operand in operands if not isinstance(operand, _NUMBER)]
        lanes = max(map(types.lanes, typed))
        scalar = to if function == "select" and len(typed) == 1 else types.element(typed[-1])
        assert scalar is not None
        values = [
            self.broadcast(self.constant(operand, scalar) if isinstance(operand, _NUMBER) else operand, lanes)
            for operand in operands
        ]
        result_type = types.vector(to or (i1 if function.startswith("cmp") else scalar), lanes)
        folded = fold(function, values, result_type)
        if folded is None:
            return self.raw(function, values, result_type)
        return folded if isinstance(folded, SSAValue) else self.constant(folded, result_type)

    def raw(self, function: str, operands: Values, result_type: Attribute) -> SSAValue:
        """A function with exactly these operands and this type, such as a bitcast to other lanes."""
        key = (function, *operands, result_type)
        return self.shared(key, lambda: make_function(function, operands, result_type))

    def shuffle(self, first: SSAValue, second: SSAValue, mask: Sequence[int]) -> SSAValue:
        """Lanes picked from two vectors of one type, the second's numbered after the first's; -1 is any."""
        lanes = types.lanes(first.type)
        for source, start in ((first, 0), (second, lanes)):
            if len(mask) == lanes and all(pick in (-1, start + lane) for lane, pick in enumerate(mask)):
                return source
        result_type = types.vector(types.element(first.type), len(mask))
        return self.shared(
            ("shuffle", first, second, tuple(mask)),
            lambda: create(vector.ShuffleOp, (first, second), result_type, mask=_integers(tuple(mask))),
        )

    def extract(self, source: SSAValue, lane: int) -> SSAValue:
        if scalar := operands_if(source, "broadcast"):
            return scalar[0]
        if isinstance(source.owner, vector.ShuffleOp):
            side, lane = divmod(max(shuffle_mask(source.owner)[lane], 0), types.lanes(source.owner.operands[0].type))
            return self.extract(source.owner.operands[side], lane)
        return self.shared(
            ("extract", source, lane),
            lambda: create(vector.ExtractOp, (source,), types.element(source.type), static_position=_integers((lane,))),
        )

    def index(self, value: IndexLike, value_type: Attribute = i64) -> SSAValue:
        index = Index.of(value)
        if index.lo == index.hi:
            return self.constant(index.lo, value_type)
        own_type = value_type if index.lane else types.element(value_type)
        result = self.shared((index, own_type), lambda: ops.IndexOp(index, own_type))
        return self.broadcast(result, types.lanes(value_type))

    def test(self, guards: Sequence[Index]) -> SSAValue:
        """Whether all guards hold: a vector if one of them mentions the lane."""
        guards = simplified(guards)
        if not guards or NEVER in guards:
            return self.constant(not guards, i1)
        value_type = types.vector(i1, max(lane.hi + 1 if (lane := guard.lane) else 0 for guard in guards))
        return self.shared(frozenset(guards), lambda: ops.TestOp(guards, value_type))

    def read(self, buffer: SSAValue, indices: Sequence[Index], guards: Sequence[Index] = ()) -> SSAValue:
        value_type = types.STORAGE[ops.array_of(buffer).type.dtype]
        return self._fetch(buffer, tuple(indices), guards, value_type, partial(ops.ReadOp, buffer, indices))

    def load(self, buffer: SSAValue, offset: Index, value_type: Attribute, guards: Sequence[Index] = ()) -> SSAValue:
        return self._fetch(buffer, offset, guards, value_type, partial(ops.LoadOp, buffer, offset, value_type))

    def gather(
        self, buffer: SSAValue, offset: Index, offsets: SSAValue, value_type: Attribute, guards: Sequence[Index] = ()
    ) -> SSAValue:
        make = partial(ops.GatherOp, buffer, offset, offsets, value_type)
        return self._fetch(buffer, (offset, offsets), guards, value_type, make)

    def write(self, buffer: SSAValue, indices: Sequence[Index], value: SSAValue, guards: Sequence[Index] = ()) -> None:
        self._put(buffer, guards, partial(ops.WriteOp, buffer, indices, value))

    def store(
        self, buffer: SSAValue, offset: Index, value: SSAValue, guards: Sequence[Index] = (), streaming: bool = False
    ) -> None:
        """Storing what was just loaded from there does nothing."""
        loaded = self._known.get(self._access_key(buffer, offset, simplified(guards), value.type))
        if loaded is None or loaded is not before_round_trip(value, ops.array_of(buffer).type.dtype):
            self._put(buffer, guards, partial(ops.StoreOp, buffer, offset, value, streaming=streaming))

    def _access_key(
        self, buffer: SSAValue, place: Hashable, guards: Sequence[Index], value_type: Attribute
    ) -> Hashable:
        moment = (self.block, self._writes) if ops.array_of(buffer).written else None
        return buffer, place, guards, value_type, moment

    def _fetch(
        self, buffer: SSAValue, place: Hashable, guards: Sequence[Index], value_type: Attribute, make: _MakeAccess
    ) -> SSAValue:
        guards = simplified(guards)
        if NEVER in guards:
            return self.constant(0, value_type)
        key = self._access_key(buffer, place, guards, value_type)
        if self.block is self._outermost and isinstance(buffer.owner, ops.ArgumentOp):
            self._outermost_loads.append(key)
        return self.shared(key, lambda: make(guards))

    def _put(self, buffer: SSAValue, guards: Sequence[Index], make: _MakeAccess) -> None:
        guards = simplified(guards)
        if NEVER not in guards:
            self._writes += 1
            if isinstance(buffer.owner, ops.ArgumentOp):
                self._forget_arguments()
            self.add(make(guards))

    def _forget_arguments(self) -> None:
        """Arguments may overlap, so no load of one is shared from before a statement that writes another."""
        while self._outermost_loads:
            self._known.pop(self._outermost_loads.pop(), None)

    def region(
        self,
        make: Callable[[Block, Sequence[Attribute]], ops.Op],
        ranges: Sequence[tuple[str, IndexLike, IndexLike]],
        body: Callable[[list[Index], Values], Values | None],
        carried: Values = (),
    ) -> Values:
        """An op whose body takes a variable for each (name, start, stop), then a value like each of `carried`.

        `make` takes the finished body and the types that it yields.
        """
        block = new_body(len(ranges), carried)
        variables = [Var.ranging(*bounds, value) for bounds, value in zip(ranges, block.args)]
        with self.inside(block):
            indices = [Index.of(v.lo) if v.lo == v.hi else v.index for v in variables]
            yielded = body(indices, block.args[len(ranges) :]) or ()
            if yielded:
                self.add(ops.YieldOp(yielded))
        op = self.add(make(block, [value.type for value in yielded]))
        op.bind(variables)
        return op.results

    def loop(self, plans: Sequence[AxisPlan], extents: Sequence[Index], body: Callable[[list[Index]], None]) -> None:
        ranges = [(plan.name, 0, extent) for plan, extent in zip(plans, extents, strict=True)]
        if not any(extent.hi <= 0 for extent in extents):
            self.region(lambda block, _: ops.LoopOp(plans, extents, block), ranges, lambda axes, _: body(axes))

    def reduce(
        self,
        combiner: str,
        plans: Sequence[AxisPlan],
        extents: Sequence[Index],
        body: Callable[[list[Index]], SSAValue],
    ) -> SSAValue:
        ranges = [(plan.name, 0, extent) for plan, extent in zip(plans, extents, strict=True)]
        return self.region(
            lambda block, yielded: ops.ReduceOp(combiner, plans, extents, block, *yielded),
            ranges,
            lambda axes, _: (body(axes),),
        )[0]

    def fold(
        self,
        plans: Sequence[AxisPlan],
        extents: Sequence[Index],
        body: Callable[[list[Index]], Values],
        combine: Callable[[Values], Values],
        initial: Values,
        commutative: bool = False,
    ) -> Values:
        """`combine` takes the left tuple and the right one, end to end."""

        def make(block: Block, _: object) -> ops.FoldOp:
            with self.inside(combining := new_body(0, [*initial, *initial])):
                self.add(ops.YieldOp(combine(combining.args)))
            return ops.FoldOp(plans, extents, initial, block, combining, commutative)

        ranges = [(plan.name, 0, extent) for plan, extent in zip(plans, extents, strict=True)]
        return self.region(make, ranges, lambda axes, _: body(axes))

    def recur(
        self, plan: AxisPlan, extent: Index, body: Callable[[Index, Values], Values | None], carried: Values = ()
    ) -> Values:
        if extent.hi <= 0:
            return carried
        return self.region(
            lambda block, _: ops.RecurOp(plan, extent, carried, block),
            [(plan.name, 0, extent)],
            lambda axes, values: body(axes[0], values),
            carried,
        )

    def iterate(
        self,
        name: str,
        start: IndexLike,
        stop: IndexLike,
        body: Callable[[Index, Values], Values | None],
        carried: Values = (),
        unroll: bool = False,
    ) -> Values:
        """A `lw.for`; one that is known to run once is only its body, and one that changes nothing gives `carried`."""
        first, end = Index.of(start), Index.of(stop)
        trips = end - first
        if trips.hi <= 0:
            return carried
        if trips == 1:
            return body(first, carried) or ()
        results = self.region(
            lambda block, _: ops.ForOp(name, first, end, carried, block, unroll=unroll),
            [(name, first, end)],
            lambda indices, values: body(indices[0], values),
            carried,
        )
        loop: Any = results[0].owner if results else None
        return carried if loop and loop.yielded == loop.body.args[1:] else results

    def steps(
        self,
        name: str,
        start: Index,
        stop: Index,
        body: Callable[[Index, Values], Values | None],
        carried: Values = (),
        parallel: bool = False,
    ) -> Values:
        """A `lw.range`, whose body holds statements."""
        if (stop - start).hi <= 0:
            return carried

        def statements(indices: list[Index], values: Values) -> Values | None:
            outer, self._outermost = self._outermost, self.block
            yielded = body(indices[0], values)
            self._outermost = outer
            return yielded

        self._forget_arguments()  # A later statement of the body may write one before the next step.
        make = partial(ops.RangeOp, name, start, stop, carried, parallel=parallel)
        results = self.region(lambda block, _: make(block), [(name, start, stop)], statements, carried)
        self._writes += 1
        return results

    def tile(
        self,
        name: str,
        size: int,
        body: Callable[[Index], Values | None],
        vector: bool,
        combiner: str | None = None,
    ) -> Values:
        if size == 1:
            return body(Index.of(0)) or ()
        make = partial(ops.TileOp, name, size, vector, combiner)
        return self.region(make, [(name, 0, size)], lambda indices, _: body(indices[0]))

    def parallel(self, total: Index, work: Index, body: Callable[[Index, Index], None]) -> None:
        ranges = [(name, 0, total + 1) for name in ("begin", "end")]
        self.region(lambda block, _: ops.ParallelOp(total, work, block), ranges, lambda bounds, _: body(*bounds))

    def where(
        self, mask: SSAValue, body: Callable[[], Values], otherwise: Values, rare: bool = False, key: Hashable = None
    ) -> Values:
        """A `lw.where`. Calls that give the same `key` share one."""
        if (known := constant_of(mask)) is not None:
            return body() if known else otherwise

        def make() -> Operation:
            with self.inside(block := Block()):
                self.add(ops.YieldOp(body()))
            op = ops.WhereOp(mask, otherwise, block, rare)
            op.bind(())
            return op

        op: Any = self.add(make()) if key is None else self.shared(key, make).owner
        return op.results

    def once(self, body: Callable[[], None]) -> None:
        self.region(lambda block, _: ops.OnceOp(block), (), lambda _, __: body())


@lru_cache(4096)
def _number(key: int | bytes, scalar: Any) -> Attribute:
    """A float comes as its `float_bits`."""
    return IntegerAttr(key, scalar) if isinstance(key, int) else FloatAttr(struct.unpack("<d", key)[0], scalar)


@lru_cache(4096)
def _integers(numbers: tuple[int, ...]) -> Attribute:
    return DenseArrayBase.from_list(i64, numbers)


def erase_unused(block: Block) -> None:
    for op in reversed(ops_of(block)):
        if op.regions:
            erase_unused(op.regions[0].block)
        for result in op.results:
            if result.first_use is not None:
                break
        else:
            if not ops.has_effects(op):
                block.erase_op(op, safe_erase=False)
