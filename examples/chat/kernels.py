"""All of the model's arithmetic. A token takes one call for each layer, and three more."""

from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.primitives import attention, embedding, linear, quantized_linear, rms_norm, rope, silu


class Matrix(NamedTuple):
    """Constant weights of (outputs, inputs). Integers come with a float16 scale for each group of inputs."""

    w: Any
    scales: Any = None

    def __call__(self, x):
        if self.scales is None:
            # Two factors in bfloat16 reach the dot-product instructions. The sums stay in float32.
            return linear(x.astype(self.w.dtype).astype(np.float32), self.w)
        return quantized_linear(x, self.w, self.scales, quantize_activations=True)

    def rows(self, indices):
        w = embedding(indices, self.w).astype(np.float32)
        if self.scales is None:
            return w
        return w * np.repeat(embedding(indices, self.scales), w.shape[1] // self.scales.shape[1], axis=1)


class Layer(NamedTuple):
    attention_norm: Any
    qkv: Matrix
    output: Matrix
    mlp_norm: Any
    gate: Matrix
    up: Matrix
    down: Matrix


@lw.kernel
def embed(tokens, table):
    tokens.axes("token")  # The model makes the axis of this name dynamic.
    return table.rows(tokens)


@lw.kernel
def transform(x, layer, keys, values, cos, sin, position, *, eps):
    """Adds one layer's work to `x`, a row for each token from `position` on, and caches their keys and values."""
    x.axes("token channel")
    shared, capacity, size = keys.shape
    end = position + len(x)
    outside = f"position puts a token outside the cache, which holds {capacity}"
    lw.require(len(x) <= capacity, outside)  # Tracing checks this one, before it meets slices that cannot fit.
    lw.require((position >= 0) & (end <= capacity), outside)

    heads = layer.qkv(rms_norm(x, layer.attention_norm, eps=eps)).reshape(len(x), -1, size).swapaxes(0, 1)
    q, k, v = np.split(heads, [len(heads) - 2 * shared, len(heads) - shared])
    places = position + np.arange(len(x))
    angles = cos[places], sin[places]
    keys[:, position:end] = rope(k, *angles)
    values[:, position:end] = v
    seen = attention(rope(q, *angles), keys[:, :end], values[:, :end], causal=True)
    x += layer.output(seen.swapaxes(0, 1).reshape(len(x), -1))

    h = rms_norm(x, layer.mlp_norm, eps=eps)
    x += layer.down(silu(layer.gate(h)) * layer.up(h))


@lw.kernel
def predict(x, norm, head, *, eps):
    return head(rms_norm(x, norm, eps=eps))


@lw.kernel
def sample(logits, temperature, noise):
    """One of the `len(noise)` likeliest tokens. With Gumbel noise, the largest sum is a draw from their softmax."""
    values, tokens = lw.top_k(logits, len(noise))
    return tokens[(values + temperature * noise).argmax()]
