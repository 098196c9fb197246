"""`Kernel.tune`: a measured search for a faster schedule."""
