"""The order of the scheduler's decisions. Each takes the earlier ones as given."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from lanewise.ir.dialect import ops
from lanewise.ir.index import Var
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import constant_arrays, dependence, rigid_axes, written_in
from lanewise.passes.schedule.automatic.loops import (
    block_for_cache,
    cross_in_blocks,
    decode_by_blocks,
    order_by_strides,
    pack_by_blocks,
    share_among_threads,
)
from lanewise.passes.schedule.automatic.nest import KernelFacts, Nest
from lanewise.passes.schedule.automatic.rows import sweep_rows
from lanewise.passes.schedule.automatic.tiles import choose_tiles
from lanewise.passes.schedule.automatic.vectors import choose_vectors

Plans = dict[ops.BandOp, dict[Var, AxisPlan]]


def _choose_loops(root: Nest) -> None:
    if root.recurs or decode_by_blocks(root):
        return
    if not sweep_rows(root):
        if pack_by_blocks(root):
            return
        block_for_cache(root)
        cross_in_blocks(root)
    share_among_threads(root)


def plan_statements(kernel: ops.KernelOp, statements: Iterable[ops.BandOp], names: Mapping[Var, str]) -> Plans:
    facts = KernelFacts(kernel.target, dependence(kernel), constant_arrays(kernel), rigid_axes(kernel), names)
    plans: Plans = {}
    for statement in statements:
        root = Nest(statement, facts)
        is_short = max(nest.iterations for nest in root.walk()) < budgets.SHORT_JOB
        runs_once = is_short and bool(written_in(statement) & facts.constants)
        if not runs_once:
            choose_vectors(root)
        for nest in root.walk():
            order_by_strides(nest)
        if not runs_once:
            choose_tiles(root)
            _choose_loops(root)
        plans.update((nest.op, nest.plans) for nest in root.walk())
    return plans
