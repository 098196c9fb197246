"""Narrow weights, and their values in float64."""

import ml_dtypes
import numpy as np


def codes_of(rng, shape, dtype):
    """Integers take their whole range."""
    if "int" not in dtype:
        return rng.standard_normal(shape).astype(dtype)
    limits = ml_dtypes.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def dequantized(w, scales, zero_points=None):
    groups = w.astype(np.float64).reshape(len(w), scales.size // len(w), -1)
    if zero_points is not None:
        groups -= zero_points.astype(np.float64).reshape(len(w), -1, 1)
    return (groups * scales.astype(np.float64).reshape(len(w), -1, 1)).reshape(w.shape)


def rounded_rows(x, groups):
    """The values of float32 rows once each group is rounded to int8."""
    parts = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    steps = np.abs(parts).max(-1, keepdims=True) / np.float32(127)
    return (np.rint(parts / steps) * steps.astype(np.float64)).reshape(x.shape)


def packed_blocks(*compiled):
    tables = [table for each in compiled for table in each._variant.executable().forms._tables.values()]
    return list({id(block): block for table in tables for block in table.blocks.values()}.values())
