"""Schedules as data: immutable steps that name the axes which `ir(after="schedule")` shows."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lanewise.ir.errors import InvalidType, InvalidValue


@dataclass(frozen=True)
class Step:
    kind: str
    arguments: tuple[str | int, ...]

    def __repr__(self) -> str:
        return f"lw.schedule.{self.kind}({', '.join(map(repr, self.arguments))})"


class Schedule(tuple[Step, ...]):
    """A list of steps. Its `repr` is Python that builds it again."""

    __slots__ = ()

    def __new__(cls, steps: Iterable[Step] = ()) -> Schedule:
        if isinstance(steps, str | Step) or not isinstance(steps, Iterable):
            raise InvalidType(f"a schedule is a list of steps from lw.schedule, not a {type(steps).__name__}")
        schedule = super().__new__(cls, steps)
        for step in schedule:
            if not isinstance(step, Step):
                raise InvalidType(f"a schedule holds steps from lw.schedule, not {step!r}")
        return schedule

    def __repr__(self) -> str:
        return "[\n" + "".join(f"    {step!r},\n" for step in self) + "]" if self else "[]"

    def __eq__(self, other: object) -> bool:
        return tuple(self) == tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def for_nests(self) -> Schedule | None:
        """Without the steps that place stages. None if it has only those, and so leaves the nests to the scheduler."""
        rest = Schedule(step for step in self if step.kind not in PLACEMENTS)
        return rest if rest or not self else None

    def with_scratch_named(self, names: Sequence[str]) -> Schedule:
        """A saved schedule may know scratch by its number alone, as `scratch2`. This gives it the name that it has."""

        def named(match: re.Match[str]) -> str:
            return names[int(match[1])] if int(match[1]) < len(names) and match[0] not in names else match[0]

        def renamed(step: Step) -> Step:
            array = re.sub(r"^scratch(\d{1,9})", named, str(step.arguments[0]))
            return Step(step.kind, (array, *step.arguments[1:])) if step.kind == "pack" else step

        return Schedule(map(renamed, self))

    @staticmethod
    def parse(text: str) -> Schedule:
        """Reads what `repr` prints, without running it."""
        try:
            calls = ast.parse(text.strip(), mode="eval").body
            if not isinstance(calls, ast.List | ast.Tuple):
                raise ValueError("it is not a list")
            return Schedule(_parse_step(call) for call in calls.elts)
        except (SyntaxError, TypeError, ValueError, RecursionError) as error:
            raise InvalidValue(f"cannot read the schedule: {error}") from None


def vectorize(axis: str, lanes: int) -> Step:
    """`for j: f(j)` becomes `for t: f(lanes * t + [0, 1, ..., lanes - 1])`, with a masked tail."""
    return _step("vectorize", (axis,), (lanes,))


def unroll(axis: str, copies: int) -> Step:
    """`for i: for k: f(i, k)` becomes `for t: for k: f(2 * t, k); f(2 * t + 1, k)`: a register tile."""
    return _step("unroll", (axis,), (copies,))


def interleave(axis: str, accumulators: int) -> Step:
    """`for k: s += f(k)` becomes `for t: s0 += f(2 * t); s1 += f(2 * t + 1)`, then `s0 + s1`."""
    return _step("interleave", (axis,), (accumulators,))


def block(axis: str, *sizes: int) -> Step:
    """`for i: for j` becomes `for b: for i: for j in block b`. Each block of a reduced axis is summed apart."""
    return _step("block", (axis,), sizes or (None,))


def reorder(*axes: str) -> Step:
    """Puts these axes of one loop nest, or of one reduction, in this order, outermost first."""
    return _step("reorder", axes or (None,), ())


def parallel(axis: str) -> Step:
    """Shares this loop and those around it among threads."""
    return _step("parallel", (axis,), ())


def pack(array: str, axis: str) -> Step:
    """Copies what the reduction over `axis` reads of `array` into the order of its tiles, once for a constant.

    If `axis` is a loop around the reduction, each of its blocks copies only what it will read.
    """
    return _step("pack", (array, axis), ())


def sweep(axis: str, outside: str) -> Step:
    """`for j: for k: s += f(k, j)` becomes `for k: for j: s[j] += f(k, j)`: the reduced `k` runs `outside` `j`."""
    return _step("sweep", (axis, outside), ())


def compute_at(stage: str, axis: str, *sizes: int) -> Step:
    """`for i: t[i] = f(i)`, then `for i: g(t[i - 1], t[i])`, becomes `for strip: (the t that it needs); (its g)`.

    `axis` is one of the consumer's. One size is that of a strip, by default 1. With two, a thread takes the first
    as its task and runs it in strips of the second, which keep the rows that they share.
    """
    step = _step("compute_at", (stage, axis), sizes)
    if len(sizes) > 2 or (len(sizes) == 2 and sizes[0] % sizes[1]):
        raise InvalidValue(f"compute_at({stage!r}) takes the size of a strip, after that of a task, which it divides")
    return step


def inline(stage: str) -> Step:
    """`for i: t[i] = f(i)`, then `for i: g(t[i - 1], t[i])`, becomes `for i: g(f(i - 1), f(i))`."""
    return _step("inline", (stage,), ())


def store(value: str) -> Step:
    """`for i: max_j sum_k f(i, j, k)` becomes `for i, j: t[i, j] = sum_k f(i, j, k)`, then `for i: max_j t[i, j]`."""
    return _step("store", (value,), ())


PLACEMENTS = ("store", "inline", "compute_at")
STEPS = {
    step.__name__: step
    for step in (store, inline, compute_at, vectorize, unroll, interleave, block, reorder, parallel, pack, sweep)
}


def _step(kind: str, names: tuple[object, ...], counts: tuple[object, ...]) -> Step:
    arguments: list[str | int] = []
    for name in names:
        if not isinstance(name, str):
            raise InvalidType(f"{kind} takes names as strings, not {name!r}")
        arguments.append(name)
    for count in counts:
        if isinstance(count, bool) or not hasattr(count, "__index__"):
            raise InvalidType(f"{kind}({names[0]!r}) takes a whole number, not {count!r}")
        if not 1 <= count.__index__() < 2**48:
            raise InvalidValue(f"{kind}({names[0]!r}) takes a positive number below 2**48, not {count}")
        arguments.append(count.__index__())
    return Step(kind, tuple(arguments))


def _parse_step(call: ast.expr) -> Step:
    name = ast.unparse(call.func).rpartition(".")[2] if isinstance(call, ast.Call) else ""
    if not isinstance(call, ast.Call) or name not in STEPS:
        raise ValueError(f"{ast.unparse(call)} is not one of the steps {', '.join(STEPS)}")
    keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    return STEPS[name](*map(ast.literal_eval, call.args), **keywords)
