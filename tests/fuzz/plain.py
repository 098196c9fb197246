"""What a random program calls as `lw` when NumPy runs it."""

from builtins import range  # noqa: UP029 - It is `lw.range`.

import numpy as np


def fold(combine, values, axis, initial, commutative=False):
    """Neighbours are combined in pairs, which is exact for the fuzzers' functions and takes few NumPy calls."""
    if not isinstance(values, tuple):
        return fold(lambda left, right: (combine(*left, *right),), (values,), axis, (initial,))[0]
    arrays = np.broadcast_arrays(*values)
    axes = sorted(
        np.lib.array_utils.normalize_axis_tuple(range(arrays[0].ndim) if axis is None else axis, arrays[0].ndim)
    )
    shape = [extent for d, extent in enumerate(arrays[0].shape) if d not in axes]
    count = np.prod([arrays[0].shape[d] for d in axes], dtype=int)
    terms = tuple(
        np.concatenate(
            [np.broadcast_to(start, (1, *shape)), moved.reshape(count, *shape)],
            dtype=np.result_type(moved, start),
            casting="unsafe",
        )
        for moved, start in zip((np.moveaxis(array, axes, range(len(axes))) for array in arrays), initial)
    )
    while (half := len(terms[0]) // 2) > 0:
        pairs = combine(*(tuple(each[side : 2 * half : 2] for each in terms) for side in (0, 1)))
        terms = tuple(np.concatenate([pair, each[2 * half :]]) for pair, each in zip(pairs, terms))
    return tuple(each[0] for each in terms)


def top_k(x, k, axis=-1):
    if x.shape[axis] < k:
        raise ValueError("too few elements")
    # A stable sort of the reversed axis, read backwards, has NaN first and the earlier of equal elements first.
    order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    indices = order.take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices
