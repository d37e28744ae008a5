"""Runs TensorFlow's own ops on our kernels and in a session, and compares the two."""

import inspect

import pytest
import tensorflow as tf
from tensorflow.python.framework import meta_graph

from fl_client.common.limits import Limits
from fl_client.runtime.readers.graphdef import GraphDefReader
from fl_client.runtime.resolver import Support, survey
from tests.support.draw import Draw
from tests.support.runtime import BACK_ENDS, assert_same, call_repeatedly, through_views

CALLS = 4


class _Placeholders(Draw):
    def __init__(self, seed):
        super().__init__(seed)
        self.samplers = {}

    def input(self, sample):
        example = sample()
        placeholder = tf.compat.v1.placeholder(tf.as_dtype(example.dtype), example.shape)
        self.samplers[placeholder.ref()] = sample
        return placeholder


def as_ir(graph, inputs, outputs, strips_defaults=False):
    graph_def = without_defaults(graph.as_graph_def()) if strips_defaults else graph.as_graph_def()
    reader = GraphDefReader(graph_def.SerializeToString(), Limits())
    return reader.graph([t.name for t in inputs], [t.name for t in outputs], [])


def without_defaults(graph_def):
    """As a plan may come: with every attribute left out that has its default value."""
    exported = tf.compat.v1.MetaGraphDef(graph_def=graph_def)
    meta_graph.strip_graph_default_valued_attrs(exported)
    return exported.graph_def


def check_against_tensorflow(build, seed, *, tolerance=2e-5, support=Support.NATIVE):
    draw = _Placeholders(seed)
    with tf.Graph().as_default() as graph:
        outputs = tf.nest.flatten(build(draw), expand_composites=True)
    inputs = [reference.deref() for reference in draw.samplers]
    calls = [[sample() for sample in draw.samplers.values()] for _ in range(CALLS)]
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        expected = [session.run(outputs, dict(zip((t.name for t in inputs), call, strict=True))) for call in calls]

    ir = as_ir(graph, inputs, outputs, strips_defaults=seed % 2 == 1)
    supports = survey(ir)
    foreign = {op: kind for op, kind in supports.items() if kind is not Support.NATIVE}
    assert set(foreign.values()) == {support} - {Support.NATIVE}, foreign
    if seed >= len(BACK_ENDS):
        ir, calls = through_views(ir, calls, seed % 3)
    for results, wanted in zip(call_repeatedly(ir, calls, BACK_ENDS[seed % len(BACK_ENDS)]), expected, strict=True):
        for got, want in zip(results, wanted, strict=True):
            assert_same(got, want, tolerance)


def seeded(seeds=12, **options):
    """Turns a function from a `Draw` to tensors into a test; its other arguments come from pytest."""

    def decorate(build):
        names = list(inspect.signature(build).parameters)[1:]

        def test(**arguments):
            for seed in range(seeds):
                check_against_tensorflow(lambda draw: build(draw, **arguments), seed, **options)

        test.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
        )
        return test

    return decorate


def with_gradients(draw, result, *inputs):
    return result, tf.gradients(result, list(inputs), draw.floats(list(result.shape), result.dtype.as_numpy_dtype))


def each_op(names):
    """Parametrizes `op` over raw ops, which then take their inputs by position."""
    return pytest.mark.parametrize("op", [pytest.param(raw(name), id=name) for name in names.split()])


def raw(name):
    op = getattr(tf.raw_ops, name)
    parameters = list(inspect.signature(op).parameters)

    def by_position(*inputs, **attributes):
        return op(**dict(zip(parameters, inputs, strict=False)), **attributes)

    by_position.__name__ = name
    return by_position
