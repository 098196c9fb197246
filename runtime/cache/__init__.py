"""A kernel's traced variants and their code, in memory and on disk."""
