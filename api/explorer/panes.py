"""The code that the page shows, as data for its script. A row is [text, source line's number or -1, marks]."""

from __future__ import annotations

import difflib
import re
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from lanewise.build import Build
from lanewise.explain.facts import CodeFacts
from lanewise.explain.listing import Row, runs_of
from lanewise.explain.nests import Line, line_of
from lanewise.explain.words import summary_of_pass
from lanewise.ir.dialect import ops
from lanewise.ir.text import KernelPrinter
from lanewise.passes.core.rebuild import walk

HOT, ADDED, REMOVED = "h", "+", "-"
# Past this many pairs of lines, an exact comparison would take seconds.
_EXACT_PAIRS = 500_000


class Panes:
    """`lines` numbers each source line that some row comes from. `facts` is None for a GPU."""

    def __init__(self, build: Build, facts: CodeFacts | None) -> None:
        self.lines: dict[Line, int] = {}
        self.stages: list[dict[str, Any]] = []
        self._hot = facts.hot.op if facts else None
        self._hot_arrays = _arrays(self._hot) if self._hot else set()
        self._previous: list[str] = []
        self._add_stage("traced", build.module())
        build.module(build.stages[-1], self._add_stage)
        if facts is None:
            self.llvm, self.assembly = (
                [[line, -1, ""] for line in t.splitlines()] for t in (build.code.llvm, build.code.assembly)
            )
            return
        hot = self._hot
        self.llvm = [self._row(row, bool(hot and row.op and row.op.parent_op() is hot)) for row in facts.listing.llvm]
        in_loop = set(map(id, facts.hot.rows)) if hot else set()
        self.assembly = [[*self._row(row, id(row) in in_loop), row.meaning] for row in facts.listing.assembly]

    def _row(self, row: Row, hot: bool) -> list[Any]:
        return ["  " * bool(row.kind) + row.text, self._number(row.op), HOT * hot]

    def _number(self, op: Operation | None) -> int:
        line = op and line_of(op)
        return self.lines.setdefault(line, len(self.lines)) if line else -1

    def _add_stage(self, name: str, module: ModuleOp) -> None:
        printer, kernel = KernelPrinter(), ops.kernel_of(module)
        first, *others = printer.text_of(kernel).splitlines()
        # The target's long description is the same in every stage.
        texts = [re.sub(r" target \{.*\} \{$", " {", first), *others]
        rows: list[list[Any]] = [[text, -1, ""] for text in texts]
        for op, span in printer.spans.items():
            rows[span.start][1] = self._number(op)
        for at in printer.spans.get(self._hot_loop(kernel), ()):  # type: ignore[arg-type]
            rows[at][2] = HOT
        summary = summary_of_pass(name) if self.stages else "The kernel as it was traced, before any pass."
        merged = _with_changes(self._previous, rows) if self.stages else rows
        added, removed = (sum(mark in row[2] for row in merged) for mark in (ADDED, REMOVED))
        self.stages.append({"name": name, "summary": summary, "rows": merged, "added": added, "removed": removed})
        self._previous = texts

    def _hot_loop(self, kernel: ops.KernelOp) -> Operation | None:
        """Of the loops over the hot loop's axis, if this stage has it yet, the busiest that takes the same arrays."""
        name, runs = self._hot and self._hot.label, runs_of(kernel)
        loops = [op for op in runs if isinstance(op, ops.ForOp | ops.BandOp) and name in [v.name for v in op.variables]]

        def likeness(loop: ops.Op) -> tuple[int, int]:
            stems = tuple(_arrays(loop))  # A packed array's name starts with the original's.
            return sum(hot.startswith(stems) for hot in self._hot_arrays), sum(runs[op] for op in loop.body.ops)

        return max(loops, key=likeness, default=None)


def _arrays(loop: ops.Op) -> set[str]:
    return {access.array.name for access in walk(loop, ops.AccessOp)}


def _with_changes(before: list[str], rows: list[list[Any]]) -> list[list[Any]]:
    """The rows, with the new ones marked and the removed lines among them. Renumbering and indenting are no change."""
    old, new = ([re.sub(r"%\d+", "%", text.strip()) for text in texts[1:]] for texts in (before, [r[0] for r in rows]))
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=len(old) * len(new) > _EXACT_PAIRS)
    merged = rows[:1]
    for change, old_start, old_stop, start, stop in matcher.get_opcodes():
        mark = "" if change == "equal" else ADDED
        merged += [[text, -1, REMOVED] for text in before[old_start + 1 : old_stop + 1] if mark]
        merged += [[text, line, marks + mark] for text, line, marks in rows[start + 1 : stop + 1]]
    return merged
