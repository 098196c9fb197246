"""Splitting loops by the phase of a stride."""
