"""Schedules as data, the pass that writes one onto the axes, and the automatic scheduler."""
