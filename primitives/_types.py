"""Names for a kernel's parameters. A call passes arrays and numbers, and the kernel's body sees traced values."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
Scalar: TypeAlias = Any
Pair: TypeAlias = int | tuple[int, int]
Sizes: TypeAlias = int | tuple[int, ...]
Padding: TypeAlias = int | str | tuple[int | tuple[int, int], ...]
