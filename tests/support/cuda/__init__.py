"""A simulated NVIDIA GPU, so that the PTX and the launcher are tested on any machine.

It follows NVIDIA's manuals for PTX and for the driver. It says nothing of speed, and is no proof of a real device.
"""
