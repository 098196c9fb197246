"""Tracing: Python to an expression graph to the dialect."""
