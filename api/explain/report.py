"""The report's sections, and their plain text."""

from __future__ import annotations

import linecache
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from lanewise.build import Build
from lanewise.explain import instructions
from lanewise.explain.advice import advice
from lanewise.explain.dot_products import missed_dot_products
from lanewise.explain.facts import ARITHMETIC, BOTH, CALL, MEMORY, CodeFacts
from lanewise.explain.gathers import gathered_lookups
from lanewise.explain.nests import Axis, Nest, line_of
from lanewise.explain.stages import placements
from lanewise.explain.words import counted, declarations, listed, place, size
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index, Var
from lanewise.passes.core.analysis import nominal, written_in
from lanewise.passes.core.rebuild import walk

_WIDTH, _WIDEST_COLUMN = 110, 55
_NOTABLE_SHARE = 0.05
_LONGEST_BOUNDS = 32  # The ragged end of a strip takes a long formula.
_LIMITS = {
    CALL: "The work is so small that the cost of a Python call is most of the time.",
    MEMORY: "Memory is the likely limit: moving the data takes longer than the arithmetic.",
    ARITHMETIC: "Arithmetic is the likely limit: it takes longer than moving the data.",
    BOTH: "Arithmetic and memory are both likely limits: each takes about as long as the other.",
}
_CACHES = "fit a core's first cache", "fit a core's second cache", "exceed a core's own caches"
_PLURAL_KINDS = {instructions.ARITHMETIC, instructions.CONTROL}


@dataclass(frozen=True)
class Section:
    """A `table` has pairs of code and what is said of it. It stands before the sentences."""

    title: str
    sentences: list[str]
    table: tuple[tuple[str, str], ...] = ()


def explain(build: Build) -> str:
    lines = []
    for section in gpu_sections(build) if build.target.is_gpu else sections(CodeFacts(build)):
        if not section.table and not section.sentences:
            continue
        lines.append(section.title)
        column = max((len(code) for code, _ in section.table if len(code) <= _WIDEST_COLUMN), default=0) + 5
        for code, note in section.table:
            if len(code) > _WIDEST_COLUMN:
                lines += [f"  {code}", *_wrapped(note, " " * column, " " * column)]
            else:
                lines += _wrapped(note, f"  {code}".ljust(column), " " * column) or [f"  {code}"]
        bullet = "  - " if section.title == "Try next" else "  "
        lines += [line for sentence in section.sentences for line in _wrapped(sentence, bullet, " " * len(bullet))]
        lines.append("")
    return "\n".join(lines[:-1])


def hot_loop_text(build: Build) -> str:
    """The hot loop's assembly, with what each kind of instruction does at its first use."""
    if build.target.is_gpu:
        raise InvalidValue(f"a hot loop is found only for CPU targets; the assembly shows the {build.target.name} code")
    rows = CodeFacts(build).hot.rows
    column, told, lines = max((len(row.text) for row in rows), default=0), set(), []
    for row in rows:
        fact = row.text.partition(" ")[0], row.meaning
        note = "" if fact in told else f"  # {row.meaning}"
        lines.append(f"    {row.text:{column}}{note}".rstrip() if row.kind else row.text)
        told.add(fact)
    return "\n".join(lines)


def sections(facts: CodeFacts) -> list[Section]:
    return [
        Section(f"{facts.build.name} for {facts.target.name}", [_summary(facts)]),
        *_repeated_trace(facts.build),
        Section("Arguments", [], tuple(declarations(facts.slots))),
        Section("Loops", list(_loop_notes(facts)), tuple(_loop_table(facts))),
        Section("Hot loop", list(_hot_loop(facts))),
        Section("Busiest lines", [], tuple(_busiest_lines(facts))),
        Section("Stages", list(placements(facts))),
        Section("Memory", list(_memory(facts))),
        Section("Threads", [_threads(facts)]),
        Section("Dot products", list(missed_dot_products(facts.build))),
        Section("Left scalar", list(dict.fromkeys(_scalar(facts))) or ["Nothing."]),
        Section("Try next", advice(facts)),
    ]


def gpu_sections(build: Build) -> list[Section]:
    kernel = ops.kernel_of(build.module(build.stages[-1]))
    derived = {op.variables[0]: op.index for op in walk(kernel, ops.DeriveOp)}
    table = []
    for number, launch in enumerate(walk(kernel, ops.LaunchOp), 1):
        count, items = launch.count.substitute(derived), counted(launch.items, "work-item")
        notes = [f"{counted(count.static, 'work-group') if count.static else f'{count!r} work-groups'} of {items}"]
        if local := sum(op.array.type.nbytes.constant for op in walk(launch, ops.AllocOp)):
            notes.append(f"the items of a group share {size(local)} of local memory")
        outputs = [buffer.owner for buffer in written_in(launch) if not launch.is_ancestor(buffer.owner)]
        if names := sorted(op.array.name for op in outputs if isinstance(op, ops.ArrayOp)):
            notes.append(f"writes {listed(names)}")
        table.append((f"launch {number}", "; ".join(notes)))
    summary = (
        "Each work-item runs scalar code, and the device runs many side by side. Its driver assigns the registers."
    )
    hint = "NumPy arrays are copied to the device and back in each call. Pass the device's own arrays to avoid that."
    return [
        Section(f"{build.name} for {build.target.name}", [summary]),
        *_repeated_trace(build),
        Section("Arguments", [], tuple(declarations(kernel.signature.slots))),
        Section("Launches", [] if table else ["None."], tuple(table)),
        Section("Try next", [hint]),
    ]


def _repeated_trace(build: Build) -> list[Section]:
    unguarded = build.variant.captures.unguarded
    if unguarded is None:
        return []
    where = f" at {place(unguarded.line)}" if unguarded.line else ""
    cause = f"The kernel traces again on each call, because it {unguarded.action}{where}, and no guard can check that."
    remedy = "Read the value outside the kernel and pass it as an argument, or keep it in a plain attribute."
    source = [linecache.getline(*unguarded.line).strip()] if unguarded.line else []
    return [Section("Traced on each call", [cause, *filter(None, source), remedy])]


def _wrapped(text: str, first: str, rest: str) -> list[str]:
    width = max(_WIDTH, len(first) + 40)
    return textwrap.wrap(text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def _summary(facts: CodeFacts) -> str:
    assumed = " Estimates take each run-time extent as 1,024." * facts.is_dynamic
    work = f"A call runs about {_rounded(facts.work)} instructions and moves {size(facts.read + facts.written)}."
    return f"{_LIMITS[facts.limit]} {work}{assumed}"


def _busiest_lines(facts: CodeFacts) -> Iterator[tuple[str, str]]:
    for line, work in facts.work_by_line.most_common(3):
        if work > _NOTABLE_SHARE * facts.work:
            yield f"{work / facts.work:4.0%} {place(line)}", linecache.getline(*line).strip()


def _rounded(count: int) -> str:
    return f"{round(count, 2 - len(str(count))):,}"


def _from_data(facts: CodeFacts) -> dict[Var, str]:
    """A name for each value in a loop's bounds that is known only as the kernel runs."""
    bounds = (end for nest in facts.nests for end in (nest.start or Index.of(0), *(axis.extent for axis in nest.axes)))
    variables = (each for end in bounds for each in sorted(end.variables, key=lambda each: each.serial))
    clamped = dict.fromkeys(each for each in variables if isinstance(each.value.owner, ops.ClampOp))
    return {variable: f"p{number}" for number, variable in enumerate(clamped, 1)}


def _bounds(axis: Axis, start: Index | None, names: dict[Var, str]) -> str:
    def shown(index: Index) -> str:
        return index.format(lambda variable: names.get(variable, variable.name))

    exact = f"< {shown(axis.extent)}"
    if start is not None and start != 0:
        exact = f"from {shown(start)} to {shown(axis.extent + start)}"
    if len(exact) > _LONGEST_BOUNDS and axis.extent.hi <= 2 * axis.size:
        return f"{axis.name}, up to {counted(axis.extent.hi, 'step')}"
    return f"{axis.name} {exact}"


def _loop_table(facts: CodeFacts) -> Iterator[tuple[str, str]]:
    from_data = _from_data(facts)

    def rows(nest: Nest, depth: int) -> Iterator[tuple[str, str]]:
        axes = [axis for axis in nest.axes if axis.extent.hi != 1]
        shared = max((number for number, axis in enumerate(axes) if axis.plan.parallel), default=-1)
        for number, axis in enumerate(axes):
            notes = [*_steps(axis), *["shared among threads"] * (number <= shared and _uses_threads(facts))]
            if number == 0 and not nest.parent:
                made = [a.array.name for each in nest.walk() for a in each.accesses if a.writes]
                notes[:0] = [f"writes {listed(made)}"] if made and len(facts.nests) > len([*nest.walk()]) else []
            if nest.products > 1 and axis is axes[-1]:
                notes.append(f"each step sums {nest.products} products in every lane")
            if nest is facts.hot_nest and facts.hot.op and facts.hot.op.label == axis.name:
                notes.append("the hot loop")
            head = f"{nest.verb} over" if nest.verb else "in order, for" if nest.recurs else "for"
            bounds = _bounds(axis, nest.start, from_data)
            notes += ["runs only from a step that may fail a check"] * nest.is_remainder
            yield f"{'  ' * (depth + number)}{head} {bounds}", "; ".join(notes)
        for child in nest.children:
            yield from rows(child, depth + len(axes))

    for root in facts.statements:
        yield from () if root.once else rows(root, len(root.ranges))


def _steps(axis: Axis) -> Iterator[str]:
    plan = axis.plan
    parts = ((plan.unroll, "copy"), (plan.interleave, "accumulator"), (plan.lanes, "lane"))
    tile = " x ".join(counted(count, noun) for count, noun in parts if count > 1)
    described = f"{plan.tile} ({tile})" if " x " in tile else tile
    whole, tail = divmod(axis.size, plan.tile)
    unused = -tail % plan.lanes
    masked = f"{counted(unused, 'lane')} masked off"
    if plan.tile > 1 and not axis.is_static:
        yield f"tiles of {described}, then a {'masked ' * (plan.lanes > 1)}tail"
    elif plan.tile > 1 and axis.size <= plan.tile:
        yield f"one tile of {described}" + f", {masked}" * bool(unused)
    elif plan.tile > 1:
        rest = (f", then a tail of {tail}" + f" with {masked}" * bool(unused)) if tail else ", no tail"
        yield f"{counted(whole, 'tile')} of {described}{rest}"
    if axis.padding:
        yield f"in the last block, a tail with {counted(axis.padding, 'lane')} of padding masked off"
    if plan.blocks:
        yield f"in blocks of {listed(map(str, plan.blocks))}"
    if plan.sweep:
        yield f"runs outside `{plan.sweep}`, so that whole rows are read, with its totals in scratch"


def _loop_notes(facts: CodeFacts) -> Iterator[str]:
    names = [axis.name for nest in facts.nests for axis in nest.axes if axis.extent != 1]
    if not names:
        yield "None."
    elif any(nest.vector for nest in facts.nests):
        yield (
            f"One instruction computes all the lanes of a {facts.target.vector_bytes}-byte vector, and one pass of a "
            "loop computes a tile of vectors."
        )
    legend = {"*": "is several axes run as one", "/": "counts blocks", "#": "is a later loop over an axis of that name"}
    examples = {mark: min((name for name in names if mark in name), key=len, default="") for mark in legend}
    if any(examples.values()):
        yield "; ".join(f"`{name}` {legend[mark]}" for mark, name in examples.items() if name) + "."
    if bounds := _from_data(facts).values():
        yield f"A scalar or an array's element gives {listed(f'`{name}`' for name in bounds)}."
    if edged := [a.array.name for nest in facts.nests for a in nest.accesses if a.guarded]:
        yield f"Steps that reach past the edges of {listed(edged)} are masked."


def _hot_loop(facts: CodeFacts) -> Iterator[str]:
    hot, count = facts.hot, len(facts.hot.instructions)
    kinds = facts.hot_kinds.most_common()
    mix = ", ".join(f"{n} {kind}" if kind in _PLURAL_KINDS else counted(n, kind) for kind, n in kinds)
    if hot.op:
        name, total = hot.op.label, max(facts.work, 1)
        alike = sum(loop.work for loop in facts.listing.loops if loop.op and loop.op.label == name)
        notable = alike - hot.work > _NOTABLE_SHARE * total
        yield (
            f"The loop over `{name}` repeats about {_rounded(hot.runs)} times in all, and is {hot.work / total:.0%} of "
            f"a call's instructions{f', or {alike / total:.0%} with its copies for tails and borders' * notable}."
        )
        yield f"One pass is {counted(count, 'instruction')}: {mix}."
    else:
        yield f"No loop dominates. The code outside loops is {counted(count, 'instruction')}: {mix}."
    used = len({register for row in hot.instructions for register in instructions.vector_registers(row.text)})
    spills = facts.hot_kinds[instructions.SPILL]
    parked = (
        f"has {counted(spills, 'spill')}: values parked in memory for lack of registers" if spills else "has no spills"
    )
    yield f"It uses {used} of the {facts.target.registers} vector registers and {parked}."
    for nest in facts.hot_nest.walk() if facts.hot_nest else ():
        for name, gap in {(a.array.name, abs(a.gap)): None for a in nest.accesses if a.is_strided}:
            if nest.vector and name not in facts.gathered:
                yield f"Along `{nest.vector.name}`, {name} steps by {size(gap)}, so its vectors are pieced together."


def _memory(facts: CodeFacts) -> Iterator[str]:
    yield f"It reads {size(facts.read)} and writes {size(facts.written)}, which {_CACHES[facts.cache_level]}."
    kinds = {
        "Prepared from constants in the first call only": [a for a, _ in facts.scratch if a.constant],
        "Scratch, filled in each call": [a for a, private in facts.scratch if not private and not a.constant],
        "Scratch that each thread reuses": [a for a, private in facts.scratch if private],
    }
    for title, arrays in kinds.items():
        if arrays:
            total = sum(nominal(array.type.nbytes) for array in arrays)
            yield f"{title}: {listed(array.name for array in arrays)} ({size(total)})."
    if packed := [str(step.arguments[0]) for step in facts.build.schedule if step.kind == "pack"]:
        yield f"Packed, that is, copied into the order in which the tiles read: {listed(packed)}."


def _uses_threads(facts: CodeFacts) -> bool:
    return bool(facts.shares) and facts.threads > 1 and (facts.is_dynamic or max(facts.shares) > 1)


def _threads(facts: CodeFacts) -> str:
    most = max(facts.shares, default=1)
    if facts.is_dynamic and facts.shares:
        return f"Up to {facts.threads}, as many as the sizes of each call are worth."
    if most > 1:
        return f"{min(most, facts.threads)} of the {facts.threads} allowed. There is work enough for {most:,}."
    if facts.has_own_schedule and not facts.shares:
        return "1: the schedule has no `parallel` step on a loop of several tiles."
    if not facts.shares and facts.hot_nest and any(nest.recurs for nest in facts.hot_nest.ranges or [facts.hot_nest]):
        return "1: the steps of the hot loop run in order, and each has too little work to share."
    return "1: the work is too small to repay waking another."


def _scalar(facts: CodeFacts) -> Iterator[str]:
    outer = {each for nest in facts.nests for each in nest.ranges}
    for nest in (nest for nest in facts.nests if nest not in outer and not nest.is_remainder):
        axes = [axis for axis in nest.axes if axis.extent != 1]
        if axes and not any(each.vector for each in nest.walk()) and not _inside_scalar(nest):
            where = f" ({place(nest.line)})" if nest.line else ""
            yield f"The loop over {listed(f'`{axis.name}`' for axis in axes)}{where}: {_why_scalar(facts, nest)}."
    for op in facts.lane_by_lane:
        where = f" ({place(line)})" if (line := line_of(op)) else ""
        yield f"`{function_of(op)}`{where} runs lane by lane: {facts.target.name} has no vector instruction for it."
    for name in sorted(facts.gathered):
        yield f"The elements of {name} move one at a time (a gather or a scatter): they lie apart in memory."
    yield from gathered_lookups(facts)
    if any(root.once and not any(nest.vector for nest in root.walk()) for root in facts.statements):
        yield "The preparation of constants: it runs only once."


def _inside_scalar(nest: Nest) -> bool:
    """Whether a nest around it is reported as a whole."""
    outer = [each for each in nest.lineage()[:-1] if any(axis.extent != 1 for axis in each.axes)]
    return bool(outer) and not any(each.vector for each in outer[-1].walk())


def _why_scalar(facts: CodeFacts, nest: Nest) -> str:
    if nest.recurs:
        return "a step may need what an earlier one left, so they run in order"
    if facts.has_own_schedule:
        return "the schedule has no `vectorize` step for it"
    if all(axis.size < 4 for each in nest.walk() for axis in each.axes):
        return "it is too short to fill a vector"
    if nest.uneven:
        return "its iterations differ in length, so they cannot run side by side"
    return "the elements along each long axis lie apart in memory, and collecting them would cost more than it saves"
