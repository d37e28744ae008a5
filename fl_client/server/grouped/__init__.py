"""The grouped aggregator: it adds up devices' rows by key, and releases a table."""
