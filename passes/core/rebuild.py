"""The frame of every pass: build a new kernel from the old one, op by op."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import UnionType
from typing import Any, TypeVar, overload

from xdsl.context import Context
from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, extracted_lane, function_of, shuffle_mask, table_of
from lanewise.ir.dialect.shortcuts import ops_inside, ops_of
from lanewise.ir.index import Index, Var
from lanewise.ir.index.expressions import Memo

Kind = TypeVar("Kind")


@overload
def walk(op: Operation, kind: type[Kind]) -> Iterator[Kind]: ...
@overload
def walk(op: Operation, kind: UnionType = ...) -> Iterator[Any]: ...
def walk(op: Operation, kind: Any = Operation) -> Iterator[Any]:
    """The ops of a kind inside `op`, in program order."""
    found = ops_inside(op)
    return iter(found if kind is Operation else [inner for inner in found if isinstance(inner, kind)])


class Rebuilder:
    """Copies a kernel. A pass overrides `visit_<op>` for the ops that it changes, or `visit_function`.

    A visit builds with `self.b` and returns the new values that stand for the old op's results.
    """

    def __init__(self, kernel: ops.KernelOp) -> None:
        self.kernel = kernel
        self.target = kernel.target
        self.b = Builder()
        self.values: dict[SSAValue, SSAValue] = {}
        self.indices: dict[Var, Index] = {}
        self.memo: Memo = {}
        self._visitors: dict[type, Any] = {}

    def run(self) -> Builder:
        self.visit_body(self.kernel.body)
        return self.b

    def index(self, old: Index) -> Index:
        return old.substitute(self.indices, self.memo)

    def all_indices(self, olds: Iterable[Index]) -> tuple[Index, ...]:
        return tuple(map(self.index, olds))

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        return self.all_indices(op.guards)

    def all_values(self, olds: Iterable[SSAValue]) -> list[SSAValue]:
        return [self.values[old] for old in olds]

    def visit_body(self, block: Block) -> Values:
        for op in ops_of(block):
            if isinstance(op, ops.YieldOp):
                return self.all_values(op.inputs)
            self.visit(op)
        return ()

    def enter(self, op: ops.Op, indices: Sequence[Index], carried: Values = ()) -> Values:
        """Visits the body of `op` with its variables and carried values bound to these."""
        self.indices.update(zip(op.variables, indices, strict=True))
        self.values.update(zip(op.body.args[len(indices) :], carried))
        return self.visit_body(op.body)

    def visit(self, op: Operation) -> None:
        visitor: Any = self._visitors.get(type(op))
        if visitor is None:
            name = "function" if function_of(op) else op.name.partition(".")[2]
            visitor = self._visitors[type(op)] = getattr(self, f"visit_{name}", self.visit_other)
        self.b.location = op.location
        results = visitor(op)
        if isinstance(results, SSAValue):
            (old,) = op.results
            self.values[old] = results
        elif results:
            self.values.update(zip(op.results, results, strict=True))

    def visit_function(self, op: Operation) -> SSAValue:
        function, olds, (result,) = function_of(op), tuple(op.operands), op.results
        operands, lanes = self.all_values(olds), types.lanes(result.type)
        assert function is not None
        if function == "broadcast":
            return self.b.broadcast(operands[0], lanes)
        for old in olds:
            if types.lanes(old.type) != lanes:
                return self.b.raw(function, operands, result.type)
        return self.b.apply(function, *operands, to=types.element(result.type))

    def visit_constant(self, op: arith.ConstantOp) -> SSAValue:
        result = op.results[0]
        number = constant_of(result)
        if number is None:
            return self.b.table(table_of(result) or (), types.element(result.type))
        return self.b.constant(number, result.type)

    def visit_shuffle(self, op: vector.ShuffleOp) -> SSAValue:
        first, second = self.all_values(op.operands)
        return self.b.shuffle(first, second, shuffle_mask(op))

    def visit_extract(self, op: vector.ExtractOp) -> SSAValue:
        return self.b.extract(self.values[op.operands[0]], extracted_lane(op))

    def visit_argument(self, op: ops.ArrayOp) -> SSAValue:
        return self.b.declare(replace(op.array, type=op.array.type.substitute(self.indices)), type(op))

    def visit_result(self, op: ops.ResultOp) -> SSAValue:
        return self.visit_argument(op)

    def visit_alloc(self, op: ops.AllocOp) -> SSAValue | None:
        return self.visit_argument(op)

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        return self.b.read(self.values[op.buffer], self.all_indices(op.position), self.guards(op))

    def visit_write(self, op: ops.WriteOp) -> None:
        self.b.write(self.values[op.buffer], self.all_indices(op.position), self.values[op.value], self.guards(op))

    def visit_load(self, op: ops.LoadOp) -> SSAValue:
        return self.b.load(self.values[op.buffer], self.index(op.offset), op.result.type, self.guards(op))

    def visit_gather(self, op: ops.GatherOp) -> SSAValue:
        buffer, offsets = self.all_values((op.buffer, op.offsets))
        return self.b.gather(buffer, self.index(op.offset), offsets, op.result.type, self.guards(op))

    def visit_store(self, op: ops.StoreOp) -> None:
        self.b.store(
            self.values[op.buffer], self.index(op.offset), self.values[op.value], self.guards(op), op.streaming
        )

    def visit_index(self, op: ops.IndexOp) -> SSAValue:
        return self.b.index(self.index(op.index), op.result.type)

    def visit_test(self, op: ops.TestOp) -> SSAValue:
        return self.b.broadcast(self.b.test(self.guards(op)), types.lanes(op.result.type))

    def visit_loop(self, op: ops.LoopOp) -> None:
        def body(axes: list[Index]) -> None:
            self.enter(op, axes)

        self.b.loop(op.plans, self.all_indices(op.extents), body)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        extents = self.all_indices(op.extents)
        return self.b.reduce(op.combiner, op.plans, extents, lambda axes: self.enter(op, axes)[0])

    def visit_fold(self, op: ops.FoldOp) -> Values:
        extents, initial = self.all_indices(op.extents), self.all_values(op.initial)
        body, combine = partial(self.enter, op), partial(self.combined, op)
        return self.b.fold(op.plans, extents, body, combine, initial, op.commutative)

    def combined(self, op: ops.FoldOp, both: Values) -> Values:
        """Visits the combiner of `op` for a left and a right tuple, end to end."""
        self.values.update(zip(op.combining.args, both, strict=True))
        return self.visit_body(op.combining)

    def visit_recur(self, op: ops.RecurOp) -> Values:
        extent, initial = self.index(op.extents[0]), self.all_values(op.initial)
        return self.b.recur(op.plans[0], extent, lambda at, carried: self.enter(op, [at], carried), initial)

    def visit_for(self, op: ops.ForOp) -> Values:
        start, stop = self.all_indices(op.bounds)
        return self.b.iterate(
            op.label,
            start,
            stop,
            lambda index, carried: self.enter(op, [index], carried),
            self.all_values(op.inputs),
            op.unroll,
        )

    def visit_range(self, op: ops.RangeOp) -> Values:
        start, stop = self.all_indices(op.bounds)
        initial = self.all_values(op.initial)
        return self.b.steps(op.label, start, stop, lambda at, held: self.enter(op, [at], held), initial, op.parallel)

    def visit_clamp(self, op: ops.ClampOp) -> None:
        self.indices[op.variables[0]] = self.b.clamp(self.values[op.value], self.index(op.first), self.index(op.last))

    def visit_where(self, op: ops.WhereOp) -> Values:
        return self.b.where(self.values[op.mask], lambda: self.enter(op, ()), self.all_values(op.otherwise), op.rare)

    def visit_tile(self, op: ops.TileOp) -> Values:
        return self.b.tile(op.label, op.size, lambda index: self.enter(op, [index]), op.vector, op.combiner)

    def visit_other(self, op: ops.Op) -> Values:
        """Copies any op with all of its properties."""
        inputs = self.all_values(op.inputs)
        if op.regions:
            return self.b.region(
                lambda block, _: op.remade(inputs, self.index, block),
                [(v.name, self.index(v.first), self.index(v.last) + 1) for v in op.variables],
                lambda indices, carried: self.enter(op, indices, carried),
                inputs,
            )
        new = op.remade(inputs, self.index)
        if op.variables:
            self.indices[op.variables[0]] = self.b.define(new)
            return new.results
        return self.b.add(new).results


@dataclass(frozen=True)
class KernelPass(ModulePass):
    """A pass that replaces the module's kernel with what `rewrite` builds."""

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        """The new kernel's body, or None if `kernel` is as it should be, perhaps after edits in place."""
        raise NotImplementedError

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        kernel = ops.kernel_of(op)
        built = self.rewrite(kernel)
        if built is None:
            kernel.update(stage=self.name)
        else:
            op.body.block.detach_op(kernel)
            op.body.block.add_op(built.kernel(kernel.label, self.name, kernel.target))
