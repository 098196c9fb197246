"""Chooses a register tile: the copies of two axes whose accumulators live across a reduction."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import constant_of, function_of
from lanewise.ir.index import Index, Var
from lanewise.ir.instructions import Effect, has_instruction
from lanewise.ir.machine_model import LINE, PAGE
from lanewise.passes.core import budgets
from lanewise.passes.core.costs import least_load_slots
from lanewise.passes.core.sibling_reductions import most_accumulators, sibling_batches
from lanewise.passes.schedule.automatic.nest import (
    AccessPattern,
    Nest,
    ceil,
    copies_within,
    extent,
    is_static,
)


class _Tile(NamedTuple):
    """`row` is the axis of `copies` along which the vectors are shared."""

    copies: dict[Var, int]
    row: Var | None

    @property
    def size(self) -> int:
        return math.prod(self.copies.values())

    def count(self, axes: frozenset[Var]) -> int:
        """How many copies there are of a value that changes along these axes."""
        return math.prod(number for axis, number in self.copies.items() if axis in axes)


def choose_register_tile(nest: Nest, hot: Nest, vector: Var) -> None:
    """The tile of `nest` for which the loop of `hot` is fastest and its values fit the registers."""
    costs = _TileCosts(nest, hot, vector)
    fastest, best = math.inf, _Tile({}, None)
    for tile in costs.tiles():
        if (cycles := costs.cycles_per_result(tile)) < (1 - nest.model.tile_margin) * fastest:
            fastest, best = cycles, tile
    for axis, number in best.copies.items():
        nest.choose(axis, unroll=number)
    if hot.is_group:
        return  # In straight-line code LLVM finishes one sum before it starts the next, and spills what they share.
    if vector not in hot.axes and 2 * best.size * _joined_with(hot) <= nest.model.chains:
        _interleave_steps(hot, nest.model.chains // 2 // best.size)
    elif costs.wants_pairs and costs.free_registers(best) >= nest.model.lookahead_registers:
        _pair_steps(hot)


class _TileCosts:
    """The register tile's cost model, in FMA issue slots."""

    def __init__(self, nest: Nest, hot: Nest, vector: Var) -> None:
        self.nest, self.hot, self.vector, self.target = nest, hot, vector, nest.facts.target
        self.model = nest.model
        self.registers = self.target.registers - _spare_registers(hot)
        self.terms = math.prod(hot.steps(axis) for axis in hot.axes)
        self.is_unrolled = hot.sums_products and any(plan.unroll > 1 for plan in hot.plans.values())
        if hot.is_group:
            self.terms *= math.prod(extent(axis) for axis in hot.around if axis not in (*nest.around, *nest.axes))
        has_room = self.target.registers > self.model.few_registers
        self.wants_pairs = hot.sums_products and vector not in hot.axes and has_room and not hot.is_group
        self.joined = _joined_with(hot) if hot.sums_products and vector not in hot.axes else 1
        self.common = _common_loads(hot, self.joined)
        epilogue = nest.body.cycles
        self.epilogue_share = hot.contracts * epilogue / (epilogue + self.terms * sum(hot.body.arithmetic.values()) + 1)

    def tiles(self) -> Iterator[_Tile]:
        free, vector, most_copies = self.nest.free_axes, self.vector, self._most_copies()
        pairs = [[axis, vector] for axis in free if axis is not vector] if vector in free else []
        if vector in self.hot.axes:
            pairs = [[row, column] for column, row in itertools.combinations(free, 2)]
        elif vector not in free and (column := self._second_vector_axis()):
            pairs = [[axis] for axis in free] + [
                [axis, column] for axis in free if axis is not column and self._shares_vectors(axis)
            ]
        for pair in pairs or [[axis] for axis in free]:
            row = pair[0] if pair[0] is not vector else None
            # Along one axis alone, more copies than chains gain nothing, and leave threads fewer tasks.
            most = self.registers if len(pair) > 1 else 2 * self.model.chains if row else self.model.chains
            for sizes in itertools.product(*(range(1, min(self.nest.steps(axis), most) + 1) for axis in pair)):
                tile = _Tile(dict(zip(pair, sizes)), row)
                if tile.size <= most_copies and self.free_registers(tile) >= 0:
                    yield tile

    def _shares_vectors(self, axis: Var) -> bool:
        return not any(self.vector in access.axes and axis in access.axes for access in self.hot.body.accesses)

    def _second_vector_axis(self) -> Var | None:
        """One whose copies share the broadcasts, as more vectors would, such as the next row of a narrow image."""
        broadcasts = [access.axes for access in self.hot.body.accesses if self.vector not in access.axes]
        columns = (axis for axis in self.nest.free_axes if not any(axis in axes for axes in broadcasts))
        return next(columns, None) if self.hot.contracts and broadcasts else None

    def _most_copies(self) -> float:
        if self.hot.contracts:
            return max(budgets.TILE_CODE // self.nest.jammed_size, 1)
        most = copies_within(budgets.REDUCTION_TILE_CODE, self.nest.jammed_size, self.model.chains)
        if (joined := _joined_with(self.hot)) == 1:
            return most
        return min(most, max(most_accumulators(self.target) // joined, LINE // self.target.vector_bytes))

    def free_registers(self, tile: _Tile) -> int:
        """Those left after the accumulators, the operands that the rows share, and the operand being broadcast."""
        if self.hot.pairs_rows and tile.row:
            return self.registers - tile.size - ceil(tile.copies[tile.row], 2) - 2  # The columns take turns.
        has_rows = tile.row and tile.copies[tile.row] > 1
        shared = sum(tile.count(a.axes) for a in self.hot.body.accesses if has_rows and tile.row not in a.axes)
        is_tall = tile.row is not None and tile.copies[tile.row] > self.model.tall_tile_rows
        if self.is_unrolled and self.hot.decoded_in_place:  # Each load serves several steps, so it stays too.
            shared += sum(tile.count(operand.axes) for operand in self.hot.decoded_in_place)
            if not has_rows:  # The copies that are woven together each hold a decoded value.
                return self.registers - tile.size - shared - self.model.woven_copies - 1
        looks_ahead = is_tall or (self.is_unrolled and not self.hot.decoded_in_place)
        return self.registers - tile.size - shared - (self.model.lookahead_registers if looks_ahead else 1)

    def cycles_per_result(self, tile: _Tile) -> float:
        versions = list(itertools.product(*(self._versions(*each) for each in tile.copies.items())))
        cycles = 0.0
        for version in versions:
            runs, sizes = zip(*version)
            cycles += math.prod(runs) * self._cycles(_Tile(dict(zip(tile.copies, sizes)), tile.row))
        cycles *= 1 + self.model.version_penalty * len(versions) + self.model.accumulator_penalty * tile.size
        cycles *= 1 + self.model.epilogue_penalty * self.epilogue_share * tile.size / self.registers
        if self._thrashes(tile):
            cycles *= self.model.conflict_factor
        if tile.row and not self.hot.contracts:
            cycles *= 1 + self.model.stream_penalty * tile.copies[tile.row]
        if self.wants_pairs and self.free_registers(tile) < self.model.lookahead_registers:
            cycles *= 1 + self.model.rolled_penalty
        return cycles / math.prod(map(self.nest.steps, tile.copies))

    def _versions(self, axis: Var, copies: int) -> list[tuple[float, int]]:
        """How often each size of tile runs: the whole ones, then the tail, which is no smaller if it is dynamic."""
        steps = self.nest.steps(axis)
        whole, tail = divmod(steps, copies)
        if not is_static(axis) and extent(axis) <= axis.hi:  # Strips are whole, but for the last.
            return [(steps / copies + (copies > 1) / 2, copies)]  # On average, half of the last tile is wasted.
        return [(whole, copies), (1, tail)] if tail else [(ceil(steps, copies), copies)]

    def _cycles(self, tile: _Tile) -> float:
        body = self.hot.body
        arithmetic = sum(cost * tile.count(axes) for axes, cost in body.arithmetic.items())
        if self.hot.pairs_rows:
            # Unless it is packed, a pair of rows takes a slot to join. A row with no partner takes plain dot products.
            pairs, alone = divmod(tile.copies[tile.row] if tile.row else 1, 2)
            arithmetic += pairs * any(access.op for access in body.accesses if self.vector not in access.axes)
            arithmetic += alone * self.model.unpaired_row_slots * tile.size / (2 * pairs + alone)
        # Sibling contractions with small tiles run in one loop, and share its overhead and their common operands.
        joined = self.joined if self.joined * tile.size <= most_accumulators(self.target) else 1
        shares = [1 / joined if access.op in self.common else 1 for access in body.accesses]
        loads = sum(
            self._loads(tile, a) * cycles * s for a, cycles, s in zip(body.accesses, self.hot.access_cycles, shares)
        )
        issuing = least_load_slots(self.target) * sum(tile.count(a.axes) * s for a, s in zip(body.accesses, shares))
        bottleneck = max(arithmetic, loads, issuing, self._fetching(tile), self.model.chains / joined)
        overhead = self.model.load_overhead_slots * loads + self.model.iteration_slots / joined
        return self.terms * (bottleneck + overhead) + self.model.tile_slots

    def _loads(self, tile: _Tile, access: AccessPattern) -> int:
        """A vector of wide words fills two registers."""
        return tile.count(access.axes) * (2 if self.hot.pairs_rows and self.vector in access.axes else 1)

    def _fetching(self, tile: _Tile) -> float:
        """The slots in which one iteration's share of the reused panel arrives from L2 or L3."""
        shared = (a for a in self.hot.body.accesses if tile.row and self.vector in a.axes and tile.row not in a.axes)
        step = sum(self._loads(tile, access) for access in shared) * self.target.vector_bytes
        panel, model = self.terms * step, self.model
        if panel > model.l2_panel_share * self.target.l2:
            return step / LINE * model.l3_line_slots
        reuse_distance = panel * (self._panels_in_turn(tile) if model.panels_share_l1 else 1)
        return step / LINE * model.l2_line_slots if reuse_distance > self.target.l1 else 0

    def _panels_in_turn(self, tile: _Tile) -> int:
        """With the rows outermost, all the other panels are read before this one is again."""
        order = [axis for axis in self.nest.plans if axis is tile.row or axis is self.vector]
        if len(order) < 2 or order[0] is self.vector:
            return 1
        return ceil(self.nest.steps(self.vector), tile.copies.get(self.vector, 1))

    def _thrashes(self, tile: _Tile) -> bool:
        """Whether the rows cause conflict misses in L1."""
        steps = [abs(access.strides[tile.row]) for access in self.hot.body.accesses if tile.row in access.strides]
        rows, ways = tile.copies[tile.row] if tile.row else 1, max(self.target.l1 // PAGE, self.model.least_l1_ways)
        room = (ways - self.model.other_conflicting_ways) * PAGE
        collides = any(step and rows * math.gcd(step, PAGE) > room for step in steps)
        return collides and rows > ways - self.model.other_ways


def _spare_registers(hot: Nest) -> int:
    """The temporaries that the inner loop needs beside its accumulators and its operands."""
    target = hot.facts.target
    function = function_of(hot.term.owner) or ""
    if not hot.sums_products:
        return hot.model.term_registers
    fused = has_instruction(target, Effect.DOT_U8S8) if function.startswith(("dot.s", "dot.u")) else target.has_fma
    own = hot.model.pair_sum_registers if function == "dot.u8s8.small" else 0 if fused and function != "muli" else 1
    return own + _decoding_registers(hot)


def _decoding_registers(hot: Nest) -> int:
    """The masks and offsets with which the loop decodes its constants."""
    steps = (op for each in hot.decoded_in_place for op in each.sources if function_of(op) and op.parent is hot.op.body)
    return len({value for op in steps for value in op.operands if constant_of(value) is not None})


def _joined_with(hot: Nest) -> int:
    """How many reductions, with this one, `join-loops` could put in its loop."""
    assert hot.parent is not None
    body = list(hot.parent.op.body.ops)
    batches = sibling_batches(body, lambda op: op.extents, len(body))
    return next((len(batch) for batch in batches if hot.op in batch), 1)


def _common_loads(hot: Nest, joined: int) -> set[ops.AccessOp]:
    """Those that so many sibling reductions all make."""
    assert hot.parent is not None

    def place(op: ops.AccessOp, nest: Nest) -> tuple[SSAValue, Index]:
        return op.buffer, op.offset.substitute({own: each.index for own, each in zip(nest.axes, hot.axes)})

    counts = Counter(place(op, each) for each in hot.parent.children for op in each.accesses)
    return {op for op in hot.accesses if counts[place(op, hot)] >= joined}


def _long_axis(hot: Nest) -> Var | None:
    """The innermost axis, if it is long and has no copies yet."""
    axis = [axis for axis in hot.plans if axis in hot.axes][-1]
    return axis if axis in hot.free_axes and extent(axis) >= hot.model.long_reduction_terms else None


def _interleave_steps(hot: Nest, most: int) -> None:
    """Gives each result of a small tile several accumulators, to hide the FMA's latency."""
    if axis := _long_axis(hot):
        hot.choose(axis, interleave=copies_within(budgets.PLAIN_CODE, hot.jammed_size, most))


def _pair_steps(hot: Nest) -> None:
    """Unrolls the reduction by 2 to halve the loop overhead, which shows when two threads share a core's front end."""
    if (axis := _long_axis(hot)) and is_static(axis) and extent(axis) % 2 == 0 and hot.iterations >= budgets.LONG_JOB:
        hot.choose(axis, unroll=2)
