"""The part of a dispatcher's entry that checks tuples, lists and dicts, and finds the leaves in them."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.dsl.trees import Tree
from lanewise.runtime.dispatch.bytecode import Assembler, Value
from lanewise.runtime.dispatch.entry_guards import check_value, namespace_of
from lanewise.runtime.native import cpython_layout


def leaves_of(code: Assembler, instance: Value, tree: Tree) -> Iterator[Value]:
    """Accepts only an object of that structure."""
    if tree.kind is None:
        yield instance
        return
    code.expect_type(instance, tree.kind)
    code.expect(instance, cpython_layout.SIZE, len(tree.children))
    for item, child in zip(_items(code, instance, tree), tree.children):
        yield from leaves_of(code, item, child)


def _items(code: Assembler, instance: Value, tree: Tree) -> list[Value]:
    offsets = range(0, 8 * len(tree.children), 8)
    if issubclass(tree.kind, tuple):
        if tree.kind.__dictoffset__:
            code.hold_entry()
            namespace = namespace_of(code, instance)
            code.ordered(1, namespace)
            code.expect(namespace, cpython_layout.SIZE, 0)
        return [code.load(instance, cpython_layout.TUPLE_ITEMS + offset) for offset in offsets]
    if tree.kind is list:
        start = code.load(instance, cpython_layout.LIST_ITEMS)
        items: list[Value] = [code.load(start, offset) for offset in offsets]
    else:
        items = (_dict_values if tree.kind is dict else _ordered_values)(code, instance, tree)
    # Another thread may take an item out while the kernel runs.
    return [code.share(item) for item in items]


def _dict_values(code: Assembler, instance: Value, tree: Tree) -> list[Value]:
    values: list[Value] = []
    cursor = code.cells([0, 0, 0])
    key_at, value_at = code.add(cursor, 8), code.add(cursor, 16)
    arguments = code.cells([instance, cursor, key_at, value_at])
    for key in tree.keys:
        with code.temporaries():
            code.call_with("PyDict_Next", arguments)
            check_value(code, code.load(key_at, 0), key)
        values.append(code.load(value_at, 0))
    return values


def _ordered_values(code: Assembler, instance: Value, tree: Tree) -> list[Value]:
    """An OrderedDict keeps its order apart from that of its table."""
    code.hold_entry()
    pairs = code.own(code.call("PyMapping_Items", instance))
    code.expect(pairs, cpython_layout.SIZE, len(tree.keys))
    start, values = code.load(pairs, cpython_layout.LIST_ITEMS), list[Value]()
    for position, key in enumerate(tree.keys):
        pair = code.load(start, 8 * position)
        code.expect_type(pair, tuple)
        code.expect(pair, cpython_layout.SIZE, 2)
        with code.temporaries():
            check_value(code, code.load(pair, cpython_layout.TUPLE_ITEMS), key)
        values.append(code.load(pair, cpython_layout.TUPLE_ITEMS + 8))
    return values
