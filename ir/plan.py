"""How a schedule asks for one axis of a loop nest or reduction to be run."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class AxisPlan:
    """`lanes * unroll * interleave` iterations make one tile, and `blocks` (outer first) count elements.

    Unrolling a reduced axis keeps one accumulator and interleaving it gives each copy its own.
    Each block of a reduced axis is summed apart, which keeps long float sums accurate.
    `packs` names the arrays that are copied into the order in which they are read: whole on a reduced axis,
    and a block at a time on a loop's.
    `sweep` names the loop that a reduced axis runs outside of, while its totals wait in scratch.
    """

    name: str
    lanes: int = 1
    unroll: int = 1
    interleave: int = 1
    blocks: tuple[int, ...] = ()
    parallel: bool = False
    packs: tuple[str, ...] = ()
    sweep: str = ""

    @property
    def tile(self) -> int:
        return self.lanes * self.unroll * self.interleave
