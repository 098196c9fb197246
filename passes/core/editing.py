"""Replaces a few ops in place. Rebuilding the whole kernel for their sake would be slow."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.builder import Builder, erase_unused
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.shortcuts import AnyOp, ops_of


class Unchanged(dict[SSAValue, SSAValue]):
    """The `values` of a `Rebuilder` that copies ops within their own kernel: any other value stands for itself."""

    def __missing__(self, value: SSAValue) -> SSAValue:
        return value


class Editor(Builder):
    """Builds in front of an existing op. It shares what it builds, so it may only move forwards in one block."""

    def __init__(self, anchor: Operation) -> None:
        super().__init__()
        self.move_to(anchor)

    def move_to(self, anchor: Operation) -> None:
        assert anchor.parent is not None
        self.anchor, self.block, self.location = anchor, anchor.parent, anchor.location

    def add(self, op: AnyOp) -> AnyOp:
        if self.block is not self.anchor.parent:
            return super().add(op)
        op.location = self.location
        self.block.insert_op_before(op, self.anchor)
        return op


def replace(op: Operation, value: SSAValue | None = None) -> None:
    """Erases `op`, whose users take `value` instead."""
    assert op.parent is not None
    if value is not None:
        op.results[0].replace_all_uses_with(value)
    op.parent.erase_op(op)


def replace_each(
    kernel: ops.KernelOp, chosen: Iterable[Operation], build: Callable[[Editor, Operation], SSAValue | None]
) -> None:
    """Replaces each op, in program order, with the value that `build` makes, if any. Then erases what is unused."""
    editors: dict[Block | None, Editor] = {}
    for op in list(chosen):
        editor = editors[op.parent] = editors.get(op.parent) or Editor(op)
        editor.move_to(op)
        if (value := build(editor, op)) is not None:
            replace(op, value)
    if editors:
        erase_unused(kernel.body)


def blocks_in(block: Block) -> list[Block]:
    """Inner blocks come first, and those that an edit adds are left out."""
    inner = [each for op in ops_of(block) if op.regions for each in blocks_in(op.regions[0].block)]
    return [*inner, block]
