"""What to try next, the change most likely to matter first."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.backend import targets
from lanewise.explain import instructions
from lanewise.explain.facts import BOTH, CALL, MEMORY, CodeFacts
from lanewise.explain.nests import Nest
from lanewise.explain.words import listed
from lanewise.ir.signature import Array

# Below these shares of the hot loop's instructions, or above this share of its lanes, a change would hardly show.
_MANY_SPILLS, _MANY_SHUFFLES, _FULL_ENOUGH = 0.05, 0.15, 0.7


def advice(facts: CodeFacts) -> list[str]:
    if facts.limit == CALL:
        return ["Give it more work in each call, such as a whole batch, and pass `out=` so that it allocates nothing."]
    found = [*_target(facts), *(_hot_loop(facts, facts.hot_nest) if facts.hot_nest else ()), *_data(facts)]
    if facts.limit in (MEMORY, BOTH):
        found.append(
            "Move fewer bytes: call the kernels before and after this one from inside one kernel, so that they fuse, "
            "or store the arrays in a narrower type. `out=` saves touching fresh memory in each call."
        )
    if facts.is_dynamic:
        found.append("If only a few shapes occur, `options(dynamic=False)` compiles exact tiles and tails for each.")
    found.append("`lanewise bench` measures how near this is to the machine's limit; `tune()` times other schedules.")
    return found


def _target(facts: CodeFacts) -> Iterator[str]:
    host = targets.host()
    if host.triple == facts.target.triple and host.vector_bytes > facts.target.vector_bytes:
        yield f"Use the target {host.name}: this CPU's vectors hold {host.vector_bytes} bytes."


def _hot_loop(facts: CodeFacts, nest: Nest) -> Iterator[str]:
    total, vector = max(len(facts.hot.instructions), 1), nest.vector
    axes = [axis for each in (*nest.lineage(), *nest.walk()) for axis in each.axes]
    if facts.has_own_schedule and not any(each.vector for each in nest.walk()):
        yield "Add a `lw.schedule.vectorize(axis, lanes)` step for the hot loop, or go back to the automatic schedule."
    if facts.hot_kinds[instructions.SPILL] > _MANY_SPILLS * total:
        copies, kind, name = max(
            (count, kind, axis.name)
            for axis in axes
            for kind, count in (("unroll", axis.plan.unroll), ("interleave", axis.plan.interleave))
        )
        fewer = f"try `lw.schedule.{kind}({name!r}, {copies // 2})` in the schedule"
        yield f"The hot loop spills: {fewer if copies > 1 else 'split the expression into two kernels'}."
    if vector is None:
        return
    strided = [a.array.name for each in nest.walk() for a in each.accesses if a.is_strided and not a.scratch]
    if strided and (
        facts.gathered.intersection(strided) or facts.hot_kinds[instructions.SHUFFLE] > _MANY_SHUFFLES * total
    ):
        yield (
            f"If you can choose the layout, store {listed(strided)} with neighbours along `{vector.name}` side by "
            "side, as the last axis of a C-ordered array."
        )
    filled = vector.size / max(-(-vector.size // vector.plan.lanes) * vector.plan.lanes, 1)
    if 0 < filled < _FULL_ENOUGH:
        yield f"`{vector.name}` fills only {filled:.0%} of its lanes. Make a longer axis the last in memory."


def _data(facts: CodeFacts) -> Iterator[str]:
    arrays = [slot for slot in facts.slots if isinstance(slot, Array)]
    inputs = [array for array in arrays if not array.result and not array.written]
    packed = {step.arguments[0] for step in facts.build.schedule if step.kind == "pack"}
    for array in inputs:
        if array.name in packed and not array.constant:
            yield f"If {array.name} never changes, pass `lw.constant({array.name})`: it is then packed once."
    widest = max((nest.widest for nest in facts.hot_nest.walk()), default=0) if facts.hot_nest else 0
    if wide := [array.name for array in inputs if array.type.dtype == "float64"]:
        yield f"If float32 is precise enough for {listed(wide)}, it doubles the lanes and halves the bytes."
    elif widest == 64 and inputs and all(array.type.itemsize < 8 for array in inputs):
        yield (
            "The hot loop computes in 64 bits, which halves its lanes, though no input is that wide. Look for a "
            "np.float64 scalar, an integer mixed with a float, or an integer sum with no `dtype=`."
        )
    if any(row.text.lstrip("v").startswith("div") for row in facts.hot.rows) and facts.limit != MEMORY:
        yield "Division is slow. Where the divisor is the same for many elements, multiply by `1 / divisor` instead."
