"""The passes that decide which statement computes each value, and what is kept in scratch."""
