"""How the lanes of vector accesses lie in memory, and the shuffles that rearrange them."""
