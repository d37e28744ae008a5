"""HTML reports, which need no script and no network."""
