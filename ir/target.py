"""What the passes know about a processor."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.caching import cached_property
from lanewise.ir.errors import InvalidValue
from lanewise.ir.machine_model import MODELS, MachineModel


@dataclass(frozen=True)
class Target:
    """`features` are LLVM's names. `l1` and `l2` are the bytes of data cache that one core has.
    `core` names its `MachineModel`, which has the costs.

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
    core: str = "generic"

    def __post_init__(self) -> None:
        if self.core not in MODELS:
            raise InvalidValue(f"there is no model of the core {self.core!r}; the cores are {', '.join(MODELS)}")

    @property
    def model(self) -> MachineModel:
        return MODELS[self.core]

    @property
    def cached_bytes(self) -> int:
        """The size past which an array is taken to come from beyond L2."""
        return self.model.uncached_l2s * self.l2

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith(("spirv", "nvptx"))

    @property
    def cuda_architecture(self) -> int:
        """80 for `sm_80`, and 0 where the target is not NVIDIA's."""
        return int(self.cpu.removeprefix("sm_")) if self.triple.startswith("nvptx") else 0

    def supports(self, needs: str) -> bool:
        """`needs` lists alternatives between bars, each of features and architectures: "avxvnni | aarch64 i8mm"."""
        return any(self._traits.issuperset(option.split()) for option in needs.split("|"))

    @cached_property
    def _traits(self) -> frozenset[str]:
        architecture = self.triple.partition("-")[0]
        return self.features | {"gpu" if self.is_gpu else "cpu", "aarch64" if architecture == "arm64" else architecture}

    # Capabilities: what LLVM selects by itself from its generic operations. `ir/instructions` has the rest.

    @property
    def has_fma(self) -> bool:
        return self.supports("fma | aarch64 | gpu")

    @property
    def has_rounding(self) -> bool:
        """Floor, ceiling, truncation and rounding to even, without a library call."""
        return self.supports("sse4.1") or not self.supports("x86_64")

    @property
    def has_long_casts(self) -> bool:
        """Conversions between vectors of floats and of 64-bit integers."""
        return self.supports("avx512dq") or not self.supports("x86_64")

    @property
    def has_half_casts(self) -> bool:
        """Conversions between float16 and float32."""
        return self.supports("f16c | aarch64 | nvptx64")

    @property
    def has_opmasks(self) -> bool:
        """Mask registers, which predicate any operation on elements of any size."""
        return self.supports("avx512bw")

    @property
    def has_cheap_selects(self) -> bool:
        """Whether a select of vectors costs no more than a bitwise operation. The blends of SSE and AVX do."""
        return self.has_opmasks or not self.supports("x86_64")

    def has_masked_moves(self, itemsize: int) -> bool:
        return self.has_opmasks or (self.supports("avx2") and itemsize >= 4)

    def permutes_across_chunks(self, itemsize: int) -> bool:
        """Whether one instruction moves such elements anywhere in a register, and not only within 16 bytes."""
        return itemsize >= 4 or self.supports("avx512bw" if itemsize == 2 else "avx512vbmi")

    def has_gathers(self, itemsize: int) -> bool:
        """Those of AVX2 do not count: on many cores they are slower than a load for each lane."""
        return self.has_opmasks and itemsize >= 4

    def has_extrema(self, bits: int) -> bool:
        """Whether one instruction gives the maximum or the minimum of two floats, and propagates NaN."""
        return self.supports("aarch64") or (self.cuda_architecture >= 80 and bits == 32)
