"""The thresholds by which the passes outside the scheduler judge whether a rewrite pays, in the pipeline's order."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class RewritingThresholds:
    # `forward-writes`.
    #: The most steps for which a written value is carried. Each takes a register. Estimate.
    forwarded_steps: int = 4

    # `fuse`. All tuned.
    #: The elements of an array that is too small to need threads.
    unthreaded_elements: int = 2**15
    #: The neighbouring columns that make one task, where the shared loops go along a row.
    columns_per_task: int = 32
    #: The bytes of a step past which an inner loop no longer touches memory in runs.
    fused_run_bytes: int = 2048

    # Copies of a contraction's operands, by any pass.
    #: An operand with fewer uses of each element costs more to copy than to read where it is. Tuned.
    reuse_to_copy: int = 8

    # `recompute-stages` and `place`.
    #: A stage that is this many times larger than the arrays around it comes first, even if made twice. Estimate.
    dwarfing_ratio: int = 8

    # `place`.
    #: In multiples of L2: the scratch that a kernel may keep whole, and the smallest stage worth moving. Estimate.
    unplaced_l2s: float = 1
    placed_stage_l2s: float = 0.25
    #: In multiples of a core's share of L3: the scratch of a strip that still stays in cache. Tuned.
    largest_strip_l3s: float = 1.5
    #: The bytes of a stage from which each weighs more than its page faults. Estimate.
    scarce_scratch_bytes: int = 2**28
    #: The terms from which a contraction's sum is cut into strips, and those of one strip. Tuned.
    long_sum_terms: int = 4096
    strip_terms: int = 256
    #: For a sum of run-time length: the most results that it may have, and the terms of one task. Estimate.
    most_dynamic_sum_results: int = 2**14
    dynamic_task_terms: int = 1024
    #: The least elements of its operands for each partial result that the tasks of such a sum keep. Estimate.
    terms_per_partial: int = 2
    #: The share of its time that a contraction loses inside another reduction, with no register tile. Estimate.
    untiled_slowdown: float = 0.5
    #: The lengths of strip to try. Most are whole register tiles and whole vectors. Estimate.
    strip_sizes: tuple[int, ...] = (1, 2, 4, 8, 16, 32, 48, 96, 192, 384, 1024, 4096, 16384)
    #: The bytes from which a row of a strip's scratch is padded to whole cache lines. Estimate.
    padded_row_bytes: int = 1024
    #: The cycles that it takes to start and end one statement in one strip. Estimate.
    strip_cycles: int = 40
    #: The tasks that threads get even if these repeat some work, and the share of it that buys more tasks. Estimate.
    fewest_placed_tasks: int = 16
    repeated_work_share: float = 0.01
    #: How much larger than is typical a stage is taken to be if several of its extents are run-time values, and the
    #: longest strip along such an extent, which may also be short. Estimate.
    dynamic_growth: int = 64
    longest_dynamic_strip: int = 96
    #: The share of the time to fetch a constant again for each strip that does not hide behind arithmetic. Tuned.
    constant_reload_share: float = 0.6
    #: The share of its operations' own cycles that a loop takes, since they issue side by side. Estimate.
    issue_share: float = 0.4

    # `prefetch-strips`.
    #: The share of a loop's operations that may be hints for other loops. Estimate.
    most_hint_share: float = 0.1

    # `skip-borders`. All tuned.
    #: The fewest terms under each tap, and the most taps along an axis, for which skipping beats a padded copy.
    fewest_skipped_terms: int = 16
    most_skipped_taps: int = 7
    #: The uses of each element that pay for preparing the other factor, if it is no constant.
    reuse_to_skip: int = 256

    # `pad-operands`.
    #: A copy may have this many times the elements of the operand and the results, or be this small. Estimate.
    most_padded_growth: int = 8
    small_padded_elements: int = 2**18

    # `merge-axes`.
    #: The extent up to which a reduced axis is merged even though a constant must be packed again for it. Tuned.
    short_merged_extent: int = 16

    # `select-dots`.
    #: The fewest steps that are worth summing in 16 bits before they are widened. Estimate.
    fewest_narrow_steps: int = 4

    # `lift-reductions`.
    #: The terms of a sum that is cheaper to repeat than to read from a large table. Tuned.
    repeated_terms: int = 16

    # `lower-folds`, which also uses `part_terms` and `fewest_tasks`. All estimates.
    #: The vectors of totals that stride along a row, and the terms that each lane must have to repay the tree.
    striding_vectors: int = 4
    striding_terms: int = 4
    #: The results along a contiguous axis that are enough for the lanes.
    fold_columns: int = 8
    #: The rows of a part that is read across, and the bytes of a row so short that the part is one stream anyway.
    fold_part_rows: int = 16
    narrow_row_bytes: int = 128
    #: Parts that are each other's lanes: how many to aim for, and the unit and the limit of their length. An odd
    #: multiple of the unit puts them in different cache sets.
    ordered_parts: int = 32
    ordered_part_unit: int = 16
    longest_ordered_part: int = 1040

    # `sink-ranges`.
    #: The bytes of a step's row that stay in registers. Estimate.
    carried_row_bytes: int = 256

    # `split-reductions`.
    #: The terms of one part, over all its results, and the most parts. A job of under four parts stays whole. Tuned.
    part_terms: int = 2**14
    most_parts: int = 64
    #: The terms of one result to a multiple of which a part is rounded, so that it is whole tiles long: where the lanes
    #: run across the results, and where they run along the terms. Estimate.
    column_part_terms: int = 64
    row_part_terms: int = 256
    #: The extent from which an axis is long enough to cut, so that its stride decides. Estimate.
    cuttable_extent: int = 8
    #: The bytes of a row that the widest register tile covers. Estimate.
    widest_tile_bytes: int = 512
    #: The results past which a contraction has enough tasks of its own. Tuned.
    few_contraction_results: int = 64
    #: The rows of a large array that are enough for several parts, and those of the shortest cache block. Tuned.
    tall_rows: int = 512
    shortest_block_rows: int = 128

    # `mirror-products`.
    #: The least side of a symmetric product, and terms of its sums, for which half the work repays a copy. Tuned.
    mirrored_side: int = 96
    mirrored_terms: int = 96

    # `skip-masked`. All estimates.
    #: The least share of a stage that its mask must rule out.
    least_masked_share: float = 1 / 4
    #: The uses of each element of a factor that repay a pass to see whether it is finite.
    reuse_to_check: int = 48

    # `narrow-loops`. All estimates.
    #: A guard that fails by up to this many elements is a window's border, which `mask-tails` peels.
    widest_border: int = 16
    #: The least share of a loop's iterations that a condition must rule out.
    least_narrowed_share: float = 1 / 8
    #: The most that such an iteration may then cost, beside another. A dearer one is not worth its code.
    most_narrowed_cost: float = 1 / 2
    #: What that cost assumes of a loop inside the iteration.
    nested_loop_trips: int = 8

    # `mask-tails`.
    #: The tail of a loop of up to this many iterations is much of its work. Tuned.
    short_loop_trips: int = 10

    # `align-stores`.
    #: The bytes of a store that often straddles cache lines, since allocators align to 16. Estimate.
    straddling_bytes: int = 32
    #: The bytes of a row that repays its two extra vectors. Measured on Zen 3.
    aligned_row_bytes: int = 1024
    #: The most loads and operations for each store of a loop whose stores are its limit. Estimate.
    most_aligned_ops: int = 4

    # `unroll`.
    #: The copies that are woven together: enough to hide latency, few enough to stay in registers. Tuned.
    woven_copies: int = 4

    # `prefetch`. All tuned.
    #: Up to this many far-apart iterations of an inner loop each count as a stream.
    stream_loop_trips: int = 64
    #: A loop with more accumulators is a register tile, which has no slots to spare for a guess.
    few_accumulators: int = 8
    #: The most sweeps over a panel of weights among which the hints for the next are spread.
    most_panel_sweeps: int = 256

    # `prefetch-rows`.
    #: The most operations of an index that is worth computing a second time, ahead. Estimate.
    most_repeated_index_ops: int = 16

    # `partial-accesses`.
    #: Up to this many lanes are cheaper moved one by one than through scratch. Estimate.
    separately_moved_lanes: int = 4
    #: The most disjoint pieces of a tail. Two overlapping ones cover any length, but a later load cannot be forwarded
    #: from both. Estimate.
    most_tail_pieces: int = 3
