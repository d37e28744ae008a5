"""Small runnable plans, one of each kind, and the scripts that make them."""
