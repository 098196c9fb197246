"""Makes a stage of a contraction that stands inside another reduction, where it could have no register tile.

`for i: max_j sum_k a[i, k] * b[k, j]` becomes `for i, j: p[i, j] = sum_k ...`, then `for i: max_j p[i, j]`.
"""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.passes.core.analysis import (
    dependence,
    enclosing_axes,
    extent_of,
    guarded_term,
    is_contraction,
    rigid_axes,
    volume,
)
from lanewise.passes.core.rebuild import walk
from lanewise.passes.core.staging import Staging, can_stage


def nested_products(kernel: ops.KernelOp) -> dict[str, ops.ReduceOp]:
    """By the name that each one's stage would have."""
    nested = [op for op in walk(kernel, ops.ReduceOp) if isinstance(op.parent_op(), ops.ReduceOp)]
    if not nested:
        return {}
    axes_of, rigid, taken = dependence(kernel), rigid_axes(kernel), {op.label for op in walk(kernel, ops.ArrayOp)}

    def is_candidate(op: ops.ReduceOp) -> bool:
        axes, outer = axes_of[op.result], op.parent_op()
        assert isinstance(outer, ops.ReduceOp)
        return (
            is_contraction(op, axes_of)
            and bool(axes & {*outer.variables})
            and not axes & rigid
            and can_stage(op.result, axes)
        )

    names = (name for number in range(len(nested) + len(taken)) if (name := f"product{number}") not in taken)
    return dict(zip(names, filter(is_candidate, nested)))


def needs_a_tile(op: ops.ReduceOp, kernel: ops.KernelOp) -> bool:
    """Whether it is long, and both its factors have many uses."""
    axes_of, model = dependence(kernel), kernel.target.model
    factors = guarded_term(op)[1].owner.operands[-2:]  # type: ignore[union-attr]
    uses = (volume(extent_of(axis) for axis in axes_of[op.result] - axes_of[factor]) for factor in factors)
    return volume(op.extents) >= model.long_reduction_terms and min(uses) >= model.reuse_to_compact


class _Storer(Staging):
    by_index = True

    def __init__(self, kernel: ops.KernelOp, products: Mapping[str, ops.ReduceOp]) -> None:
        super().__init__(kernel)
        self.products, self.axes_of = products, dependence(kernel)

    def prepare(self, statement: ops.BandOp) -> None:
        for name, op in reversed(list(self.products.items())):
            if statement.is_ancestor(op):
                self.stage(name, op.result, [axis for axis in enclosing_axes(op) if axis in self.axes_of[op.result]])


def stored(kernel: ops.KernelOp, products: Mapping[str, ops.ReduceOp]) -> Builder:
    return _Storer(kernel, products).run()
