"""The canonical form of traced IR: a rule for each identity, and the pass that applies them."""
