"""The parts of `lower-accesses` and `partial-accesses`."""
