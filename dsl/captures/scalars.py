"""Refuses the tests of exact type and identity that would answer for a run-time scalar's stand-in."""

from __future__ import annotations

from typing import Any

from lanewise.dsl.captures.reads import Unknown
from lanewise.dsl.tracing.values import Value
from lanewise.ir.errors import InvalidType

COMPUTED = Unknown(())  # The result of an operator on run-time Python numbers. It is told by identity.
_PYTHON_TYPES = {"b": bool, "i": int, "u": int}


def is_scalar(thing: Any) -> bool:
    return thing is COMPUTED or (issubclass(type(thing), Value) and not thing.free)


def is_python_number(thing: Any) -> bool:
    return thing is COMPUTED or (is_scalar(thing) and thing.term.weak)


def check_identity(a: Any, b: Any) -> None:
    for scalar, other in ((a, b), (b, a)):
        may_be_bool = type(other) is bool or is_python_number(other)
        if is_python_number(scalar) and may_be_bool and (scalar is COMPUTED or _type_of(scalar) is bool):
            raise _refusal("`is`, `case True` and `case False`")


def check_type(thing: Any) -> None:
    if is_scalar(thing):
        raise _refusal("`type`")


def _type_of(scalar: Value) -> type:
    return _PYTHON_TYPES.get(scalar.dtype.kind, float) if scalar.term.weak else scalar.dtype.type


def _refusal(test: str) -> InvalidType:
    return InvalidType(
        f"{test} cannot test a scalar that is known only at run time; "
        "choose with np.where, or move the parameter after `*`, where it is a plain Python value"
    )
