"""Transformations of the IR. `compiler` lists them in order."""
