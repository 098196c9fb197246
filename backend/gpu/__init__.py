"""The emitter for GPUs, to SPIR-V and PTX."""
