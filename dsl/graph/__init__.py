"""The expression graph that a trace records, and the program that it becomes."""
