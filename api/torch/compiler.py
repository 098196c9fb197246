"""The back end of `torch.compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as aot_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch._inductor import config as inductor_config
from torch.fx import GraphModule

import lanewise as lw
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.torch import rewrites
from lanewise.torch.decompositions import decompositions
from lanewise.torch.frames import RECORDER
from lanewise.torch.program import Program
from lanewise.torch.updates import unless_overlapping, update_in_place

_OPTIONS = ("freeze", "strict")


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What `torch.compile(backend="lanewise")` calls. The options are `freeze` and `strict`, both off by default."""
    freeze, strict = _checked(options or {}, mode)

    def compile_graph(graph: GraphModule, _: Sequence[Any]) -> Program:
        rewrites.simplify(graph.graph)
        return Program(graph, strict)

    def compile_inference(graph: GraphModule, _: Sequence[Any]) -> Program:
        rewrites.simplify(graph.graph)
        metadata = TracingContext.get().fw_metadata
        changed = metadata.mutated_inp_runtime_indices
        if not metadata.tokens:  # Those of effects would come before the inputs and the results.
            update_in_place(graph.graph, changed)
        parameters = [at + len(metadata.tokens) for at in metadata.static_input_indices if at not in changed]
        return Program(graph, strict, parameters if freeze else None)

    with inductor_config.patch(fallback_random=True):  # FX would otherwise take an unused draw for dead code.
        compiled = aot_autograd(
            fw_compiler=compile_graph,
            inference_compiler=compile_inference,
            decompositions=decompositions(),
            partition_fn=_forward_and_backward,
        )(module, inputs)
    metadata = TracingContext.get().fw_metadata
    if not metadata.mutated_inp_runtime_indices:
        return compiled
    is_renumbered = len(metadata.input_info) != len(inputs)  # As when inputs that overlap have become one.
    changed = range(len(inputs)) if is_renumbered else metadata.mutated_inp_runtime_indices
    return unless_overlapping(compiled, module, inputs, changed, strict)


def _forward_and_backward(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    rewrites.drop_copies(joint.graph)
    rewrites.merge_repeats(joint.graph)
    with aot_config.patch(cse=False):  # PyTorch's own would also merge two draws, such as those of `randn_like`.
        return min_cut_rematerialization_partition(joint, *args, **kwargs)


def _checked(options: Mapping[str, Any], mode: str | None) -> tuple[bool, bool]:
    if mode is not None:
        raise InvalidValue(f"the lanewise back end has no mode {mode!r}; its options are {' and '.join(_OPTIONS)}")
    for name, value in options.items():
        if name not in _OPTIONS:
            raise InvalidValue(
                f"the lanewise back end has no option {name!r}; its options are {' and '.join(_OPTIONS)}"
            )
        if not isinstance(value, bool):
            raise InvalidType(f"the option {name!r} takes True or False, not {value!r}")
    return options.get("freeze", False), options.get("strict", False)


def kernels(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> list[lw.Compiled]:
    """Calls a compiled model, or a function that uses some, and gives each kernel that they ran, once, in order."""
    found: dict[lw.Compiled, None] = {}
    token = RECORDER.set(found)
    try:
        function(*args, **kwargs)
    finally:
        RECORDER.reset(token)
    return list(found)
