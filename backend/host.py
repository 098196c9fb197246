"""What this machine's processor has: its features, and the caches of one core."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm


class ArmFeature(NamedTuple):
    """`bit` is in Linux's AT_HWCAP or, from 64 up, in AT_HWCAP2. `name` follows `hw.optional.arm.` on macOS."""

    bit: int
    name: str


# LLVM reads only a few of Arm's features, and none of these.
ARM_FEATURES = {
    "dotprod": ArmFeature(20, "FEAT_DotProd"),
    "i8mm": ArmFeature(64 + 13, "FEAT_I8MM"),
    "bf16": ArmFeature(64 + 14, "FEAT_BF16"),
}
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_FIRST_CPU = Path("/sys/devices/system/cpu/cpu0")
_PLAUSIBLE_CACHE_BYTES = range(16 * 2**10, 16 * 2**20 + 1)


def is_arm() -> bool:
    return llvm.get_process_triple().startswith(("aarch64", "arm64"))


@cache
def features() -> frozenset[str]:
    """By LLVM's names."""
    if not is_arm():
        return frozenset(name for name, enabled in llvm.get_host_cpu_features().items() if enabled)
    if sys.platform == "darwin":
        return frozenset(name for name, feature in ARM_FEATURES.items() if _sysctl(f"hw.optional.arm.{feature.name}"))
    bits = _auxiliary_value(_AT_HWCAP) | _auxiliary_value(_AT_HWCAP2) << 64
    return frozenset(name for name, feature in ARM_FEATURES.items() if bits >> feature.bit & 1)


@cache
def cache_bytes() -> dict[int, int]:
    """One core's share of the data cache at levels 1 and 2. Absurd reports are left out."""
    reports = _macos_caches() if sys.platform == "darwin" else _linux_caches()
    shares = {level: size // max(cores, 1) // 1024 * 1024 for level, size, cores in reports}
    return {level: size for level, size in shares.items() if level <= 2 and size in _PLAUSIBLE_CACHE_BYTES}


def _macos_caches() -> Iterator[tuple[int, int, int]]:
    """The level, bytes and cores of each cache. Level 0 of performance is the fastest kind of core."""
    yield 1, _sysctl("hw.perflevel0.l1dcachesize"), 1
    yield 2, _sysctl("hw.perflevel0.l2cachesize"), _sysctl("hw.perflevel0.cpusperl2")


def _linux_caches() -> Iterator[tuple[int, int, int]]:
    """The level, bytes and cores of each cache. The hardware threads of one core count once."""
    for folder in _FIRST_CPU.glob("cache/index*"):
        try:
            level, kind, size = ((folder / entry).read_text().strip() for entry in ("level", "type", "size"))
            cores = _cpus_in(folder / "shared_cpu_map") // _cpus_in(_FIRST_CPU / "topology/thread_siblings")
            if kind != "Instruction":
                yield int(level), int(size.removesuffix("K")) * 1024, cores
        except (OSError, ValueError):
            continue


def _cpus_in(mask: Path) -> int:
    return max(int(mask.read_text().replace(",", ""), 16).bit_count(), 1) if mask.exists() else 1


def _auxiliary_value(kind: int) -> int:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(getauxval(kind))


def _sysctl(name: str) -> int:
    """Zero if there is no such name. A value of four bytes fills the low half."""
    value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    ctypes.CDLL(None).sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
    return value.value
