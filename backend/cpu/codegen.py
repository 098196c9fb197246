"""From the last stage of the IR to machine code."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from lanewise.backend.cpu.frame import CpuEmitter
from lanewise.backend.llvm.compiler import assembly_of, compile_llvm
from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index
from lanewise.ir.target import Target


@dataclass(frozen=True)
class Code:
    """`constant_bytes` is the size of the block that holds the constant scratch, in terms of the kernel's sizes."""

    symbol: str
    llvm: str
    constant_bytes: Index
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
    return Code(emitter.symbol, text, emitter.constant_bytes, target)
