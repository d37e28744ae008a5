"""Writes TensorFlow's GraphDefs without TensorFlow.

`graph` has the graph, its symbolic tensors and `op`, which adds any node. `ops` has the common ones as functions,
`functions` has tracing, calls and loops, `datasets` has datasets, and `evaluation` runs a graph at once.
"""
