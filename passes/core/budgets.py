"""Limits on the size of the generated code. They bound compile time, and are no facts of a processor."""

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
MOST_SHIFTED_TERMS = 512  # Of a window that shifts lanes, for which a loop would gather.

# A statement that only prepares a constant stays scalar below this many iterations: it runs sooner than it compiles.
SHORT_JOB = 2**23
# A contraction has its loop unrolled only from this many iterations.
LONG_JOB = 2**22

# In IR operations.
MOST_GPU_UNROLLED_OPS = 400
