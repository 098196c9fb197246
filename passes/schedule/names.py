"""The names by which a schedule refers to axes and to scratch."""

from __future__ import annotations

import difflib
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Var
from lanewise.passes.core.analysis import constant_arrays, is_private, within, written_in
from lanewise.passes.core.rebuild import walk
from lanewise.passes.schedule.steps import Step

Named = TypeVar("Named", bound=Hashable)


def statements_in(kernel: ops.KernelOp) -> list[ops.BandOp]:
    return [op for op in walk(kernel, ops.BandOp) if not isinstance(op.parent_op(), ops.BandOp)]


def run_once(kernel: ops.KernelOp) -> list[ops.BandOp]:
    """The statements that only prepare constants. No schedule names them."""
    constants = constant_arrays(kernel)
    return [op for op in statements_in(kernel) if written_in(op) & constants]


def _numbered(things: Iterable[tuple[Named, str]]) -> dict[Named, str]:
    """A name that several have is numbered from its second use on: j, j#2, j#3."""
    names: dict[str, Named] = {}
    for thing, stem in things:
        name, number = stem, 1
        while name in names:
            number += 1
            name = f"{stem}#{number}"
        names[name] = thing
    return {thing: name for name, thing in names.items()}


def axis_names(kernel: ops.KernelOp) -> dict[Var, str]:
    """The statements that write results come first."""
    once = run_once(kernel)

    def rank(statement: ops.BandOp) -> tuple[bool, bool]:
        return statement in once, all(isinstance(buffer.owner, ops.AllocOp) for buffer in written_in(statement))

    bands = (op for statement in sorted(statements_in(kernel), key=rank) for op in within(statement, ops.BandOp))
    return _numbered((axis, axis.name) for op in bands for axis in op.variables)


def stage_names(kernel: ops.KernelOp) -> dict[SSAValue, str]:
    """Of the scratch that one statement leaves for another."""
    return _numbered((op.result, op.label) for op in walk(kernel, ops.AllocOp) if not is_private(op.result))


def is_for_other_nests(kernel: ops.KernelOp, schedule: Iterable[Step]) -> bool:
    """Whether it names a loop or an array that the compiler made for another release or shape, and does not here."""
    axes, arrays = set(axis_names(kernel).values()), {op.label for op in walk(kernel, ops.ArrayOp)}
    stems = {stem for axis in axes for stem in _stems(axis)}
    for step in schedule:
        names = [name for name in step.arguments if isinstance(name, str)]
        if step.kind == "pack" and re.match(r"scratch\d", array := names.pop(0)) and array not in arrays:
            return True
        if any(name not in axes and "/" in name and stems >= _stems(name) for name in names):
            return True
    return False


def _stems(axis: str) -> set[str]:
    """The user's axes that it comes from."""
    return {re.split("[/#]", part)[0] for part in axis.split("*")}


def unknown(kind: str, kinds: str, name: str, names: Iterable[str]) -> InvalidValue:
    names = list(names)
    near = "".join(f" (did you mean {each!r}?)" for each in difflib.get_close_matches(name, names, 1))
    return InvalidValue(f"there is no {kind} {name!r}{near}; the {kinds} are {listed(names)}")


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


@contextmanager
def following(kernel: ops.KernelOp, step: Step) -> Iterator[None]:
    """Has a refusal name the step."""
    try:
        yield
    except InvalidValue as error:
        raise InvalidValue(f"{kernel.label} cannot follow {step!r}: {error}") from None
