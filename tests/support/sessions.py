"""A GraphDef on our runtime and on TensorFlow, behind one interface."""

import contextlib

import numpy as np
import tensorflow as tf

from fl_client.common.limits import Limits
from fl_client.runtime.executor import Executable
from fl_client.runtime.readers.graphdef import GraphDefReader
from fl_client.runtime.resolver import resolve
from tests.support.runtime import assert_same, frozen, run_context


class OurSession:
    def __init__(self, content, context):
        self.reader, self.context = GraphDefReader(content, Limits()), context

    def run(self, fetches=(), targets=(), feeds=None):
        feeds = feeds or {}
        graph = self.reader.graph(list(feeds), fetches, targets)
        arguments = [
            frozen(np.array(fed, value.dtype)) for fed, value in zip(feeds.values(), graph.inputs, strict=True)
        ]
        return list(Executable(resolve(graph)).run(arguments, self.context))


class TensorFlowSession:
    def __init__(self, content):
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(tf.compat.v1.GraphDef.FromString(content), name="")
        config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
        self.session = tf.compat.v1.Session(graph=graph, config=config)

    def run(self, fetches=(), targets=(), feeds=None):
        wanted = [list(fetches), [name.partition(":")[0] for name in targets]]
        return self.session.run(wanted, feeds)[0] if any(wanted) else []


@contextlib.contextmanager
def our_session(graph):
    with run_context() as context:
        yield OurSession(graph.as_graph_def().SerializeToString(), context)


def assert_same_runs(graph, runs, tolerance=2e-5):
    """Each run is the arguments of `run`. They follow one another in one session."""
    theirs = TensorFlowSession(graph.as_graph_def().SerializeToString())
    with theirs.session, our_session(graph) as ours:
        for run in runs:
            for got, want in zip(ours.run(**run), theirs.run(**run), strict=True):
                assert_same(got, want, tolerance)
