"""The libraries that lanewise is timed against. Each is optional and is imported only when a case needs it."""
