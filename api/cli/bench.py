"""`lanewise bench`: a kernel's time beside the least that this machine could take."""

from __future__ import annotations

import argparse
from collections import Counter

from lanewise.cli.loading import Job, load
from lanewise.cli.terminal import columns, print_text
from lanewise.compiled import Compiled
from lanewise.explain.facts import CodeFacts
from lanewise.explain.words import counted, size
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.passes.core.analysis import dependence, enclosing_axes, extent_of, is_contraction, volume
from lanewise.passes.core.rebuild import walk
from lanewise.runtime.native import peaks
from lanewise.timing import duration
from lanewise.tuning.sandbox import Sandbox

_SECONDS = 0.3
_NEAR_THE_LIMIT = 0.7


def bench(options: argparse.Namespace) -> None:
    job = load(options, real=True)
    compiled = job.compiled
    sandbox = Sandbox(compiled, tuple(job.args), job.kwargs)
    tuned = None if options.tune is None else _tuned(job, options.tune)
    seconds = sandbox.stopwatch(compiled).median(_SECONDS)
    if compiled.target.is_gpu:
        print_text(f"{compiled.name} on {compiled.target.name}: {duration(seconds)} a call, with the copies to and fro")
    else:
        print_text(_against_limits(compiled, job, seconds))
    if tuned and tuned.schedule == compiled.schedule:
        print_text("Tuning found no faster schedule.")
    elif tuned:
        faster = sandbox.stopwatch(tuned).median(_SECONDS)
        print_text(f"Tuned: {duration(faster)} a call, {seconds / faster:.2f}x as fast, with\n{tuned.schedule!r}")


def _tuned(job: Job, seconds: float) -> Compiled:
    if job.kernel is None:
        raise InvalidValue("--tune takes a Python kernel, not a file of IR")
    return job.kernel.tune(*job.args, **job.kwargs, seconds=seconds).compile(*job.args, **job.kwargs)


def _against_limits(compiled: Compiled, job: Job, seconds: float) -> str:
    request = compiled.build.variant.request
    if job.kernel and request and request.dynamic:  # The same work, but with extents that can be counted.
        compiled = job.kernel.options(dynamic=False, schedule=None).compile(*job.args, **job.kwargs)
    facts = CodeFacts(compiled.build)
    threads, moved = min(facts.threads, max(facts.shares, default=1)), facts.read + facts.written
    title = f"{compiled.name} on {compiled.target.name}: {duration(seconds)} a call"
    if facts.is_dynamic:
        return title
    limits = {f"copying as many bytes ({size(moved)})": peaks.copy_seconds(moved, threads)}
    for dtype, count in _multiply_adds(compiled).items():
        rate = peaks.operations_per_second(dtype, compiled.target, threads)
        limits[f"{count:,} {dtype} multiply-adds at the peak of {rate / 1e9:,.0f} GOP/s"] = 2 * count / rate
    table = columns((name, duration(least), f"{least / seconds:.0%} of our time") for name, least in limits.items())
    if max(limits.values()) >= _NEAR_THE_LIMIT * seconds:
        verdict = "That is near the limit: only less work, or fewer bytes, will make it much faster."
    else:
        verdict = "The rest is other arithmetic, or the cost of the call. `lanewise show` says where it goes."
    return f"{title}, {counted(threads, 'thread')}\n{table}\n  {verdict}"


def _multiply_adds(compiled: Compiled) -> Counter[str]:
    """Those of the contractions, as traced, by the type whose peak applies."""
    kernel = ops.kernel_of(compiled.build.module())
    axes_of, counts = dependence(kernel), Counter[str]()
    for op in walk(kernel, ops.ReduceOp):
        if is_contraction(op, axes_of):
            read = {access.array.type.dtype for access in walk(op, ops.ReadOp)}
            narrow = "int8" if read <= {"int8", "uint8"} else "bfloat16" if read == {"bfloat16"} else "float32"
            count = volume(map(extent_of, (*enclosing_axes(op), *op.variables)))
            counts["float64" if "float64" in read else narrow] += count
    return counts
