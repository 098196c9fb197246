"""The rules that a kernel keeps at every stage. `safety` adds those for IR that the compiler did not make."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.dialects import arith, vector
from xdsl.dialects.builtin import FileLineColLoc, ModuleOp, i1
from xdsl.ir import Attribute, Operation, SSAValue

from lanewise.ir import ops, types
from lanewise.ir.errors import InvalidValue
from lanewise.ir.function_types import type_error
from lanewise.ir.functions import IDENTITIES, extracted_lane, function_of, shuffle_mask
from lanewise.ir.index import Lane, Var
from lanewise.ir.plan import AxisPlan
from lanewise.ir.printing import type_text

_AT_THE_TOP = ops.SizeOp | ops.ScalarOp | ops.ArgumentOp | ops.ResultOp | ops.RequireOp | ops.OnceOp


class InvalidOp(InvalidValue):
    """An op that breaks a rule. The message starts with the op's location."""

    def __init__(self, op: Operation, reason: str) -> None:
        at = op.location
        place = f"{at.filename.data}:{at.line.data}:{at.column.data}: " if isinstance(at, FileLineColLoc) else ""
        self.op, self.reason = op, f"{op.name}: {reason}"
        super().__init__(place + self.reason)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return InvalidValue, (str(self),)


def verify(module: ModuleOp) -> None:
    """Raises `InvalidOp` for the first op that breaks a rule."""
    children = list(module.body.block.ops)
    if len(children) != 1 or not isinstance(children[0], ops.KernelOp):
        raise InvalidOp(module, "it must hold one lw.kernel and nothing else")
    _Verifier().body(children[0])


def _is_number(value_type: Attribute) -> bool:
    return types.element(value_type) not in (types.INDEX, types.ARRAY)


def _listed(value_types: Iterable[Attribute]) -> str:
    return f"({', '.join(map(type_text, value_types))})"


class _Verifier:
    """Each method `_<op>` gives the rule that its op breaks, or None."""

    def __init__(self) -> None:
        self.visible: set[SSAValue] = set()
        self.sizes: set[Var] = set()
        self.around: list[Operation] = []
        self.has_written = False

    def body(self, op: ops.Op) -> None:
        defined = list(op.body.args)
        self.visible.update(defined)
        self.around.append(op)
        for inner in op.body.ops:
            if problem := self._placement(inner) or self._problem(inner):
                raise InvalidOp(inner, problem)
            if isinstance(inner, ops.Op) and inner.regions:
                self.body(inner)
            defined += inner.results
            self.visible.update(inner.results)
        self.around.pop()
        self.visible.difference_update(defined)
        given = [value.type for value in op.yielded]
        if given != list(op.result_types):
            raise InvalidOp(op, f"its body must yield {_listed(op.result_types)}, not {_listed(given)}")

    def _placement(self, op: Operation) -> str | None:
        if not self.visible.issuperset(op.operands):
            return "an operand is not defined before it, in this body or one around it"
        if isinstance(op, _AT_THE_TOP) and len(self.around) > 1:
            return "it must stand directly in the kernel"
        return None

    def _problem(self, op: Operation) -> str | None:
        if function := function_of(op):
            if len(op.results) != 1:
                return "a function has one result"
            return type_error(function, op.operand_types, op.results[0].type)
        if isinstance(op, ops.Op):
            lanes = {v.hi + 1 for group in op.groups for index in group for v in index.variables if type(v) is Lane}
            typed = op.value.type if isinstance(op, ops.AccessOp) else next(iter(op.result_types), types.INDEX)
            if lanes - {types.lanes(typed)}:
                return f"`lane` counts {max(lanes)} lanes here, and the type is {type_text(typed)}"
            if hasattr(op, "problem"):
                return op.problem()
        elif not isinstance(op, arith.ConstantOp | vector.ShuffleOp | vector.ExtractOp):
            return "a kernel cannot hold this operation"
        rule = getattr(self, f"_{op.name.partition('.')[2]}", None)
        return rule(op) if rule else None

    def _kernel(self, op: ops.KernelOp) -> str:
        return "kernels do not nest"

    def _constant(self, op: arith.ConstantOp) -> str | None:
        return None if _is_number(op.result.type) else "a constant is an integer or a float"

    def _shuffle(self, op: vector.ShuffleOp) -> str | None:
        source, mask = op.operands[0].type, shuffle_mask(op)
        if not types.lanes(source) or list(op.operand_types) != [source, source]:
            return "it takes two vectors of one type"
        if not all(-1 <= pick < 2 * types.lanes(source) for pick in mask):
            return f"its vectors have the lanes 0 to {2 * types.lanes(source) - 1}, and -1 is any"
        fits = op.result.type == types.vector(types.element(source), len(mask))
        return None if fits else "its result has one lane of the operands' type for each pick"

    def _extract(self, op: vector.ExtractOp) -> str | None:
        source = op.operands[0].type
        if len(op.operands) != 1 or len(op.static_position) != 1 or not 0 <= extracted_lane(op) < types.lanes(source):
            return "it takes one vector and the number of one of its lanes"
        return None if op.result.type == types.element(source) else f"its result must be {types.element(source)}"

    def _size(self, op: ops.SizeOp) -> None:
        self.sizes.add(op.variables[0])

    def _argument(self, op: ops.ArrayOp) -> str | None:
        array, layout = op.array, op.array.type
        if len(layout.shape) != len(layout.strides):
            return f"it has {len(layout.shape)} extents and {len(layout.strides)} strides"
        if not all(index.variables <= self.sizes for index in layout.shape + layout.strides):
            return "its shape and strides may mention only lw.size values"
        if any(extent.hi < 0 for extent in layout.shape):
            return "an extent is negative"
        axes = [block.axis for block in layout.blocks]
        if len(set(axes)) < len(axes) or not set(axes) <= set(range(len(layout.shape))):
            return "each block belongs to a different axis of the array"
        if any(block.size < 1 for block in layout.blocks):
            return "a block holds at least one element"
        if array.constant and array.written and not isinstance(op, ops.AllocOp):
            return "a constant cannot be written"
        return "a bound cannot be negative" if (array.bound or 0) < 0 else None

    _result = _argument

    def _alloc(self, op: ops.AllocOp) -> str | None:
        if op.array.constant and len(self.around) > 1:
            return "constant scratch must stand directly in the kernel"
        return self._argument(op)

    def _require(self, op: ops.RequireOp) -> str | None:
        if self.has_written:
            return "it must come before the first write"
        return None if op.inputs[0].type == i1 else f"its condition must be i1, not {type_text(op.inputs[0].type)}"

    def _loop(self, op: ops.BandOp) -> str | None:
        if isinstance(op, ops.LoopOp) and op.results:
            return "it has no result; use lw.reduce"
        return next(filter(None, map(_plan_problem, op.plans)), None)

    def _reduce(self, op: ops.ReduceOp) -> str | None:
        return _combiner_problem(op) or self._loop(op)

    def _tile(self, op: ops.TileOp) -> str | None:
        if op.settings["size"] < 1:
            return "its size must be positive"
        return _combiner_problem(op) if op.settings["combiner"] or op.results else None

    def _for(self, op: ops.ForOp) -> str | None:
        carried = [value.type for value in op.inputs]
        if not all(map(_is_number, carried)):
            return "it can carry only numbers and vectors"
        return None if carried == list(op.result_types) else f"its results must be what it carries, {_listed(carried)}"

    def _parallel(self, op: ops.ParallelOp) -> str | None:
        return "it cannot stand inside another" if any(isinstance(o, ops.ParallelOp) for o in self.around) else None

    def _once(self, op: ops.OnceOp) -> str | None:
        takes_nothing = not (op.operands or op.results or op.groups or op.settings)
        return None if takes_nothing and op.regions and not op.body.args else "it has a body and nothing else"

    def _yield(self, op: ops.YieldOp) -> str | None:
        return None if op.next_op is None else "it must be the last operation of its body"

    def _read(self, op: ops.AccessOp) -> str | None:
        if problem := self._access(op):
            return problem
        array = op.array
        if len(op.position) != len(array.type.shape):
            return f"{array.name} takes {len(array.type.shape)} indices, not {len(op.position)}"
        stored = types.STORAGE[array.type.dtype]
        return None if op.value.type == stored else f"{array.name} holds {stored}, not {type_text(op.value.type)}"

    _write = _read

    def _load(self, op: ops.AccessOp) -> str | None:
        if problem := self._access(op):
            return problem
        if len(op.position) != 1:
            return "it takes one offset in bytes"
        fits = _is_number(op.value.type) and types.element(op.value.type) != i1
        return None if fits else f"memory cannot hold {type_text(op.value.type)}"

    def _store(self, op: ops.StoreOp) -> str | None:
        is_parallel = any(isinstance(outer, ops.ParallelOp) for outer in self.around)
        if "streaming" in op.settings and (op.guards or not is_parallel):
            return "a streaming store has no guards and stands inside a lw.parallel, whose end makes it visible"
        return self._load(op)

    def _access(self, op: ops.AccessOp) -> str | None:
        if not isinstance(op.buffer.owner, ops.ArrayOp):
            return "it needs an array before the brackets"
        if op.results:
            return None
        self.has_written |= not isinstance(op.buffer.owner, ops.AllocOp)
        return None if op.array.written else f"the argument {op.array.name} is not declared `written`"

    def _prefetch(self, op: ops.PrefetchOp) -> str | None:
        fits = isinstance(op.operands[0].owner, ops.ArrayOp) and len(op.groups[0]) == 1
        return None if fits else "it takes an array and one offset in bytes"

    def _index(self, op: ops.IndexOp) -> str | None:
        fits = len(op.results) == 1 and _is_number(op.result.type) and not types.is_float(op.result.type)
        return None if fits and types.bits(op.result.type) > 1 else "its result is an integer or a vector of them"

    def _test(self, op: ops.TestOp) -> str | None:
        fits = len(op.results) == 1 and types.element(op.result.type) == i1
        return None if fits else "its result is i1 or a vector of i1"


def _plan_problem(plan: AxisPlan) -> str | None:
    if min(plan.lanes, plan.unroll, plan.interleave, *plan.blocks) < 1:
        return f"the lanes, copies and blocks of the axis {plan.name} must be positive"
    return None


def _combiner_problem(op: ops.Op) -> str | None:
    combiner = op.settings["combiner"]
    if combiner not in IDENTITIES:
        return f"its combiner must be one of {', '.join(IDENTITIES)}"
    if len(op.results) != 1:
        return "it has one result"
    return type_error(combiner, [op.result.type] * 2, op.result.type)
