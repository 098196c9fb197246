"""Reads whose indices come from data, as vector code."""
