"""Limits on the size of the generated code and on compile time. They are no facts of a processor."""

# In the units of the scheduler's `Nest.code_size`, which are about instructions.
PLAIN_CODE = 160  # An unrolled loop or window.
WHOLE_ROW_CODE = 240  # A short row that is unrolled whole, and so needs no loop or tail.
WINDOW_TILE_CODE = 320  # A tile of unrolled windows.
REDUCTION_TILE_CODE = 400  # A tile of reductions that share no loads.
SLIDING_TILE_CODE = 600  # A tile of windows that keep a loop.
JAMMED_ROWS_CODE = 640  # Several short rows that run together.
TILE_CODE = 1200  # The register tile of a contraction, a transpose or a sweep.

# In terms of a reduction.
MOST_UNROLLED_TERMS = 27
MOST_FIELDS = 16  # Of one stored number.
MOST_SHIFTED_TERMS = 512  # Of a window that shifts lanes, for which a loop would gather.
MOST_GUARDED_TERMS = 16  # Of a split reduction's part that keeps its length, so that it can be unrolled.

# A statement that only prepares a constant stays scalar below this many iterations: it runs sooner than it compiles.
SHORT_JOB = 2**23
# A contraction has its loop unrolled only from this many iterations.
LONG_JOB = 2**22

# In IR operations.
MOST_GPU_UNROLLED_OPS = 400
MOST_OPERATIONS = 200_000  # Of a whole kernel, past which it is refused.

# Each border is another copy of the body. Inside one, peeling stops at this depth, or sooner for a body of many ops.
MOST_NESTED_BORDERS = 2
MOST_NESTED_OPS = 1000
MOST_UNROLLED_BORDER_TRIPS = 3

# A test for each of more lanes than this is long to compile, and such edges run too seldom to repay it.
MOST_TESTED_LANES = 4
MOST_RUN_GUARDS = 8  # The run-time guards of one contiguous access that serves several strided ones.

MOST_PHASE_COPIES = 16  # Of a reduction whose loops are split by the phase of a stride.

# These bound the time of a pass's own search.
MOST_MATCHED_TERMS = 128  # Of a sum of slices that becomes a window.
FARTHEST_MATCHED_READ = 512  # In operations from that sum.
MOST_FUSED_STATEMENTS = 32  # In one group. Each newcomer is checked against all of them.
MOST_PLACED_STAGES = 16  # That one consumer tries to draw into its strips.
MOST_COMPARED_ACCESSES = 256  # Pairs, in the proof that the steps of a range are independent.
MOST_FOLLOWED_BLOCKS = 64  # Of a blocked layout, across which the scheduler follows an access.
MOST_COMPARED_LOADS = 8  # From one row of a table, in the search for neighbours.
LONGEST_PERIOD = 32  # Of a stride, for which each pair of residues is tried.
MOST_DECODING_STEPS = 48  # Of a reduction, that a decoded operand may take.
RANGE_DEPTH = 32  # How many operations back a question about an integer's range follows operands.
SHALLOW_DEPTH = 6  # Likewise for the small questions that remember no answers.
SAMPLED_ITERATIONS = 64  # Of a loop, to estimate the share that a condition rules out.
UNCOUNTED_FUNCTIONS = 200  # Up to this many math functions are expanded without first counting their operations.
