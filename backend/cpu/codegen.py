"""From the last stage of the IR to machine code."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from lanewise.backend.cpu.frame import CpuEmitter
from lanewise.backend.llvm.compiler import assembly_of, compile_llvm
from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.signature import Form, Inputs
from lanewise.ir.target import Target


@dataclass(frozen=True)
class Code:
    """The context's `constants` lists the `forms`. `inputs` are what the kernel reads once they are filled."""

    symbol: str
    llvm: str
    forms: tuple[Form, ...]
    inputs: Inputs
    target: Target

    @cached_property
    def object(self) -> bytes:
        return compile_llvm(self.llvm, self.target)

    @cached_property
    def assembly(self) -> str:
        return assembly_of(self.llvm, self.target)


def generate(module: ModuleOp, target: Target, *, lines: bool = False) -> Code:
    """Code for a CPU. `lines` adds each op's source line as debug information, which changes no instruction."""
    if target.is_gpu:
        raise InvalidValue(f"{target.name} is not a CPU target")
    emitter = CpuEmitter(ops.kernel_of(module), target, lines)
    text = emitter.run()
    return Code(emitter.symbol, text, tuple(emitter.forms.by_once.values()), emitter.forms.inputs, target)
