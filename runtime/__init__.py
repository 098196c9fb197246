"""Calling, threads, caches and devices."""
