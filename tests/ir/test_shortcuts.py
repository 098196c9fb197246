"""The builder's shortcuts make what xDSL's own constructors make."""

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import StringAttr, f32
from xdsl.ir import Block

import lanewise as lw
from lanewise.ir.dialect.shortcuts import append, create, new_block, ops_inside, ops_of, unverified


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


def test_a_block_is_linked_as_xdsl_links_it():
    ours, theirs = new_block([f32, f32]), Block(arg_types=[f32, f32])
    for _ in range(3):
        append(ours, arith.AddfOp(*ours.args))
        theirs.add_op(arith.AddfOp(*theirs.args))
    assert ours.is_structurally_equivalent(theirs)
    assert ops_of(ours) == list(ours.ops) == list(reversed(ours.ops))[::-1]
    assert all(op.parent is ours for op in ours.ops)


def test_xdsl_walks_clones_and_verifies_what_the_builder_made():
    module = lw.primitives.softmax.compile(lw.spec((3, 40), np.float32)).build.module("block")
    kernel = module.body.block.first_op
    assert ops_inside(kernel) == list(kernel.walk())[1:]
    module.verify()
    assert module.clone().is_structurally_equivalent(module)


def test_an_unverified_attribute_equals_a_verified_one():
    assert vars(unverified(StringAttr, "x")) == vars(StringAttr("x"))
