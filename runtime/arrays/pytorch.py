"""What PyTorch expects of code that uses a tensor's memory. Nothing here imports it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from lanewise.ir.errors import InvalidType
from lanewise.runtime.arrays import dlpack
from lanewise.runtime.arrays.subclasses import check_arithmetic

_Function = TypeVar("_Function", bound=Callable[..., Any])


def is_tensor(value: Any) -> bool:
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)  # Another thread may be importing it.
    return tensor is not None and isinstance(value, tensor)


def describer(value: Any) -> int:
    """For a tensor that the native dispatcher can read itself, the C function that describes it. Otherwise 0."""
    torch: Any = sys.modules.get("torch")
    api = getattr(type(value), "__dlpack_c_exchange_api__", None)  # Older releases have none.
    return (
        dlpack.describer(api) if api and is_tensor(value) and type(value) in (torch.Tensor, torch.nn.Parameter) else 0
    )


def check_plain(tensor: Any, name: str) -> None:
    """Refuses a tensor that means more than the numbers in its memory, or has no memory."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor:
        # Parameter and its like override the protocol only to switch it off.
        is_off = type(tensor).__torch_function__ is torch.nn.Parameter.__torch_function__
        check_arithmetic(tensor, name, torch.Tensor, "a plain torch.Tensor", ("__torch_function__",) if is_off else ())
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InvalidType(
            f"{name!r} is a tensor that requires grad; call under torch.no_grad(), pass {name}.detach(), "
            "or get a gradient from lanewise.torch.op"
        )
    if tensor.is_nested or tensor.layout != torch.strided:
        raise InvalidType(f"{name!r} is a sparse or nested tensor, which is not supported; pass a dense one")
    if tensor.is_neg():
        raise InvalidType(f"{name!r} is a lazily negated tensor; pass {name}.resolve_neg()")
    if not _has_memory(tensor):
        raise InvalidType(
            f"{name!r} is a tensor with no memory of its own, such as a meta tensor or one inside a torch.func "
            "transform; call the kernel on real tensors"
        )
    if _has_tangent(tensor):
        raise InvalidType(f"{name!r} is a dual tensor, whose tangent would be ignored; pass {name}.detach()")


def is_bare(tensor: Any) -> bool:
    """The part of `check_plain` that a tensor's type, layout and flags do not settle."""
    return _has_memory(tensor) and not _has_tangent(tensor)


def mark_written(tensor: Any) -> None:
    """Makes a backward pass that saved the old values fail, as it does after PyTorch's own in-place operators."""
    sys.modules["torch"].autograd.graph.increment_version(tensor)


def outside_dynamo(function: _Function) -> _Function:
    """Makes a call inside `torch.compile` a graph break. Dynamo would otherwise trace lanewise's compiler."""
    disabled: list[Callable[..., Any]] = []

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not disabled:
            if "torch._dynamo" not in sys.modules:
                return function(*args, **kwargs)
            torch = sys.modules["torch"]
            disabled.append(torch.compiler.disable(function))
            # Or Dynamo would compile this frame again for each kernel and shape, up to its limit.
            torch._dynamo.eval_frame.skip_code(cast(Any, call).__code__)
        return disabled[0](*args, **kwargs)

    call._torchdynamo_disable = True  # type: ignore[attr-defined]
    return cast(_Function, call)


def _has_tangent(tensor: Any) -> bool:
    return sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _has_memory(tensor: Any) -> bool:
    try:
        return bool(tensor.untyped_storage().data_ptr()) or not tensor.numel()
    except RuntimeError:
        return False
