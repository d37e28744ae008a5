"""The engine for plans that have only a GraphDef. It needs the tensorflow extra."""

from fl_client.engines.tensorflow.session import run, survey

__all__ = ["run", "survey"]
