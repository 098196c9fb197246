"""NumPy as people write it, outside the library: lookups, loops, searches and spellings."""
