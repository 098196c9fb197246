"""The blocks that hold packed forms."""

import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lanewise.runtime.arrays.huge_pages import lasting_bytes

SIZES = (0, 100, 65_536, 70_001, 3_000_001, 8 << 20, (8 << 20) + 1)


def filled(number):
    block = lasting_bytes(SIZES[number % len(SIZES)])
    block[...] = number
    return block


def test_blocks_are_aligned_and_outlive_their_neighbours():
    with ThreadPoolExecutor(4) as pool:
        blocks = dict(enumerate(pool.map(filled, range(1, 57)), 1))
    for number in list(blocks)[::2]:
        del blocks[number]
    for number, block in blocks.items():
        assert block.size == SIZES[number % len(SIZES)] and (block == number).all()
        assert not block.size or block.ctypes.data % 64 == 0


@pytest.mark.skipif(not hasattr(mmap, "MADV_HUGEPAGE"), reason="this system has no transparent huge pages")
def test_a_dropped_block_goes_back_while_its_arena_stays():
    block = filled(4)
    if not isinstance(block.base, mmap.mmap):
        pytest.skip("this system has no transparent huge pages")
    arena = np.frombuffer(block.base, np.uint8)
    place = arena[block.ctypes.data - arena.ctypes.data :][: block.size]
    part = block[1:]
    del block
    assert place.all()
    del part
    assert not place.any()
