"""Makes the objects that xDSL's constructors make, at a third of the cost. A compile builds thousands of ops.

Those constructors handle successors, defaults and replaced operands, and verify each attribute. No builder needs that.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from xdsl.dialects.builtin import UNKNOWN_LOC
from xdsl.ir import Attribute, Block, Data, Operation, OpResult, Region, SSAValue, SSAValues, Use

AnyOp = TypeVar("AnyOp", bound=Operation)
AnyData = TypeVar("AnyData", bound=Data[Any])


def initialize(
    op: Operation,
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute],
    properties: dict[str, Attribute],
    body: Block | None = None,
) -> None:
    """As `Operation.__init__`. `properties` must be complete, and becomes the op's own."""
    uses = []
    for position, operand in enumerate(operands):
        uses.append(use := Use(op, position))
        operand.add_use(use)
    op._operands, op._operand_uses = SSAValues(operands), tuple(uses)
    op.results = SSAValues([OpResult(each, op, position) for position, each in enumerate(result_types)])
    op.properties, op.attributes, op.location, op.regions = properties, {}, UNKNOWN_LOC, ()
    if body is not None:
        op.add_region(Region(body))


def create(kind: type[AnyOp], operands: Sequence[SSAValue], result_type: Attribute, **properties: Attribute) -> AnyOp:
    """As `kind.create`, for an op with one result."""
    op = object.__new__(kind)
    initialize(op, operands, (result_type,), properties)
    return op


def unverified(kind: type[AnyData], data: Any) -> AnyData:
    """As `kind.new`."""
    attribute = object.__new__(kind)
    object.__setattr__(attribute, "data", data)
    return attribute
