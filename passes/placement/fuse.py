"""Merges neighbouring statements over the axes that they share, and shrinks the scratch between them.

`for i: m[i] = max_j x[i, j]`, then `for i, j: y[i, j] = x[i, j] - m[i]`, becomes
`for i: m = max_j x[i, j]; for j: y[i, j] = x[i, j] - m`, so each row is used again while it is in the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, Var
from lanewise.ir.machine_model import LINE, MachineModel
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import (
    bounding_axes,
    constant_arrays,
    dependence,
    enclosing_axes,
    extent_of,
    is_contraction,
    memory_of,
    nominal,
    read_in,
    stride,
    volume,
    within,
    written_in,
)
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk

Accesses = dict[Hashable, list[ops.AccessOp]]


def _accesses(operations: Sequence[Operation]) -> Accesses:
    found: Accesses = {}
    for access in (access for op in operations for access in within(op, ops.ReadOp | ops.WriteOp)):
        memory = access.buffer if access.array.unaliased else memory_of(access.buffer)
        found.setdefault(memory, []).append(access)
    return found


def _conflicts(first: Accesses, second: Accesses) -> list[list[ops.AccessOp]]:
    both = (first[key] + second[key] for key in first if key in second)
    return [accesses for accesses in both if any(not access.results for access in accesses)]


def _reduced_by_both(first: ops.LoopOp, second: ops.LoopOp) -> list[list[ops.AccessOp]]:
    """The reads of the arrays that both reduce. In one statement, `join-loops` can make them one."""
    left, right = (_accesses(list(walk(loop, ops.ReduceOp))) for loop in (first, second))
    return [left[key] + right[key] for key in left if key in right]


def shared_dimension(accesses: Sequence[ops.AccessOp], axes: set[Var]) -> int | None:
    """A dimension that every access indexes by one of these axes and nothing else."""
    rank = len(accesses[0].position)
    return next((at for at in range(rank) if all(a.position[at].variable in axes for a in accesses)), None)


def _is_outside(access: ops.AccessOp) -> bool:
    return not isinstance(access.buffer.owner, ops.AllocOp)


def _unshared_strides(access: ops.AccessOp, shared: set[Var]) -> list[Index]:
    dimensions = zip(access.position, access.array.type.strides)
    return [step for index, step in dimensions if index.terms and shared.isdisjoint(index.variables)]


def _runs_at_most_once(band: ops.BandOp) -> bool:
    """Whether an axis has one iteration or none. Fusing drops the axes that never move, as if they had one."""
    return any(axis.hi == 0 and extent_of(axis) != 1 for axis in band.variables)


def only_copies_to_arguments(loop: ops.LoopOp) -> bool:
    """Such a statement may overlap any argument, so it must wait until the others have read theirs."""

    def is_copy(write: ops.WriteOp) -> bool:
        read = write.value.owner
        is_from_scratch = isinstance(read, ops.ReadOp) and not _is_outside(read)
        return is_from_scratch and isinstance(write.buffer.owner, ops.ArgumentOp)

    return all(map(is_copy, walk(loop, ops.WriteOp)))


@dataclass
class Group:
    """Each entry of `shared` holds one axis of every loop."""

    loops: list[ops.LoopOp]
    shared: list[set[Var]]
    accesses: Accesses

    def preceded_by(self, loop: ops.LoopOp, wholly: bool) -> Group | None:
        if len(self.loops) >= budgets.MOST_FUSED_STATEMENTS:
            return None
        own = _accesses([loop])
        conflicts = _conflicts(own, self.accesses)
        if wholly and not conflicts:
            conflicts = _reduced_by_both(loop, self.loops[0])
        shared, free = [], list(loop.variables)
        for axes in self.shared if conflicts else ():
            alike = (axis for axis in free if extent_of(axis) == extent_of(next(iter(axes))))
            axis = next((a for a in alike if all(shared_dimension(c, axes | {a}) is not None for c in conflicts)), None)
            if axis is not None:
                free.remove(axis)
                shared.append(axes | {axis})
        accesses = own | {key: own.get(key, []) + later for key, later in self.accesses.items()}
        group = Group([loop, *self.loops], shared, accesses)
        if wholly:
            return group if shared and len(shared) == len(self.shared) and all(a.hi == 0 for a in free) else None
        return group if shared else None

    def in_runs(self, model: MachineModel) -> Group:
        """Does not fuse a short, nearly contiguous axis: the inner accesses would become strided."""
        every, run = set().union(*self.shared), model.fused_run_bytes
        for access in (access for same in self.accesses.values() for access in same if _is_outside(access)):
            steps = {axis: abs(stride(access.offset, axis)) for axis in enclosing_axes(access) if axis.hi > 0}
            shortest = min(every.intersection(steps), key=steps.__getitem__, default=None)
            if shortest is None or not access.array.type.itemsize < steps[shortest] <= run // 4:
                continue
            is_crossed = any(abs(nominal(step)) > run for step in _unshared_strides(access, every))
            if is_crossed and steps[shortest] * nominal(extent_of(shortest)) <= run * 4:
                group = Group(self.loops, [axes for axes in self.shared if shortest not in axes], self.accesses)
                return group if group.shared and group.keeps_threads_busy(model) else self
        return self

    def walks_down_columns(self, model: MachineModel) -> bool:
        """Whether it shares the contiguous axis and leaves long ones inside, with no reduction that needs that."""
        every = set().union(*self.shared)
        if all(axis in every or axis.hi == 0 for loop in self.loops for axis in loop.variables):
            return False
        reductions = (op for loop in self.loops for op in walk(loop, ops.ReduceOp))
        if any(volume(op.extents) > model.repeated_terms for op in reductions):
            return False
        for access in (access for same in self.accesses.values() for access in same if _is_outside(access)):
            steps = {axis: abs(stride(access.offset, axis)) for axis in enclosing_axes(access)}
            rows = volume(extent_of(axis) for axis, step in steps.items() if step > LINE and axis not in every)
            if rows > 2 * model.streams and any(steps.get(axis) == access.array.type.itemsize for axis in every):
                return True
        return False

    def keeps_threads_busy(self, model: MachineModel) -> bool:
        every = set().union(*self.shared)
        tasks = volume(extent_of(next(iter(axes))) for axes in self.shared)
        accesses = [access for same in self.accesses.values() for access in same]
        for access in accesses:
            used = {axis for index in access.position for axis in index.variables}
            if used - every and any(stride(access.offset, a) == access.array.type.itemsize for a in used & every):
                tasks //= model.columns_per_task
                break
        arrays = (access.array.type for access in accesses)
        small = all(volume(array.shape) <= model.unthreaded_elements and not array.nbytes.terms for array in arrays)
        return tasks >= model.fewest_tasks or small


def groups_in(kernel: ops.KernelOp, wholly: bool, pays: Callable[[Group], bool]) -> list[Group]:
    """Grown backwards, so that each statement joins the one that consumes it."""
    axes_of, constants = dependence(kernel), constant_arrays(kernel)
    groups: list[Group] = []
    growing = None
    for op in reversed([op for body in ops.statement_bodies(kernel) for op in body.ops]):
        growing = None if op.next_op is None else growing
        if not isinstance(op, ops.LoopOp):
            growing = None if read_in(op) or written_in(op) else growing
            continue
        # A contraction needs all its axes for its own tiles, and what is constant runs only once.
        contracts = any(is_contraction(each, axes_of) for each in walk(op, ops.ReduceOp))
        nested = next(walk(op, ops.LoopOp | ops.LoadOp | ops.StoreOp | ops.ForOp | ops.RecurOp), None)
        irregular = nested or bounding_axes(op) or _runs_at_most_once(op)
        if contracts or irregular or written_in(op) & constants or only_copies_to_arguments(op):
            growing = None
        elif growing and (larger := growing.preceded_by(op, wholly)) and pays(larger):
            groups[-1] = growing = larger
        else:
            growing = Group([op], [{axis} for axis in op.variables if axis.hi > 0], _accesses([op]))
            groups.append(growing)
    return [group for group in groups if len(group.loops) > 1]


class _Fuser(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, groups: list[Group]) -> None:
        super().__init__(kernel)
        self.group_of = {loop: group for group in groups for loop in group.loops}
        self.kept_dimensions: dict[SSAValue, list[int]] = {}
        self.last_write: dict[SSAValue, tuple[tuple[Index, ...], SSAValue, Block]] = {}
        self.absorbed: dict[ops.ReduceOp, tuple[ops.LoopOp, dict[Var, Var]]] = {}

    def visit_loop(self, op: ops.LoopOp) -> None:
        group = self.group_of.get(op)
        if group is None:
            super().visit_loop(op)
        elif op is group.loops[-1]:
            leading = [next(axis for axis in op.variables if axis in axes) for axes in group.shared]
            extents = [self.index(extent_of(axis)) for axis in leading]
            self.b.loop([AxisPlan(axis.name) for axis in leading], extents, lambda at: self._fused_body(group, at))

    def visit_range(self, op: ops.RangeOp) -> Values:
        self.last_write.clear()  # A later step may have written the element again.
        return super().visit_range(op)

    def _fused_body(self, group: Group, at: list[Index]) -> None:
        for alike, index in zip(group.shared, at):
            self.indices.update(dict.fromkeys(alike, index))
        self._shrink_scratch(group)
        shared = set().union(*group.shared)
        own = [[axis for axis in loop.variables if axis not in shared and axis.hi > 0] for loop in group.loops]
        for number, (loop, axes) in enumerate(zip(group.loops, own)):
            self.b.location = loop.location
            if not axes:
                self.visit_body(loop.body)
            elif not (own[number + 1 : number + 2] == [[]] and self._absorb(loop, axes, group.loops[number + 1])):

                def body(indices: list[Index], loop: ops.LoopOp = loop, axes: list[Var] = axes) -> None:
                    self.indices.update(zip(axes, indices))
                    self.visit_body(loop.body)

                self.b.loop([AxisPlan(a.name) for a in axes], [self.index(extent_of(a)) for a in axes], body)

    def index(self, old: Index) -> Index:
        single = {axis: axis.first for axis in old.variables if axis.hi == 0 and axis not in self.indices}
        return super().index(old.substitute(single))

    def _shrink_scratch(self, group: Group) -> None:
        for accesses in group.accesses.values():
            if _is_outside(accesses[0]) or (buffer := accesses[0].buffer).uses.get_length() != len(accesses):
                continue
            array = ops.array_of(buffer)
            layout = array.type.substitute(self.indices)
            dropped = {shared_dimension(accesses, axes) for axes in group.shared}
            kept = [at for at, extent in enumerate(layout.shape) if at not in dropped and extent != 1]
            order = sorted(range(len(kept)), key=lambda at: -nominal(array.type.strides[kept[at]]))
            blocks = [(kept.index(block.axis), block.size) for block in layout.blocks if block.axis in kept]
            shrunk = ArrayType.dense(layout.dtype, [layout.shape[at] for at in kept], order, blocks)
            self.values[buffer] = self.b.alloc(replace(array, type=shrunk))
            self.kept_dimensions[buffer] = kept

    def _absorb(self, producer: ops.LoopOp, axes: list[Var], consumer: ops.LoopOp) -> bool:
        """Has the producer run inside the consumer's reduction, if that takes its elements one by one."""
        body, made = list(consumer.body.ops), _accesses([producer])
        reduction = next((op for op in body if isinstance(op, ops.ReduceOp)), None)
        if reduction is None or _runs_at_most_once(reduction):
            return False
        if _conflicts(made, _accesses(body[: body.index(reduction)])):
            return False
        conflicts, free = _conflicts(made, _accesses([reduction])), [a for a in reduction.variables if a.hi > 0]
        matches: dict[Var, Var] = {}
        for axis in axes if conflicts and len(free) == len(axes) else ():
            alike = (other for other in free if extent_of(other) == extent_of(axis) and other not in matches.values())
            pointwise = (
                other for other in alike if all(shared_dimension(c, {axis, other}) is not None for c in conflicts)
            )
            if (other := next(pointwise, None)) is not None:
                matches[axis] = other
        if len(matches) == len(axes):
            self.absorbed[reduction] = producer, matches
        return reduction in self.absorbed

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        if op not in self.absorbed:
            return super().visit_reduce(op)
        producer, matches = self.absorbed[op]

        def body(axes: list[Index]) -> SSAValue:
            self.indices.update({axis: axes[op.variables.index(other)] for axis, other in matches.items()})
            self.visit_body(producer.body)
            return self.enter(op, axes)[0]

        return self.b.reduce(op.combiner, op.plans, self.all_indices(op.extents), body)

    def _position(self, op: ops.AccessOp) -> tuple[Index, ...]:
        kept = self.kept_dimensions.get(op.buffer, range(len(op.position)))
        return self.all_indices(op.position[at] for at in kept)

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        buffer, position = self.values[op.buffer], self._position(op)
        place, value, block = self.last_write.get(buffer, (None, buffer, None))
        # A body is given its parent only when it is finished.
        if place == position and not op.guards and block is not None and block.parent is None:
            return value
        return self.b.read(buffer, position, self.guards(op))

    def visit_write(self, op: ops.WriteOp) -> None:
        buffer, position, value = self.values[op.buffer], self._position(op), self.values[op.value]
        self.b.write(buffer, position, value, self.guards(op))
        self.last_write.pop(buffer, None)
        if not op.guards and isinstance(op.buffer.owner, ops.AllocOp):
            self.last_write[buffer] = position, value, self.b.block

    def run(self) -> Builder:
        super().run()
        for buffer in map(self.values.__getitem__, self.kept_dimensions):
            users = [use.operation for use in buffer.uses]
            for write in users if all(isinstance(user, ops.WriteOp) for user in users) else ():
                write.detach()
                write.erase()
        return self.b


def fused(kernel: ops.KernelOp, groups_of: Callable[[ops.KernelOp, bool], list[Group]]) -> Builder | None:
    """Statements that share all their axes become one loop first (`wholly`), and can then share some with others."""
    if sum(isinstance(op, ops.LoopOp) for body in ops.statement_bodies(kernel) for op in body.ops) < 2:
        return None
    built = None
    for wholly in (True, False):
        if built:
            kernel = built.kernel(kernel.label, kernel.stage, kernel.target)
        groups = groups_of(kernel, wholly)
        built = _Fuser(kernel, groups).run() if groups or built else None
    return built


def _groups_for_threads(kernel: ops.KernelOp, wholly: bool) -> list[Group]:
    model = kernel.target.model
    groups = groups_in(
        kernel,
        wholly,
        lambda group: wholly or (group.keeps_threads_busy(model) and not group.walks_down_columns(model)),
    )
    return [group if wholly else group.in_runs(model) for group in groups]


@dataclass(frozen=True)
class Fuse(KernelPass):
    name = "fuse"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        return fused(kernel, _groups_for_threads)
