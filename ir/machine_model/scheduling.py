"""The weights and thresholds of the automatic scheduler, in the order of its decisions."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.machine_model.hardware import PAGE


@dataclass(frozen=True)
class SchedulingThresholds:
    # Any nest.
    #: The unroll factor of a loop that has no reuse to gain: enough to hide the loop overhead. Tuned.
    plain_copies: int = 4
    #: A `lw.range` is unrolled too if a step has at most so many operations, and it has so many steps. Estimate.
    tiny_step_ops: int = 12
    unrolled_steps: int = 256
    #: A nest that runs at least this share as often as the busiest in its statement may shape the tiles. Estimate.
    busy_share: float = 1 / 8
    #: An access that costs more cycles than this has about one shuffle for each further cycle. Estimate.
    unshuffled_cycles: float = 1.5

    # The vector axis.
    #: The lanes of the shortest vector that is worth forming. Estimate.
    fewest_lanes: int = 4
    #: The rows of the largest block that is transposed in registers. Estimate.
    transposed_copies: int = 16
    #: The share of its cost that is left to a value that a tile reuses, along an axis of over `few_copies`. Tuned.
    reused_share: float = 0.3
    few_copies: int = 3
    #: A tie-break: an outer axis must cost less than this share of an inner one of the same nest. Tuned.
    outer_axis_share: float = 0.97
    #: The loads of a tile of n products, in multiples of √n: a square one makes 2, and few are square. Estimate.
    tile_load_factor: float = 2.5
    #: The registers that such a tile leaves to its operands, and the rows that it reads at once. Estimate.
    operand_registers: int = 4
    tile_rows: int = 8

    # Packing, in uses of each element. All tuned.
    #: From which a copy pays that only brings rows together, and one that only converts elements.
    reuse_to_compact: int = 24
    reuse_to_convert: int = 32
    #: From which one pays that lets two rows be one load of a matrix instruction. Estimate, from `llvm-mca`.
    reuse_to_pair: int = 128
    #: From which a copy pays that only takes a broadcast operand out of a few cache sets.
    reuse_to_spread: int = 64
    #: From which a constant is decoded a block at a time and not in registers, and the fewest for one such block.
    reuse_to_decode: int = 16
    decoded_block_reuse: int = 128
    #: Past which decoding a block again costs too little to be worth having fewer tasks.
    ample_decoded_reuse: int = 512

    # Transposes and unrolled rows.
    #: The bytes of an element from which a transposed tile reads enough of each cache line. Estimate.
    wide_transposed_bytes: int = 4
    #: In tiles: a row that is unrolled whole, a reduction that is worth every chain, and an axis that is worth
    #: jamming. Tuned.
    short_row_tiles: int = 8
    long_row_tiles: int = 128
    jammed_axis_tiles: int = 16
    #: The instructions of a term so cheap that the accumulator's latency is the limit. Estimate.
    cheap_term_size: int = 4
    #: An accumulator is worth its part in the final sum from this many terms. Estimate.
    terms_per_chain: int = 4
    #: The lanes in a tile of a sum of gathers whose length is unknown. Its tail gathers a whole tile. Tuned.
    gathered_tile_lanes: int = 16

    # Register tiles.
    #: The terms from which a reduction is worth unrolling or interleaving. Tuned.
    long_reduction_terms: int = 32
    #: The registers into which LLVM hoists the loads of an unrolled loop's second step, or of the later rows in a tile
    #: of more than `tall_tile_rows`. Tuned.
    lookahead_registers: int = 3
    tall_tile_rows: int = 12
    #: Only a file of more registers than this has room to unroll the reduction. Tuned.
    few_registers: int = 16
    #: The temporaries of a term that is no plain product, and of byte products made from pair sums. Estimate.
    term_registers: int = 4
    pair_sum_registers: int = 2
    #: The ways of L1 that the other operand and the results take: in all, and in the sets where rows collide. Tuned.
    other_ways: int = 2
    other_conflicting_ways: int = 6
    #: Tie-breaks, as shares of a tile's cost: the margin by which a later candidate must win, and the penalties for
    #: each size of tile that the tails need and for each accumulator. Tuned.
    tile_margin: float = 0.001
    version_penalty: float = 0.004
    accumulator_penalty: float = 0.001
    #: Likewise for each row of a tile that shares no loads, which is one more stream to fetch. Tuned.
    stream_penalty: float = 0.02
    #: Likewise for leaving no room to unroll the reduction. Tuned.
    rolled_penalty: float = 0.04

    # Tiles of unrolled windows.
    #: Tie-breaks, as shares of a tile's cost, for each axis with a tail and for each copy. Tuned.
    window_tail_penalty: float = 0.05
    window_copy_penalty: float = 0.01
    #: A tile must cut the loads to this share. Tuned.
    window_load_share: float = 0.8
    #: The registers for each result: its accumulator, shared loads and partial results. Estimate.
    window_result_registers: int = 4
    #: The most copies along one axis. Tuned.
    most_window_copies: int = 8

    # Sweeps, which reduce the columns of an array by reading its rows. All tuned.
    #: The rows that a reduction with no reuse adds at a time. A contraction takes `streams`.
    swept_rows: int = 4
    #: The fewest rows that are worth a sweep.
    fewest_swept_rows: int = 32
    #: Past this many uses of each element, the loads and stores of the totals cost more than packing.
    most_swept_reuse: int = 32
    #: The bytes of a block's row, unless its totals would then leave L2.
    swept_row_bytes: int = 4 * PAGE
    #: An axis up to this many blocks long is left whole.
    unblocked_sweep_blocks: float = 1.5
    #: The most copies of a vector in a contraction whose rows no axis shares.
    swept_contraction_copies: int = 2

    # Loop order and threads.
    #: A store's stride counts this many times a load's, since its line is read and then written back. Estimate.
    store_stride_weight: float = 1.5
    #: Enough tasks for the cores of a large machine to get even shares. Estimate.
    ample_tasks: int = 256
    #: Packing by blocks must leave threads one task for each so many uses of an element. Tuned.
    reuse_per_task: int = 8
