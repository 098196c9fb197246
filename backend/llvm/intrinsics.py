"""The LLVM call behind a row of the instruction table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Attribute

from lanewise.ir.dialect import types
from lanewise.ir.dialect.function_types import type_error
from lanewise.ir.errors import InvalidValue
from lanewise.ir.instructions import INSTRUCTIONS, Instruction
from lanewise.ir.target import Target

_ELEMENTS_IN_A_LANE = {"float": 1, "half": 1, "i32": 1, "i16": 2, "bfloat": 2, "i8": 4}


class Intrinsic(NamedTuple):
    """All in LLVM's text. The operands are bitcast to `parameters`, and `extra` are typed arguments after them."""

    name: str
    parameters: tuple[str, ...]
    result: str
    extra: tuple[str, ...]


def intrinsic_of(function: str, operands: Sequence[Attribute], result_type: Attribute, target: Target) -> Intrinsic:
    """Refuses what the target lacks, since LLVM would abort the process."""
    if problem := type_error(function, operands, result_type):
        raise InvalidValue(problem)
    row, lanes = INSTRUCTIONS[function], types.lanes(result_type)
    if lanes not in row.lengths(target):
        raise InvalidValue(f"the target {target.name} has no {function} on {lanes} lanes")
    return intrinsic_at(row, lanes)


def intrinsic_at(row: Instruction, lanes: int) -> Intrinsic:
    texts = (f"<{lanes * _ELEMENTS_IN_A_LANE[element]} x {element}>" for element in row.elements.split())
    *parameters, result = (text.replace("half", "i16") for text in texts)  # The intrinsics take its bits.
    form = row.forms[lanes]
    return Intrinsic(f"llvm.{form.intrinsic}", tuple(parameters), result, form.extra)
