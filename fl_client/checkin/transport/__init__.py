"""HTTP under the protocol: where calls may go, one pool of connections, retries, and what it all took."""
