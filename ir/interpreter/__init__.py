"""Runs a kernel of any stage in NumPy: `machine` has the ops, and `semantics` the functions."""
