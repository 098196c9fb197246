"""Everything that is known of one compiled CPU kernel without running it."""

from __future__ import annotations

import math
from collections import Counter

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from lanewise.build import Build
from lanewise.explain import instructions
from lanewise.explain.listing import Listing, Loop
from lanewise.explain.nests import Line, Nest, line_of, nests_of, traffic
from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.signature import Array, Size
from lanewise.passes.core.analysis import nominal
from lanewise.passes.core.rebuild import walk
from lanewise.passes.memory.lower_gathers import LowerGathers
from lanewise.passes.memory.vectors.lanes import is_contiguous
from lanewise.runtime.native.threads import default_threads

CALL, MEMORY, ARITHMETIC, BOTH = "call", "memory", "arithmetic", "both"
# Round figures for one core. They have only to tell which limit is the nearest.
_SLOW_INSTRUCTION_CYCLES = 8
_RARE, _LONG_LOOP = 0.02, 1000
_CLEAR_LEAD = 1.5


def planned_stage(build: Build) -> str:
    """The last stage that still has whole loop nests."""
    return _stage_before(build, "block")


def _stage_before(build: Build, name: str) -> str:
    return build.stages[build.stages.index(name) - 1]


class CodeFacts:
    def __init__(self, build: Build) -> None:
        self.build, self.target = build, build.target
        self.threads = build.threads or default_threads()
        self.has_own_schedule = build.variant.schedule is not None
        self.statements: list[Nest] = []
        self.scratch: list[tuple[Array, bool]] = []
        self.gathered: set[str] = set()
        self.looked_up: set[str] = set()  # The arrays that are gathered by indices from data.
        module = build.module(build.stages[-1], self._observe)
        self.kernel = ops.kernel_of(module)
        self.listing = Listing(module)
        self.nests = [nest for root in self.statements if not root.once for nest in root.walk()]
        self.read, self.written = traffic(self.statements)
        self.slots = self.kernel.signature.slots
        self.is_dynamic = any(isinstance(slot, Size) for slot in self.slots)

    def _observe(self, stage: str, module: ModuleOp) -> None:
        if stage == planned_stage(self.build):
            kernel = ops.kernel_of(module)
            self.statements = nests_of(kernel)
            self.scratch = [(op.array, op.parent_op() is not kernel) for op in walk(kernel, ops.AllocOp)]
        elif stage == _stage_before(self.build, LowerGathers.name):
            self.gathered = _gathered(kernel := ops.kernel_of(module))
            self.looked_up = {op.array.name for op in walk(kernel, ops.GatherOp)}

    @property
    def hot(self) -> Loop:
        return self.listing.hot

    @cached_property
    def work(self) -> int:
        """The instructions of one call."""
        return sum(loop.work for loop in self.listing.loops)

    @cached_property
    def work_by_line(self) -> Counter[Line]:
        found: Counter[Line] = Counter()
        for loop in self.listing.loops:
            for row in loop.instructions:
                if row.op and (line := line_of(row.op)):
                    found[line] += loop.runs
        return found

    @cached_property
    def hot_kinds(self) -> Counter[str]:
        return Counter(str(row.kind) for row in self.hot.instructions)

    @cached_property
    def hot_nest(self) -> Nest | None:
        """The nest that has the hot loop's axis. Packing loops borrow the names of the loops that they serve."""
        name = self.hot.op and self.hot.op.label
        named = [nest for nest in self.nests if any(axis.name == name for axis in nest.axes)]
        inside = walk(self.hot.op, ops.AccessOp) if self.hot.op else ()
        arrays = {op.array.name for op in inside}
        planned = {nest: {a.array.name for each in nest.walk() for a in each.accesses} for nest in self.nests}
        arrays &= set().union(*planned.values())  # A sweep's totals come later than the plans.
        fitting = [nest for nest in named if arrays <= planned[nest]]
        return max(fitting or named or self.nests, key=lambda nest: nest.iterations, default=None)

    @cached_property
    def shares(self) -> list[int]:
        """For each threaded loop, the most threads that its work is worth."""
        parallel = ((op.total, op.work) for op in walk(self.kernel, ops.ParallelOp) if self.listing.runs[op])
        return [
            max(min(nominal(total), nominal(work) // self.target.model.cycles_per_thread), 1)
            for total, work in parallel
        ]

    @property
    def cache_level(self) -> int:
        """0 or 1 if one core's share of the data fits its first or its second cache, and otherwise 2."""
        share = (self.read + self.written) / min(self.threads, max(self.shares, default=1))
        return (share > self.target.l1) + (share > self.target.l2)

    @cached_property
    def limit(self) -> str:
        cycles = sum(loop.runs * _cycles(loop) for loop in self.listing.loops)
        moving = (self.read + self.written) / self.target.model.bytes_per_cycle[self.cache_level]
        if max(cycles, moving) < self.target.model.call_cycles:
            return CALL
        return MEMORY if moving > _CLEAR_LEAD * cycles else ARITHMETIC if cycles > _CLEAR_LEAD * moving else BOTH

    @cached_property
    def lane_by_lane(self) -> list[Operation]:
        """The vector operations that LLVM took apart, for lack of an instruction."""
        rows = (row for row in self.listing.assembly if row.op and instructions.is_one_lane(row.text))
        counts = Counter(row.op for row in rows if row.op and function_of(row.op) and self.listing.runs[row.op])
        return [op for op, count in counts.items() if count >= types.lanes(op.results[0].type) > 1]


def _gathered(kernel: ops.KernelOp) -> set[str]:
    """The arrays whose lanes go to or from memory one at a time, other than in a rare tail."""
    runs: Counter[str] = Counter()
    gathers: Counter[str] = Counter()
    for op in walk(kernel, ops.AccessOp):
        number = _most_runs(op)
        runs[op.array.name] += number
        if not is_contiguous(op) and not isinstance(op, ops.GatherOp):
            gathers[op.array.name] += number
    return {name for name, number in gathers.items() if number > _RARE * runs[name]}


def _most_runs(op: Operation) -> int:
    """Roughly how often the loops around an op can run it."""
    parent = op.parent_op()
    if not isinstance(parent, ops.Op):
        return 1
    axes = parent.variables if isinstance(parent, ops.ForOp) else ()
    return _most_runs(parent) * math.prod(min(axis.hi - axis.lo + 1, _LONG_LOOP) for axis in axes)


def _cycles(loop: Loop) -> float:
    """A core starts about two vector operations in a cycle, and four instructions of any kind."""
    rows = loop.instructions
    busy = sum(row.kind in (instructions.MULTIPLY_ADD, instructions.ARITHMETIC, instructions.SHUFFLE) for row in rows)
    slow = sum("(slow)" in row.meaning for row in rows)
    return max(busy / 2, len(rows) / 4, slow * _SLOW_INSTRUCTION_CYCLES)
