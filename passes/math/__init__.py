"""Expansions of the functions that have no instruction. `table` lists them."""
