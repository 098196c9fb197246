"""The `lw` dialect, for passes of your own: `parse` a kernel's `ir()`, rewrite it with xDSL, and call `lw.from_ir`."""

from lanewise.ir.dialect.functions import constant_of, function_of
from lanewise.ir.dialect.ops import (
    LW,
    AllocOp,
    ApplyOp,
    ArgumentOp,
    CheckOp,
    ClampOp,
    FoldOp,
    IndexOp,
    KernelOp,
    LoopOp,
    RangeOp,
    ReadOp,
    ReduceOp,
    RequireOp,
    ResultOp,
    ScalarOp,
    SizeOp,
    TestOp,
    WriteOp,
    YieldOp,
    context,
)
from lanewise.ir.index import Index
from lanewise.ir.text import from_text as parse
from lanewise.ir.text import to_text

__all__ = [
    "LW",
    "AllocOp",
    "ApplyOp",
    "ArgumentOp",
    "CheckOp",
    "ClampOp",
    "FoldOp",
    "Index",
    "IndexOp",
    "KernelOp",
    "LoopOp",
    "RangeOp",
    "ReadOp",
    "ReduceOp",
    "RequireOp",
    "ResultOp",
    "ScalarOp",
    "SizeOp",
    "TestOp",
    "WriteOp",
    "YieldOp",
    "constant_of",
    "context",
    "function_of",
    "parse",
    "to_text",
]
