"""What becomes of a `lw.range` whose steps need not run in order."""
