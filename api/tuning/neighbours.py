"""The schedules that differ from one by a single idea, the most promising first."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from lanewise.ir.dialect import ops
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import enclosing_axes, extent_of, nominal, volume, within
from lanewise.passes.core.rebuild import walk
from lanewise.passes.schedule import steps
from lanewise.passes.schedule.apply_schedule import steps_of_plan
from lanewise.passes.schedule.steps import Schedule, Step

# Every axis's plan by its name. The axes of each nest are in loop order.
Plans = Mapping[str, AxisPlan]
# Larger tiles spill, and take much of the budget to compile.
_MOST_COPIES = 64
# A nest with a smaller share of the iterations cannot repay a trial.
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class _Band:
    """A loop nest or reduction. `related` are the axes around, in and inside it; `inner` the reductions inside it."""

    axes: tuple[str, ...]
    reduces: bool
    recurs: bool
    outermost: bool
    is_in_task: bool
    related: frozenset[str]
    inner: tuple[str, ...]
    arrays: tuple[str, ...]
    iterations: int


class Space:
    """The schedules of one kernel, given its module after `schedule`. Some are illegal, and that pass refuses them.

    All start with the same `placement`, since another one would make other nests.
    """

    def __init__(self, module: ModuleOp, placement: Sequence[Step], threads: int) -> None:
        self._placement = placement
        kernel = ops.kernel_of(module)
        bands: list[ops.BandOp] = list(walk(kernel, ops.BandOp))
        self._target, self._threads = kernel.target, threads
        self._extents = {axis.name: max(nominal(extent_of(axis)), 1) for op in bands for axis in op.variables}
        self._bands = [_band_of(op) for op in bands]
        self.start: Plans = {plan.name: plan for op in bands for plan in op.plans}

    def schedule(self, plans: Plans) -> Schedule:
        found = list(self._placement)
        for band in self._bands:
            if len(order := self._moving(band, plans)) > 1:
                found.append(steps.reorder(*order))
            for plan in (plan for name, plan in plans.items() if name in band.axes):
                found += steps_of_plan(plan)
        return Schedule(found)

    def neighbours(self, plans: Plans) -> Iterator[Plans]:
        """One from each kind of change in turn, since a short budget ends long before they do."""
        kinds = self._tiles, self._copies, self._orders, self._vectors, self._packs, self._sweeps, self._blocks
        most = max((band.iterations for band in self._bands), default=0)
        busy = [band for band in self._bands if band.iterations >= _LEAST_SHARE * most]
        busy.sort(key=lambda band: -band.iterations)
        streams = [_in_turn([kind(band, plans) for band in busy]) for kind in (*kinds, self._sharing)]
        limit = max(_MOST_COPIES, self._largest_tile(plans))
        return (each for each in _in_turn(streams) if self._largest_tile(each) <= limit)

    def _largest_tile(self, plans: Plans) -> int:
        tiles = (band.related for band in self._bands if not band.inner)
        return max((math.prod(plans[a].unroll * plans[a].interleave for a in axes) for axes in tiles), default=1)

    def _moving(self, band: _Band, plans: Plans) -> list[str]:
        return [name for name in plans if name in band.axes and self._extents[name] > 1]

    def _vectors_along(self, name: str, plans: Plans) -> int:
        return -(-self._extents[name] // plans[name].lanes)

    def _tiles(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        """Other register tiles: rows by columns of accumulators, and one row of operands."""
        axes = self._moving(band, plans)
        if band.reduces or not band.inner or len(axes) < 2:
            return
        column = next((name for name in axes if plans[name].lanes > 1), axes[-1])
        cleared = {**plans, **{name: replace(plans[name], unroll=1) for name in axes}}
        tiles = []
        for row in (name for name in axes if name != column):
            across, down = self._vectors_along(column, plans), self._extents[row]
            for columns in range(1, min(across, 8) + 1):
                fitting = min((self._target.registers - 2) // columns - 1, down)
                for rows in range(max(fitting // 2, 1), fitting + 1):
                    passes = -(-down // rows), -(-across // columns)
                    loads = (passes[0] * across + passes[1] * down) / (across * down)
                    tiles.append((loads * (1 + 0.1 * bool(down % rows)), row, rows, columns))
        tried = set()
        for _, row, rows, columns in sorted(tiles):
            if (row, columns) not in tried:
                tried.add((row, columns))
                yield _changed(_changed(cleared, row, unroll=rows), column, unroll=columns)

    def _copies(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        def along(name: str, field: str) -> Iterator[Plans]:
            now, most = getattr(plans[name], field), self._vectors_along(name, plans)
            counts = (4, 2, most, 8, 3) if now == 1 else (now // 2, now * 2, 1, most, now - 1, now + 1)
            for count in counts:
                if count != now and count <= most:
                    yield _changed(plans, name, **{field: count})

        fields = ("interleave", "unroll") if band.reduces else ("unroll",)
        return _in_turn([along(name, field) for name in reversed(self._moving(band, plans)) for field in fields])

    def _orders(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        axes = [name for name in self._moving(band, plans) if self._extents[name] > plans[name].tile]
        flagged = [plans[name].parallel for name in axes]
        for old, new in itertools.permutations(reversed(range(len(axes))), 2):
            order = [*axes[:old], *axes[old + 1 :]]
            order.insert(new, axes[old])
            # Threads go on sharing as many loops.
            moved = iter(replace(plans[name], parallel=flag) for name, flag in zip(order, flagged))
            yield {plan.name: plan for plan in (next(moved) if name in axes else plans[name] for name in plans)}

    def _vectors(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        present = [name for name in plans if name in band.related and plans[name].lanes > 1]
        lanes = max((plans[name].lanes for name in present), default=self._target.vector_bytes // 4)
        scalar = {**plans, **{name: replace(plans[name], lanes=1) for name in present}}
        plain = {name: AxisPlan(name, parallel=p.parallel) if name in band.related else p for name, p in plans.items()}
        for name in () if band.recurs else reversed(self._moving(band, plans)):
            if name in present:
                copies = plans[name].unroll
                if lanes > 2:
                    yield _changed(plans, name, lanes=lanes // 2)
                if lanes < self._extents[name]:
                    yield _changed(plans, name, lanes=lanes * 2, unroll=max(copies // 2, 1))
                yield _changed(plans, name, lanes=1)
                continue
            fitting = min(lanes, 1 << (self._extents[name] - 1).bit_length())
            copies = min(-(-self._extents[name] // fitting), 4)
            tile = {"lanes": fitting, "unroll": 1, "interleave" if band.reduces else "unroll": copies}
            yield _changed(plain, name, **tile)
            yield _changed(scalar, name, lanes=fitting, unroll=1, interleave=1)

    def _packs(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        for array in band.arrays if band.reduces and band.axes else ():
            holder = next((name for name in band.axes if array in plans[name].packs), band.axes[-1])
            yield _changed(plans, holder, packs=tuple(sorted({*plans[holder].packs} ^ {array})))
        for name in band.axes if not band.reduces else ():
            if plans[name].packs:
                yield _changed(plans, name, packs=())

    def _sweeps(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        """All the reductions of a nest change together, since they share their loops."""
        if band.reduces or not band.outermost or not band.inner:
            return
        now = {plans[name].sweep for name in band.inner}
        for outside in (name for name in ("", *reversed(self._moving(band, plans))) if name not in now):
            swept = {name: replace(plans[name], sweep=outside, unroll=4 if outside else 1) for name in band.inner}
            yield {**plans, **{name: replace(plan, interleave=1) for name, plan in swept.items()}}

    def _blocks(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        def along(name: str) -> Iterator[Plans]:
            plan = plans[name]
            now = plan.blocks[0] // plan.tile if plan.blocks else 0
            if now:
                yield _changed(plans, name, blocks=())
            for tiles in (now * 2, now // 2) if now else (8, 2, 32):
                if tiles > 1 and tiles * plan.tile < self._extents[name]:
                    yield _changed(plans, name, blocks=(tiles * plan.tile,))

        axes = self._moving(band, plans)
        return _in_turn([along(name) for name in reversed(axes)] if len(axes) > 1 and not band.reduces else [])

    def _sharing(self, band: _Band, plans: Plans) -> Iterator[Plans]:
        if self._threads > 1 and band.outermost and not (band.reduces or band.recurs or band.is_in_task):
            alone = {**plans, **{name: replace(plans[name], parallel=False) for name in band.axes}}
            yield from (_changed(alone, name, parallel=True) for name in self._moving(band, plans))
            yield alone


def _band_of(op: ops.BandOp) -> _Band:
    bands: list[ops.BandOp] = list(within(op, ops.BandOp))
    around = enclosing_axes(op)
    return _Band(
        axes=tuple(plan.name for plan in op.plans),
        reduces=isinstance(op, ops.ReduceOp),
        recurs=isinstance(op, ops.RecurOp),
        outermost=not around,
        is_in_task=ops.RangeOp.shares(op),
        related=frozenset(axis.name for axis in (*around, *(axis for band in bands for axis in band.variables))),
        inner=tuple(plan.name for band in bands[1:] for plan in band.plans),
        arrays=tuple(dict.fromkeys(load.array.name for load in op.body.ops if isinstance(load, ops.LoadOp))),
        iterations=max(volume(map(extent_of, (*enclosing_axes(band), *band.variables))) for band in bands),
    )


def _changed(plans: Plans, name: str, **changes: Any) -> Plans:
    return {**plans, name: replace(plans[name], **changes)}


def _in_turn(streams: list[Iterator[Plans]]) -> Iterator[Plans]:
    return (plans for row in itertools.zip_longest(*streams) for plans in row if plans is not None)
