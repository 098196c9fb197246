"""What NumPy's functions and Python's operators mean on the stand-ins, by topic. `protocols` routes to them."""
