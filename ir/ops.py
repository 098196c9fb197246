"""The operations of the `lw` dialect.

Arithmetic is upstream `arith` and `math` (see `functions`). Traced IR has declarations, `lw.loop`,
`lw.reduce`, `lw.read` and `lw.write`; the passes turn these into `lw.for`, `lw.load` and `lw.store`.

Every op keeps its `Index` expressions in `groups` and its other settings in `settings`. The SSA
values of the variables in those expressions are its last operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from xdsl.ir import Attribute, Block, Data, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    traits_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator

from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import LARGEST, Index, Lane, Var
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array, Scalar, Signature, Size, Slot
from lanewise.ir.target import Target

FORMAT_VERSION = 1
Groups = tuple[tuple[Index, ...], ...]

if TYPE_CHECKING:
    from functools import cached_property
else:

    def cached_property(compute: Callable[[Any], Any]) -> property:
        """As in functools, but a `property`: xDSL refuses other descriptors in an op's class."""
        key = compute.__name__

        def get(op: Any) -> Any:
            if key not in op.__dict__:
                op.__dict__[key] = compute(op)
            return op.__dict__[key]

        return property(get, lambda op, value: op.__dict__.__setitem__(key, value), doc=compute.__doc__)


@dataclass(frozen=True, eq=False)
class Details:
    """`placeholders` stand, by position, for the op's last operands."""

    placeholders: tuple[Var, ...]
    groups: Groups
    settings: dict[str, Any]


@irdl_attr_definition
class DetailsAttr(Data[Details]):
    name = "lw.details"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Details:
        parser.raise_error("write lw operations in their custom form")

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data.groups} {self.data.settings}>")


class Op(IRDLOperation):
    all_operands = var_operand_def()
    all_results = var_result_def()
    bodies = var_region_def("single_block")
    details = prop_def(DetailsAttr)

    @classmethod
    def make(
        cls,
        inputs: Sequence[SSAValue] = (),
        groups: Sequence[Sequence[Index]] = (),
        types: Sequence[Attribute] = (),
        body: Block | None = None,
        **settings: Any,
    ) -> Self:
        found = {variable for group in groups for index in group for variable in index.variables}
        placeholders = sorted((v for v in found if not isinstance(v, Lane)), key=lambda v: v.serial)
        details = Details(tuple(placeholders), tuple(tuple(group) for group in groups), settings)
        op = cls.create(
            operands=[*inputs, *(variable.value for variable in placeholders)],
            result_types=types,
            properties={"details": DetailsAttr(details)},
            regions=() if body is None else (Region(body),),
        )
        op.groups = details.groups
        return op

    @property
    def _details(self) -> Details:
        attribute: Any = self.properties["details"]
        return attribute.data

    @property
    def settings(self) -> dict[str, Any]:
        return self._details.settings

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        """The operands that are not variables of an `Index`."""
        operands = tuple(self.operands)
        return operands[: len(operands) - len(self._details.placeholders)]

    @cached_property
    def groups(self) -> Groups:
        placeholders, groups = self._details.placeholders, self._details.groups
        values = tuple(self.operands)[len(self.operands) - len(placeholders) :]
        actual = {old: new.index for old, value in zip(placeholders, values) if (new := variable_of(value)) is not old}
        return tuple(tuple(index.substitute(actual) for index in group) for group in groups) if actual else groups

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        """The variables that this op defines."""
        return ()

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def yielded(self) -> tuple[SSAValue, ...]:
        last = self.body.last_op
        return last.inputs if isinstance(last, YieldOp) else ()

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    def print(self, printer: Printer) -> None:
        from lanewise.ir.printing import print_op

        print_op(self, printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        from lanewise.ir.parsing import parse_op

        return parse_op(cls, parser)


def variable_of(value: SSAValue) -> Var:
    """The variable that an `index` value stands for."""
    owner = value.owner
    definer = owner.parent_op() if isinstance(owner, Block) else owner
    assert isinstance(definer, Op)
    return next(variable for variable in definer.variables if variable.value is value)


@irdl_op_definition
class KernelOp(Op):
    """A whole program: declarations, then checks, then statements. Settings: name, version, stage, target."""

    name = "lw.kernel"
    traits = traits_def(NoTerminator())

    @property
    def target(self) -> Target:
        return self.settings["target"]

    @property
    def signature(self) -> Signature:
        slots: list[Slot] = []
        for op in self.body.ops:
            if isinstance(op, SizeOp):
                slots.append(Size(op.settings["name"], op.variables[0], op.settings["signed"]))
            elif isinstance(op, ScalarOp):
                slots.append(Scalar(op.settings["name"], op.settings["dtype"]))
            elif isinstance(op, ArgumentOp | ResultOp):
                slots.append(op.array)
        messages = tuple(op.settings["message"] for op in self.body.ops if isinstance(op, RequireOp))
        return Signature(self.settings["name"], tuple(slots), messages)


@irdl_op_definition
class SizeOp(Op):
    """A run-time extent, or a stride if signed. Settings: name, signed."""

    name = "lw.size"

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        return (Var(self.settings["name"], -LARGEST * self.settings["signed"], LARGEST, value=self.result),)


@irdl_op_definition
class ScalarOp(Op):
    """A run-time scalar, typed as it would be stored. Settings: name, dtype."""

    name = "lw.scalar"


class ArrayOp(Op):
    """Groups: shape, strides. Settings: name, dtype, blocks, written, constant, bound."""

    @cached_property
    def array(self) -> Array:
        settings = self.settings
        layout = ArrayType(settings["dtype"], self.groups[0], self.groups[1], settings["blocks"])
        flags = settings["written"], settings["constant"], settings["bound"], isinstance(self, ResultOp)
        return Array(settings["name"], layout, *flags)


@irdl_op_definition
class ArgumentOp(ArrayOp):
    name = "lw.argument"


@irdl_op_definition
class ResultOp(ArrayOp):
    """An array that the caller allocates and the kernel fills."""

    name = "lw.result"


@irdl_op_definition
class AllocOp(ArrayOp):
    """Dense, uninitialized scratch, private to one run of the enclosing body. Its size mentions only `lw.size`.

    A constant one stands at the top of the kernel, is filled inside `lw.once` and outlives the call.
    """

    name = "lw.alloc"


def array_of(value: SSAValue) -> Array:
    assert isinstance(value.owner, ArrayOp)
    return value.owner.array


@irdl_op_definition
class RequireOp(Op):
    """Stops the kernel, before any write, unless its `i1` input is true. Settings: message."""

    name = "lw.require"


class BandOp(Op):
    """Nested axes, outermost first, each from zero. Groups: extents. Settings: plans."""

    @property
    def extents(self) -> tuple[Index, ...]:
        return self.groups[0]

    @property
    def plans(self) -> tuple[AxisPlan, ...]:
        return self.settings["plans"]

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        axes = zip(self.plans, self.extents, self.body.args)
        return tuple(Var.ranging(plan.name, 0, extent, value) for plan, extent, value in axes)


@irdl_op_definition
class LoopOp(BandOp):
    """Independent iterations: none reads or writes an element that another writes."""

    name = "lw.loop"
    traits = traits_def(NoTerminator())


@irdl_op_definition
class ReduceOp(BandOp):
    """Combines what its body yields, in any order. Settings: combiner, a key of `functions.IDENTITIES`."""

    name = "lw.reduce"


@irdl_op_definition
class YieldOp(Op):
    name = "lw.yield"
    traits = traits_def(IsTerminator())


class AccessOp(Op):
    """Inputs: the array, then any value to write. Groups: the position, then guards.

    Where a guard fails, a read gives zero and a write does nothing.
    """

    @property
    def buffer(self) -> SSAValue:
        return self.operands[0]

    @property
    def array(self) -> Array:
        return array_of(self.operands[0])

    @property
    def position(self) -> tuple[Index, ...]:
        return self.groups[0]

    @property
    def offset(self) -> Index:
        """In bytes."""
        return self.position[0] if isinstance(self, LoadOp | StoreOp) else self.array.type.offset(self.position)

    @property
    def guards(self) -> tuple[Index, ...]:
        return self.groups[1]

    @property
    def value(self) -> SSAValue:
        """What is read or written."""
        return self.results[0] if self.results else self.operands[1]


@irdl_op_definition
class ReadOp(AccessOp):
    """One element, by its logical indices."""

    name = "lw.read"


@irdl_op_definition
class WriteOp(AccessOp):
    name = "lw.write"


@irdl_op_definition
class LoadOp(AccessOp):
    """A value of any type at a byte offset. For a vector, the offset and guards are taken lane by lane."""

    name = "lw.load"


@irdl_op_definition
class StoreOp(AccessOp):
    """Settings: streaming, if it is to bypass the caches wherever its address is aligned."""

    name = "lw.store"


@irdl_op_definition
class PrefetchOp(Op):
    """A hint that the input array will soon be read at an offset, which may lie outside it. Groups: (offset,)."""

    name = "lw.prefetch"


@irdl_op_definition
class IndexOp(Op):
    """An `Index` as an integer or a vector of them, wrapped to the result's width. Groups: (index,)."""

    name = "lw.index"


@irdl_op_definition
class TestOp(Op):
    """Whether every guard holds, as `i1` or a vector of them. Groups: guards."""

    name = "lw.test"


@irdl_op_definition
class ApplyOp(Op):
    """A pure function for which upstream has no op, or none that takes vectors. Settings: function."""

    name = "lw.apply"


@irdl_op_definition
class ForOp(Op):
    """A sequential loop of step one that carries its inputs. Groups: (start, stop). Settings: name, unroll.

    The body takes the variable and the carried values, and ends in `lw.yield` if there are any.
    """

    name = "lw.for"
    traits = traits_def(NoTerminator())

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        start, stop = self.groups[0]
        return (Var.ranging(self.settings["name"], start, stop, self.body.args[0]),)


@irdl_op_definition
class TileOp(Op):
    """Independent iterations run in lockstep, as vector lanes or as copies. Settings: name, size, vector, combiner.

    With a combiner, the body yields one value and the result combines those of all iterations.
    """

    name = "lw.tile"
    traits = traits_def(NoTerminator())

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        return (Var.ranging(self.settings["name"], 0, self.settings["size"], self.body.args[0]),)


@irdl_op_definition
class ParallelOp(Op):
    """Cuts 0..total into ranges for threads; the body takes one's begin and end. Groups: (total, work).

    `work` estimates the cycles of the whole, so that small jobs can stay on the calling thread.
    """

    name = "lw.parallel"
    traits = traits_def(NoTerminator())

    @cached_property
    def variables(self) -> tuple[Var, ...]:
        total = self.groups[0][0]
        return tuple(Var.ranging(name, 0, total + 1, value) for name, value in zip(("begin", "end"), self.body.args))


@irdl_op_definition
class OnceOp(Op):
    """Runs only when the constant scratch has not yet been filled from these constant arguments."""

    name = "lw.once"
    traits = traits_def(NoTerminator())


def has_effects(op: Operation) -> bool:
    """Whether the op must stay even if nothing uses its results."""
    if op.regions:
        return any(has_effects(inner) for inner in op.regions[0].block.ops if not isinstance(inner, YieldOp))
    return not op.results or isinstance(op, SizeOp | ScalarOp | ArgumentOp | ResultOp)


def kernel_of(module: Operation) -> KernelOp:
    kernel = module.regions[0].block.first_op
    assert isinstance(kernel, KernelOp)
    return kernel
