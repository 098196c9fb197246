"""Checks a call and runs it: the first of its kind in Python, and later ones in the native dispatcher."""
