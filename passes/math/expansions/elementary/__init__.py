"""The approximate functions: their range reductions and polynomials."""
