"""Questions that several passes ask of a kernel."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.function_types import IDENTITIES
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.dialect.shortcuts import ops_of
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import Index, Var
from lanewise.ir.index.bounds import unclamped
from lanewise.ir.instructions import WIDE
from lanewise.passes.core.rebuild import walk

# What estimates assume of a value that only the call will give.
_NOMINAL_EXTENT, _NOMINAL_STRIDE, NOMINAL_TAPS = 1024, 65600, 3
NOMINAL_SLICE = 24  # Between two bounds from data, as a row of a sparse matrix is.


def varying_in(index: Index) -> list[Var]:
    """Its variables that change within a statement."""
    return [variable for variable in index.variables if not is_uniform(variable.value)]


def _middle(variable: Var) -> int:
    first, last = nominal(variable.first), nominal(variable.last)
    return max((first + last) // 2 if first >= 0 and last < 2**31 - 1 else min(_NOMINAL_EXTENT, last), first)


def _nominal_value(variable: Var) -> int:
    if not is_uniform(variable.value):
        return 0
    if not isinstance(variable.value.owner, ops.SizeOp):
        return _middle(variable)
    return _NOMINAL_STRIDE if variable.lo < 0 else NOMINAL_TAPS if variable.value.owner.short else _NOMINAL_EXTENT


def nominal(index: Index) -> int:
    """The value in the first iteration, for typical sizes."""
    return index.evaluate(_nominal_value) if index.terms else index.constant


def follows_steps(index: Index) -> bool:
    """Whether it holds the step of a `lw.range`, or a bound from data."""
    return any(is_uniform(each.value) and not isinstance(each.value.owner, ops.SizeOp) for each in index.variables)


def nominal_extent(extent: Index) -> int:
    """A difference of sizes, such as a dilated window leaves, can be negative for the typical ones."""
    value = nominal(extent)
    if varying := varying_in(extent):  # A triangle's first row, or the first bound from data, is not typical.
        value = max(value, extent.evaluate(lambda each: _middle(each) if each in varying else _nominal_value(each)))
    if value <= 0 and (follows_steps(extent) or any(isinstance(each.value.owner, ops.ClampOp) for each in varying)):
        return min(NOMINAL_SLICE, extent.hi)
    return _NOMINAL_EXTENT if value < 0 and extent.terms and not varying_in(extent) else max(value, 0)


def volume(extents: Iterable[Index]) -> int:
    return math.prod(map(nominal_extent, extents))


def extent_of(variable: Var) -> Index:
    return variable.last + 1


def stride(offset: Index, variable: Var) -> int:
    """The usual change of `offset` from one iteration to the next, leaving aside borders and jumps between blocks."""
    offset, _ = unclamped(offset, variable)
    step = offset.step(variable)
    if step is not None:
        return nominal(step)
    first, second, third = (nominal(offset.substitute({variable: Index.of(at)})) for at in range(3))
    return min(second - first, third - second, key=abs)


def within(op: Operation, kind: Any = Operation) -> Iterator[Any]:
    """As `walk`, with `op` itself."""
    if kind is Operation or isinstance(op, kind):
        yield op
    if op.regions:
        yield from walk(op, kind)


def enclosing_axes(op: Operation) -> list[Var]:
    """The variables of the loops and reductions around `op`, outermost first."""
    parent = op.parent_op()
    return [*enclosing_axes(parent), *parent.variables] if isinstance(parent, ops.BandOp) else []


def is_private(buffer: SSAValue) -> bool:
    """Whether each iteration of some loop has its own copy of the array."""
    return isinstance(buffer.owner, ops.AllocOp) and not ops.is_statement(buffer.owner)


def memory_of(buffer: SSAValue) -> Hashable:
    """Equal for arrays that may be one within a statement: arguments of one shape can be one array, passed twice.

    `dsl/planning/aliasing.py` states what the passes may assume.
    """
    array = ops.array_of(buffer)
    is_own = isinstance(buffer.owner, ops.AllocOp) or array.result or array.constant
    return buffer if is_own else (array.type.shape, array.type.itemsize)


def written_in(op: Operation) -> set[SSAValue]:
    return {access.buffer for access in within(op, ops.AccessOp) if not access.results}


def read_in(op: Operation) -> set[SSAValue]:
    return {access.buffer for access in within(op, ops.AccessOp) if access.results}


def clamps_in(op: ops.AccessOp | ops.TestOp) -> list[ops.ClampOp]:
    """Those that give its indices from data, where these change within the statement."""
    return [symbol.owner for symbol in op.symbols if isinstance(symbol.owner, ops.ClampOp) and not is_uniform(symbol)]


def follows_data(op: ops.AccessOp | ops.TestOp) -> bool:
    """Whether its place comes from values that change within the statement, and so has no stride along their axes."""
    return bool(clamps_in(op))


def lookup_axes(op: ops.AccessOp, axes_of: dict[SSAValue, frozenset[Var]]) -> frozenset[Var]:
    """The axes along which its place follows data."""
    return frozenset().union(*(axes_of[clamp.result] for clamp in clamps_in(op)))


def only_places_loads(op: ops.ClampOp) -> bool:
    """Whether its variable is in no guard or value, only in the offsets of loads. Only then may it differ by lane."""
    users = (use.operation for use in op.result.uses)
    return all(
        isinstance(user, ops.LoadOp) and not any(op.variables[0] in guard.variables for guard in user.guards)
        for user in users
    )


def bounding_axes(op: Operation) -> set[Var]:
    """The axes on which an extent depends. Their iterations differ in length, so they cannot run in lockstep."""
    extents = [extent for band in within(op, ops.BandOp) for extent in band.extents]
    return {variable for extent in extents for variable in varying_in(extent)}


def rigid_axes(kernel: ops.KernelOp) -> set[Var]:
    """The axes that cannot run in lockstep: an extent follows them, or a guard does through an index from data."""
    clamps = [op for op in walk(kernel, ops.ClampOp) if not only_places_loads(op)]
    axes_of = dependence(kernel) if clamps else {}
    return bounding_axes(kernel).union(*(axes_of[op.result] for op in clamps))


def _body_copies(op: Operation) -> int:
    if isinstance(op, ops.TileOp):
        return op.size
    return (op.stop - op.start).static or 1 if isinstance(op, ops.ForOp) and op.unroll else 1


def unrolled_size(op: Operation) -> int:
    return _body_copies(op) * sum(map(unrolled_size, ops_of(op.regions[0].block))) if op.regions else 1


def copies_of(op: Operation) -> int:
    """How many times `unrolled_size` counts the op."""
    parent = op.parent_op()
    return 1 if parent is None else _body_copies(parent) * copies_of(parent)


def dependence(kernel: ops.KernelOp) -> dict[SSAValue, frozenset[Var]]:
    """For each value, the axes along which it changes."""
    found: dict[SSAValue, frozenset[Var]] = {}
    none: frozenset[Var] = frozenset()

    def visit(parent: Operation) -> None:
        for op in ops_of(parent.regions[0].block):
            if isinstance(op, ops.RangeOp):
                found.update(dict.fromkeys(op.body.args, none))
            elif isinstance(op, ops.RecurOp):
                found.update(dict.fromkeys(op.body.args[1:], frozenset((*enclosing_axes(op), *op.variables))))
            if op.regions:
                visit(op)
            if not op.results:
                continue
            if isinstance(op, ops.RangeOp):
                result = none
            elif isinstance(op, ops.Op):
                varying = (v for index in op.expressions for v in varying_in(index))
                axes = {axis for v in varying for axis in found.get(v.value, (v,))}
                axes.update(*(found.get(value, none) for value in (*op.inputs, *(op.yielded if op.regions else ()))))
                axes.update(enclosing_axes(op) if isinstance(op, ops.AllocOp) else ())
                result = frozenset(axes.difference(op.variables))
            else:
                result = none.union(*(found.get(value, none) for value in op.operands))
            found.update(dict.fromkeys(op.results, result))

    visit(kernel)
    return found


def slice_of(value: SSAValue, scope: Operation) -> list[Operation]:
    """The ops inside `scope` that compute `value`, operands first."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    pending: list[tuple[object, bool]] = [(value.owner, False)]
    while pending:
        op, finished = pending.pop()
        if not isinstance(op, Operation):
            continue
        if finished:
            order.append(op)
        elif op not in seen and scope.is_ancestor(op):
            inside = list(op.walk())
            seen.update(inside)
            pending.append((op, True))
            pending += [(operand.owner, False) for inner in inside for operand in inner.operands]
    return order


def constant_arrays(kernel: ops.KernelOp) -> set[SSAValue]:
    """The constant arguments, and the scratch that one statement computes from nothing else."""
    constants = {op.result for op in kernel.body.ops if isinstance(op, ops.ArrayOp) and op.array.constant}
    if not constants:
        return constants
    statements = [(op, written_in(op)) for op in kernel.body.ops if isinstance(op, ops.LoopOp)]
    writers = [buffer for op in kernel.body.ops for buffer in written_in(op)]
    varying: set[SSAValue] = set()
    for op in kernel.body.ops:
        if isinstance(op, ops.ScalarOp | ops.AccessOp | ops.RegionOp) or varying.intersection(op.operands):
            varying.update(op.results)
    for op, written in statements:
        outputs = {buffer for buffer in written if not is_private(buffer)}
        inputs = {buffer for buffer in read_in(op) if not is_private(buffer)}
        if (
            inputs <= constants
            and all(isinstance(buffer.owner, ops.AllocOp) and writers.count(buffer) == 1 for buffer in outputs)
            and not any(varying.intersection(inner.operands) for inner in walk(op))
        ):
            constants |= outputs
    return constants


def guarded_term(op: ops.ReduceOp) -> tuple[tuple[Index, ...], SSAValue]:
    """The guards outside which a reduction's body yields the identity, and what it yields inside them."""
    term, identity = op.yielded[0], IDENTITIES[op.combiner](types.bits(op.result.type))
    guards: list[Index] = []
    while (parts := operands_if(term, "select")) and constant_of(parts[2]) == identity:
        if not (own := guards_of(parts[0])):
            break
        guards, term = guards + own, parts[1]
    return tuple(dict.fromkeys(guards)), term


def guards_of(condition: SSAValue) -> list[Index]:
    """The guards that together say the same as a condition, or none if it depends on data."""
    if isinstance(condition.owner, ops.TestOp):
        return [] if follows_data(condition.owner) else list(condition.owner.guards)
    sides = [guards_of(side) for side in operands_if(condition, "andi")]
    return [guard for side in sides for guard in side] if all(sides) else []


def pairs_rows(op: ops.ReduceOp) -> bool:
    """Whether it sums wide dot products, for which two rows of a tile share one instruction."""
    return (function_of(guarded_term(op)[1].owner) or "").endswith(WIDE)


def is_contraction(op: ops.ReduceOp, axes_of: dict[SSAValue, frozenset[Var]]) -> bool:
    """Whether it sums products of which one factor is shared between results."""
    term = guarded_term(op)[1].owner
    function = function_of(term) or ""
    if not isinstance(term, Operation) or op.combiner not in ("addf", "addi", "addi.halves"):
        return False
    if function not in ("mulf", "muli") and not function.startswith("dot."):
        return False
    left, right = (axes_of[factor] for factor in term.operands[-2:])
    reduced = set(op.variables)
    return bool(left & reduced and right & reduced) and left - reduced != right - reduced
