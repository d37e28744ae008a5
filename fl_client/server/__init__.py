"""The server's side of a round. `coordinator` is the place to start."""
