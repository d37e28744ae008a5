"""Which engine runs which of a plan's graphs."""

import contextlib
from collections.abc import Sequence

import attrs

from fl_client.common import extras
from fl_client.common.errors import InvalidArgumentError
from fl_client.engines import graphs
from fl_client.engines.graphs import SerializedGraph, Signature
from fl_client.engines.interface import Engine, Environment, Session
from fl_client.engines.lite import LiteEngine
from fl_client.engines.options import RunOptions


@attrs.frozen
class Choice:
    engine: Engine
    graph: SerializedGraph

    def open(self, environment: Environment) -> contextlib.AbstractContextManager[Session]:
        engine = self.engine
        if environment.options.isolate:
            from fl_client.engines.isolation import IsolatedEngine  # most runs need no subprocess or socket module

            engine = IsolatedEngine(engine)
        return engine.open(self.graph, environment)


def _tensorflow_engine() -> Engine:
    from fl_client.engines.tensorflow import TensorFlowEngine  # most runs do not wait for its import

    return TensorFlowEngine()


def choose(
    options: RunOptions, signatures: Sequence[Signature], graph_def: SerializedGraph, tflite: bytes = b""
) -> Choice:
    """Picks an engine and a graph: our runtime, on TFLite if there is any, or TensorFlow for what ours cannot run."""
    lite = LiteEngine()
    if options.engine == "tensorflow":
        if not graph_def.content:
            raise InvalidArgumentError("The plan has no GraphDef for the tensorflow engine. Use the lite engine.")
        return Choice(_tensorflow_engine(), graph_def)
    if tflite:
        return Choice(lite, SerializedGraph.tflite(tflite))
    if options.engine == "auto" and extras.is_installed("tensorflow"):
        loaded = graphs.load(graph_def, options.limits)
        surveys = (lite.survey(loaded.subgraph(signature).graph) for signature in signatures)
        if not all(support.can_run for survey in surveys for support in survey.values()):
            return Choice(_tensorflow_engine(), graph_def)
    return Choice(lite, graph_def)
