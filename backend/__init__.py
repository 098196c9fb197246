"""Low-level IR to machine code, SPIR-V and PTX."""
