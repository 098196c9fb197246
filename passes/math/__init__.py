"""The passes that choose the instructions for arithmetic."""
