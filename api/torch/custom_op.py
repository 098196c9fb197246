"""`op`: a kernel as a PyTorch operator."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import torch
from torch._library.custom_ops import CustomOpDef

import lanewise as lw
from lanewise.dsl import trees
from lanewise.ir.caching import cached_property
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.torch.flat_calls import FlatCall, Outline, Outlines
from lanewise.torch.tensors import as_tensor
from lanewise.torch.threads import on_pytorch_threads

_LIBRARY = torch.library.Library("lanewise", "FRAGMENT")
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_PLAIN_VALUES = (bool, int, float, str, type(None), type)
_serials = itertools.count()


def op(kernel: Callable[..., Any]) -> Op:
    """A PyTorch operator that is called like the kernel, with tensors in and out and with `lw.vjp` as its gradient."""
    return Op(kernel if isinstance(kernel, lw.Kernel) else lw.kernel(kernel))


class Op(CustomOpDef):
    """A schema fixes what a kernel leaves open, so each form of call registers an operator of its own."""

    def __init__(self, kernel: lw.Kernel) -> None:
        self.kernel, self.__name__, self.__doc__ = kernel, kernel.__name__, kernel.__doc__
        self._stem = kernel.__name__ if kernel.__name__.isidentifier() and kernel.__name__.isascii() else "kernel"
        self._outlines = Outlines(kernel)
        self._operators: dict[Hashable, Any] = {}
        # Dynamo records the call, and AOTAutograd then follows it to the registered operator.
        self._in_graph = torch.compiler.allow_in_graph(lambda *args, **kwargs: self._dispatch(args, kwargs))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._in_graph(*args, **kwargs)
        if _is_watched() or "out" in kwargs or not _are_plain((*args, *kwargs.values())):
            return self._dispatch(args, kwargs)
        result = on_pytorch_threads(self.kernel, *args, **kwargs)
        if type(result) is np.ndarray:
            return as_tensor(result)
        return trees.map_leaves(lambda leaf: None if leaf is None else as_tensor(leaf), result, "result")

    def __repr__(self) -> str:
        return f"<lanewise.torch.op of {self.kernel!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return op, (self.kernel,)

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if "out" in kwargs:
            raise InvalidType(f"the operator {self.__name__} takes no `out`; call its kernel to write into tensors")
        call, operands = FlatCall.of(self.kernel, args, kwargs)
        outline = self._outlines.find(call, operands)
        are_tensors = tuple(isinstance(each, torch.Tensor) for each in operands)
        needs_gradient = torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in operands)
        if outline.written and needs_gradient:
            raise InvalidValue(
                f"{self.__name__} assigns to an argument, so it has no gradient; "
                "call it under torch.no_grad(), or return the new value"
            )
        key = call.key, are_tensors, outline.written, outline.returns
        if key not in self._operators:
            self._operators[key] = self._register(call, are_tensors, outline)
        return outline.returns.build(iter(self._operators[key](*operands) or ()))

    def _register(self, call: FlatCall, are_tensors: tuple[bool, ...], outline: Outline) -> Any:
        # The digest keeps compilers' caches from taking it for another process's operator.
        name = f"{self._stem}_{outline.digest[:8]}_{next(_serials)}"
        parameters = (
            f"{'Scalar' if not is_tensor else f'Tensor(a{at}!)' if at in outline.written else 'Tensor'} x{at}"
            for at, is_tensor in enumerate(are_tensors)
        )
        has_results = bool(outline.returns.names(""))
        schema = f"{name}({', '.join(parameters)}) -> {'Tensor[]' if has_results else '()'}"
        _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides))
        operator = getattr(torch.ops.lanewise, name).default

        def run(*operands: Any) -> Any:
            return list(map(as_tensor, on_pytorch_threads(call.results, self.kernel, operands))) or None

        def fake(*operands: Any) -> Any:
            return self._outlines.find(call, operands).empty_results(operands) or None

        def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.save_for_backward(*(each if is_tensor else None for each, is_tensor in zip(inputs, are_tensors)))
            ctx.numbers = [None if is_tensor else each for each, is_tensor in zip(inputs, are_tensors)]

        def backward(ctx: Any, cotangents: list[torch.Tensor]) -> Any:
            operands = [number if saved is None else saved for saved, number in zip(ctx.saved_tensors, ctx.numbers)]
            return self._gradients(call, operands, tuple(ctx.needs_input_grad), cotangents)

        _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
        torch.library.register_fake(operator, fake, lib=_LIBRARY)
        if not outline.written:
            torch.library.register_autograd(operator, backward, setup_context=save, lib=_LIBRARY)
        return operator

    def _gradients(self, call: FlatCall, operands: list[Any], wanted: tuple[bool, ...], cotangents: list[Any]) -> Any:
        leaves, places = call.leaves(operands), list(itertools.compress(call.places, wanted))
        found = self._backward(
            tuple(each if each is not None and each.is_floating_point() else None for each in cotangents),
            tuple(leaves[at] for at in places),
            tuple(None if at in places else leaf for at, leaf in enumerate(leaves)),
            kernel=self.kernel,
            tree=call.tree,
            places=tuple(places),
            static=call.static,
        )
        gradients = iter(found)
        return tuple(next(gradients) if is_wanted else None for is_wanted in wanted)

    @cached_property
    def _backward(self) -> Op:
        """An operator too, so it has a gradient in turn."""
        return Op(lw.vjp(lw.Kernel(_flat_kernel, self.kernel._options), "varied"))

    @cached_property
    def _opoverload(self) -> Any:
        """What `torch.library.opcheck` calls. No schema fits every form of call, so this one is passed by."""
        name = f"{self._stem}_{next(_serials)}"
        _LIBRARY.define(f"{name}() -> ()")
        _LIBRARY.impl(name, self, "CompositeImplicitAutograd")
        composite = getattr(torch.ops.lanewise, name).default
        composite._op = lambda *args, **kwargs: self._dispatch(args, kwargs)
        return composite


def _flat_kernel(varied: Any, others: Any, *, kernel: Any, tree: Any, places: Any, static: Any) -> Any:
    """The kernel, with the leaves that want gradients in one parameter and with flat results."""
    leaves = dict(enumerate(others)) | dict(zip(places, varied))
    args, arrays = tree.build(iter(leaves.values()))
    return tuple(trees.flatten(kernel(*args, **arrays, **static), "result", skip_none=True)[1])


def _is_watched() -> bool:
    """Whether a tracer, a mode or a transform expects to see each operator."""
    return torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active() or torch._C._is_tracing()


def _are_plain(values: Iterable[Any]) -> bool:
    """Whether PyTorch's dispatcher would only pass them on."""
    for value in values:
        if type(value) not in _TENSORS:
            if type(value) not in _PLAIN_VALUES:
                return False
        elif value.is_meta or (value.requires_grad and torch.is_grad_enabled()):
            return False
    return True
