"""Checks compile-time arguments and captured state in the native dispatcher. No check runs Python code."""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from types import MethodType
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise.dsl.captures import libraries
from lanewise.dsl.captures.guards import MISSING, READERS, Guard, is_value
from lanewise.dsl.captures.values import slots_of
from lanewise.runtime.dispatch.bytecode import Assembler, Operation, Register, Value
from lanewise.runtime.native import cpython_layout

_MEMBER_DEFINITION = object.__basicsize__ + 24  # In a slot's descriptor. The slot's offset is its third word.
_SET_MASK, _SET_TABLE = object.__basicsize__ + 16, object.__basicsize__ + 24
_MAX_SCATTERED = 256  # Elements of a strided array, each of which takes a comparison.


class Unsupported(Exception):
    """Only Python can check calls like this one."""


def check_guards(code: Assembler, guards: Iterable[Guard]) -> None:
    for guard in guards:
        with code.temporaries():
            _check_guard(code, guard)


def check_value(code: Assembler, instance: Value, value: Any) -> None:
    """Accepts only objects with the same `frozen` key as `value`."""
    kind = type(value)
    if kind in (tuple, list) or (issubclass(kind, tuple) and not kind.__dictoffset__):
        code.expect_type(instance, kind)
        code.expect(instance, cpython_layout.SIZE, len(value))
        items, start = (
            (code.load(instance, cpython_layout.LIST_ITEMS), 0)
            if kind is list
            else (instance, cpython_layout.TUPLE_ITEMS)
        )
        for position, item in enumerate(value):
            with code.temporaries():
                check_value(code, code.load(items, start + 8 * position), item)
    elif kind is int and -(2**63) <= value < 2**63:
        code.expect_type(instance, int)
        code.equal(code.integer(instance), value)
    elif kind is str:
        code.expect_type(instance, str)
        code.expect_status(code.call("PyUnicode_Compare", instance, code.keep(value)), 0)
    elif kind is float or (issubclass(kind, np.number) and is_value(value) and value.itemsize in (4, 8)):
        code.expect_type(instance, kind)
        operation = Operation.EXPECT if np.asarray(value).itemsize == 8 else Operation.EXPECT_INT
        code.emit(operation, instance, cpython_layout.VALUE, cpython_layout.word(value, cpython_layout.VALUE))
    elif kind is dict:
        code.expect_type(instance, dict)
        for found, part in _entries(code, instance, READERS["entries"](value, None)):
            check_value(code, found, part)
    elif kind is MethodType:
        code.expect_type(instance, kind)
        check_value(code, code.load(instance, cpython_layout.VALUE), value.__func__)
        check_value(code, code.load(instance, cpython_layout.VALUE + 8), value.__self__)
    elif libraries.is_record(kind):
        _check_record(code, instance, value)
    elif issubclass(kind, (tuple, list, dict, set, slice, np.ndarray, np.void)):  # Its contents may change.
        raise Unsupported
    else:
        code.equal(instance, code.keep(value))


def _check_record(code: Assembler, instance: Value, value: Any) -> None:
    code.expect_type(instance, type(value))
    for slot in slots_of(type(value)):
        found, expected = code.load(instance, _offset_of(slot)), READERS["slot"](value, slot)
        if expected is MISSING:
            code.equal(found, 0)
        else:
            code.ordered(1, found)
            check_value(code, found, expected)
    if type(value).__dictoffset__:
        namespace = namespace_of(code, instance)
        code.ordered(1, namespace)
        check_value(code, namespace, READERS["namespace"](value, None))


def _check_guard(code: Assembler, guard: Guard) -> None:
    owner, key, expected = code.keep(guard.owner), guard.key, guard.expected
    match guard.kind:
        case "item":
            _check_same(code, code.call("PyDict_GetItem", owner, code.keep(key)), expected)
        case "element":
            size = code.load(owner, cpython_layout.SIZE)
            code.ordered(key + 1 if key >= 0 else -key, size)
            offset = 8 * key if key >= 0 else code.compute(Operation.AFFINE, size, 8, 8 * key)
            _check_same(code, code.load(code.load(owner, cpython_layout.LIST_ITEMS), offset), expected)
        case "length":
            code.equal(
                code.call("PySet_Size", owner) if key is set else code.load(owner, cpython_layout.SIZE), expected
            )
        case "entries":
            for found, part in _entries(code, owner, expected):
                _check_same(code, found, part)
        case "members":  # An unchanged hash table has the same members in the same order.
            code.keep(list(guard.owner))
            mask = cpython_layout.word(guard.owner, _SET_MASK)
            table = ctypes.string_at(cpython_layout.word(guard.owner, _SET_TABLE), 16 * (mask + 1))
            code.expect(owner, _SET_MASK, mask)
            _check_bytes(code, code.load(owner, _SET_TABLE), table)
            if not guard.holds():
                raise Unsupported
        case "cell":
            _check_field(code, owner, cpython_layout.VALUE, expected)
        case "type":
            code.expect_type(owner, expected)
        case "inherited":
            _check_same(code, code.call("_PyType_Lookup", owner, code.keep(key)), expected)
        case "namespace":
            code.equal(namespace_of(code, owner), code.keep(expected))
        case "slot":
            _check_field(code, owner, _offset_of(key), expected)
        case "function":
            _check_field(code, owner, cpython_layout.function_offset(key), expected)
        case "layout":
            dtype, shape, strides, address = expected
            template = [code.keep(np.ndarray), len(shape), cpython_layout.word(dtype, cpython_layout.DTYPE_IDENTITY), 0]
            template += [size for pair in zip(shape, strides) for size in pair]
            code.equal(code.compute(Operation.ARRAY, owner, code.data(template)), address)
        case "bytes":
            _check_elements(code, guard.owner[(*key, ...)], expected)


def _check_same(code: Assembler, found: Register, expected: Any) -> None:
    if _has_equals(expected):
        code.ordered(1, found)
        check_value(code, found, expected)
    else:
        code.equal(found, 0 if expected is MISSING else code.keep(expected))


def _check_field(code: Assembler, owner: Value, offset: int, expected: Any) -> None:
    if _has_equals(expected):
        _check_same(code, code.load(owner, offset), expected)
    else:
        code.expect(owner, offset, 0 if expected is MISSING else code.keep(expected))


def _has_equals(expected: Any) -> bool:
    """Whether another object could stand for it."""
    return is_value(expected) and expected is not None and type(expected) is not bool


def _entries(code: Assembler, mapping: Value, parts: list[Any]) -> Iterable[tuple[Register, Any]]:
    """Pairs each key and value of the dict with the one of `parts` that it should be."""
    code.expect(mapping, cpython_layout.SIZE, len(parts) // 2)
    cursor = code.cells([0, 0, 0])
    key, value = code.add(cursor, 8), code.add(cursor, 16)
    for number in range(0, len(parts), 2):
        with code.temporaries():
            code.call("PyDict_Next", mapping, cursor, key, value)
            yield code.load(key, 0), parts[number]
            yield code.load(value, 0), parts[number + 1]


def namespace_of(code: Assembler, instance: Value) -> Register:
    namespace = code.call("PyObject_GenericGetDict", instance, 0)
    code.call("Py_DecRef", namespace)  # The instance keeps it alive.
    return namespace


def _offset_of(slot: Any) -> int:
    return cpython_layout.word_at(cpython_layout.word(slot, _MEMBER_DEFINITION) + 16)


def _check_elements(code: Assembler, view: np.ndarray, expected: bytes) -> None:
    start, width = cpython_layout.address_of(view), view.itemsize
    if view.flags.c_contiguous:
        _check_bytes(code, start, expected)
    elif view.size <= _MAX_SCATTERED:
        for number, index in enumerate(np.ndindex(view.shape)):
            address = byte_bounds(view[(*index, ...)])[0]
            with code.temporaries():
                _check_bytes(code, address, expected[number * width : (number + 1) * width])
    else:
        raise Unsupported


def _check_bytes(code: Assembler, address: Value, expected: bytes) -> None:
    if len(expected) in (4, 8) and isinstance(address, int) and address % len(expected) == 0:
        operation = Operation.EXPECT if len(expected) == 8 else Operation.EXPECT_INT
        code.emit(operation, address, 0, int.from_bytes(expected, "little"))
    else:
        code.expect_status(
            code.call("memcmp", address, code.keep(expected) + cpython_layout.BYTES_DATA, len(expected)), 0
        )
