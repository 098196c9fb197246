"""Finding devices, and launching kernels on them."""
