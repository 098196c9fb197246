"""All that a launcher needs of a compiled GPU kernel, in a form that the disk cache can keep.

A call works on a row of 8-byte cells. The first are the slots of the signature, and the next takes the culprit of a
check. The host's function, `i32 prepare(ptr cells)`, runs the kernel's checks and fills in the rest.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

PREPARE = "prepare"


@dataclass(frozen=True)
class Launch:
    """`groups` is the cell that counts them. A parameter is a cell and its size in bytes, 0 for an array."""

    symbol: str
    items: int
    groups: int
    parameters: list[tuple[int, int]]
    local_bytes: int


@dataclass(frozen=True)
class Plan:
    """`binary` is SPIR-V or PTX, and `host` is LLVM text. `prepare` leaves a size in each cell of `scratch`."""

    binary: bytes
    host: str
    cells: int
    scratch: list[int]
    launches: list[Launch]
    needs_float64: bool

    def to_bytes(self) -> bytes:
        fields = asdict(self)
        binary = fields.pop("binary")
        return json.dumps(fields).encode() + b"\n" + binary

    @staticmethod
    def from_bytes(data: bytes) -> Plan:
        header, _, binary = data.partition(b"\n")
        fields = json.loads(header)
        launches = [Launch(**launch) for launch in fields.pop("launches")]
        return Plan(binary, launches=launches, **fields)
