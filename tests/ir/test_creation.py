"""The builder's shortcuts make what xDSL's own constructors make."""

from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr, f32
from xdsl.ir import Block

from lanewise.ir.dialect.creation import create, unverified


def test_an_op_has_every_field_that_xdsl_gives_it():
    left, right = Block(arg_types=(f32, f32)).args
    theirs = arith.AddfOp(left, right)
    ours = create(arith.AddfOp, (left, right), f32, **theirs.properties)
    ours.verify()
    for name, value in vars(theirs).items():
        assert type(getattr(ours, name)) is type(value)
        assert name in ("results", "_operand_uses") or getattr(ours, name) == value
    assert (ours.result.op, ours.result.index, ours.result.type) == (ours, 0, f32)
    assert {(use.operation, use.index) for use in right.uses} == {(ours, 1), (theirs, 1)}


def test_an_unverified_attribute_equals_a_verified_one():
    assert vars(unverified(StringAttr, "x")) == vars(StringAttr("x"))
