"""The ways to run a graph. `interface` says what an engine is, and `choice` picks one."""
