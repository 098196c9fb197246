"""Chains of elementwise functions and reductions along rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks import references
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import jax_compiled, numba_peers, primitives, torch_compiled
from benchmarks.problem import Call, Problem, traffic
from lanewise import primitives as library


@lw.kernel
def swiglu_kernel(gate, up):
    return gate / (1 + np.exp(-gate)) * up


@lw.kernel
def residual_rms_norm_kernel(x, residual, scale):
    return library.rms_norm(x + residual, scale)


def _problem(
    name: str,
    kernel: Any,
    inputs: Sequence[np.ndarray],
    reference: Callable[..., np.ndarray],
    in_onednn: Callable[[Any, np.ndarray], Sequence[Any]],
    in_torch: Callable[[Any], Callable[..., Any]],
    in_jax: Callable[[Any], Callable[..., Any]],
) -> Problem:
    out = aligned(inputs[0].shape)
    peers = {
        "onednn": lambda onednn: primitives(*in_onednn(onednn, out)),
        **numba_peers(name, *inputs, out),
        "torch.compile": lambda torch: torch_compiled(in_torch(torch.nn.functional), *inputs),
        "jax": lambda jax: jax_compiled(in_jax(jax), *inputs),
    }
    return Problem([Call(kernel, *inputs, out=out)], [out], lambda: [reference(*inputs)], peers, traffic(*inputs, out))


def softmax(shape: Sequence[int]) -> Problem:
    x = random(shape)
    return _problem(
        "softmax",
        library.softmax,
        [x],
        references.softmax,
        lambda onednn, out: [onednn.softmax(x, out)],
        lambda functional: lambda x: functional.softmax(x, -1),
        lambda jax: jax.nn.softmax,
    )


def layer_norm(shape: Sequence[int]) -> Problem:
    x, scale, shift = random(shape), random(shape[-1:], seed=1), random(shape[-1:], seed=2)
    return _problem(
        "layer_norm",
        library.layer_norm,
        [x, scale, shift],
        references.layer_norm,
        lambda onednn, out: [onednn.norm(x, out, scale, shift, 1e-5)],
        lambda functional: lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        lambda jax: lambda x, scale, shift: jax.nn.standardize(x, epsilon=1e-5) * scale + shift,
    )


def gelu(shape: Sequence[int]) -> Problem:
    x = random(shape)
    return _problem(
        "gelu",
        library.gelu,
        [x],
        references.gelu,
        lambda onednn, out: [onednn.activation(x, out, onednn.GELU)],
        lambda functional: lambda x: functional.gelu(x),
        lambda jax: lambda x: jax.nn.gelu(x, approximate=False),
    )


def swiglu(shape: Sequence[int]) -> Problem:
    gate, up = random(shape), random(shape, seed=1)
    return _problem(
        "swiglu",
        swiglu_kernel,
        [gate, up],
        lambda gate, up: references.silu(gate) * up,
        # As a post-op, the product would send oneDNN to its reference kernel.
        lambda onednn, out: [onednn.activation(gate, out, onednn.SWISH), onednn.binary(out, up, out, onednn.MULTIPLY)],
        lambda functional: lambda gate, up: functional.silu(gate) * up,
        lambda jax: lambda gate, up: jax.nn.silu(gate) * up,
    )


def residual_rms_norm(shape: Sequence[int]) -> Problem:
    x, residual, scale = random(shape), random(shape, seed=1), random(shape[-1:], seed=2)

    def in_jax(jax: Any) -> Callable[..., Any]:
        def norm(x: Any, residual: Any, scale: Any) -> Any:
            total = x + residual
            return total * jax.lax.rsqrt((total * total).mean(-1, keepdims=True) + 1e-6) * scale

        return norm

    return _problem(
        "residual_rms_norm",
        residual_rms_norm_kernel,
        [x, residual, scale],
        lambda x, residual, scale: references.rms_norm(references.wide(x) + residual, scale),
        lambda onednn, out: [onednn.binary(x, residual, out, onednn.ADD), onednn.norm(out, out, scale, None, 1e-6)],
        lambda functional: lambda x, residual, scale: functional.rms_norm(x + residual, scale.shape, scale, 1e-6),
        in_jax,
    )


ALL = (softmax, layer_norm, gelu, swiglu, residual_rms_norm)
