"""The generated code, with each line traced back to its operation and each loop weighed.

The operations are numbered, and the numbers pass through LLVM as if they were the lines of a source file.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, ModuleOp, StringAttr
from xdsl.ir import Operation

from lanewise.backend.cpu import codegen
from lanewise.backend.llvm.compiler import assembly_of
from lanewise.backend.targets import is_x86
from lanewise.explain import instructions
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.index import Var
from lanewise.passes.core.analysis import NOMINAL_SLICE, nominal, volume
from lanewise.passes.core.rebuild import walk
from lanewise.passes.ranges.split_checks import is_remainder

_BLOCK = re.compile(r"(?:\.?L(BB\d+_\d+):|(?:#|//|;) %bb\.\d+:|lw_\S+:)")
_DEBUG_LABEL = re.compile(r"\.?L(tmp|func_)")


@dataclass(frozen=True)
class Row:
    """A line of LLVM IR, or a label or an instruction of the assembly. Only instructions have a `kind`."""

    text: str
    op: Operation | None = None
    kind: str | None = None
    meaning: str = ""


@dataclass(eq=False)
class Loop:
    """A loop of the assembly, less those inside it. That with no `op` holds the code that is in no loop."""

    rows: list[Row] = field(default_factory=list)
    op: ops.SequentialOp | None = None
    runs: int = 1

    @property
    def instructions(self) -> list[Row]:
        return [row for row in self.rows if row.kind]

    @property
    def work(self) -> int:
        return self.runs * len(self.instructions)


class Listing:
    """Of a CPU kernel's last stage. `runs` estimates how often one call executes each operation."""

    def __init__(self, module: ModuleOp) -> None:
        kernel = ops.kernel_of(module)
        self.runs = runs_of(kernel)
        self._ops: list[Operation] = list(walk(kernel))
        locations = [op.location for op in self._ops]
        for number, op in enumerate(self._ops, 1):
            op.location = FileLineColLoc(StringAttr("operations"), IntAttr(number), IntAttr(0))
        text = codegen.generate(module, kernel.target, lines=True).llvm
        for op, location in zip(self._ops, locations):
            op.location = location
        self.llvm = self._llvm_rows(text)
        self.assembly: list[Row] = []
        self._loops: dict[str | None, Loop] = {None: Loop()}
        comment = r"\s*#" if is_x86(kernel.target) else r"\s*(?://|;)"
        self._read_assembly(assembly_of(text, kernel.target, comments=True), comment)
        self.loops = list(self._loops.values())
        for loop in self.loops[1:]:
            self._weigh(loop)
        self.hot = max(self.loops, key=lambda loop: loop.work)

    def _op(self, number: str) -> Operation | None:
        return self._ops[int(number) - 1] if int(number) else None

    def _llvm_rows(self, text: str) -> list[Row]:
        numbers = dict(re.findall(r"^(!\d+) = !DILocation\(line: (\d+)", text, re.MULTILINE))
        rows = []
        for line in text.splitlines():
            if not re.match(r"!llvm\.|!\d+ = (distinct )?!(DI|\{i32 2, !\"Debug)", line):
                tag = re.search(r",? !dbg (!\d+)", line)
                op = self._op(numbers.get(tag[1], "0")) if tag else None
                rows.append(Row(line.replace(tag[0], "") if tag else line, op))
        return rows

    def _read_assembly(self, text: str, comment: str) -> None:
        """LLVM's comments on a block name its loop, and those on an instruction say whether it spills."""
        op, in_code = None, False
        block: list[Row] = []
        label = header = None
        for line in [*text.splitlines(), "lw_end:"]:
            code, *notes = (part.strip() for part in re.split(comment, line, maxsplit=1))
            note = "".join(notes)
            if start := _BLOCK.match(line):
                self._loops.setdefault(header, Loop()).rows += block
                self.assembly += block
                block, label, header, in_code = [], start[1], None, True
            if "Loop Header" in note:
                header = label
            elif inside := re.search(r"in Loop: Header=(\w+)", note):
                header = inside[1]
            if position := re.match(r"\.loc\s+\d+ (\d+)", code):
                op = self._op(position[1])
            elif re.match(r"\.?Lfunc_end", code):
                op, in_code = None, False
            elif in_code and code.endswith(":") and not _DEBUG_LABEL.match(code):
                block.append(Row(code))
            elif in_code and code and not code.startswith(".") and not code.endswith(":"):
                block.append(_instruction(" ".join(code.split()), op, note))

    def _weigh(self, loop: Loop) -> None:
        """The jump that closes a loop carries its op. Jumps past the loops inside it carry theirs."""
        closers = [
            row.op for row in loop.rows if isinstance(row.op, ops.SequentialOp) and instructions.is_jump(row.text)
        ]
        if not closers:
            owners = Counter(row.op.parent_op() for row in loop.rows if row.op)
            closers = [op for op, _ in owners.most_common() if isinstance(op, ops.SequentialOp)][:1]
        loop.op = next((op for op in closers if not any(o is not op and o.is_ancestor(op) for o in closers)), None)
        first = loop.op.body.first_op if loop.op else None
        loop.runs = self.runs[first] if first else 1


def _instruction(text: str, op: Operation | None, note: str) -> Row:
    kind, meaning = instructions.describe(text, computes=bool(op and function_of(op)))
    if re.search(r"(16|32|64)-byte (Spill|Reload)", note):
        action = "park a value in memory" if "Spill" in note else "fetch a parked value"
        return Row(text, op, instructions.SPILL, f"{action}, for lack of registers")
    if re.search(r"(Spill|Reload)$", note) and kind in (instructions.LOAD, instructions.STORE):
        return Row(text, op, instructions.CONTROL, "keep a counter or an address on the stack")
    masked = ", only in the lanes that the mask allows" if re.search(r"\{k\d\}", text) else ""
    return Row(text, op, kind, meaning + masked)


def runs_of(kernel: ops.KernelOp) -> dict[Operation, int]:
    """About how often one call executes each operation, at any stage."""
    return dict(_runs(kernel, 1, {}))


def _typical(op: ops.ClampOp, earlier: list[ops.ClampOp], at: dict[Var, int]) -> int:
    """Checks pass, and of two bounds from data the later is the larger."""
    last = int(op.last.evaluate(at))
    if any(is_remainder(use.operation) for use in op.result.uses):
        return last
    alike = sum((each.first, each.last) == (op.first, op.last) for each in earlier)
    return min(nominal(op.variables[0].index) + alike * NOMINAL_SLICE, last)


def _runs(parent: Operation, count: int, at: dict[Var, int]) -> Iterator[tuple[Operation, int]]:
    """On one thread, with each loop's bounds taken in the middle of the loops around it."""
    clamps: list[ops.ClampOp] = []
    for op in parent.regions[0].block.ops:
        yield op, count
        if isinstance(op, ops.ClampOp):
            at[op.variables[0]] = _typical(op, clamps, at)
            clamps.append(op)
        elif isinstance(op, ops.SizeOp | ops.MisalignmentOp):
            at[op.variables[0]] = nominal(op.variables[0].index)
        elif isinstance(op, ops.DeriveOp):
            at[op.variables[0]] = int(op.index.evaluate(at))
        elif isinstance(op, ops.ParallelOp):
            at.update(zip(op.variables, (0, int(op.total.evaluate(at)))))
            yield from _runs(op, count, at)
        elif isinstance(op, ops.SequentialOp):
            start, stop = (int(bound.evaluate(at)) for bound in op.bounds)
            at[op.variables[0]] = max((start + stop - 1) // 2, start)
            yield from _runs(op, count * max(stop - start, 0), at)
        elif isinstance(op, ops.Op) and op.regions:
            at.update(dict.fromkeys(op.variables, 0))
            trips = volume(op.extents) if isinstance(op, ops.BandOp) else op.size if isinstance(op, ops.TileOp) else 1
            yield from _runs(op, 0 if isinstance(op, ops.OnceOp) else count * trips, at)
