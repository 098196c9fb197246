"""Rewrites of the dialect; `pipeline` lists them in order."""
