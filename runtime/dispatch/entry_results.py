"""The part of a dispatcher's entry that builds what the call returns, as `slots.fill` and `slots.returned` do."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import NoneType

import numpy as np

from lanewise.dsl.dtypes import DTYPES
from lanewise.dsl.trees import Tree
from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import Index, product
from lanewise.runtime.arrays import memory
from lanewise.runtime.arrays.blocked import Blocked, Layout
from lanewise.runtime.dispatch import slots
from lanewise.runtime.dispatch.bytecode import Assembler, Operation, Value
from lanewise.runtime.native import cpython_layout


def allocate(code: Assembler, declared: ArrayType, layout: Layout | None) -> tuple[Value, Value]:
    """A new aligned array, or a `Blocked` if there is a layout, and the address of its elements."""
    shape, strides = slots.physical(declared, layout)
    room = _new_array(code, np.dtype(np.uint8), [product(shape) * declared.itemsize + memory.ALIGNMENT])
    address = code.compute(Operation.ROUND_UP, code.load(room, cpython_layout.DATA), memory.ALIGNMENT)
    array = _new_array(code, DTYPES[declared.dtype], shape, strides, address)
    code.call("PyArray_SetBaseObject", array, code.new_reference(room))
    return _new_blocked(code, array, layout, declared.shape) if layout else array, address


def new_tree(code: Assembler, tree: Tree, leaves: Iterator[Value]) -> Value:
    if tree.kind in (None, NoneType):
        return id(None) if tree.kind else next(leaves)
    items = [new_tree(code, child, leaves) for child in tree.children]
    if tree.is_mapping:
        items = [new_tuple(code, [code.keep(key), item]) for key, item in zip(tree.keys, items)]
    contents = new_tuple(code, items)
    if tree.kind is tuple:
        return contents
    maker, *arguments = (tuple.__new__, tree.kind) if issubclass(tree.kind, tuple) else (tree.kind,)
    packed = new_tuple(code, [*map(code.keep, arguments), contents])
    return code.own(code.call("PyObject_CallObject", code.keep(maker), packed))


def new_tuple(code: Assembler, items: Sequence[Value]) -> Value:
    result = code.own(code.call("PyTuple_New", len(items)))
    for position, item in enumerate(items):
        with code.temporaries():
            code.call("PyTuple_SetItem", result, position, code.new_reference(item))
    return result


def _new_array(
    code: Assembler, dtype: np.dtype, shape: Sequence[Index], strides: Sequence[Index] | None = None, data: Value = 0
) -> Value:
    extents_at = code.cells(list(map(code.evaluate, shape)))
    strides_at = 0 if strides is None else code.cells(list(map(code.evaluate, strides)))
    flags = 0 if strides is None else cpython_layout.WRITEABLE
    stolen = code.new_reference(code.keep(dtype))
    arguments = code.keep(np.ndarray), stolen, len(shape), extents_at, strides_at, data, flags, 0
    return code.own(code.call("PyArray_NewFromDescr", *arguments))


def _new_blocked(code: Assembler, array: Value, layout: Layout, shape: Sequence[Index]) -> Value:
    extents = [code.own(code.call("PyLong_FromLongLong", code.evaluate(extent))) for extent in shape]
    fields = {"_data": array, "_layout": code.keep(layout), "_shape": new_tuple(code, extents)}
    result = code.own(code.call("PyType_GenericAlloc", code.keep(Blocked), 0))
    for name, value in fields.items():
        code.emit(Operation.STORE, result, cpython_layout.slot_offset(Blocked, name), code.new_reference(value))
    return result
