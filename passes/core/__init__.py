"""What the passes share. No file here is a pass."""
