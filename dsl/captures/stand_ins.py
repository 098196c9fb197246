"""Refuses the tests of type and identity that would answer for a stand-in, not for its scalar or array."""

from __future__ import annotations

from abc import ABCMeta
from typing import Any

import numpy as np

from lanewise.dsl.captures.reads import Unknown
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.values import Value
from lanewise.ir.errors import InvalidType

COMPUTED = Unknown(())  # The result of an operator on run-time Python numbers. It is told by identity.
_PYTHON_TYPES = {"b": bool, "i": int, "u": int}


def is_scalar(thing: Any) -> bool:
    return thing is COMPUTED or (issubclass(type(thing), Value) and not thing.free)


def is_python_number(thing: Any) -> bool:
    return thing is COMPUTED or (is_scalar(thing) and thing.term.weak)


def check_identity(a: Any, b: Any) -> None:
    check_array_type(a, b)
    for scalar, other in ((a, b), (b, a)):
        may_be_bool = type(other) is bool or is_python_number(other)
        if is_python_number(scalar) and may_be_bool and (scalar is COMPUTED or _type_of(scalar) is bool):
            raise _refusal("`is`, `case True` and `case False`")


def check_type(thing: Any) -> None:
    if is_scalar(thing):
        raise _refusal("`type`")


def check_array_type(a: Any, b: Any) -> None:
    if (a is Tensor and b is np.ndarray) or (a is np.ndarray and b is Tensor):
        raise InvalidType("`type` cannot test a traced array; use isinstance(x, np.ndarray)")


def check_instance(thing: Any, classes: Any) -> None:
    """An abstract class, such as `Iterable`, looks at the stand-in's own class besides its `__class__`."""
    if thing is COMPUTED or not is_scalar(thing):
        return
    for each in classes if type(classes) is tuple else (classes,):
        if type(each) is ABCMeta and issubclass(type(thing), each) and not issubclass(_type_of(thing), each):
            raise _refusal(f"`{each.__name__}`")


def check_has(thing: Any, name: str) -> None:
    """A run-time number has the methods of arrays. An extent that had none must not gain them by turning dynamic."""
    if thing is COMPUTED or not is_scalar(thing) or hasattr(_type_of(thing), name):
        return
    turned_dynamic = thing.sample is not None and bool(thing.sample.variables & thing.graph.sizes.automatic)
    if name in ("__getitem__", "__iter__", "__len__") or (turned_dynamic and hasattr(thing, name)):
        raise _refusal(f"`hasattr` of `{name}`")


def _type_of(scalar: Value) -> type:
    return _PYTHON_TYPES.get(scalar.dtype.kind, float) if scalar.term.weak else scalar.dtype.type


def _refusal(test: str) -> InvalidType:
    return InvalidType(
        f"{test} cannot test a scalar that is known only at run time; "
        "choose with np.where, or move the parameter after `*`, where it is a plain Python value"
    )
