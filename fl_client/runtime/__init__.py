"""Executes a plan's graph with NumPy and C.

`readers` -> `ir` -> `resolver` -> `executor`, which runs the `interpreter` and hands hot functions to `compiler`.
"""
