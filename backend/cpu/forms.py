"""What each `lw.once` of a kernel leaves behind, and what that depends on."""

from __future__ import annotations

import hashlib

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.index import ZERO, Index, ceil_divide
from lanewise.ir.machine_model import LINE
from lanewise.ir.signature import Form, Inputs

DECLARATIONS = (ops.SizeOp, ops.ScalarOp, ops.ArgumentOp, ops.ResultOp)
# The code reaches an array by its offsets, so these say nothing of what it computes.
_ASIDE = ("label", "shape", "strides")


class Forms:
    """`places` has the form and the offset of each constant scratch. `inputs` are those of the code outside them."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        self._kernel = kernel
        self._slots = {op.result: at for at, op in enumerate(o for o in kernel.body.ops if isinstance(o, DECLARATIONS))}
        self.places: dict[SSAValue, tuple[int, Index]] = {}
        self.by_once: dict[Operation, Form] = {}
        for once in (op for op in kernel.body.ops if isinstance(op, ops.OnceOp)):
            code, nbytes = self._with_sources(once), ZERO
            inputs = self._inputs(code)
            for buffer in (op.buffer for op in code if isinstance(op, ops.StoreOp) and op.array.constant):
                if buffer not in self.places:
                    self.places[buffer] = len(self.by_once), nbytes
                    nbytes += ceil_divide(ops.array_of(buffer).type.nbytes, LINE) * LINE
            self.by_once[once] = Form(self._digest(code, inputs), nbytes, inputs)
        statements = [op for op in kernel.body.ops if op not in self.by_once] if self.by_once else []
        self.inputs = self._inputs([inner for op in statements for inner in op.walk()])

    def _with_sources(self, once: Operation) -> list[Operation]:
        """Its ops, and then those before it that they use, in the order of their first uses."""
        code, seen = list(once.walk()), set()
        for op in code:
            for source in (operand.owner for operand in op.operands):
                if isinstance(source, Operation) and source.parent is self._kernel.body and source not in seen:
                    seen.add(source)
                    code += source.walk()
        return code

    def _inputs(self, code: list[Operation]) -> Inputs:
        used = dict.fromkeys(operand for op in code for operand in op.operands)
        forms = dict.fromkeys(self.places[value][0] for value in used if value in self.places)
        return Inputs(tuple(self._slots[value] for value in used if value in self._slots), tuple(forms))

    def _digest(self, code: list[Operation], inputs: Inputs) -> str:
        numbers: dict[object, int] = {}
        parts = []
        for op in code:
            arguments = [argument for region in op.regions for argument in region.block.args]
            linked = [numbers.setdefault(each, len(numbers)) for each in (*op.operands, *op.results, *arguments)]
            properties = [f"{name}={value}" for name, value in sorted(op.properties.items()) if name not in _ASIDE]
            lengths = [len(region.block.ops) for region in op.regions]
            parts.append((op.name, linked, properties, lengths, [*map(str, op.result_types)]))
        for buffer in (value for value in numbers if value in self.places):
            form, offset = self.places[buffer]  # type: ignore[index]
            span = offset, ops.array_of(buffer).type.nbytes  # type: ignore[arg-type]
            where = " ".join(index.format(lambda size: str(numbers.get(size.value))) for index in span)
            parts.append((where, [inputs.forms.index(form)] if form in inputs.forms else [], [], [], []))
        return hashlib.sha256(ascii(parts).encode()).hexdigest()
