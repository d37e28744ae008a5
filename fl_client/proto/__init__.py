"""Wire-compatible subsets of TensorFlow's and FCP's messages.

They live in the `fl_client` proto package, so they load without TensorFlow and beside it.
`make protos` regenerates the `_pb2` modules.
"""
