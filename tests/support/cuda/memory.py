"""The memory of a simulated GPU, which refuses every access that a real one might."""

import numpy as np

UNWRITTEN = 0xFF  # NaN in each float type.
_SPACING = 2**34


class Fault(Exception):
    """What the manuals forbid."""


def elements(data, offsets, dtype):
    """The bytes as elements of a type, and the indices of those at the offsets."""
    if offsets.min() < 0 or offsets.max() + dtype.itemsize > data.size:
        raise Fault(f"an access to bytes {offsets.min()} to {offsets.max()} of a block of {data.size}")
    return data[: data.size - data.size % dtype.itemsize].view(dtype), offsets // dtype.itemsize


class Memory:
    """Blocks lie far apart, and no address is used twice."""

    def __init__(self, first):
        self.blocks, self._next = {}, first

    def reserve(self):
        self._next += _SPACING
        return self._next

    def commit(self, address, size):
        self.blocks[address] = np.full(size, UNWRITTEN, np.uint8)

    def find(self, address):
        """The start and the bytes of the block that holds an address."""
        start = int(address) - int(address) % _SPACING
        if start not in self.blocks:
            raise Fault(f"no memory is allocated at {address:#x}")
        return start, self.blocks[start]

    def split(self, addresses):
        """For each block that the addresses touch: which of them do, its bytes, and their offsets."""
        start, data = self.find(addresses.min())
        if addresses.max() - start < _SPACING:
            return [(..., data, addresses - start)]
        blocks = addresses // _SPACING
        chosen = (blocks == block for block in np.unique(blocks))
        return [(each, *self.split(addresses[each])[0][1:]) for each in chosen]

    def span(self, address, size):
        start, data = self.find(address)
        if address - start + size > data.size:
            raise Fault(f"a copy of {size} bytes runs past the end of its block")
        return data[address - start :][:size]
