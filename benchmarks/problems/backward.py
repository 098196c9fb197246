"""Backward passes from `lw.vjp`.

A peer is timed on its backward pass alone, with whatever its forward pass saved. `lw.vjp` has only the arguments, so
its time includes as much of the forward pass as it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, laid_out, random
from benchmarks.peers.runs import load, primitives, tensor
from benchmarks.problem import Call, Problem, Run, Work, case, dimensions, traffic
from benchmarks.problems.contractions import Layer
from lanewise import primitives as library

EPS = 1e-5


def _empty_like(array: np.ndarray) -> np.ndarray:
    order = np.argsort([-stride for stride in array.strides], stable=True)
    return aligned([array.shape[d] for d in order], array.dtype).transpose(np.argsort(order))


def _problem(
    kernel: Any,
    arguments: Mapping[str, Any],
    wrt: str,
    dy: Any,
    in_torch: Callable[..., Any],
    in_onednn: Callable[..., Any] | None = None,
    work: Work | None = None,
    **options: Any,
) -> Problem:
    """`dy` is the cotangent of the first result. Each peer's function takes its module first."""
    outputs = [_empty_like(arguments[name]) for name in wrt.split()]

    def backward(torch: Any, wide: bool = False) -> Callable[[], Any]:
        def converted(array: Any) -> Any:
            view = tensor(np.array(array, order="K") if isinstance(array, lw.Constant) else array)
            return view.double() if wide and view.is_floating_point() else view

        tensors = {name: converted(array) for name, array in arguments.items()}
        leaves = [tensors[name].requires_grad_() for name in wrt.split()]
        return partial(torch.autograd.grad, in_torch(torch, **tensors), leaves, converted(dy), retain_graph=True)

    peers: dict[str, Callable[[Any], Run]] = {"torch": lambda torch: Run(backward(torch), allocates=True)}
    if in_onednn:
        peers["onednn"] = lambda _: primitives(*in_onednn(import_module("benchmarks.peers.onednn_backward"), *outputs))
    cotangent = (dy, None, None) if kernel in (library.lstm, library.batch_norm_training) else dy
    call = Call(lw.vjp(kernel, wrt), cotangent, *arguments.values(), **options, out=tuple(outputs))
    work = work or traffic(next(iter(arguments.values())), dy, *outputs)
    return Problem(
        [call], outputs, lambda: [each.numpy() for each in backward(load("torch"), wide=True)()], peers, work
    )


def convolution(layer: Layer, wrt: str) -> Problem:
    """Channels last. For the data's gradient, we and oneDNN pack the weights beforehand."""
    x, w, dy = (laid_out(random(shape, seed=seed), "nhwc") for seed, shape in enumerate(layer.shapes))
    options = {"stride": layer.stride, "padding": layer.size // 2}

    def in_onednn(onednn: Any, out: np.ndarray) -> Any:
        if wrt == "x":
            return onednn.convolution_data(out, w, dy, **options)
        return onednn.convolution_weights(x, out, dy, **options)

    def in_torch(torch: Any, x: Any, w: Any) -> Any:
        return torch.nn.functional.conv2d(x, w, **options)

    arguments, work = {"x": x, "w": lw.constant(w) if wrt == "x" else w}, Work("float32", layer.operations)
    return _problem(library.conv2d, arguments, wrt, dy, in_torch, in_onednn, work, **options)


def pool(shape: Sequence[int], layout: str, kind: str, size: int, stride: int, padding: int) -> Problem:
    sides = [(side + 2 * padding - size) // stride + 1 for side in shape[2:]]
    x, dy = laid_out(random(shape), layout), laid_out(random([*shape[:2], *sides], seed=1), layout)
    return _problem(
        getattr(library, f"{kind}_pool2d"),
        {"x": x},
        "x",
        dy,
        lambda torch, x: getattr(torch.nn.functional, f"{kind}_pool2d")(x, size, stride, padding),
        lambda onednn, dx: onednn.pool(x, dy, dx, kind, size, stride, padding),
        traffic(dy, x, *[x] * (kind == "max")),
        size=size,
        stride=stride,
        padding=padding,
    )


def norm(kind: str, shape: Sequence[int], layout: str | None = None) -> Problem:
    x, dy = (laid_out(each, layout) if layout else each for each in (random(shape), random(shape, seed=1)))
    scale, shift = (random([shape[1]], seed=seed) for seed in (2, 3))
    arguments = {"x": x, "scale": scale} | ({} if kind == "rms" else {"shift": shift})

    def in_torch(torch: Any, **tensors: Any) -> Any:
        x, *parameters = tensors.values()
        if kind == "batch":
            return torch.nn.functional.batch_norm(x, None, None, *parameters, training=True, eps=EPS)
        return getattr(torch.nn.functional, f"{kind}_norm")(x, 32 if kind == "group" else shape[1:], *parameters, EPS)

    def in_onednn(onednn: Any, *outputs: np.ndarray) -> Any:
        return onednn.normalization(kind, x, scale, shift, dy, outputs, EPS)

    kernel = library.batch_norm_training if kind == "batch" else getattr(library, f"{kind}_norm")
    options = {"eps": EPS} | ({"groups": 32} if kind == "group" else {})
    peer = in_onednn if kind in ("layer", "batch") else None
    return _problem(kernel, arguments, " ".join(arguments), dy, in_torch, peer, **options)


def attention(heads: int, length: int, size: int, causal: bool) -> Problem:
    q, k, v, dy = (random([1, heads, length, size], seed=seed) for seed in range(4))

    def in_torch(torch: Any, q: Any, k: Any, v: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)

    work = Work("float32", 8 * heads * length * length * size // (1 + causal))
    return _problem(library.attention, {"q": q, "k": k, "v": v}, "q k v", dy, in_torch, work=work, causal=causal)


def cross_entropy(rows: int, classes: int) -> Problem:
    arguments = {"logits": random([rows, classes]), "labels": np.random.default_rng(1).integers(0, classes, rows)}

    def in_torch(torch: Any, logits: Any, labels: Any) -> Any:
        return torch.nn.functional.cross_entropy(logits, labels)

    return _problem(library.cross_entropy, arguments, "logits", np.ones((), np.float32), in_torch)


def lstm(steps: int, batch: int, hidden: int) -> Problem:
    shapes = {"x": (steps, batch, hidden), "h": (batch, hidden), "c": (batch, hidden)}
    shapes |= {"w_ih": (4 * hidden, hidden), "w_hh": (4 * hidden, hidden), "bias": (4 * hidden,)}
    arguments = {name: random(shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
    for name in ("w_ih", "w_hh", "bias"):
        arguments[name] *= 0.5 / hidden**0.5

    def in_torch(torch: Any, x: Any, h: Any, c: Any, w_ih: Any, w_hh: Any, bias: Any) -> Any:
        weights = [w_ih, w_hh, bias, torch.zeros_like(bias)]
        return torch.lstm(x, [h[None], c[None]], weights, True, 1, 0, True, False, False)[0]

    work = Work("float32", 32 * steps * batch * hidden * hidden)
    return _problem(library.lstm, arguments, " ".join(arguments), random(shapes["x"], seed=9), in_torch, work=work)


_LAYERS = [
    Layer(56, 64, 64, 3, batch=4),
    Layer(14, 256, 256, 3, batch=4),
    Layer(28, 512, 128, batch=4),
    Layer(56, 128, 128, 3, stride=2, batch=4),
    Layer(28, 256, 512, stride=2, batch=4),
]
_POOLS = [((4, 64, 112, 112), "max", 3, 2, 1), ((4, 128, 56, 56), "max", 2, 2, 0), ((4, 128, 56, 56), "avg", 2, 2, 0)]
_POOLS += [((4, 192, 35, 35), "avg", 3, 1, 1)]
_IMAGES = [("batch", (8, 64, 56, 56)), ("group", (2, 320, 32, 32))]
CASES = [
    *(case(f"conv d{wrt} {layer}", convolution, layer, wrt) for wrt in "xw" for layer in _LAYERS),
    *(
        case(
            f"{kind} pool {size}x{size}/{stride} {dimensions(shape)} {layout}",
            pool,
            shape,
            layout,
            kind,
            size,
            stride,
            pad,
        )
        for shape, kind, size, stride, pad in _POOLS
        for layout in ("nchw", "nhwc")
    ),
    *(
        case(f"{kind} norm {dimensions(s)}", norm, kind, s)
        for kind in ("layer", "rms")
        for s in [(512, 768), (4096, 1024)]
    ),
    *(
        case(f"{kind} norm {dimensions(shape)} {layout}", norm, kind, shape, layout)
        for kind, shape in _IMAGES
        for layout in ("nchw", "nhwc")
    ),
    *(
        case(f"attention 8x{length}x64{' causal' * causal}", attention, 8, length, 64, causal)
        for length, causal in [(128, False), (512, False), (1024, True)]
    ),
    *(case(f"cross entropy {dimensions(shape)}", cross_entropy, *shape) for shape in [(512, 1000), (64, 50257)]),
    *(case(f"lstm {dimensions(shape)}", lstm, *shape) for shape in [(32, 16, 256), (100, 4, 128)]),
]
