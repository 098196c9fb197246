"""Reduces the bytecode of CPython 3.11 and later to a few actions on a stack."""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# For each action, its opcodes with the number of operands that they take. None is all but one result's worth.
_ACTIONS: dict[str, dict[str, int | None]] = {
    "ignore": dict.fromkeys((
        "NOP", "RESUME", "PRECALL", "KW_NAMES", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_GENERATOR",
        "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT", "POP_TOP", "POP_ITER", "END_FOR", "POP_EXCEPT",
        "STORE_FAST", "STORE_FAST_STORE_FAST", "STORE_DEREF", "STORE_GLOBAL", "DELETE_FAST", "DELETE_DEREF",
        "DELETE_GLOBAL", "LOAD_CLOSURE", "LOAD_ASSERTION_ERROR", "LOAD_FAST_AND_CLEAR",
        "RETURN_VALUE", "RETURN_CONST", "RERAISE", "POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE",
        "POP_JUMP_FORWARD_IF_NONE", "POP_JUMP_FORWARD_IF_NOT_NONE", "POP_JUMP_BACKWARD_IF_NONE",
        "POP_JUMP_BACKWARD_IF_NOT_NONE", "MATCH_SEQUENCE", "MATCH_MAPPING",
    ), 0),
    "null": {"PUSH_NULL": 0},
    "constant": {"LOAD_CONST": 0, "LOAD_SMALL_INT": 0, "LOAD_COMMON_CONSTANT": 0},
    "local": dict.fromkeys((
        "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_FAST_LOAD_FAST", "LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    ), 0),
    "store_and_load": {"STORE_FAST_LOAD_FAST": 1},
    "cell": {"LOAD_DEREF": 0},
    "variable": {"LOAD_GLOBAL": 0},
    "attribute": {"LOAD_ATTR": 1, "LOAD_METHOD": 1},
    "inherited": {"LOAD_SUPER_ATTR": 3},
    "item": {"BINARY_SUBSCR": 2},
    "store_attribute": {"STORE_ATTR": 2},
    "store_item": {"STORE_SUBSCR": 3},
    "module": {"IMPORT_NAME": 2},
    "from_module": {"IMPORT_FROM": 1},
    "copy": {"COPY": 0},
    "swap": {"SWAP": 0},
    "call": dict.fromkeys(("CALL", "CALL_KW")),
    "call_unpacked": {"CALL_FUNCTION_EX": None},
    "function": dict.fromkeys(("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE")),
    "tuple": {"BUILD_TUPLE": None},
    "collect": {"BUILD_LIST": None, "BUILD_MAP": None, "BUILD_CONST_KEY_MAP": None, "LIST_TO_TUPLE": 1},
    "add_to": {"LIST_APPEND": 1, "LIST_EXTEND": 1, "DICT_UPDATE": 1, "DICT_MERGE": 1, "MAP_ADD": 2},
    "iterate": {"GET_ITER": 1, "GET_YIELD_FROM_ITER": 1, "UNPACK_SEQUENCE": 1, "UNPACK_EX": 1, "BINARY_SLICE": 3},
    "advance": {"FOR_ITER": 1},
    "truth": dict.fromkeys((
        "TO_BOOL", "UNARY_NOT", "POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE", "POP_JUMP_FORWARD_IF_TRUE",
        "POP_JUMP_FORWARD_IF_FALSE", "POP_JUMP_BACKWARD_IF_TRUE", "POP_JUMP_BACKWARD_IF_FALSE",
    ), 1),
    "peek_truth": {"JUMP_IF_TRUE_OR_POP": 0, "JUMP_IF_FALSE_OR_POP": 0, "GET_LEN": 0},
    "identity": {"IS_OP": 2},
    "contains": {"CONTAINS_OP": 2},
    "match_class": {"MATCH_CLASS": 3},
    "operator": {"BINARY_OP": 2, "COMPARE_OP": 2, "UNARY_NEGATIVE": 1, "UNARY_POSITIVE": 1, "UNARY_INVERT": 1},
    "escape": {
        **dict.fromkeys((
            "BUILD_SET", "BUILD_SLICE", "BUILD_STRING", "FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC",
            "CONVERT_VALUE", "CALL_INTRINSIC_1", "CALL_INTRINSIC_2", "END_SEND", "YIELD_VALUE",
        )),
        "SET_ADD": 1, "SET_UPDATE": 1, "STORE_SLICE": 4, "DELETE_SUBSCR": 2, "DELETE_ATTR": 1, "BEFORE_WITH": 1,
        "LOAD_SPECIAL": 1, "WITH_EXCEPT_START": 0, "PUSH_EXC_INFO": 1, "CHECK_EXC_MATCH": 1, "RAISE_VARARGS": 0,
        "MATCH_KEYS": 2, "SEND": 2, "CLEANUP_THROW": 3,
    },
}  # fmt: skip
_OPCODES = {name: (action, operands) for action, names in _ACTIONS.items() for name, operands in names.items()}
_NO_SUCCESSOR = frozenset((
    "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD",
    "JUMP_BACKWARD_NO_INTERRUPT",
))  # fmt: skip
_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR")


class Step(NamedTuple):
    """One instruction. The stack holds `depth` values before it. If `tally`, it loads the `n` of `n += 1`."""

    action: str
    argument: Any
    depth: int
    operands: int
    results: int
    tally: bool


@lru_cache(maxsize=1024)
def steps_of(code: CodeType) -> dict[int, Step]:
    """By offset. An instruction with a prefix is under the prefix's offset, where every version reports it."""
    bytecode = dis.Bytecode(code)
    starts, instructions, start = [], [], None
    for instruction in bytecode:
        start = instruction.offset if start is None else start
        if instruction.opname != "EXTENDED_ARG":
            starts.append(start)
            instructions.append(instruction)
            start = None
    numbers = {offset: number for number, offset in enumerate(starts)}
    pending = [(next(n for n, each in enumerate(instructions) if each.opname == "RESUME"), 0)]
    handlers = bytecode.exception_entries  # type: ignore[attr-defined]
    pending[:0] = [(numbers[entry.target], entry.depth + entry.lasti + 1) for entry in handlers]
    steps: dict[int, Step] = {}
    while pending:
        number, depth = pending.pop()
        if number < len(starts) and starts[number] not in steps:
            instruction = instructions[number]
            steps[starts[number]] = _step(instruction, depth, _is_tally(instructions[number + 1 : number + 6]))
            if instruction.opcode in dis.hasjrel:
                pending.append((numbers[instruction.argval], depth + _effect(instruction, jump=True)))
            if instruction.opname not in _NO_SUCCESSOR:
                pending.append((number + 1, depth + _effect(instruction, jump=False)))
    return steps


def _effect(instruction: dis.Instruction, jump: bool) -> int:
    if instruction.opname == "PRECALL":  # 3.11 counts a call's arguments here, though CALL takes them.
        return 0
    if instruction.opname == "CALL":
        return -1 - instruction.argval
    return dis.stack_effect(instruction.opcode, instruction.arg, jump=jump)


def _step(instruction: dis.Instruction, depth: int, tally: bool) -> Step:
    action, operands = _OPCODES.get(instruction.opname, ("unknown", 0))
    argument = instruction.opname if action == "unknown" else instruction.argval
    if instruction.opname == "BINARY_OP" and instruction.argrepr == "[]":
        action = "item"
    if instruction.opname == "LOAD_COMMON_CONSTANT":
        argument = vars(dis)["_common_constants"][instruction.arg]
    if action == "local" and not isinstance(argument, tuple):
        argument = (argument,)
    effect = _effect(instruction, jump=False)
    operands = 1 - effect if operands is None else operands
    return Step(action, argument, depth, operands, max(operands + effect, 0), tally)


def _is_tally(following: list[dis.Instruction]) -> bool:
    names = [each.opname for each in following if each.opname != "SWAP"]
    if len(names) < 3 or names[0] not in _ACTIONS["constant"] or names[2] not in _STORES:
        return False
    return following[1].argrepr in ("+=", "-=")
