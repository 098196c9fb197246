"""Lets a kernel call the parts of NumPy that no protocol dispatches, such as `np.zeros` and `np.float32`."""
