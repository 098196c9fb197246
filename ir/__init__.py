"""The `lw` dialect, its verifier and its interpreter."""
