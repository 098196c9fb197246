"""The targets by name, and which of them this machine can run.

Feature flags decide the instructions: a virtual machine may report an AVX-512 CPU name with AVX-512 turned off.
"""

from __future__ import annotations

import difflib
import os
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from lanewise.backend.host import ARM_FEATURES, cache_bytes, is_arm
from lanewise.backend.host import features as host_features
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
_VNNI, _AVX_VNNI = _AVX512 | {"avx512vnni"}, {"avxvnni"}


class _Cpu(NamedTuple):
    """`core` names a `MachineModel`. `l1` and `l2` are the vendor's KB of data cache for one (performance) core."""

    features: frozenset[str]
    core: str = "generic"
    l1: int = 32
    l2: int = 512


_CPU_GROUPS = {
    "penryn": _Cpu(_SSE41),
    "x86-64-v2 silvermont goldmont tremont": _Cpu(_SSE42),
    "nehalem westmere sandybridge ivybridge": _Cpu(_SSE42, l2=256),
    "x86-64-v3": _Cpu(_AVX2),
    "haswell broadwell skylake": _Cpu(_AVX2, l2=256),
    "alderlake": _Cpu(_AVX2 | _AVX_VNNI, l1=48, l2=1280),
    "raptorlake meteorlake": _Cpu(_AVX2 | _AVX_VNNI, l1=48, l2=2048),
    "lunarlake": _Cpu(_AVX2 | _AVX_VNNI, l1=48, l2=2560),
    "arrowlake": _Cpu(_AVX2 | _AVX_VNNI, l1=48, l2=3072),
    "sierraforest": _Cpu(_AVX2 | _AVX_VNNI, l2=1024),
    "x86-64-v4 skylake-avx512": _Cpu(_AVX512, "skylake-server", l2=1024),
    "cascadelake": _Cpu(_VNNI, "skylake-server", l2=1024),
    "cooperlake": _Cpu(_VNNI | {"avx512bf16"}, "skylake-server", l2=1024),
    "icelake-client rocketlake": _Cpu(_ICE_LAKE, "icelake", l1=48),
    "icelake-server tigerlake": _Cpu(_ICE_LAKE, "icelake", l1=48, l2=1280),
    "sapphirerapids emeraldrapids graniterapids": _Cpu(_ZEN4 | _AVX_VNNI, l1=48, l2=2048),
    "znver1": _Cpu(_AVX2, "zen1"),
    "znver2": _Cpu(_AVX2, "zen2"),
    "znver3": _Cpu(_AVX2, "zen3"),
    "znver4": _Cpu(_ZEN4, "zen4", l2=1024),
    "znver5": _Cpu(_ZEN4 | _AVX_VNNI, "zen5", l1=48, l2=1024),
}
_DOTPROD, _ALL_ARM = frozenset(("dotprod",)), frozenset(ARM_FEATURES)
_ARM_CPUS = {
    "neoverse-n1": _Cpu(_DOTPROD, l1=64, l2=1024),
    "neoverse-n2": _Cpu(_ALL_ARM, l1=64, l2=1024),
    "neoverse-v1": _Cpu(_ALL_ARM, "wide-arm", l1=64, l2=1024),
    "neoverse-v2": _Cpu(_ALL_ARM, "wide-arm", l1=64, l2=1024),
    "apple-m1": _Cpu(_DOTPROD, "wide-arm", l1=128, l2=3072),
}
_CPUS = {name: cpu for names, cpu in _CPU_GROUPS.items() for name in names.split()} | _ARM_CPUS
_GPUS = {
    "opencl": Target("opencl", "spirv64v1.2-unknown-unknown", "", frozenset(), 16, 64, group_size=256, units=32),
    "cuda": Target("cuda", "nvptx64-nvidia-cuda", "sm_80", frozenset(), 16, 64, 48 * 1024, group_size=256, units=108),
}
_ARCHITECTURES = {"x86_64": ("x86_64",), "aarch64": ("aarch64", "arm64")}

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
    levels = (name for name, level in _LEVELS.items() if level[0] <= host_features())
    return _named(next(levels, "aarch64" if is_arm() else "portable"), "")


def check_runnable(target: Target) -> None:
    """Raises unless this machine's CPU can run the target's code. GPUs are checked when a device is opened."""
    if not target.is_gpu and (lacking := _lacking(target)):
        raise Unavailable(
            f"code for the target {target.name!r} can be compiled and read here but not called: this CPU {lacking}. "
            f"The best target that it runs is {host().name!r}"
        )


def _lacking(target: Target) -> str | None:
    if target.triple != llvm.get_process_triple():
        return f"is not {target.triple.partition('-')[0]}"
    missing = target.features - host_features()
    return f"lacks {', '.join(sorted(missing))}" if missing else None


def is_x86(target: Target) -> bool:
    return target.triple.startswith("x86_64")


@cache
def _named(name: str, source: str) -> Target:
    if (family := name.partition(":")[0]) in _GPUS:  # What follows the colon chooses a device.
        return replace(_GPUS[family], name=name)
    if name in _LEVELS:
        needed, optional, cpu = _LEVELS[name]
        return _fitted(_cpu(name, "x86_64", cpu, _CPUS[cpu]._replace(features=needed | (optional & host_features()))))
    if name in _CPUS:
        return _cpu(name, "aarch64" if name in _ARM_CPUS else "x86_64", name, _CPUS[name])
    if name == "aarch64":
        return _fitted(_cpu(name, name, "generic", _Cpu(_ALL_ARM & host_features())))
    if name == "portable":
        return _fitted(_cpu(name, None, "generic", _Cpu(frozenset())))
    near = difflib.get_close_matches(name.lower(), [*NAMES, *CPU_NAMES], n=1)
    raise InvalidValue(
        f"unknown target {name!r}{source}{f'; did you mean {near[0]!r}?' if near else '.'} "
        f"The targets are {', '.join(NAMES)}, and CPU names such as skylake-avx512, znver3 or neoverse-v1"
    )


def _cpu(name: str, architecture: str | None, llvm_name: str, cpu: _Cpu) -> Target:
    triple = _triple(architecture, llvm_name) if architecture else llvm.get_process_triple()
    vector_bytes = 64 if "avx512f" in cpu.features else 32 if "avx2" in cpu.features else 16
    registers = 32 if vector_bytes == 64 or not triple.startswith("x86_64") else 16
    return Target(
        name, triple, llvm_name, cpu.features, vector_bytes, registers, cpu.l1 * 1024, cpu.l2 * 1024, core=cpu.core
    )


def _fitted(target: Target) -> Target:
    """With the host's model and cache sizes, if the host can run it."""
    if _lacking(target):
        return target
    own = _CPUS.get(llvm.get_host_cpu_name(), _Cpu(frozenset()))
    sizes = cache_bytes()
    return replace(target, core=own.core, l1=sizes.get(1, own.l1 * 1024), l2=sizes.get(2, own.l2 * 1024))


def _triple(architecture: str, cpu: str) -> str:
    """The host's, if it has that architecture, and otherwise that of the CPU's usual system."""
    own = llvm.get_process_triple()
    if own.startswith(_ARCHITECTURES[architecture]):
        return own
    return "arm64-apple-macosx11.0.0" if cpu.startswith("apple") else f"{architecture}-unknown-linux-gnu"
