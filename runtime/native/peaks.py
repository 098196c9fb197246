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
from lanewise.backend.llvm.intrinsics import intrinsic_at
from lanewise.ir.errors import InvalidValue
from lanewise.ir.instructions import Effect, find, has_instruction
from lanewise.ir.target import Target

# The operations that one 32-bit lane performs in a step; a multiply-add counts as two.
OPERATIONS = {"float64": 1, "float32": 2, "bfloat16": 4, "int8": 8}
# The fastest first, with the multiple of those operations that it performs.
_DOTS = {
    "bfloat16": {Effect.MATRIX_BF16: 2, Effect.DOT_BF16: 1},
    "int8": {Effect.MATRIX_S8S8: 2, Effect.DOT_U8S8: 1, Effect.DOT_S8S8: 1, Effect.PAIR_SUMS_U8S8: 1},
}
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
    effect = _fastest_dot(dtype, target)
    if dtype in _DOTS and effect is None:
        return operations_per_second("float32", target, threads)
    chains = target.registers - 2
    loop = _load(_chains(dtype, target, chains), target)
    state = np.zeros((threads, target.registers * target.vector_bytes), np.uint8)
    step = _seconds_per_step(lambda thread, count: loop(state[thread], state[thread], count), threads)
    per_lane = OPERATIONS[dtype] * (_DOTS[dtype][effect] if effect else 1)
    return threads * chains * target.vector_bytes // 4 * per_lane / step


def _fastest_dot(dtype: str, target: Target) -> Effect | None:
    return next((effect for effect in _DOTS.get(dtype, ()) if has_instruction(target, effect)), None)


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
    lanes = target.vector_bytes // 4
    if dtype not in _DOTS:
        vector = f"<{lanes} x float>" if dtype == "float32" else f"<{lanes // 2} x double>"
        return vector, "", f"%p# = fmul contract {vector} %old#, %a\n%new# = fadd contract {vector} %p#, %b"
    vector = f"<{lanes} x {'float' if dtype == 'bfloat16' else 'i32'}>"
    if (effect := _fastest_dot(dtype, target)) and effect is not Effect.PAIR_SUMS_U8S8:
        return vector, *_call(target, effect, vector, "new#", "old#", "a", "b")
    declarations, lines = zip(
        _call(target, Effect.PAIR_SUMS_U8S8, vector, "pairs#", "old#", "a"),
        _call(target, Effect.PAIR_SUM_S16, vector, "quads#", "pairs#", "a"),
    )
    return vector, "\n".join(declarations), "\n".join((*lines, f"%new# = add {vector} %quads#, %a"))


def _call(target: Target, effect: Effect, vector: str, result: str, *operands: str) -> tuple[str, str]:
    """The declaration of the target's instruction, and lines that apply it to values of the type `vector`."""
    row = find(target, effect)
    assert row is not None
    callee = intrinsic_at(row, target.vector_bytes // 4)
    typed = list(enumerate(zip(operands, callee.parameters)))
    lines = [f"%{result}.{number} = bitcast {vector} %{name} to {kind}" for number, (name, kind) in typed]
    arguments = ", ".join(f"{kind} %{result}.{number}" for number, (_, kind) in typed)
    lines.append(f"%{result}.raw = call {callee.result} @{callee.name}({arguments})")
    lines.append(f"%{result} = bitcast {callee.result} %{result}.raw to {vector}")
    return f"declare {callee.result} @{callee.name}({', '.join(callee.parameters)})", "\n".join(lines)
