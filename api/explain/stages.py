"""Says where each stage is computed, and why a large one stays whole."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.explain.facts import CodeFacts
from lanewise.explain.words import listed, size
from lanewise.ir.dialect import ops
from lanewise.passes.core.analysis import constant_arrays, nominal
from lanewise.passes.placement.automatic import left_whole
from lanewise.passes.placement.costs import bytes_of
from lanewise.passes.placement.place import legal_axes
from lanewise.passes.schedule.names import stage_names


def placements(facts: CodeFacts) -> Iterator[str]:
    steps = facts.build.schedule
    by_axis: dict[str, list[tuple[str | int, ...]]] = {}
    for step in (step for step in steps if step.kind == "compute_at"):
        by_axis.setdefault(str(step.arguments[1]), []).append(step.arguments)
    kept = {array.name: nominal(array.type.nbytes) for array, is_private in facts.scratch if is_private}
    for axis, placed in by_axis.items():
        names, sizes = [str(each[0]) for each in placed], max((each[2:] for each in placed), key=len) or (1,)
        room = sum(kept.get(name.partition("#")[0], 0) for name in names)
        task = f" A thread runs {sizes[0]} in order, and computes shared rows once." * (sizes[0] != sizes[-1])
        if not room:
            yield f"`{axis}` runs in strips of {sizes[-1]}, so that what each reads stays in cache."
            continue
        yield (
            f"{listed(names)}: computed for {sizes[-1]} of `{axis}` at a time, just before use, in {size(room)} "
            f"for each thread.{task}"
        )
    if names := [str(step.arguments[0]) for step in steps if step.kind == "store"]:
        yield f"{listed(names)}: taken out of a reduction into a loop of its own, for a contraction's register tile."
    if names := [str(step.arguments[0]) for step in steps if step.kind == "inline"]:
        yield f"{listed(names)}: computed again at each use, and not kept."
    if any(nominal(array.type.nbytes) > facts.target.cached_bytes for array, private in facts.scratch if not private):
        yield from _large_and_whole(facts)


def _large_and_whole(facts: CodeFacts) -> Iterator[str]:
    kernel = ops.kernel_of(facts.build.module("place"))
    constants, names = constant_arrays(kernel), stage_names(kernel)
    for op in left_whole(kernel, ()):
        if op.result in constants or ops.RangeOp.shares(op) or bytes_of(op.result) <= facts.target.cached_bytes:
            continue
        name, axes = names[op.result], legal_axes(kernel, [op.result])
        remedy = (
            f"To try it in strips, use `lw.schedule.compute_at({name!r}, {axes[0]!r}, 32)` or `tune()`."
            if axes
            else "Its readers share no loop that it could be computed in; to save the memory, pass the input in parts."
        )
        yield f"{name} ({size(bytes_of(op.result))}) is kept whole, and leaves the caches. {remedy}"
