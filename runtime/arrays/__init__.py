"""The arrays and scalars of a call, whichever library they come from."""
