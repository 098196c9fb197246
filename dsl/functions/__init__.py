"""Everyday NumPy, written over the core. Importing a file registers its functions."""

# ruff: noqa: F401
from lanewise.dsl.functions import (
    binning,
    coordinates,
    creation,
    elements,
    joining,
    matrices,
    padding,
    products,
    rearranging,
    reducing,
    signals,
    statistics,
    taking,
)
