"""Stencils that walk along rows: the loads that neighbouring rows share, and the rows that are best left apart."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from lanewise.ir.index import Var
from lanewise.ir.machine_model import PAGE
from lanewise.passes.schedule.automatic.nest import AccessPattern, Nest


def shifted_loads(nest: Nest) -> list[AccessPattern]:
    """One pattern for each group of the nest's own loads that lie constant distances apart, reaching all of them.

    A float sum of shifted slices keeps its order, and so never becomes a window.
    """
    groups: dict[Hashable, dict[int, AccessPattern]] = {}
    for op, access in nest.accesses.items():
        if not (access.stores or access.uneven or access.lookups):
            groups.setdefault((op.buffer, op.offset - op.offset.constant), {})[op.offset.constant] = access
    return [replace(group[min(group)], reach=frozenset(group)) for group in groups.values() if len(group) > 1]


def shares_pages(nest: Nest, vector: Var, axis: Var, access: AccessPattern) -> bool:
    """Whether copies of `axis` would walk along several rows of one page of a stencil's uncached array.

    The hardware prefetcher follows one stream in each page. On Zen 3 such a tile took up to twice as long.
    """
    has_taps = any(step == access.size for other, step in access.strides.items() if other is not vector)
    slides = access.is_contiguous(vector) and (has_taps or any(at + access.size in access.reach for at in access.reach))
    is_streamed = access.footprint > nest.facts.target.cached_bytes and nest.steps(vector) > nest.model.plain_copies
    return slides and is_streamed and 0 < abs(access.strides.get(axis, 0)) < PAGE
