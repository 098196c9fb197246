"""How large a kernel may be. Each limit is far above real use, and passing one is a quick, clear error."""

RANK = 16  # Dimensions of an array, and free axes of an indexed value.
OPERATIONS = 20_000  # Distinct traced operations, before and after inlining.
STATEMENTS = 1_000  # Assignments, run-time checks and results.
INLINING_DEPTH = 32  # Kernels called inside kernels.
INDEX_TERMS = 256  # Terms of one index expression, nested ones included.
KNOWN_BYTES = 1 << 20  # Of an array made from plain numbers whose elements Python can still read.
CONTAINER_DEPTH = 32  # Tuples, lists and dicts inside one another, in an argument or a result.
CONTAINER_ITEMS = 10_000  # Of all the containers of one argument or result.
LOOP_DEPTH = 8  # Of lw.range.
LOOP_TRACINGS = 64  # Of one body, until the types of its variables settle.
TAPE_BYTES = 1 << 28  # For each value that a gradient keeps from the steps of a loop whose length has no known bound.
TAPE_STEPS = 1 << 20  # Of such a loop. A larger bound counts as none.
INNER_TAPE_STEPS = 256  # Of such a loop inside another.
