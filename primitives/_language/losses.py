"""Losses."""

from numbers import Integral

import numpy as np

import lanewise as lw
from lanewise.ir.errors import InvalidType
from lanewise.primitives._checks import FLOATS, cast, check_array, check_channels, check_indices, check_shape
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array


@lw.kernel
def cross_entropy(logits: Array, labels: Array, *, ignore_index: int = -100) -> Array:
    """The mean of −log softmax(logits)[label], over the rows whose label is not `ignore_index`.

    The classes are the second dimension of `logits`, and `labels` has the others.
    """
    classes = check_channels("logits", logits, FLOATS)
    lw.require(classes >= 1, "logits has no classes")
    check_shape("labels", labels, (logits.shape[0], *logits.shape[2:]), "the shape of logits without its classes")
    check_array("labels", labels, types=[f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
    if not isinstance(ignore_index, Integral):
        raise InvalidType(f"ignore_index must be an integer, not {ignore_index!r}")
    counted = labels != int(ignore_index)
    labels = np.where(counted, labels, 0)
    check_indices("labels", labels)

    scores = widened(logits)
    top = lw.stop_gradient(scores.max(axis=1, keepdims=True))
    chosen = widened(np.take_along_axis(logits, labels[:, None], axis=1))
    losses = np.log(np.exp(scores - top).sum(axis=1)) - (chosen - top)[:, 0]
    return narrowed_like(logits, np.where(counted, losses, 0).sum() / cast(counted.sum(), scores.dtype))
