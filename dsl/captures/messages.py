"""Whether the text that a frame is making can reach anything but `lw.require` or a `raise`.

This is an escape analysis of the frame's bytecode. Whatever it does not recognize counts as an escape.
"""

from __future__ import annotations

import builtins
import dis
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any, TypeVar

from lanewise.dsl.captures.bytecode import Step, steps_of

Function = TypeVar("Function", bound=Callable[..., Any])

_SINKS: list[Callable[..., Any]] = []
_JOINS = ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE", "BUILD_STRING")
_LOADS = ("variable", "local", "cell", "constant")


def message_sink(function: Function) -> Function:
    """Marks a function that shows its text only in an error."""
    _SINKS.append(function)
    return function


def only_in_messages(frame: FrameType) -> bool:
    """Whether that holds for the result of the instruction that the frame is running."""
    flow, listing = _Flow(frame.f_code, frame.f_globals, frame), _listing(frame.f_code)
    at = max(number for number, (offset, _, _) in enumerate(listing) if offset <= frame.f_lasti)
    if listing[at][1].opname == "PRECALL":  # 3.11 calls some built-ins from here.
        at += 1
    return flow.makes_text(at) and flow.is_confined(at + 1, listing[at][2].depth - listing[at][2].operands)


@lru_cache(maxsize=256)
def _listing(code: CodeType) -> list[tuple[int, dis.Instruction, Step]]:
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    steps, listing = sorted(steps_of(code).items(), reverse=True), []
    for instruction in instructions:
        if steps and steps[-1][0] <= instruction.offset:
            offset, step = steps.pop()
            listing.append((offset, instruction, step))
    return listing


class _Flow:
    """Instructions are numbered in the listing, and a slot is a position on the stack."""

    def __init__(self, code: CodeType, names: Mapping[str, Any], frame: FrameType | None = None) -> None:
        self.code, self.names, self.frame, self.listing = code, names, frame, _listing(code)
        self.followed: set[str] = set()

    def makes_text(self, at: int) -> bool:
        """Whether the instruction does nothing with its operands' text but put it in its result."""
        _, instruction, step = self.listing[at]
        if step.action == "call":
            callee = self._callee(at)
            if isinstance(text := getattr(callee, "__self__", None), str):
                return callee in (text.format, text.join)
            return any(callee is function for function in (str, repr, format))
        return instruction.opname in _JOINS or (step.action == "operator" and instruction.argrepr in ("+", "+=", "%"))

    def is_confined(self, start: int, slot: int) -> bool:
        """Follows the text that lies in the slot before instruction `start`."""
        for at in range(start, len(self.listing)):
            _, instruction, step = self.listing[at]
            name, lowest = instruction.opname, step.depth - step.operands
            if instruction.opcode in dis.hasjrel or step.action in ("unknown", "copy", "swap", "peek_truth"):
                return False
            if name == "STORE_FAST" and slot == step.depth - 1:
                return self._is_variable_confined(step.argument)
            if name == "RETURN_VALUE":
                return self._is_result_confined()
            if name == "RAISE_VARARGS":
                return self._leaves_kernel(at)
            if name.startswith(("STORE", "POP")) and slot >= step.depth - 2:
                return False
            if slot < lowest:
                continue
            if not self.makes_text(at):
                callee = self._callee(at) if step.action == "call" else None
                if not (isinstance(callee, type) and callee.__module__ == "builtins" and issubclass(callee, Exception)):
                    return self._is_argument_confined(callee, at, slot - lowest - 2)
            slot = lowest
        return False

    def _leaves_kernel(self, at: int) -> bool:
        """Whether no handler in the kernel's frames could read the error's text."""
        offset = self.listing[at][0]
        frame = self.frame
        places = [(self.code, offset)]
        while frame and (frame := frame.f_back) and not str(frame.f_globals.get("__name__")).startswith("lanewise."):
            places.append((frame.f_code, frame.f_lasti))
        return not any(
            entry.start <= place < entry.end
            for code, place in places
            for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        )

    def _is_variable_confined(self, name: str) -> bool:
        if name in self.code.co_cellvars or {"locals", "vars", "eval"}.intersection(self.code.co_names):
            return False
        if name in self.followed:
            return True
        self.followed.add(name)
        for at, (_, _, step) in enumerate(self.listing):
            if step.action == "store_and_load" and step.argument[1] == name:
                return False
            for position, loaded in enumerate(step.argument if step.action == "local" else ()):
                if loaded == name and not self.is_confined(at + 1, step.depth + position):
                    return False
        return True

    def _is_result_confined(self) -> bool:
        caller = self.frame and self.frame.f_back
        if caller is None:
            return False
        flow = _Flow(caller.f_code, caller.f_globals, caller)
        at = max(number for number, (offset, _, _) in enumerate(flow.listing) if offset <= caller.f_lasti)
        step = flow.listing[at][2]
        if step.action != "call" or getattr(flow._callee(at), "__code__", None) is not self.code:
            return False
        return flow.is_confined(at + 1, step.depth - step.operands)

    def _is_argument_confined(self, callee: Any, at: int, position: int) -> bool:
        if type(callee) is not FunctionType or callee in _SINKS:
            return type(callee) is FunctionType
        by_keyword = "KW" in "".join(each.opname for _, each, _ in self.listing[at - 2 : at + 1])
        code = callee.__code__
        if by_keyword or not 0 <= position < code.co_argcount or code is self.code or self.frame is None:
            return False
        return _Flow(code, callee.__globals__)._is_variable_confined(code.co_varnames[position])

    def _callee(self, call: int) -> Any:
        """What the instruction calls, if a name and attributes of modules or of a string lead to it."""
        base = self.listing[call][2].depth - self.listing[call][2].operands
        first = next(at for at in reversed(range(call)) if self.listing[at][2].depth <= base)
        if self.listing[first - 1][1].opname.startswith("JUMP"):  # The second arm of a conditional expression.
            return None
        steps = [step for _, _, step in self.listing[first:call] if step.action not in ("null", "ignore")]
        if steps[0].action not in _LOADS:
            return None
        found = self._loaded(steps[0])
        for step in steps[1:]:
            if step.depth - step.operands > base + 1 or (not step.operands and step.action in _LOADS):
                break
            if step.action != "attribute" or not isinstance(found, ModuleType | str):
                return None
            found = getattr(found, step.argument, None)
        # Whatever stands between must leave the callee where it is.
        taken = (step for step in steps[1:] if step.action != "attribute" and step.operands)
        return None if any(step.depth - step.operands < base + 2 for step in taken) else found

    def _loaded(self, step: Step) -> Any:
        if step.action == "variable":
            return self.names.get(step.argument, vars(builtins).get(step.argument))
        if step.action == "cell" and self.frame and step.argument in self.code.co_freevars:
            return self.frame.f_locals.get(step.argument)
        return step.argument if step.action == "constant" else None
