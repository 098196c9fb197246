"""Random places in memory for an array, between guard pages, with every byte around its elements watched."""

import math

import numpy as np

import lanewise as lw
from support.guard_pages import SIDES, guarded

FILLER = 0xFF  # NaN in every float type.
BLOCK_SIZES = (16, 16, 8, 4, 3, 32, 2, 1)


class Placed:
    """`value` is what a call takes: an array or a `lw.Blocked` with the contents of `values`."""

    def __init__(self, choices, values, habit, written):
        """The arrays of a call share a `habit`: a layout, an extent to block, its block and the odds of a constant."""
        kind, blocked_extent, block_size, constant_odds = habit
        kind = choices.pick(("dense", "dense", "permuted", "strided", "blocked")) if choices.rarely(4) else kind
        self.values, self.written, self.blocks = values, written, {}
        self.order = list(range(values.ndim))
        if kind == "permuted" or (kind != "dense" and choices.rarely(3)):
            self.order = choices.shuffled(self.order)
        if kind == "blocked" and values.ndim:
            if blocked_extent in values.shape:
                self.blocks[values.shape.index(blocked_extent)] = block_size
            if choices.rarely(5):
                self.blocks[choices.number(0, values.ndim - 1)] = choices.pick(BLOCK_SIZES)
        self.constant = not written and choices.rarely(constant_odds)
        self._place(choices, self._physical(values, FILLER).shape, loose=kind == "strided" or choices.rarely(20))

    def _place(self, choices, shape, loose):
        strides, stride = [], self.values.itemsize
        for dimension, extent in reversed(list(enumerate(shape))):
            if not (self.written or self.blocks or self.values.strides[self.order[dimension]]):
                strides.insert(0, 0)
                continue
            step = choices.pick((1, 1, -1, 2, -2, 3)) if loose else 1
            strides.insert(0, stride * step)
            stride *= abs(step) * extent + (choices.pick((0, 1, 5)) if loose else 0)
            stride += loose and choices.rarely(20)
        reaches = [step * (extent - 1) for step, extent in zip(strides, shape)] if all(shape) else []
        size = sum(map(abs, reaches)) + self.values.itemsize * all(shape)
        shift, side = choices.pick((1, 2, 3)) * choices.rarely(12), choices.pick(SIDES)
        self.memory = guarded(np.full(size + shift, FILLER, np.uint8), side)
        start = shift * (side == "start") - sum(reach for reach in reaches if reach < 0)
        self.data = np.ndarray(shape, self.values.dtype, self.memory, start, strides if size else None)
        self.reset()
        self.value = self.data.transpose(np.argsort(self.order)) if not self.blocks else self._blocked()
        if self.constant:
            self.value = lw.constant(self.value)

    def _blocked(self):
        outer = "".join("ABCDEF"[axis] if axis in self.blocks else "abcdef"[axis] for axis in self.order)
        inner = "".join(f"{size}{'abcdef'[axis]}" for axis, size in self.blocks.items())
        return lw.Blocked(self.data, outer + inner, self.values.shape)

    def _physical(self, values, filler):
        sizes = [self.blocks.get(axis, 1) for axis in range(values.ndim)]
        counts = [-(-extent // size) for extent, size in zip(values.shape, sizes)]
        padded = np.full(math.prod(counts + sizes) * values.itemsize, filler, np.uint8).view(values.dtype)
        padded = padded.reshape([count * size for count, size in zip(counts, sizes)])
        padded[(*map(slice, values.shape), ...)] = values
        split = padded.reshape([number for pair in zip(counts, sizes) for number in pair])
        inner = [*self.blocks, *(axis for axis in self.order if axis not in self.blocks)]
        moved = split.transpose([2 * axis for axis in self.order] + [2 * axis + 1 for axis in inner])
        return moved.reshape(moved.shape[: values.ndim + len(self.blocks)])

    def reset(self):
        self.memory[...] = FILLER
        self.data[...] = self._physical(self.values, FILLER)
        self._before = self.memory.copy()

    def check_surroundings(self):
        """Puts the first contents back, and fails if any other byte has changed."""
        if self.written:
            self.data[...] = self._physical(self.values, FILLER)
        assert np.array_equal(self.memory, self._before), f"a byte changed that must not, in {self}"

    def __repr__(self):
        layout = self._blocked().layout if self.blocks else "plain"
        strides = self.data.strides if self.blocks else self.data.transpose(np.argsort(self.order)).strides
        return f"{'constant ' * self.constant}{self.values.dtype}{list(self.values.shape)} {layout} strides {strides}"


def padding_is_zero(array):
    """Whether a `lw.Blocked` has as many nonzero bytes in all as in its elements."""
    counts = [np.count_nonzero(np.frombuffer(each.tobytes(), np.uint8)) for each in (array.data, np.asarray(array))]
    return counts[0] == counts[1]
