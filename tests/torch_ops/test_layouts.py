"""Transposes and broadcasts are put off. Whatever follows them, the result must be NumPy's."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Graph
from fl_client.authoring.torch.lowering import sizes
from fl_client.authoring.torch.lowering.values import Value
from tests.support.runtime import run_context
from tests.support.sessions import OurSession


def some_shape(random, count):
    shape = []
    while count > 1 or random.random() < 0.3:
        shape.append(int(random.choice([size for size in range(1, count + 1) if count % size == 0])))
        count //= shape[-1]
    return shape


def changed(random, value, array):
    axes = random.permutation(array.ndim).tolist()
    match random.integers(6):
        case 0:
            return value.permute(axes), array.transpose(axes)
        case 1 if array.ndim < 6:
            axis = int(random.integers(array.ndim + 1))
            return value.unsqueeze(axis), np.expand_dims(array, axis)
        case 2 if array.size < 100:
            shape = [2 if size == 1 and random.random() < 0.5 else size for size in array.shape]
            return value.expand(shape), np.broadcast_to(array, shape)
        case 3:
            keep = bool(random.integers(2))
            return value.reduce("Sum", axes[:1], keepdim=keep), array.sum(tuple(axes[:1]), keepdims=keep)
        case 4:
            shape = [int(random.choice([1, size])) for size in array.shape[random.integers(array.ndim + 1) :]]
            other, order = random.integers(0, 99, shape), random.permutation(len(shape)).tolist()
            return value + Value.of(ops.constant(other.transpose(order)), shape, order), array + other
    shape = some_shape(random, array.size)
    return value.reshape(shape), array.reshape(shape)


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_a_chain_of_rearrangements_gives_what_numpy_does(seed):
    random = np.random.default_rng(seed)
    shape = some_shape(random, 24)
    array = np.arange(math.prod(shape)).reshape(shape)
    with Graph() as graph, sizes.bound({}):
        value = Value.of(ops.constant(array), shape)
        for _ in range(8):
            value, array = changed(random, value, array)
        name = value.get().name
    with run_context() as context:
        (got,) = OurSession(graph.graph_def().SerializeToString(), context).run([name])
    np.testing.assert_array_equal(got, array, strict=True)
