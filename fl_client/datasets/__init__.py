"""How a graph's `ExternalDataset` op reaches the host's examples.

token -> `registry` -> `provider` -> `factory` -> the host's iterator, wrapped by `iterator`.
"""
