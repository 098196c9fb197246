"""Everyday NumPy, written over the core. Importing a file registers its functions."""

from lanewise.dsl.functions import creation

__all__ = ["creation"]
