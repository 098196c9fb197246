"""The formulas that replace functions which no instruction computes. `table` lists them."""
