"""The `for` statement that runs a `lw.range`, read from its frame's bytecode."""

from __future__ import annotations

import dis
import inspect
import re
from functools import lru_cache
from types import CodeType, FrameType
from typing import NamedTuple

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_NO_FALL_THROUGH = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")


class _Instruction(NamedTuple):
    name: str
    variables: dict[str, str]  # Its first action on each: "LOAD", "STORE" or "DELETE".
    target: int | None


class ForStatement(NamedTuple):
    """`head` is the position of its FOR_ITER among the code's instructions."""

    code: CodeType
    head: int

    @staticmethod
    def begun_by(frame: FrameType) -> ForStatement | None:
        """None unless the frame is beginning a plain `for` statement."""
        code = frame.f_code
        instructions, positions = _decoded(code)
        head = positions[frame.f_lasti] + 1
        names = [each.name for each in instructions[head - 1 : head + 1]]
        if names != ["GET_ITER", "FOR_ITER"] or code.co_flags & inspect.CO_GENERATOR or code.co_name.endswith("comp>"):
            return None
        last = instructions[: instructions[head].target][-2:]
        return (
            None
            if any(each.name in ("LIST_APPEND", "SET_ADD", "MAP_ADD") for each in last)
            else ForStatement(code, head)
        )

    @property
    def variable(self) -> str:
        target = next(iter(_decoded(self.code)[0][self.head + 1].variables), "_")
        return "step" if target == "_" else target

    def body_reads(self, variable: str) -> bool:
        """Whether a step can read the value that the one before it left."""
        return self._is_live(variable, self.head + 1, self.head)

    def is_read_afterwards(self, variable: str) -> bool:
        return self._is_live(variable, _decoded(self.code)[0][self.head].target, None)

    def _is_live(self, variable: str, start: int | None, end: int | None) -> bool:
        """Other loops are taken to run at least once."""
        instructions, seen, pending = _decoded(self.code)[0], {end}, [start]
        while pending:
            position = pending.pop()
            if position is None or position in seen or position >= len(instructions):
                continue
            seen.add(position)
            name, variables, target = instructions[position]
            if variables.get(variable) == "LOAD":
                return True
            if name == "GET_ITER" and instructions[position + 1].name == "FOR_ITER":
                pending.append(position + 2)
            elif variable not in variables:
                pending += [target] if name.startswith(_NO_FALL_THROUGH) else [target, position + 1]
        return False


@lru_cache(maxsize=256)
def _decoded(code: CodeType) -> tuple[list[_Instruction], dict[int, int]]:
    """The instructions, and the position among them of each offset."""
    kept: list[dis.Instruction] = []
    positions = {}
    for each in dis.get_instructions(code):
        positions[each.offset] = len(kept)
        if each.opname not in ("EXTENDED_ARG", "NOT_TAKEN"):
            kept.append(each)
    for offset in range(2, len(code.co_code), 2):  # A frame may stand in an instruction's inline cache.
        positions.setdefault(offset, positions[offset - 2])
    return [
        _Instruction(each.opname, _variables(each), positions[each.argval] if each.opcode in _JUMPS else None)
        for each in kept
    ], positions


def _variables(instruction: dis.Instruction) -> dict[str, str]:
    """From 3.13, one instruction may act on two."""
    actions = re.findall(r"(LOAD|STORE|DELETE)_(?:FAST(?!_AND_CLEAR)|DEREF|CLOSURE)", instruction.opname)
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return dict(reversed(list(zip(names, actions))))
