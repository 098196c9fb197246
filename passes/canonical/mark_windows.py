"""Marks the run-time sizes that are a window's, so that estimates take them as a few taps and not as a long axis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.passes.core.analysis import extent_of, varying_in
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk


def _window_sizes(reduction: ops.ReduceOp) -> Iterator[ops.SizeOp]:
    """A window of one axis alone may well be a long filter."""
    reduced = set(reduction.variables)
    for read in walk(reduction, ops.ReadOp) if len(reduced) > 1 else ():
        for index in read.position:
            for tap in reduced & index.variables if {*varying_in(index)} - reduced else ():
                size = extent_of(tap).variable
                if size and isinstance(size.value.owner, ops.SizeOp):
                    yield size.value.owner


@dataclass(frozen=True)
class MarkWindows(KernelPass):
    name = "mark-windows"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(isinstance(op, ops.SizeOp) for op in kernel.body.ops):
            return None
        sizes = {size for reduction in walk(kernel, ops.ReduceOp) for size in _window_sizes(reduction)}
        for size in sizes:
            size.update(short=True)
        return Rebuilder(kernel).run() if sizes else None
