"""What an exported function returns. The numbers are part of every header that was ever written."""

from __future__ import annotations

from enum import IntEnum

from lanewise.runtime.dispatch.interface import Interface


class Status(IntEnum):
    OK = 0
    UNSUPPORTED_CPU = 1
    BAD_THREAD_COUNT = 2
    OUT_OF_MEMORY = 3
    NULL_POINTER = 4
    BAD_SIZE = 5
    OVERLAP = 6
    INDEX_ERROR = 7
    VALUE_ERROR = 8
    OVERFLOW_ERROR = 9
    ZERO_DIVISION_ERROR = 10

    @property
    def macro(self) -> str:
        return f"LANEWISE_{self.name}"


MEANINGS = {
    Status.OK: "success",
    Status.UNSUPPORTED_CPU: "this CPU lacks a feature that the code needs",
    Status.BAD_THREAD_COUNT: "LANEWISE_NUM_THREADS is not a number from 1 to 1024",
    Status.OUT_OF_MEMORY: "scratch memory cannot be allocated",
    Status.NULL_POINTER: "an array that is not empty is a null pointer",
    Status.BAD_SIZE: "an extent or a stride is outside the range that the code serves",
    Status.OVERLAP: "an array that is written overlaps itself or another",
    Status.INDEX_ERROR: "an index is out of range",
    Status.VALUE_ERROR: "a value fails a requirement of the kernel",
    Status.OVERFLOW_ERROR: "an integer overflows",
    Status.ZERO_DIVISION_ERROR: "a scalar is divided by zero",
}

_BY_EXCEPTION = {
    IndexError: Status.INDEX_ERROR,
    OverflowError: Status.OVERFLOW_ERROR,
    ZeroDivisionError: Status.ZERO_DIVISION_ERROR,
}


def failures(interface: Interface) -> dict[int, tuple[Status, str]]:
    """For each positive status of the kernel itself, the code that stands for it and Python's message."""
    signature, found = interface.signature, {}
    for number, message in enumerate(signature.messages, 1):
        error = interface.errors[number - 1] if number <= len(interface.errors) else ValueError
        otherwise = Status.BAD_SIZE if number <= len(interface.conditions) else Status.VALUE_ERROR
        found[number] = _code_of(error, otherwise), message
    for failure in signature.failures:
        found[failure.status] = _code_of(type(failure.exception(0))), failure.message.replace("{}", "...")
    return found


def _code_of(error: type[Exception], otherwise: Status = Status.VALUE_ERROR) -> Status:
    return next((code for kind, code in _BY_EXCEPTION.items() if issubclass(error, kind)), otherwise)
