"""Runs, times and prints the cases, for the commands in the folder above."""
