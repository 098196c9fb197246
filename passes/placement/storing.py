"""Makes stages of values that the front end left inside a loop, where the target's register tiles want them outside.

A contraction inside another reduction can have no tile: `for i: max_j sum_k a[i, k] * b[k, j]` becomes
`for i, j: p[i, j] = sum_k ...`, then `for i: max_j p[i, j]`. A factor that is computed from several arrays, as in
`sum_k (a[i, k] - m[i]) * b[k, j]`, would be computed again for each tile of `j`. One that is rounded to bytes or to
bfloat16 is stored as such, since a dot-product instruction takes its words from memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial

from xdsl.dialects.builtin import bf16, i8
from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of, operands_if
from lanewise.ir.index import Var
from lanewise.ir.instructions import Effect, has_instruction
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import (
    constant_arrays,
    dependence,
    enclosing_axes,
    extent_of,
    guarded_term,
    is_contraction,
    rigid_axes,
    slice_of,
    stride,
    volume,
)
from lanewise.passes.core.formulas import formula
from lanewise.passes.core.operands import Dependence, is_windowed
from lanewise.passes.core.rebuild import walk
from lanewise.passes.core.staging import Staging, can_stage, statement_of

_WIDENINGS = ("extf", "extsi", "extui")


class Storable:
    """`products` and `factors` are by the names that their stages would have."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        self.kernel, self.model = kernel, kernel.target.model
        sums = [op for op in walk(kernel, ops.ReduceOp) if op.combiner in ("addf", "addi")]
        self.axes_of = dependence(kernel) if sums else {}
        contractions = [op for op in sums if is_contraction(op, self.axes_of)]
        self._rigid = rigid_axes(kernel) if contractions else set()
        self.products = self._named("product", (op.result for op in contractions if self._is_nested(op)))
        factors = dict.fromkeys(each for op in contractions for each in _computed_factors(op, kernel.target))
        self.factors = self._named("factor", _first_of_each(factors, self.axes_of))

    def _named(self, stem: str, values: Iterable[SSAValue]) -> dict[str, SSAValue]:
        axes_of = self.axes_of
        legal = [each for each in values if not axes_of[each] & self._rigid and can_stage(each, axes_of[each])]
        taken = {op.label for op in walk(self.kernel, ops.ArrayOp)} if legal else set()
        names = (name for number in itertools.count() if (name := f"{stem}{number}") not in taken)
        return dict(zip(names, dict.fromkeys(legal)))

    def _is_nested(self, op: ops.ReduceOp) -> bool:
        outer = op.parent_op()
        return isinstance(outer, ops.ReduceOp) and not self.axes_of[op.result].isdisjoint(outer.variables)

    def _uses(self, factor: SSAValue, op: ops.ReduceOp) -> int:
        return volume(extent_of(axis) for axis in self.axes_of[op.result] - self.axes_of[factor])

    def worth_storing(self) -> Iterator[tuple[str, SSAValue]]:
        """Narrow arrays and constants are left to `pack`, which keeps them small and decodes them in the tile."""
        constants = constant_arrays(self.kernel) if self.products or self.factors else set()

        def stays_small(factor: SSAValue) -> bool:
            largest = _largest_read(factor)
            return largest is not None and (
                largest.buffer in constants or largest.array.type.itemsize < types.itemsize(factor.type)
            )

        for name, product in self.products.items():
            op = product.owner
            assert isinstance(op, ops.ReduceOp)
            is_reused = min(self._uses(factor, op) for factor in _factors(op)) >= self.model.reuse_to_compact
            is_decoded = any(stays_small(factor) and function_of(factor.owner) for factor in _factors(op))
            is_wide = op.combiner == "addf" and not is_decoded
            is_unrolled = volume(op.parent_op().extents) <= self.model.repeated_terms  # type: ignore[union-attr]
            if is_reused and is_wide and not is_unrolled and volume(op.extents) >= self.model.long_reduction_terms:
                yield name, product
        for name, factor in self.factors.items():
            users = (use.operation.parent_op() for use in factor.uses)
            uses = max((self._uses(factor, op) for op in users if isinstance(op, ops.ReduceOp)), default=0)
            is_larger = all(is_windowed(read.buffer, self.axes_of[factor]) for read in _reads(factor))
            if uses >= self.model.reuse_to_convert and not is_larger and not stays_small(factor):
                yield name, factor


def _factors(contraction: ops.ReduceOp) -> list[SSAValue]:
    term = guarded_term(contraction)[1].owner
    assert isinstance(term, Operation)
    return list(term.operands[-2:])


def _computed_factors(contraction: ops.ReduceOp, target: Target) -> Iterator[SSAValue]:
    factors = _factors(contraction)
    narrow = [part for each in factors for part in operands_if(each, *_WIDENINGS)]
    has_dots = len(narrow) == 2 and all(_fills_words(part, target) for part in narrow)
    for number, factor in enumerate(factors):
        if has_dots and _is_rounded(narrow[number]):
            yield narrow[number]
        elif _reads(factor)[1:]:
            yield factor


def _fills_words(value: SSAValue, target: Target) -> bool:
    return value.type == i8 or (value.type == bf16 and has_instruction(target, Effect.DOT_BF16))


def _is_rounded(value: SSAValue) -> bool:
    """Whether it is narrower than the largest array that it comes from."""
    largest = _largest_read(value)
    return largest is not None and largest.array.type.itemsize > types.itemsize(value.type)


def _largest_read(value: SSAValue) -> ops.ReadOp | None:
    return max(_reads(value), key=lambda read: volume(read.array.type.shape), default=None)


def _reads(value: SSAValue) -> list[ops.ReadOp]:
    """One of each array that it is computed from. None if it takes a reduction."""
    sources = slice_of(value, statement_of(value.owner)) if isinstance(value.owner, Operation) else []
    reads = {op.buffer: op for op in sources if isinstance(op, ops.ReadOp)}
    return [] if any(op.regions for op in sources) else list(reads.values())


def _stored_axes(value: SSAValue, axes_of: Dependence) -> list[Var]:
    """A factor keeps the order of its largest array."""
    assert isinstance(value.owner, Operation)
    axes = [axis for axis in enclosing_axes(value.owner) if axis in axes_of[value]]
    if model := _largest_read(value):
        axes.sort(key=lambda axis: -abs(stride(model.offset, axis)))
    return axes


def _formula(value: SSAValue, axes_of: Dependence) -> Hashable:
    """Equal for two factors of one statement that differ only in their axes, as those of sibling contractions do."""
    return formula(value, _stored_axes(value, axes_of))


def _first_of_each(factors: Iterable[SSAValue], axes_of: Dependence) -> Iterable[SSAValue]:
    first: dict[Hashable, SSAValue] = {}
    for factor in factors:
        first.setdefault(_formula(factor, axes_of), factor)
    return first.values()


class _Storer(Staging):
    def __init__(self, kernel: ops.KernelOp, values: Mapping[str, SSAValue]) -> None:
        super().__init__(kernel)
        self.names, self.axes_of = {value: name for name, value in values.items()}, dependence(kernel)

    def prepare(self, statement: ops.BandOp) -> None:
        for op in walk(statement):
            if not isinstance(op, ops.ReduceOp):
                self._store(op)
        for op in reversed(list(walk(statement, ops.ReduceOp))):
            self._store(op)

    def _store(self, op: Operation) -> None:
        if not op.results or (value := op.results[0]) not in self.names:
            return
        scratch = self.stage(self.names[value], value, _stored_axes(value, self.axes_of), by_index=True)
        own, sums = _formula(value, self.axes_of), walk(statement_of(op), ops.ReduceOp)
        contractions = (other for other in sums if is_contraction(other, self.axes_of))
        for twin in (each for other in contractions for each in _computed_factors(other, self.target)):
            if twin is not value and _formula(twin, self.axes_of) == own:
                self.replaced[twin] = partial(self._fetch, scratch, _stored_axes(twin, self.axes_of))

    def _fetch(self, scratch: SSAValue, axes: list[Var]) -> SSAValue:
        return self.b.read(scratch, [self.indices[axis] for axis in axes])


def stored(kernel: ops.KernelOp, values: Mapping[str, SSAValue]) -> Builder:
    return _Storer(kernel, values).run()
