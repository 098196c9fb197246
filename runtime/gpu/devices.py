"""What the rest of the runtime asks of GPUs. Importing this loads no driver."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from lanewise.dsl.arguments import ArrayArgument
from lanewise.ir.errors import Error
from lanewise.ir.signature import Signature
from lanewise.ir.target import Target
from lanewise.runtime.gpu import cuda, cuda_arrays, opencl

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from lanewise.backend.gpu.codegen import GpuCode
    from lanewise.runtime.gpu.launcher import Launcher, View


@cache
def specialize(target: Target) -> Target:
    """The target with the limits of its device. With no device it is unchanged, so code can still be read."""
    try:
        return (opencl if _is_opencl(target) else cuda).specialize(target)
    except Error:
        return target


def generate(module: ModuleOp, target: Target) -> GpuCode:
    from lanewise.backend.gpu import codegen

    return codegen.generate(module, target)


def load(code: bytes, target: Target, signature: Signature) -> Launcher:
    return (opencl.OpenclLauncher if _is_opencl(target) else cuda.CudaLauncher)(code, target, signature)


def describe(value: Any, name: str) -> tuple[ArrayArgument, int] | None:
    """A device array's layout, and an address of its element zero that tells whether two overlap."""
    view = _view(value, name)
    return view and (ArrayArgument(view.dtype, view.shape, view.strides), view.address)


def is_writable(value: Any) -> bool:
    view = _view(value)
    return view is not None and view.writable


def available() -> dict[str, str]:
    """The target name of each device of this machine, with its description."""
    found: dict[str, str] = {}
    for family in (opencl, cuda):
        try:
            found |= family.available()
        except Error:
            continue
    return found


def _view(value: Any, name: str = "array") -> View | None:
    return cuda_arrays.view_of(value, name) or opencl.view_of(value)


def _is_opencl(target: Target) -> bool:
    return target.triple.startswith("spirv")
