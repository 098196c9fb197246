"""Reverse-mode differentiation, which records a kernel's backward pass into the graph of its forward pass."""
