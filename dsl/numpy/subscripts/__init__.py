"""`x[...]` and `x[...] = value`, with indices of every kind."""
