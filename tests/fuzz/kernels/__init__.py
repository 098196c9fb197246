"""Random kernels, and the layouts, schedules and modes in which each is checked."""
