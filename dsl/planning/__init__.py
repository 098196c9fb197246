"""Decides which loop computes each node of the graph."""
