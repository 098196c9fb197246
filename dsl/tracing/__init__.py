"""The stand-ins that a kernel's function runs on."""
