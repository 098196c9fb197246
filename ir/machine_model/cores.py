"""The model of each core, as its differences from the defaults."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.machine_model.hardware import HardwareCosts
from lanewise.ir.machine_model.rewriting import RewritingThresholds
from lanewise.ir.machine_model.scheduling import SchedulingThresholds


@dataclass(frozen=True)
class MachineModel(HardwareCosts, SchedulingThresholds, RewritingThresholds):
    """A core may override any field of the three groups."""


# Hints slowed loops down by up to 1.6 times on Zen 1 and Zen 3, and those that only read on Zen 4.
# On Zen 3, only a plain copy gained from aligning its stores.
_EARLY_ZEN = MachineModel(prefetches="none", most_aligned_ops=1)

MODELS = {
    "generic": MachineModel(),
    "skylake-server": MachineModel(l2_line_slots=6.5, l3_line_slots=12),
    # Among FMAs it makes one 512-bit load a cycle. Panels that evict each other slow a tile of four rows by a tenth.
    # Even its L3 needs hints.
    "icelake": MachineModel(wide_load_slots=2, panels_share_l1=True, prefetched_l2s=1),
    "zen1": _EARLY_ZEN,
    "zen2": MachineModel(),  # Not measured.
    "zen3": _EARLY_ZEN,
    "zen4": MachineModel(prefetches="stores"),
    # Its four vector pipes all permute, so a table of 256 floats in registers beats a gather. Measured.
    "zen5": MachineModel(word_permute_cycles=1),
    # Four vector pipes, as on Neoverse V and Apple's cores. Vendor; not measured.
    "wide-arm": MachineModel(chains=16, load_overhead_slots=0.3),
}
