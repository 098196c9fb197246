"""Measures this machine's limits: multiply-adds a second, and the time of a plain copy."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from lanewise.backend import targets
from lanewise.backend.llvm import linking
from lanewise.backend.llvm.compiler import compile_llvm
from lanewise.ir.errors import InvalidValue
from lanewise.ir.target import Target

# The operations that one 32-bit lane performs in a step; a multiply-add counts as two.
OPERATIONS = {"float64": 1, "float32": 2, "bfloat16": 4, "int8": 8}
_TRIAL_SECONDS = 0.004
_TRIALS = 5
_Loop = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_REPEAT = """
{declarations}
define void @repeat(ptr %to, ptr %from, i64 %bytes, i64 %count) "min-legal-vector-width"="512" {{
entry:
{before}
  br label %loop
loop:
  %step = phi i64 [0, %entry], [%next, %loop]
{body}
  %next = add i64 %step, 1
  %again = icmp ult i64 %next, %count
  br i1 %again, label %loop, label %exit
exit:
{after}
  ret void
}}
"""


def operations_per_second(dtype: str, target: Target, threads: int = 1) -> float:
    """The rate of the target's fastest multiply-add of `dtype`, one of `OPERATIONS`, with nothing else to do."""
    if dtype not in OPERATIONS:
        raise InvalidValue(f"there is a peak for {', '.join(OPERATIONS)}, not for {dtype!r}")
    targets.check_runnable(target)
    native = {"bfloat16": "avx512bf16" in target.features, "int8": "ssse3" in target.features}
    if not native.get(dtype, True):
        return operations_per_second("float32", target, threads)
    chains = target.registers - 2
    loop = _load(_chains(dtype, target, chains), target)
    state = np.zeros((threads, target.registers * target.vector_bytes), np.uint8)
    step = _seconds_per_step(lambda thread, count: loop(state[thread], state[thread], count), threads)
    return threads * chains * target.vector_bytes // 4 * OPERATIONS[dtype] / step


def copy_seconds(moved_bytes: int, threads: int = 1) -> float:
    """How long `memcpy` takes to read and write `moved_bytes` in all, repeating on the same memory."""
    share = max(moved_bytes // (2 * threads), 1)
    # Half a page apart, so that no load seems to alias the store before it.
    pitch = -(-share // 4096) * 4096 + 2048
    memory = np.ones(2 * threads * pitch + 64, np.uint8)
    rows = memory[-memory.ctypes.data % 64 :][: 2 * threads * pitch].reshape(threads, 2, pitch)[..., :share]
    loop = _copy_loop()
    return _seconds_per_step(lambda thread, count: loop(rows[thread, 0], rows[thread, 1], count), threads)


def _seconds_per_step(run: Callable[[int, int], None], threads: int) -> float:
    """The best of a few trials in which each thread does `run(thread, steps)`."""
    with ThreadPoolExecutor(threads) as pool:

        def timed(thread: int, steps: int) -> tuple[float, float]:
            start = time.perf_counter()
            run(thread, steps)
            return start, time.perf_counter()

        def trial(steps: int) -> float:
            starts, ends = zip(*pool.map(timed, range(threads), [steps] * threads))
            return max(ends) - min(starts)

        steps = 1
        while -np.subtract(*timed(0, steps)) < _TRIAL_SECONDS:
            steps *= 4
        return min(trial(steps) for _ in range(_TRIALS)) / steps


def _load(text: str, target: Target) -> Callable[[np.ndarray, np.ndarray, int], None]:
    linked = linking.link(compile_llvm(text, target), ["repeat"])
    return lambda to, source, count: _Loop(linked.address("repeat"))(to.ctypes.data, source.ctypes.data, to.size, count)


@cache
def _copy_loop() -> Callable[[np.ndarray, np.ndarray, int], None]:
    text = _REPEAT.format(
        declarations="declare ptr @memcpy(ptr, ptr, i64)",
        before="",
        body="call ptr @memcpy(ptr %to, ptr %from, i64 %bytes) nobuiltin",
        after="",
    )
    return _load(text, targets.resolve("portable"))


def _chains(dtype: str, target: Target, chains: int) -> str:
    """A loop that advances independent accumulators, enough of them to hide the latency."""
    vector, declarations, step = _step(dtype, target)
    before = [f"%{name} = load volatile {vector}, ptr %from, align 1" for name in "ab"]
    phis, steps, after = [], [], []
    for chain in range(chains):
        before.append(f"%first{chain} = load volatile {vector}, ptr %from, align 1")
        phis.append(f"%old{chain} = phi {vector} [%first{chain}, %entry], [%new{chain}, %loop]")
        steps.append(step.replace("#", str(chain)))
        after.append(f"store volatile {vector} %new{chain}, ptr %to, align 1")
    return _REPEAT.format(
        declarations=declarations, before="\n".join(before), body="\n".join(phis + steps), after="\n".join(after)
    )


def _step(dtype: str, target: Target) -> tuple[str, str, str]:
    """The accumulator's type, declarations, and lines that make `%new#` of `%old#`, `%a` and `%b`."""
    size, bits = target.vector_bytes, target.vector_bytes * 8
    floats, words = f"<{size // 4} x float>", f"<{size // 4} x i32>"
    halves, octets = f"<{size // 2} x i16>", f"<{size} x i8>"
    if dtype in ("float32", "float64"):
        vector = floats if dtype == "float32" else f"<{size // 8} x double>"
        return vector, "", f"%p# = fmul contract {vector} %old#, %a\n%new# = fadd contract {vector} %p#, %b"
    if dtype == "bfloat16" or target.features & {"avx512vnni", "avxvnni"}:
        vector, operand, name = (
            (floats, f"<{size // 2} x bfloat>", f"@llvm.x86.avx512bf16.dpbf16ps.{bits}")
            if dtype == "bfloat16"
            else (words, octets, f"@llvm.x86.avx512.vpdpbusd.{bits}")
        )
        casts = "".join(f"%{value}.# = bitcast {vector} %{value} to {operand}\n" for value in "ab")
        call = f"%new# = call {vector} {name}({vector} %old#, {operand} %a.#, {operand} %b.#)"
        return vector, f"declare {vector} {name}({vector}, {operand}, {operand})", casts + call
    pairs, quads = {
        16: ("@llvm.x86.ssse3.pmadd.ub.sw.128", "@llvm.x86.sse2.pmadd.wd"),
        32: ("@llvm.x86.avx2.pmadd.ub.sw", "@llvm.x86.avx2.pmadd.wd"),
        64: ("@llvm.x86.avx512.pmaddubs.w.512", "@llvm.x86.avx512.pmaddw.d.512"),
    }[size]
    lines = f"""
        %old.# = bitcast {words} %old# to {octets}
        %a.# = bitcast {words} %a to {octets}
        %b.# = bitcast {words} %a to {halves}
        %pairs# = call {halves} {pairs}({octets} %old.#, {octets} %a.#)
        %quads# = call {words} {quads}({halves} %pairs#, {halves} %b.#)
        %new# = add {words} %quads#, %a"""
    return words, f"declare {halves} {pairs}({octets}, {octets})\ndeclare {words} {quads}({halves}, {halves})", lines
