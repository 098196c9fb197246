"""The targets by name, and which of them this machine can run.

Feature flags decide the instructions: a virtual machine may report an AVX-512 CPU name with AVX-512 turned off.
"""

from __future__ import annotations

import difflib
import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from lanewise.ir.errors import InvalidType, InvalidValue, Unavailable
from lanewise.ir.target import Target

_SSE41 = frozenset(("sse", "sse2", "sse3", "ssse3", "sse4.1"))
_SSE42 = _SSE41 | {"sse4.2", "popcnt"}
_AVX2 = _SSE42 | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_ICE_LAKE = _AVX512 | {"avx512vnni", "avx512vbmi", "avx512vbmi2"}
_ZEN4 = _ICE_LAKE | {"avx512bf16"}

# Best first: the features that each needs, those that it also takes from the host, and the CPU that LLVM tunes for.
_LEVELS = {
    "avx512": (_AVX512, _ZEN4, "x86-64-v4"),
    "avx2": (_AVX2, _AVX2 | {"avxvnni"}, "x86-64-v3"),
    "sse4.1": (_SSE41, _SSE41, "x86-64-v2"),
}
_CPU_GROUPS = {
    "penryn": _SSE41,
    "x86-64-v2 nehalem westmere sandybridge ivybridge silvermont goldmont tremont": _SSE42,
    "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3": _AVX2,
    "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest": _AVX2 | {"avxvnni"},
    "x86-64-v4 skylake-avx512": _AVX512,
    "cascadelake": _AVX512 | {"avx512vnni"},
    "cooperlake": _AVX512 | {"avx512vnni", "avx512bf16"},
    "icelake-client icelake-server tigerlake rocketlake": _ICE_LAKE,
    "znver4": _ZEN4,
    "znver5 sapphirerapids emeraldrapids graniterapids": _ZEN4 | {"avxvnni"},
}
_CPUS = {cpu: features for cpus, features in _CPU_GROUPS.items() for cpu in cpus.split()}
_GPUS = {
    "opencl": Target("opencl", "spirv64v1.2-unknown-unknown", "", frozenset(), 16, 64, group_size=256, units=32),
    "cuda": Target("cuda", "nvptx64-nvidia-cuda", "sm_80", frozenset(), 16, 64, 48 * 1024, group_size=256, units=108),
}
_ARCHITECTURES = {"x86_64": ("x86_64",), "aarch64": ("aarch64", "arm64")}
# Measured: on these cores, hints slowed the other loops down by up to 1.6 times.
_PREFETCHES = {"znver1": "none", "znver3": "none", "znver4": "stores"}
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")

NAMES = (*_LEVELS, "portable", "aarch64", *_GPUS)
CPU_NAMES = tuple(_CPUS)


def resolve(name: str | None) -> Target:
    """The target of that name. None stands for `LANEWISE_TARGET` or, failing that, the host's best."""
    if name is None:
        chosen = os.environ.get("LANEWISE_TARGET", "").strip()
        return _named(chosen, " in LANEWISE_TARGET") if chosen else host()
    if not isinstance(name, str):
        raise InvalidType(f"a target is a name such as 'avx2', not {type(name).__name__}")
    return _named(name, "")


@cache
def host() -> Target:
    return _named(next((name for name, level in _LEVELS.items() if level[0] <= host_features()), "portable"), "")


def check_runnable(target: Target) -> None:
    """Raises unless this machine's CPU can run the target's code. GPUs are checked when a device is opened."""
    if target.is_gpu:
        return
    if target.triple != llvm.get_process_triple():
        lacking = f"is not {target.triple.partition('-')[0]}"
    elif missing := target.features - host_features():
        lacking = f"lacks {', '.join(sorted(missing))}"
    else:
        return
    raise Unavailable(
        f"code for the target {target.name!r} can be compiled and read here but not called: this CPU {lacking}. "
        f"The best target that it runs is {host().name!r}"
    )


def is_x86(target: Target) -> bool:
    return target.triple.startswith("x86_64")


@cache
def host_features() -> frozenset[str]:
    return frozenset(name for name, enabled in llvm.get_host_cpu_features().items() if enabled)


@cache
def _named(name: str, source: str) -> Target:
    if (family := name.partition(":")[0]) in _GPUS:  # What follows the colon chooses a device.
        return replace(_GPUS[family], name=name)
    if name in _LEVELS:
        needed, optional, cpu = _LEVELS[name]
        return _cpu(name, _triple("x86_64"), cpu, needed | (optional & host_features()))
    if name in _CPUS:
        return _cpu(name, _triple("x86_64"), name, _CPUS[name])
    if name in ("portable", "aarch64"):
        return _cpu(name, llvm.get_process_triple() if name == "portable" else _triple(name), "generic", frozenset())
    near = difflib.get_close_matches(name.lower(), [*NAMES, *CPU_NAMES], n=1)
    raise InvalidValue(
        f"unknown target {name!r}{source}{f'; did you mean {near[0]!r}?' if near else '.'} "
        f"The targets are {', '.join(NAMES)}, and x86 CPU names such as skylake-avx512 or znver3"
    )


def _cpu(name: str, triple: str, cpu: str, features: frozenset[str]) -> Target:
    vector_bytes = 64 if "avx512f" in features else 32 if "avx2" in features else 16
    registers = 32 if vector_bytes == 64 or not triple.startswith("x86_64") else 16
    prefetches = _PREFETCHES.get(name if name in _CPUS else llvm.get_host_cpu_name(), "all")
    return Target(name, triple, cpu, features, vector_bytes, registers, prefetches=prefetches, **_cache_sizes())


def _triple(architecture: str) -> str:
    own = llvm.get_process_triple()
    return own if own.startswith(_ARCHITECTURES[architecture]) else f"{architecture}-unknown-linux-gnu"


@cache
def _cache_sizes() -> dict[str, int]:
    """`l1` and `l2` as Linux reports them. Elsewhere, or where a report is absurd, `Target` has defaults."""
    sizes = {}
    for folder in _CACHES.glob("index*"):
        try:
            level, kind, size = ((folder / entry).read_text().strip() for entry in ("level", "type", "size"))
            kilobytes = int(size.removesuffix("K"))
        except (OSError, ValueError):
            continue
        if level in ("1", "2") and kind != "Instruction" and 16 <= kilobytes <= 16384:
            sizes[f"l{level}"] = kilobytes * 1024
    return sizes
