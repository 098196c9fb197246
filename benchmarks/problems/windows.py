"""Local response normalization and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import references
from benchmarks.arrays import BLOCKS, image, laid_out, random
from benchmarks.peers.runs import primitives, tensor
from benchmarks.problem import Call, Problem, Run, traffic
from lanewise import primitives as library

# Large enough that a wrong window fails the check. The time does not depend on it.
ALPHA, K = 0.5, 1.0


def _batch(shape: Sequence[int], layout: str, seed: int) -> tuple[np.ndarray, Any]:
    """A few distinct images, which keeps the float64 reference quick, and the batch that repeats them."""
    distinct = random([2 if shape[0] % 2 == 0 else shape[0], *shape[1:]], seed=seed)
    return distinct, laid_out(np.tile(distinct, (shape[0] // len(distinct), 1, 1, 1)), layout)


def _torch_image(array: Any, layout: str) -> Any:
    """PyTorch has no blocked layouts, so it gets those values in NCHW."""
    return tensor(np.ascontiguousarray(array) if layout in BLOCKS else array)


def lrn(shape: Sequence[int], layout: str, size: int = 5, beta: float = 0.75, *, torch: bool = False) -> Problem:
    values, x = _batch(shape, layout, 0)
    y = image(shape, layout)
    parameters = {"alpha": ALPHA, "k": K, "size": size, "beta": beta}
    peers = {"onednn": lambda onednn: primitives(onednn.lrn(x, y, training=False, **parameters))}
    if torch:
        peers["torch"] = lambda torch: Run(
            partial(torch.nn.functional.local_response_norm, _torch_image(x, layout), **parameters), allocates=True
        )
    calls = [Call(library.lrn, x, **parameters, out=y)]
    return Problem(calls, [y], lambda: [references.lrn(values, **parameters)], peers, traffic(x, y))


def lrn_gradient(shape: Sequence[int], layout: str, size: int = 5, beta: float = 0.75, *, forward: bool) -> Problem:
    """The backward pass, timed with the training pass before it if `forward`."""
    (x_values, x), (dy_values, dy) = _batch(shape, layout, 0), _batch(shape, layout, 1)
    y, workspace, dx = (image(shape, layout) for _ in range(3))
    parameters = {"alpha": ALPHA, "k": K, "size": size, "beta": beta}
    training = Call(library.lrn_training, x, **parameters, out=(y, workspace))
    backward = Call(library.lrn_backward, x, dy, workspace, **parameters, out=dx)

    def with_onednn(onednn: Any) -> Run:
        first = onednn.lrn(x, y, training=True, **parameters)
        second = onednn.lrn_backward(first, dy, dx, **parameters)
        first()
        return primitives(first, second) if forward else primitives(second)

    def with_torch(torch: Any) -> Run:
        leaf = _torch_image(x, layout).requires_grad_()
        result = torch.nn.functional.local_response_norm(leaf, **parameters)
        return Run(partial(torch.autograd.grad, result, leaf, _torch_image(dy, layout), retain_graph=True), True)

    def expected() -> list[np.ndarray]:
        gradient = references.lrn_backward(x_values, dy_values, **parameters)
        return [references.lrn(x_values, **parameters), gradient] if forward else [gradient]

    if forward:
        return Problem([training, backward], [y, dx], expected, {"onednn": with_onednn}, traffic(x, y, x, dy, dx))
    training.bound()()
    return Problem([backward], [dx], expected, {"onednn": with_onednn, "torch": with_torch}, traffic(x, dy, dx))


def pool(shape: Sequence[int], layout: str, kind: str, size: int, stride: int, padding: int) -> Problem:
    values, x = _batch(shape, layout, 0)
    out = image([*shape[:2], *((side + 2 * padding - size) // stride + 1 for side in shape[2:])], layout)
    name = f"{kind}_pool2d"
    peers = {
        "onednn": lambda onednn: primitives(onednn.pool(x, out, kind, size, stride, padding)),
        "torch": lambda torch: Run(
            partial(getattr(torch.nn.functional, name), _torch_image(x, layout), size, stride, padding), allocates=True
        ),
    }
    calls = [Call(getattr(library, name), x, size=size, stride=stride, padding=padding, out=out)]
    return Problem(calls, [out], lambda: [references.pool(values, kind, size, stride, padding)], peers, traffic(x, out))
