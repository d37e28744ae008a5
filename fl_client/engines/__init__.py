"""The ways to compute a plan: `lite`, `tensorflow` and `example_query`."""
