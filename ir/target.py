"""What the passes know about a processor."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """`features` are LLVM's names. `l1` and `l2` are the bytes of data cache that one core has.
    `prefetches` is which loops gain from hints on this core: "all", "stores" (those that write an array) or "none".

    A GPU runs `units` work-groups of `group_size` work-items side by side, each with `l1` bytes of local memory.
    """

    name: str
    triple: str
    cpu: str
    features: frozenset[str]
    vector_bytes: int
    registers: int
    l1: int = 32 * 1024
    l2: int = 512 * 1024
    group_size: int = 1
    units: int = 1
    prefetches: str = "all"

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith(("spirv", "nvptx"))

    @property
    def cuda_architecture(self) -> int:
        """80 for `sm_80`, and 0 where the target is not NVIDIA's."""
        return int(self.cpu.removeprefix("sm_")) if self.triple.startswith("nvptx") else 0

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.is_gpu or self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_opmasks(self) -> bool:
        return "avx512bw" in self.features
