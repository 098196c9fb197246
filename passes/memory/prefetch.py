"""Asks for the cache lines of large arrays some iterations before the loop needs them.

A core's own prefetcher follows only a few streams, and stops at each page. Hints only slow down an array that
is cached already. Packed weights are read once for each row of tiles, so the next panel of them is fetched
little by little during those rows. With only one row of tiles, each tile asks for the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import ZERO, Index, Var, minimum
from lanewise.ir.machine_model import LINE, MachineModel
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import follows_data, is_private, nominal, read_in
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.memory.vectors.lanes import at_lane

_VAST = 2**40  # An extent that outgrows every cache.


def _loops_around(op: ops.Op) -> list[ops.ForOp]:
    """Innermost first."""
    parent = op.parent_op()
    if not isinstance(parent, ops.Op) or isinstance(parent, ops.OnceOp):
        return []
    return [parent] * isinstance(parent, ops.ForOp) + _loops_around(parent)  # type: ignore[return-value]


def _ahead(offset: Index, loops: list[ops.ForOp], covered: int, streams: int, model: MachineModel) -> Index | None:
    """The step to a line that is wanted soon, for an iteration that covers so many bytes of each stream."""
    for loop in loops:
        axis = loop.variables[0]
        step, trips = offset.step(axis), axis.hi - axis.lo + 1
        if step is None:
            return None
        if step == ZERO:
            continue
        if abs(nominal(step)) > 2 * covered and trips <= model.stream_loop_trips and loop is not loops[-1]:
            streams *= trips  # Each iteration is a stream of its own, which an outer loop moves along.
            continue
        if abs(nominal(step)) * trips < model.prefetch_bytes and loop is not loops[-1]:
            covered *= trips  # The hint would land past this loop's end, so it looks whole rows ahead instead.
            continue
        return step * -(-model.prefetch_bytes // (covered * min(streams, model.streams)))
    return None


def _next_panel(offset: Index, loops: list[ops.ForOp], lines: int, block: int, model: MachineModel) -> list[Index]:
    """Steps into the next panel. Each sweep over this one asks for other lines among the `lines` of an iteration."""
    axes = [loop.variables[0] for loop in loops if loop.variables[0].hi > loop.variables[0].lo]
    moving = [axis for axis in axes if axis in offset.variables]
    within_panel = axes[: axes.index(moving[-1])] if moving else []
    repeating = [axis for axis in within_panel if axis not in moving]
    # With no such loop inside the last that moves, the panels are the cache blocks.
    distance = offset.step(moving[-1]) if repeating else Index.of(block)
    repeating = repeating or [axis for axis in axes[len(within_panel) : -1] if axis not in moving]
    if not repeating or distance is None or repeating[-1].hi >= model.most_panel_sweeps:
        return []
    sweep = repeating[-1]
    each = -(-lines // (sweep.hi + 1))
    return [distance + (sweep.index * each + number) * LINE for number in range(each)]


def _is_large(op: ops.AccessOp, large: int) -> Index:
    """One or zero. Where only the call can tell, a hint that is not wanted asks for the line already in use."""
    return minimum(op.array.type.nbytes // large, 1)


def _regular_accesses(loop: ops.ForOp) -> list[ops.AccessOp]:
    """Those whose next places follow from their offsets. `prefetch-rows` looks ahead for the others."""
    return [op for op in loop.body.ops if isinstance(op, ops.LoadOp | ops.StoreOp) and not follows_data(op)]


def _hint(before: ops.AccessOp, offset: Index) -> None:
    hint = ops.PrefetchOp(before.buffer, offset)
    hint.location = before.location
    assert before.parent is not None
    before.parent.insert_op_before(hint, before)


class _Panels(NamedTuple):
    """A tile's loads of a packed constant: so many `streams` of `length` bytes, one for each vector.

    They lie end to end from `start`. The loops are `along` bytes into each, and an iteration takes `step` more.
    """

    load: ops.AccessOp
    start: Index
    along: Index
    step: int
    streams: int
    length: int

    def place(self, parts: int = 1) -> Index:
        """Goes through the first of so many equal parts of the streams, in order."""
        return self.start + self.along * self.streams // parts


def _panels_of(loop: ops.ForOp) -> Iterator[_Panels]:
    families: dict[tuple[object, Index], dict[int, ops.AccessOp]] = {}
    for op in _regular_accesses(loop):
        if op.results and op.offset.lane and op.array.constant:
            first = at_lane(op.offset, 0)
            families.setdefault((op.buffer, first - first.constant), {}).setdefault(first.constant, op)
    for (_, base), loads in families.items():
        step, starts = (base.step(loop.variables[0]) or ZERO).static, sorted(loads)
        if step and step > 0:
            starts = [starts[0], *(start for before, start in itertools.pairwise(starts) if start - before > step)]
            length = starts[1] - starts[0] if starts[1:] else 0
            along = Index({atom: factor for atom, factor in base.terms.items() if factor < length}, 0)
            along += starts[0] % length if length else 0
            yield _Panels(next(iter(loads.values())), base + starts[0] - along, along, step, len(starts), length)


def _stays_cached(load: ops.AccessOp, target: Target) -> bool:
    """Whether each step of a `lw.range` reads these weights again, and all its weights fit L2."""
    steps = load.parent_op()
    while steps and not (isinstance(steps, ops.RangeOp) and steps.variables[0] not in load.offset.variables):
        steps = steps.parent_op()
    arrays = map(ops.array_of, read_in(steps) if steps else ())
    return bool(steps) and sum(nominal(array.type.nbytes) for array in arrays if array.constant) <= target.l2


def _next_tile(panels: _Panels, loops: list[ops.ForOp], target: Target) -> list[Index]:
    """The places to ask for, if weights are read once in streams that end before the hardware has found them."""
    model, size = target.model, panels.streams * panels.length
    axes = [loop.variables[0] for loop in loops if loop.variables[0].hi > loop.variables[0].lo]
    is_read_once = panels.place().variables.issuperset(axes) and panels.load.array.type.nbytes.lo >= target.l1
    if not is_read_once or _stays_cached(panels.load, target) or not 0 < panels.length <= model.short_stream_bytes:
        return []
    parts = model.hinted_streams if size > target.l1 else 1
    lines = range(0, panels.streams * panels.step // parts, LINE)
    return [panels.place(parts) + size + size * part // parts + line for part in range(parts) for line in lines]


def _prefetch_weights(loop: ops.ForOp, target: Target) -> None:
    model, loops = target.model, [loop, *_loops_around(loop)]
    block = int(model.l2_block_share * target.l2)
    is_register_tile = model.prefetches != "none" and len(loop.results) > model.few_accumulators
    for panels in _panels_of(loop) if loop.results else ():
        places = _next_tile(panels, loops, target)
        if not places and is_register_tile and panels.load.array.type.nbytes.lo >= 2 * block:
            steps = _next_panel(panels.place(), loops, -(-panels.streams * panels.step // LINE), block, model)
            places, is_register_tile = [panels.place() + step for step in steps], False
        for place in places:
            _hint(panels.load, place)


def _prefetch_in(loop: ops.ForOp, target: Target) -> None:
    model, large = target.model, target.model.prefetched_l2s * target.l2
    families: dict[tuple[object, Index], dict[int, ops.AccessOp]] = {}
    for op in _regular_accesses(loop):
        if is_private(op.buffer) or not (lane := op.offset.lane):
            continue
        if isinstance(op, ops.StoreOp) and op.streaming:
            continue
        if op.offset.step(lane) == types.itemsize(op.value.type) and not op.guards and _is_large(op, large) != ZERO:
            first = op.offset.substitute({lane: ZERO})
            families.setdefault((op.buffer, first - first.constant), {}).setdefault(first.constant // LINE, op)
    loops = [loop, *_loops_around(loop)]
    for (_, base), lines in families.items():
        streams = sum(line - 1 not in lines for line in lines)
        ahead = _ahead(base, loops, LINE * len(lines) // streams, streams, model)
        wanted = _is_large(next(iter(lines.values())), large)
        # On a guess, only plain streams of loads are worth a hint: a register tile has no slots to spare.
        if (
            ahead is None
            or streams >= model.saturating_streams
            or (wanted.terms and (ahead.terms or len(loop.results) > model.few_accumulators))
        ):
            continue
        for line, op in lines.items():
            if op.results or not wanted.terms:
                _hint(op, base + ahead * wanted + line * LINE)


def _serves_only_small_arrays(loop: ops.ForOp) -> bool:
    """Whether it has no iteration once the sizes are large."""
    trips = loop.stop - loop.start
    vast = {size: Var(size.name, _VAST).index for size in trips.variables if is_uniform(size.value)}
    return trips.substitute(vast).hi <= 0


def _writes_an_array(loop: ops.ForOp) -> bool:
    return any(isinstance(op, ops.StoreOp) and not is_private(op.buffer) for op in loop.body.ops)


@dataclass(frozen=True)
class Prefetch(KernelPass):
    name = "prefetch"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        target = kernel.target
        for loop in walk(kernel, ops.ForOp):
            _prefetch_weights(loop, target)
            if target.model.prefetches == "none":
                continue
            if not _serves_only_small_arrays(loop) and (target.model.prefetches == "all" or _writes_an_array(loop)):
                _prefetch_in(loop, target)
