"""Faster equivalents of the xDSL calls that a compile makes thousands of times.

Its constructors handle successors, defaults and replaced operands, and verify each attribute. No builder needs that.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, BlockArgument, Data, Operation, OpResult, Region, SSAValue, SSAValues, Use

AnyOp = TypeVar("AnyOp", bound=Operation)
AnyData = TypeVar("AnyData", bound=Data[Any])


class _Result(OpResult[Any]):
    """Every pass keys dictionaries by values and reads these properties, which xDSL writes as Python functions."""

    __hash__, __eq__ = object.__hash__, object.__eq__
    type: Any = property(attrgetter("_type"))
    owner: Any = property(attrgetter("op"))


def initialize(
    op: Operation,
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    properties: dict[str, Attribute],
    body: Block | None = None,
) -> None:
    """As `Operation.__init__`. `properties` must be complete, and becomes the op's own."""
    uses: list[Use] = []
    for operand in operands:
        uses.append(use := Use(op, len(uses)))
        operand.add_use(use)
    results: list[OpResult] = []
    for result_type in result_types:
        results.append(_Result(result_type, op, len(results)))
    op._operands, op._operand_uses, op.results = SSAValues(operands), tuple(uses), SSAValues(results)
    op.properties, op.attributes, op.location = properties, {}, UNKNOWN_LOC
    op.parent = op._next_op = op._prev_op = None
    op.regions = () if body is None else (_region(op, body),)


def create(kind: type[AnyOp], operands: Sequence[SSAValue], result_type: Attribute, **properties: Attribute) -> AnyOp:
    """As `kind.create`, for an op with one result."""
    op = object.__new__(kind)
    initialize(op, operands, (result_type,), properties)
    return op


def _region(op: Operation, body: Block) -> Region:
    assert body.parent is None
    region = body.parent = object.__new__(Region)
    region._first_block, region._last_block, region.parent = body, body, op
    return region


def new_block(argument_types: Sequence[Attribute]) -> Block:
    block = object.__new__(Block)
    block._args = tuple([BlockArgument(each, block, at, UNKNOWN_LOC) for at, each in enumerate(argument_types)])
    block._first_op = block._last_op = None
    return block


def append(block: Block, op: Operation) -> None:
    """As `block.add_op`, for a new op."""
    assert op.parent is None
    last = block._last_op
    op.parent, op._prev_op, block._last_op = block, last, op
    if last is None:
        block._first_op = op
    else:
        last._next_op = op


def ops_of(block: Block) -> list[Operation]:
    """As `list(block.ops)`."""
    found, op = [], block._first_op
    while op is not None:
        found.append(op)
        op = op._next_op
    return found


def ops_inside(op: Operation) -> list[Operation]:
    """As `list(op.walk())[1:]`, whose nested generators pass each op up through every loop around it."""
    found = []
    for inner in ops_of(op.regions[0].block):
        found.append(inner)
        if inner.regions:
            found += ops_inside(inner)
    return found


def unverified(kind: type[AnyData], data: Any) -> AnyData:
    """As `kind.new`."""
    attribute = object.__new__(kind)
    object.__setattr__(attribute, "data", data)
    return attribute
