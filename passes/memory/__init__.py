"""The passes that turn logical accesses into the loads and stores that the target has."""
