"""The runtime's own machine code: threads and scratch memory."""
