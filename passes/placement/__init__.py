"""Where each stage is computed: inside which loop of its consumer, and over which region."""
