"""What a benchmark is made of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.arrays import logical, storage

TOLERANCES = {"float32": 1e-4, "float16": 2e-3, "bfloat16": 1e-2}


class Call:
    """One call of a kernel, specialized to its shapes whatever ran before."""

    def __init__(self, kernel: Any, /, *arguments: Any, **keywords: Any) -> None:
        self.kernel, self.arguments, self.keywords = kernel.options(dynamic=False), arguments, keywords

    def bound(self) -> Callable[[], Any]:
        return partial(self.kernel, *self.arguments, **self.keywords)

    def compile(self) -> Any:
        return self.kernel.compile(*self.arguments, **self.keywords)


class Run(NamedTuple):
    """A contestant. It writes the problem's outputs or, if it `allocates`, returns its own."""

    call: Callable[[], Any]
    allocates: bool = False
    note: str = ""
    is_checked: bool = True  # Not if it is a yardstick that computes something else.
    on_openmp: bool = False


def in_turn(calls: Sequence[Callable[[], Any]]) -> Callable[[], Any]:
    def run_all() -> None:
        for call in calls:
            call()

    return calls[0] if len(calls) == 1 else run_all


class WrongAnswer(Exception):
    def __init__(self, share: float) -> None:
        super().__init__(f"{share:.4%} of our results are wrong")


class Work(NamedTuple):
    """Bytes read and written if `kind` is "copy", and otherwise operations on the type that it names."""

    kind: str
    amount: int


def traffic(*arrays: Any) -> Work:
    return Work("copy", sum(storage(array).nbytes for array in arrays))


@dataclass
class Problem:
    """Our calls, the arrays that they write, the right answers and the peers.

    `peers` maps a name to a function from that peer's module to its `Run`. `ours` replaces running `calls`,
    `judged` picks the part of a result that must be right, and `facts` measures what else the table should say.
    `missed` names a goal other than the ratio that the case is over, if there is one.
    """

    calls: Sequence[Call]
    outputs: Sequence[Any]
    expected: Callable[[], Sequence[np.ndarray]]
    peers: Mapping[str, Callable[[Any], Run]]
    work: Work | None = None
    accumulates: bool = False
    tolerance: float | None = None
    ours: Run | None = None
    judged: Callable[[np.ndarray], np.ndarray] = np.asarray
    facts: Callable[[], dict[str, str]] = dict
    missed: Callable[[], str | None] = lambda: None

    def our_run(self) -> Run:
        return self.ours or Run(in_turn([call.bound() for call in self.calls]))

    def wrong_share(self, run: Run, expected: Sequence[np.ndarray]) -> float:
        """Runs a contestant once, and gives the share of its answers that are wrong."""
        for output in self.outputs:
            storage(output)[...] = 0 if self.accumulates else 77
        results = run.call()
        if not run.allocates:
            results = self.outputs
        elif not isinstance(results, tuple):
            results = (results,)
        pairs = zip(results, expected, strict=True)
        return max(_wrong_share(self.judged(logical(result)), right, self.tolerance) for result, right in pairs)


def _wrong_share(result: np.ndarray, expected: np.ndarray, tolerance: float | None) -> float:
    """`expected` may hold just the first items of a batch that repeats them."""
    if result.shape != expected.shape:
        result = result.reshape(-1, *expected.shape)
    if tolerance is None and result.dtype.kind in "iu":
        wrong = result != expected
        # A quantized value within rounding error of a tie may go either way, but few are that close.
        if result.dtype.itemsize == 1 and wrong.sum() <= 1 + wrong.size // 1000:
            wrong = np.abs(result.astype(np.int16) - expected) > 1
        return float(wrong.mean())
    if tolerance is None:
        tolerance = TOLERANCES[result.dtype.name]
    size = np.abs(expected.astype(np.float32))
    error = np.abs(result.astype(np.float32, copy=False) - expected.astype(np.float32))
    return 1 - np.count_nonzero(error <= tolerance * (size + size.mean())) / error.size


# Gives a peer's module, or None if that peer is not to be timed.
Loader = Callable[[str], Any]


class SelfTimed(ABC):
    """A case whose calls depend on one another, and so checks and times them itself."""

    @abstractmethod
    def row(self, load: Loader, with_facts: bool) -> dict[str, Any]:
        """Its row of the table, beside the peers."""

    @abstractmethod
    def seconds(self, round_number: int) -> float:
        """Our time alone."""


class Case(NamedTuple):
    name: str
    build: Callable[[], Any]


def case(name: str, build: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Case:
    return Case(name, partial(build, *arguments, **keywords))


def dimensions(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Suite:
    """`mean` and `least` are the ratios to reach. A suite runs in a process that has its `environment`.

    `against` is a commit that takes the place of the peers.
    """

    name: str
    title: str
    cases: Sequence[Case]
    mean: float | None = None
    least: float | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    needs: str | None = None
    threaded: bool = True
    rounds: int = 11
    worst_first: bool = False
    against: str | None = None
