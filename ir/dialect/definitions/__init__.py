"""The class of each op, by topic. Other code takes them from `ops`, which lists them all."""
