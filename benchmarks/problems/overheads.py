"""What convenience costs: a call, dynamic extents, and the automatic schedule."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import in_turn
from benchmarks.problem import Call, Problem, Run

WARM_UP_SIZES = (19, 27, 34, 45, 52, 61, 70)


@lw.kernel
def add(a, b):
    return a + b


class Scaled:
    def __init__(self, scale: float) -> None:
        self.scale = scale

    def add(self, a, b):
        return a + b * self.scale


def call(compiled: bool, kernel: lw.Kernel = add) -> Problem:
    """Adding 16 floats into `out`. Every side pays for one lambda."""
    a, b, out = random([16]), random([16], seed=1), aligned([16])
    ours = Call(kernel, a, b, out=out)

    def by_name(function: Any) -> Run:
        return Run(lambda: function(a, b, out=out))

    def by_position(function: Any) -> Run:
        return Run(lambda: function(a, b, out))

    if compiled:
        peers = {"numba": lambda loops: by_position(loops.jit("add"))}
    else:
        peers = {"numpy": lambda numpy: by_name(numpy.add)}
    return Problem([ours], [out], lambda: [a + b], peers, ours=by_name(ours.compile() if compiled else ours.kernel))


def call_with_state() -> Problem:
    """The same call of a method, whose `self.scale` the dispatcher checks."""
    return call(compiled=False, kernel=lw.kernel(Scaled(1.0).add))


def tensor_call(as_operator: bool) -> Problem:
    """Adding 16 floats in tensors: a kernel into `out`, or an operator into a new tensor."""
    import torch

    from lanewise.torch import op

    arrays = random([16]), random([16], seed=1), aligned([16])
    a, b, out = map(torch.from_numpy, arrays)

    def into_out(function: Any) -> Run:
        return Run(lambda: function(a, b, out=out))

    def into_new(function: Any) -> Run:
        return Run(lambda: function(a, b), allocates=True)

    def custom_op(_: Any) -> Run:
        schema = "(Tensor a, Tensor b) -> Tensor"
        return into_new(
            torch.library.custom_op("benchmarks::add", lambda a, b: torch.add(a, b), mutates_args=(), schema=schema)
        )

    ours, peer = (into_new(op(add)), custom_op) if as_operator else (into_out(add), lambda _: into_out(torch.add))
    return Problem([], [arrays[2]], lambda: [arrays[0] + arrays[1]], {"torch": peer}, ours=ours)


def dynamic(build: Callable[[int], Problem], size: int) -> Problem:
    """A kernel that has seen many sizes, beside the one specialized to `size`."""
    problem = build(size)
    (specialized,) = problem.calls
    general = copy(specialized)
    general.kernel = lw.kernel(specialized.kernel.__wrapped__)
    for small in WARM_UP_SIZES:
        (earlier,) = build(small).calls
        general.kernel(*earlier.arguments, **earlier.keywords)

    def loads() -> int:
        return lw.cache_info().compiles + lw.cache_info().disk_hits

    before = loads()
    general.bound()()
    if loads() != before:
        raise RuntimeError(f"the kernel still compiles after {len(WARM_UP_SIZES)} sizes")
    return replace(problem, calls=[general], peers={"specialized": lambda _: Run(specialized.bound())})


def tuned(build: Callable[[], Problem], seconds: float) -> Problem:
    """The automatic schedule beside the best that `tune` finds."""
    problem = build()

    def search(_: Any) -> Run:
        runs = []
        for call in problem.calls:
            kernel = call.kernel.tune(*call.arguments, **call.keywords, seconds=seconds / len(problem.calls))
            runs.append(partial(kernel, *call.arguments, **call.keywords))
        return Run(in_turn(runs))

    return replace(problem, peers={"tuned": search})
