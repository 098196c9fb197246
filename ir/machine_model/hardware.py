"""What a core's instructions, caches and threads cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal

# In bytes, on every x86 core and on most Arm cores.
LINE, PAGE = 64, 4096

_FUNCTION_CYCLES = MappingProxyType(
    {
        **dict.fromkeys(("bitcast", "negf", "absf", "broadcast"), 0.25),
        **dict.fromkeys(("addf", "subf", "addi", "subi", "andi", "ori", "xori", "select"), 0.5),
        **dict.fromkeys(("maximumf", "minimumf", "fptosi.sat", "fptoui.sat", "truncf"), 2),
    }
)


@dataclass(frozen=True)
class HardwareCosts:
    # Arithmetic.
    #: Cycles for one vector. A costly function has its own in `math_functions`, and any other takes 1. Estimate.
    function_cycles: Mapping[str, float] = field(default_factory=lambda: _FUNCTION_CYCLES)
    #: Cycles for a power with a constant exponent. Estimate.
    constant_power_cycles: float = 12
    #: Independent accumulators that hide the FMA's latency: two pipes, four cycles deep. Vendor.
    chains: int = 8
    #: Cycles for a unit of scalar arithmetic, and more for a scalar access, since scalars have more ports. Tuned.
    scalar_cycles: float = 0.4
    scalar_access_cycles: float = 0.3
    #: More again for a scalar store in a recurrence, whose rows take turns and so write different lines. Tuned.
    scalar_step_store_cycles: float = 0.4
    #: The cost of a vector shorter than a register, relative to a whole one. Tuned: cores range from 0.5 to 1.
    short_vector_share: float = 0.8
    #: The share of the lesser of arithmetic and memory time that does not overlap the greater. Tuned.
    unoverlapped_share: float = 0.3
    #: Cycles to enter and leave a loop. Estimate.
    loop_cycles: float = 2
    #: The fewest cycles that any iteration takes. Estimate.
    least_iteration_cycles: float = 2
    #: Cycles for each halving in a horizontal reduction: a shuffle and an operation. Estimate.
    halving_cycles: float = 2

    # Accesses to one vector, in cycles, where a contiguous one takes 1. All tuned.
    broadcast_cycles: float = 0.6
    #: One that reverses or repeats elements.
    permuted_cycles: float = 2
    #: One with a short stride, whose neighbours share its loads.
    deinterleaved_cycles: float = 2.2
    #: Each separate load, with the shuffle that merges it, of a strided access or a gather.
    merged_load_cycles: float = 1.5
    #: The longest stride, in elements, at which whole loads and shuffles beat a load for each lane.
    longest_shuffled_stride: int = 4
    #: The cost of a store that is not contiguous, relative to such a load.
    scattered_store_factor: float = 1.3

    # Lookups by indices that differ from lane to lane, in cycles.
    #: For each lane that is loaded on its own. Measured on Zen 3, where AVX2's gather instruction takes a fifth longer.
    looked_up_lane_cycles: float = 1.1
    #: For each lane of a gather instruction. Vendor.
    gathered_lane_cycles: float = 0.7
    #: For each part of a table in registers, with merging it: by words, and by bytes. Measured on Zen 3.
    word_permute_cycles: float = 2
    byte_permute_cycles: float = 1

    # Packing one vector of an operand, in cycles. All tuned.
    pack_copy_cycles: float = 8
    pack_transpose_cycles: float = 12
    #: A transpose whose source and copy do not both fit L2.
    pack_large_transpose_cycles: float = 40

    # Register tiles, in slots.
    #: For each load, beside the slots that overlap the FMAs. Tuned.
    load_overhead_slots: float = 0.07
    #: The counter and branch of one iteration. Tuned.
    iteration_slots: float = 0.3
    #: More for each vector of a row that shares no matrix instruction: two shuffles and a dot product. Estimate.
    unpaired_row_slots: float = 3
    #: Starting and finishing one tile. Tuned.
    tile_slots: float = 6
    #: The least for any load among 512-bit FMAs, where that is a limit. Measured.
    wide_load_slots: float = 0
    #: For a cache line from L2, and from L3. Tuned.
    l2_line_slots: float = 4.5
    l3_line_slots: float = 7
    #: The slowdown of a tile whose rows conflict in the sets of L1. Tuned.
    conflict_factor: float = 1.2
    #: The slowdown of a tile that fills the registers and is all epilogue, which the next tile cannot overlap. Tuned.
    epilogue_penalty: float = 0.2
    #: Whether small panels that are read in turn evict each other from L1. Measured.
    panels_share_l1: bool = False

    # Sliding windows, in loads. Fitted to 80 timed pools, stencils and depthwise convolutions on Zen 3.
    #: For a cycle of arithmetic, which partly overlaps the loads.
    window_arithmetic: float = 0.5
    #: The cycles of arithmetic that each unrolled tap of a loop takes at least, however small the tile.
    window_latency: float = 4
    #: One step of a loop over taps.
    window_step: float = 4.5
    #: For each term in the border of an outer axis, and in a border whose guards are tested at run time.
    nested_border_guard: float = 0.45
    long_border_guard: float = 2

    # Caches and memory. The sizes of L1 and L2 are the target's.
    #: The fewest ways that L1 has; a larger one has one for each page. Vendor.
    least_l1_ways: int = 8
    #: The share of L2 that a cache block may fill, and that past which a panel comes from L3. Tuned.
    l2_block_share: float = 0.25
    l2_panel_share: float = 0.6
    #: The size, in multiples of L2, past which an array is taken to come from beyond it. Estimate.
    uncached_l2s: int = 2
    #: Bytes that a core moves in a cycle, from L1, from L2 and from beyond. Estimate.
    bytes_per_cycle: tuple[int, int, int] = (64, 24, 12)
    #: The bytes of L3 that one core can count on, and those that it moves in a cycle from main memory. Estimate.
    l3_share_bytes: int = 2**23
    #: The share of that past which a product's rows are blocked, what a block fills, and its fewest rows. Tuned.
    unblocked_l3_share: float = 0.5
    l3_block_share: float = 0.125
    fewest_block_rows: int = 256
    memory_bytes_per_cycle: int = 4
    #: The bytes of scratch past which the system supplies its pages in each call, and how many in a cycle. Estimate.
    kept_scratch_bytes: int = 2**25
    fresh_bytes_per_cycle: float = 1
    #: Bytes of output from which stores bypass the caches: with its inputs it overflows a core's L3. Estimate.
    streaming_store_bytes: int = 2**24
    #: Bytes of the shortest piece of a row that comes from main memory at full speed. Tuned.
    shortest_run_bytes: int = 384
    #: Rows that can be read side by side before they compete for the sets of L1. Tuned.
    streams: int = 8
    #: Streams with which the hardware prefetcher alone saturates main memory. Tuned.
    saturating_streams: int = 12

    # Software prefetch.
    #: Which loops gain from hints: all, those that write an array or read packed weights, or none. Measured.
    prefetches: Literal["all", "stores", "none"] = "all"
    #: The size, in multiples of L2, from which an array gains from hints. Measured.
    prefetched_l2s: int = 16
    #: The bytes up to which a stream of packed weights gains from hints, whatever `prefetches` says. Measured on Zen 3.
    short_stream_bytes: int = 8 * PAGE
    #: The streams in which those hints run if a tile's weights outgrow L1. Otherwise one is best. Measured on Zen 3.
    hinted_streams: int = 4
    #: How many bytes ahead the hints run. Tuned.
    prefetch_bytes: int = 3072
    #: The size, in multiples of L2, from which the rows of a lookup gain from hints, whatever `prefetches` says, and
    #: how many bytes ahead those run. Measured on Zen 3.
    prefetched_table_l2s: int = 8
    row_prefetch_bytes: int = 1024

    # Threads and calls.
    #: With fewer cycles of work than this for each, waking a thread costs more than it saves. Tuned.
    cycles_per_thread: int = 12_000
    #: The fewest tasks that keep the threads of a small machine busy. Estimate.
    fewest_tasks: int = 8
    #: In a nest's work: the fewest cycles of a load or store, and the copies past which a tile shares loads. Estimate.
    least_access_cycles: float = 0.5
    load_sharing_copies: int = 8
    #: Cycles for a call from Python. Estimate.
    call_cycles: int = 500

    def cycles_of(self, function: str) -> float:
        return self.function_cycles.get(function, 1)
