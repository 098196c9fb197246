"""A whole program, its checks, and the rules that concern more than one op."""

from __future__ import annotations

from typing import Self

from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import operand_def, region_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator
from xdsl.utils.exceptions import VerifyException

from lanewise.ir.dialect import types
from lanewise.ir.dialect.attributes import TargetAttr
from lanewise.ir.dialect.base import Op, data_def, definition, integer_def, text_def
from lanewise.ir.dialect.definitions.accesses import AccessOp
from lanewise.ir.dialect.definitions.data_indices import CheckOp
from lanewise.ir.dialect.definitions.declarations import AllocOp, ArgumentOp, ResultOp, ScalarOp, SizeOp
from lanewise.ir.dialect.function_types import type_error
from lanewise.ir.dialect.functions import extracted_lane, function_of, shuffle_mask
from lanewise.ir.dialect.shortcuts import ops_inside
from lanewise.ir.dialect.syntax.literals import (
    accept,
    expect,
    parse_integer,
    parse_record,
    parse_string,
    quoted,
    record_text,
)
from lanewise.ir.dialect.syntax.operations import emit, parse_body, parse_value, print_body
from lanewise.ir.dialect.traits import HoldsStatements, InKernel
from lanewise.ir.signature import Scalar, Signature, Size, Slot
from lanewise.ir.target import Target

FORMAT_VERSION = 1


class BrokenRule(VerifyException):
    """A kernel's verifier found fault with `op`, which is inside it."""

    def __init__(self, op: Operation, reason: str) -> None:
        super().__init__(f"{op.name}: {reason}")
        self.op, self.reason = op, reason


@definition
class RequireOp(Op):
    """Stops the kernel with `message`, before any write, unless the condition is true."""

    name = "lw.require"
    condition = operand_def(i1)
    message: str = text_def()
    traits = traits_def(InKernel())

    def __init__(self, condition: SSAValue, message: str) -> None:
        self._build((condition,), message=message)

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.condition, f", {quoted(self.message)}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position, condition = parser.pos, parse_value(parser)
        expect(parser, ",")
        message = parse_string(parser)
        if condition.type != i1:
            parser.raise_error(f"lw.require: its condition must be i1, not {condition.type}", position)
        return cls(condition, message)


@definition
class KernelOp(Op):
    """Declarations, then checks, then statements. `stage` is "traced" or the last pass that ran, for `target`."""

    name = "lw.kernel"
    region = region_def("single_block")
    label: str = text_def()
    version: int = integer_def()
    stage: str = text_def()
    target: Target = data_def(TargetAttr, optional=True)
    traits = traits_def(NoTerminator(), IsolatedFromAbove(), HoldsStatements())

    def __init__(self, label: str, body: Block, stage: str = "traced", target: Target | None = None) -> None:
        self._build((), (), body, label=label, version=FORMAT_VERSION, stage=stage, target=target)

    @property
    def signature(self) -> Signature:
        slots: list[Slot] = []
        for op in self.body.ops:
            if isinstance(op, SizeOp):
                slots.append(Size(op.label, op.variables[0], op.signed))
            elif isinstance(op, ScalarOp):
                slots.append(Scalar(op.label, op.dtype))
            elif isinstance(op, ArgumentOp | ResultOp):
                slots.append(op.array)
        messages = tuple(op.message for op in self.body.ops if isinstance(op, RequireOp))
        failures = dict.fromkeys(op.failure for op in ops_inside(self) if isinstance(op, CheckOp))
        return Signature(self.label, tuple(slots), messages, tuple(failures))

    def verify_(self) -> None:
        self.check(not _version_problem(self.version), _version_problem(self.version))
        self.check(not self.body.args and not self.yielded, "its body takes and yields nothing")
        _verify_body(self.body, set())
        has_written = False
        for op in self.body.walk():
            if isinstance(op, RequireOp) and has_written:
                raise BrokenRule(op, "it must come before the first write")
            has_written |= isinstance(op, AccessOp) and not op.results and not isinstance(op.buffer.owner, AllocOp)

    def print(self, printer: Printer) -> None:
        emit(printer, f" {quoted(self.label)} version {self.version}")
        if self.stage != "traced":
            emit(printer, f" stage {quoted(self.stage)}", f" target {record_text(self.target)}" if self.target else "")
        print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        label = parse_string(parser)
        expect(parser, "version")
        position = parser.pos
        if problem := _version_problem(parse_integer(parser)):
            parser.raise_error(problem, position)
        stage = parse_string(parser) if accept(parser, "stage") else "traced"
        op = cls(label, Block(), stage, parse_record(parser, Target) if accept(parser, "target") else None)
        parse_body(parser, op, ())
        return op


def _version_problem(version: int) -> str:
    if 1 <= version <= FORMAT_VERSION:
        return ""
    advice = "; upgrade lanewise to read it" * (version > FORMAT_VERSION)
    return f"this IR has format version {version}, and the latest known is {FORMAT_VERSION}{advice}"


def _verify_body(body: Block, visible: set[SSAValue]) -> None:
    defined: list[SSAValue] = list(body.args)
    visible.update(defined)
    for op in body.ops:
        if not visible.issuperset(op.operands):
            raise BrokenRule(op, "an operand is not defined before it, in this body or one around it")
        if isinstance(op, KernelOp):
            raise BrokenRule(op, "kernels do not nest")
        if not isinstance(op, Op) and (problem := upstream_problem(op)):
            raise BrokenRule(op, problem)
        for region in op.regions:
            _verify_body(region.block, visible)
        defined += op.results
        visible.update(op.results)
    visible.difference_update(defined)


def upstream_problem(op: Operation) -> str | None:
    """Why a kernel cannot hold this op of another dialect, if it cannot."""
    if function := function_of(op):
        return type_error(function, op.operand_types, op.results[0].type)
    if not isinstance(op, arith.ConstantOp | vector.ShuffleOp | vector.ExtractOp):
        return "a kernel cannot hold this operation"
    if not all(map(types.is_number, (*op.operand_types, op.result.type))):
        return "it takes and gives integers, floats and vectors of them"
    if isinstance(op, arith.ConstantOp):
        return None
    lanes = types.lanes(op.operands[0].type)
    if isinstance(op, vector.ExtractOp):
        fits = len(op.operands) == len(op.static_position) == 1 and 0 <= extracted_lane(op) < lanes
        return None if fits else "it takes one vector and the number of one of its lanes"
    if not lanes or op.operands[0].type != op.operands[1].type:
        return "it takes two vectors of one type"
    fits = all(-1 <= pick < 2 * lanes for pick in shuffle_mask(op))
    return None if fits else f"its vectors have the lanes 0 to {2 * lanes - 1}, and -1 is any"


def kernel_of(module: Operation) -> KernelOp:
    kernel = module.regions[0].block.first_op
    assert isinstance(kernel, KernelOp)
    return kernel
