"""What the GPU passes share: the parts of a statement, and ways to rebuild them apart from each other."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1, i8
from xdsl.ir import Attribute, Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import ZERO, Index
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import memory_of, varying_in, within
from lanewise.passes.core.rebuild import Rebuilder, walk


class Scratch:
    """`count` values of one type in a `lw.alloc`. An `i1` is kept as a byte."""

    def __init__(self, builder: Builder, name: str, value_type: Attribute, count: Index) -> None:
        self._b, self._is_flag = builder, value_type == i1
        self._stored = i8 if self._is_flag else value_type
        layout = ArrayType.dense(types.dtype_of(self._stored), [count])
        self._buffer, self._itemsize = builder.alloc(Array(name, layout)), layout.itemsize

    def load(self, position: Index) -> SSAValue:
        value = self._b.load(self._buffer, position * self._itemsize, self._stored)
        return self._b.apply("cmpi.ne", value, 0) if self._is_flag else value

    def store(self, position: Index, value: SSAValue) -> None:
        stored = self._b.apply("extui", value, to=i8) if self._is_flag else value
        self._b.store(self._buffer, position * self._itemsize, stored)


def used_by(op: Operation) -> Iterator[SSAValue]:
    """The operands of an op and of all ops inside it."""
    return (operand for inner in op.walk() for operand in inner.operands)


def storable(value: SSAValue) -> SSAValue:
    """Memory holds no index. One from data travels as its integer, and is clamped again where it arrives."""
    return value.owner.value if isinstance(value.owner, ops.ClampOp) else value


def flatten(indices: Sequence[Index], extents: Sequence[Index]) -> Index:
    position = ZERO
    for index, extent in zip(indices, extents, strict=True):
        position = position * extent + index
    return position


def unflatten(position: Index, extents: Sequence[Index]) -> list[Index]:
    """The inverse of `flatten`. A position past the end gives a first index past its extent."""
    indices: list[Index] = []
    for extent in reversed(extents[1:]):
        indices.insert(0, position % extent)
        position = position // extent
    return [position, *indices] if extents else []


class Statement:
    """A top-level loop. `bands` are the reductions and loops directly in its body, which a team of items can share.

    Usually these are all reductions that can run before the rest of the body, and then they are its `reductions`.
    Otherwise it `is_ordered`: each band has to run in its turn.
    """

    def __init__(self, loop: ops.LoopOp) -> None:
        self.loop = loop
        self._order = {op: number for number, op in enumerate(walk(loop))}
        self.bands = [op for op in loop.body.ops if isinstance(op, ops.BandOp)]
        self.private = [op for op in loop.body.ops if isinstance(op, ops.AllocOp)]
        self.is_ordered = bool(self.private) or self._has_order()
        self.reductions = [op for op in self.bands if isinstance(op, ops.ReduceOp) and not self.is_ordered]

    def _has_order(self) -> bool:
        written: set[Hashable] = set()
        stale = False
        for op in self.loop.body.ops:
            accesses = list(within(op, ops.AccessOp))
            stale = stale or any(access.results and memory_of(access.buffer) in written for access in accesses)
            written.update(memory_of(access.buffer) for access in accesses if not access.results)
            if isinstance(op, ops.LoopOp) or (op.regions and op.results and (stale or ops.has_effects(op))):
                return True
        return False

    @cached_property
    def runs(self) -> list[list[Operation]]:
        """The ops before, between and after the bands. A reduction heads the run that takes its result."""
        runs: list[list[Operation]] = [[]]
        for op in self.loop.body.ops:
            if isinstance(op, ops.BandOp):
                runs.append([])
            if not isinstance(op, ops.LoopOp | ops.AllocOp | arith.ConstantOp):
                runs[-1].append(op)
        return runs

    def passed_on(self, run: Sequence[Operation]) -> list[SSAValue]:
        """The values of a run that a band or a later run uses."""
        inside = {inner for op in run if op not in self.bands for inner in op.walk()}
        used = (value for op in run for value in op.results if any(use.operation not in inside for use in value.uses))
        return [value for value in dict.fromkeys(map(storable, used)) if value.owner in run]

    def sources(self, op: Operation, is_leaf: Callable[[Operation], bool]) -> list[Operation]:
        """The ops of the statement, outside `op`, that it needs, in order. What a leaf needs is left out."""
        found: set[Operation] = set()
        pending = [op]
        while pending:
            user = pending.pop()
            inside = set(user.walk())
            for value in used_by(user):
                source = value.owner
                if (
                    isinstance(source, Operation)
                    and source in self._order
                    and not (source in inside or source in found)
                ):
                    found.add(source)
                    if not is_leaf(source):
                        pending.append(source)
        return sorted(found, key=self._order.__getitem__)


class StatementRebuilder(Rebuilder):
    """Rebuilds each statement with `rebuild`. A reduction in `replaced` is computed by its callback instead."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.replaced: dict[Operation, Callable[[], SSAValue]] = {}
        self._host = self.b.block
        self._derived: dict[Index, Index] = {}

    def run(self) -> Builder:
        for op in self.kernel.body.ops:
            if isinstance(op, ops.LoopOp):
                self.b.location = op.location
                self.rebuild(Statement(op))
            else:
                self.visit(op)
        # A copy numbers each derived variable before the loops that it was put in front of, as parsing would.
        return Rebuilder(self.b.kernel("")).run() if self._derived else self.b

    def rebuild(self, statement: Statement) -> None:
        raise NotImplementedError

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        return self.replaced[op]() if op in self.replaced else super().visit_reduce(op)

    def visit_sources(self, statement: Statement, op: Operation) -> None:
        for source in statement.sources(op, self.replaced.__contains__):
            self.visit(source)
        self.b.location = op.location

    def derive(self, name: str, value: Index) -> Index:
        """`value`, computed once by the host where it is more than a sum of sizes."""
        if value.lo == value.hi:
            return Index.of(value.lo)
        if value.variables == set(value.terms) or any(v.value.owner.parent is not self._host for v in value.variables):
            return value
        if value not in self._derived:
            op = ops.DeriveOp(name, value)
            op.location = self.b.location
            self._host.add_op(op)
            op.bind(op.new_variables())
            self._derived[value] = op.variables[0].index
        return self._derived[value]

    def in_sizes(self, value: Index) -> Index:
        """`value` without derived variables, as a `lw.alloc` needs it."""
        while derived := {v: v.value.owner.index for v in varying_in(value)}:
            value = value.substitute(derived)
        return value
