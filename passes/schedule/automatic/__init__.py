"""The automatic scheduler. It sees extents, strides, types and reductions, and nothing of what they are for."""
