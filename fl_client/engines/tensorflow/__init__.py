"""The engine that runs a GraphDef in a TensorFlow session. It needs the tensorflow extra."""

from fl_client.engines.tensorflow.session import TensorFlowEngine

__all__ = ["TensorFlowEngine"]
