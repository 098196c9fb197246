"""Attention: the library's, and three products and a softmax as a user types them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import tensor
from benchmarks.problem import Call, Case, Problem, Run, Work, case
from lanewise.primitives import softmax

_CHECKED_ROWS = slice(None, None, 37)
LIBRARY = getattr(lw.primitives, "attention", None)  # `--against` imports this with revisions that lack it.


@lw.kernel
def typed(q, k, v):
    return softmax(q @ k.mT) @ v


def _reference(q: np.ndarray, k: np.ndarray, v: np.ndarray, scale: float, causal: bool) -> list[np.ndarray]:
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1).astype(np.float64) for each in (k, v))
    scores = q[:, :, _CHECKED_ROWS] @ k.mT * scale
    if causal:
        scores = np.where(np.tri(q.shape[2], dtype=bool)[_CHECKED_ROWS], scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return [weights / weights.sum(axis=-1, keepdims=True) @ v]


def _scratch(call: Call) -> dict[str, str]:
    from lanewise.explain.facts import CodeFacts

    arrays = (array for array, _ in CodeFacts(call.compile().build).scratch)
    return {"scratch": f"{sum(array.type.nbytes.hi for array in arrays) / 1e6:.1f} MB"}


def _problem(kernel: Any, heads: int, shared: int, queries: int, keys: int, size: int, **causal: bool) -> Problem:
    q, out = random([1, heads, queries, size]), aligned([1, heads, queries, size])
    k, v = (random([1, shared, keys, size], seed=seed) for seed in (1, 2))
    scale, call = 1.0 if kernel is typed else size**-0.5, Call(kernel, q, k, v, out=out, **causal)

    def in_torch(torch: Any) -> Run:
        sdpa = torch.nn.functional.scaled_dot_product_attention
        return Run(partial(sdpa, *map(tensor, (q, k, v)), scale=scale, enable_gqa=heads != shared), allocates=True)

    def in_onnxruntime(_: Any) -> Run:
        from benchmarks.peers import onnx_attention

        return onnx_attention.multi_head(q, k, v, scale)

    return Problem(
        [call],
        [out],
        partial(_reference, q, k, v, scale, bool(causal)),
        {"torch": in_torch, "onnxruntime": in_onnxruntime},
        Work("float32", 4 * heads * queries * keys * size // (1 + bool(causal))),
        judged=lambda y: np.asarray(y)[:, :, _CHECKED_ROWS],
        facts=partial(_scratch, call),
    )


def _causal(heads: int, length: int, size: int) -> Problem:
    sizes = LIBRARY, heads, heads, length, length, size
    problem, full = _problem(*sizes, causal=True), _problem(*sizes).our_run().call
    return replace(problem, peers={"full": lambda _: Run(full, is_checked=False)})


def _case(kernel: Any, heads: int, shared: int, queries: int, keys: int, size: int) -> Case:
    name = f"{'library' if kernel is LIBRARY else 'as typed'} {heads} heads of {size}"
    name += f" on {shared}" * (shared != heads) + (f", length {keys}" if queries > 1 else f", one query on {keys}")
    return case(name, _problem, kernel, heads, shared, queries, keys, size)


_HEADS = (12, 64), (8, 128)
CASES = [
    *(
        _case(kernel, heads, heads, length, length, size)
        for kernel, (heads, size), length in product((LIBRARY, typed), _HEADS, (128, 512, 2048, 4096))
    ),
    _case(LIBRARY, 12, 3, 512, 512, 64),
    _case(LIBRARY, 8, 2, 2048, 2048, 128),
    *(_case(kernel, 12, 12, 1, 2048, 64) for kernel in (LIBRARY, typed)),
    _case(LIBRARY, 9, 3, 1, 512, 64),
    _case(LIBRARY, 8, 2, 1, 4096, 128),
]
CAUSAL = [
    case(f"{heads} heads of {size}, length {length}", _causal, heads, length, size)
    for heads, length, size in [(12, 1024, 64), (8, 2048, 128), (8, 4096, 64)]
]
