"""Copies a padded operand that a contraction reads many times, border included, so its tiles need no guards.

`sum_r x[h + r - 1] * w[o, r]` with guards on `x` gets an earlier loop `padded[p] = x[p - 1] if 1 <= p <= H else fill`.
The copy is as large as the operand and its border. A narrow operand also gets its summed axis innermost,
where a dot-product instruction wants it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import operands_if
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import Compound, Index, Var, maximum
from lanewise.ir.index.bounds import greatest, least
from lanewise.ir.machine_model import MachineModel
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import (
    dependence,
    enclosing_axes,
    extent_of,
    follows_data,
    guarded_term,
    is_contraction,
    nominal,
    varying_in,
    volume,
    written_in,
)
from lanewise.passes.core.operands import Dependence, is_windowed
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage, statement_of

# A border is largest in proportion where a dynamic extent is small.
_SMALL_EXTENT = 32


def _is_axis(variable: Var) -> bool:
    return not is_uniform(variable.value)


def reuse_of_read(read: ops.ReadOp) -> int:
    """How many results use each element, counting an axis that is divided, as that over groups is."""
    reuse = 1
    for axis in enclosing_axes(read):
        first, last = (
            tuple(nominal(i.substitute({axis: at})) for i in read.position) for at in (axis.first, axis.last)
        )
        if first == last:
            reuse *= volume([extent_of(axis)])
        elif all(index.step(axis) in (None, 0) for index in read.position):
            compounds = (atom for index in read.position for atom in index.terms if isinstance(atom, Compound))
            reuse *= max((atom.right.constant for atom in compounds if atom.kind == "//"), default=1)
    return reuse


def _border_guards(read: ops.ReadOp) -> list[tuple[int, int, Index]] | None:
    """Each guard as a dimension, a sign and a rest, if each bounds one index."""
    found = []
    for guard in read.guards:
        rests = ((at, sign, guard - index * sign) for at, index in enumerate(read.position) for sign in (1, -1))
        match = next((each for each in rests if not varying_in(each[2])), None)
        if match is None:
            return None
        found.append(match)
    return found


def _bounding_box(read: ops.ReadOp) -> tuple[list[Index], list[Index]]:
    """The first corner and the shape of all that the read reaches, its border included."""
    corner = [least(index, _is_axis) for index in read.position]
    return corner, [maximum(greatest(index, _is_axis) - low + 1, 0) for index, low in zip(read.position, corner)]


def _is_in_proportion(read: ops.ReadOp, model: MachineModel) -> bool:
    """Whether the copy is near the size of the data. A widely dilated window would make it almost all border."""

    def elements(shape: Sequence[Index]) -> int:
        return math.prod(max(extent.evaluate(lambda _: _SMALL_EXTENT), 0) for extent in shape)

    arrays = [read.array, *map(ops.array_of, written_in(statement_of(read)))]
    data = sum(elements(array.type.shape) for array in arrays)
    return elements(_bounding_box(read)[1]) <= max(model.most_padded_growth * data, model.small_padded_elements)


def filled(read: ops.ReadOp, axes_of: Dependence) -> tuple[SSAValue, SSAValue | None]:
    """The padded value of a read, and what it holds outside the borders if that is not zero."""
    for use in read.result.uses if read.result.has_one_use() else ():
        for value in use.operation.results:
            parts = operands_if(value, "select")
            test = parts[0].owner if parts else None
            is_border = isinstance(test, ops.TestOp) and set(test.guards) == set(read.guards)
            if is_border and parts[1] is read.result and not axes_of[parts[2]] and can_stage(parts[2], ()):
                return value, parts[2]
    return read.result, None


class _Padder(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of = dependence(kernel)
        self.reads = [
            (op, read)
            for op in walk(kernel, ops.ReduceOp)
            if is_contraction(op, self.axes_of) and not guarded_term(op)[0]
            for read in op.body.ops
            if isinstance(read, ops.ReadOp) and self._pays(op, read)
        ]

    def _summed_dimension(self, op: ops.ReduceOp, read: ops.ReadOp) -> int | None:
        """The dimension that dot products would run along, for elements narrow enough to have them."""
        for at, index in enumerate(read.position):
            plain = [atom for atom in index.terms if isinstance(atom, Var)]
            if read.array.type.itemsize < 4 and len(plain) == 1 and plain[0] in op.variables:
                return at
        return None

    def _pays(self, op: ops.ReduceOp, read: ops.ReadOp) -> bool:
        layout, summed = read.array.type, self._summed_dimension(op, read)
        scattered = summed is not None and layout.strides[summed] != layout.itemsize
        # A divided axis comes by an element again for each of its fields, which is no window.
        scattered &= not (read.array.constant and any(isinstance(a, Compound) for i in read.position for a in i.terms))
        return (
            (bool(read.guards) or (scattered and is_windowed(read.buffer, self.axes_of[read.result])))
            and reuse_of_read(read) >= self.target.model.reuse_to_copy
            and not follows_data(read)
            and _border_guards(read) is not None
            and can_stage(read.result, self.axes_of[read.result])
            and _is_in_proportion(read, self.target.model)
        )

    def prepare(self, statement: ops.BandOp) -> None:
        for op, read in self.reads:
            if statement_of(op) is statement:
                self._pad(op, read)

    def _pad(self, op: ops.ReduceOp, read: ops.ReadOp) -> None:
        source, (value, outside) = read.array.type, filled(read, self.axes_of)
        corner, shape = (self.all_indices(indices) for indices in _bounding_box(read))
        summed = self._summed_dimension(op, read)
        order = sorted(range(len(shape)), key=lambda at: (at == summed, -abs(nominal(source.strides[at]))))
        blocks = [(block.axis, block.size) for block in source.blocks if summed is None and corner[block.axis] == 0]
        padded = self.b.alloc(Array(f"{read.array.name}_padded", ArrayType.dense(source.dtype, shape, order, blocks)))

        def fill(axes: list[Index]) -> None:
            position = [axes[order.index(at)] for at in range(len(order))]
            indices = [index + low for index, low in zip(position, corner)]
            guards = [indices[at] * sign + self.index(rest) for at, sign, rest in _border_guards(read) or ()]
            guards += [g for i, extent in zip(indices, source.shape) for g in (i, self.index(extent) - 1 - i)]
            element = self.b.read(self.values[read.buffer], indices, guards)
            if outside is not None:
                element = self.b.apply("select", self.b.test(guards), element, self._outside(outside))
            self.b.write(padded, position, element)

        self.b.loop([AxisPlan(f"d{at}") for at in order], [shape[at] for at in order], fill)
        self.replaced[value] = lambda: self.b.read(
            padded, [self.index(i) - low for i, low in zip(read.position, corner)]
        )

    def _outside(self, value: SSAValue) -> SSAValue:
        is_built = not isinstance(value.owner, Operation) or ops.is_statement(value.owner)
        return self.values[value] if is_built else self.recompute(value, {})


@dataclass(frozen=True)
class PadOperands(KernelPass):
    name = "pad-operands"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        padder = _Padder(kernel)
        return padder.run() if padder.reads else None
