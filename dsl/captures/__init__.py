"""Records the state that a trace read from outside its arguments, as guards for later calls."""
