"""The emitter for CPUs."""
