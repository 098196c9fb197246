"""What an exported object asks of each processor and operating system."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import reduce

from lanewise.backend.host import ARM_FEATURES
from lanewise.ir.errors import InvalidValue
from lanewise.ir.target import Target

# The first bit of each register in the integer that x86.ll builds.
_LEAF1_ECX, _LEAF1_EDX, _LEAF7_EBX, _LEAF7_ECX, _LEAF7_1_EAX, _XCR0 = range(0, 192, 32)
_YMM_SAVED = 0b110 << _XCR0
_ZMM_SAVED = 0b1110_0110 << _XCR0

X86_BITS = {
    "sse": 1 << _LEAF1_EDX + 25,
    "sse2": 1 << _LEAF1_EDX + 26,
    "sse3": 1 << _LEAF1_ECX,
    "ssse3": 1 << _LEAF1_ECX + 9,
    "fma": 1 << _LEAF1_ECX + 12,
    "sse4.1": 1 << _LEAF1_ECX + 19,
    "sse4.2": 1 << _LEAF1_ECX + 20,
    "popcnt": 1 << _LEAF1_ECX + 23,
    "avx": 1 << _LEAF1_ECX + 28 | _YMM_SAVED,
    "f16c": 1 << _LEAF1_ECX + 29,
    "bmi": 1 << _LEAF7_EBX + 3,
    "avx2": 1 << _LEAF7_EBX + 5,
    "bmi2": 1 << _LEAF7_EBX + 8,
    "avx512f": 1 << _LEAF7_EBX + 16 | _ZMM_SAVED,
    "avx512dq": 1 << _LEAF7_EBX + 17,
    "avx512cd": 1 << _LEAF7_EBX + 28,
    "avx512bw": 1 << _LEAF7_EBX + 30,
    "avx512vl": 1 << _LEAF7_EBX + 31,
    "avx512vbmi": 1 << _LEAF7_ECX + 1,
    "avx512vbmi2": 1 << _LEAF7_ECX + 6,
    "avx512vnni": 1 << _LEAF7_ECX + 11,
    "avxvnni": 1 << _LEAF7_1_EAX + 4,
    "avx512bf16": 1 << _LEAF7_1_EAX + 5,
}
_MACOS_ONCE_INIT = 0x30B1BCBA


@dataclass(frozen=True)
class Platform:
    """`parts` are files of support/, and `settings` fill in their names in capitals. `baseline` is LLVM's CPU."""

    description: str
    baseline: str
    has_comdats: bool
    parts: tuple[str, ...]
    settings: dict[str, int | str]


def platform_of(target: Target) -> Platform:
    if "linux" in target.triple and target.supports("x86_64"):
        needed = reduce(operator.or_, (X86_BITS[feature] for feature in target.features), 0)
        return Platform("x86-64 Linux", "x86-64", True, ("linux.ll", "x86.ll"), {"ONCE_INIT": 0, "NEEDED": needed})
    if "linux" in target.triple and target.supports("aarch64"):
        needed = sum(1 << ARM_FEATURES[feature].bit for feature in target.features)
        return Platform("AArch64 Linux", "generic", True, ("linux.ll", "arm.ll"), {"ONCE_INIT": 0, "NEEDED": needed})
    if "apple" in target.triple and target.supports("aarch64"):
        names = "".join(f"hw.optional.arm.{ARM_FEATURES[feature].name}\0" for feature in sorted(target.features)) + "\0"
        needed_names = f'[{len(names)} x i8] c"' + names.replace("\0", r"\00") + '"'
        settings: dict[str, int | str] = {"ONCE_INIT": _MACOS_ONCE_INIT, "NEEDED": needed_names}
        return Platform("Apple Silicon macOS", "generic", False, ("macos.ll",), settings)
    raise InvalidValue(
        f"code can be exported for Linux on x86-64 or AArch64 and for Apple Silicon, not {target.triple}"
    )
