"""The device's part: restore the model, go through the examples, save the update."""

from collections.abc import Sequence
from typing import Any

import attrs
import tensorflow as tf

from fl_client.authoring import graph_parts
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.front_end import EXAMPLE_COUNT, WEIGHT_PREFIX, FrontEnd, State
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError
from fl_client.proto import plan_pb2

DELTA_PREFIX = "delta/"
WEIGHT = "weight"


@attrs.frozen
class ClientGraph:
    graph: Any
    phase: plan_pb2.ClientPhase
    update: dict[str, Any]
    """The tensors that the server aggregates, by name."""


def client_graph(front_end: FrontEnd, recipe: Recipe) -> ClientGraph:
    changed: set[str] = set()

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def step(state: State, batch: Any) -> State:
        new_state = front_end.step(state, batch)
        changed.update(name for name, value in state.variables.items() if new_state.variables[name] is not value)
        # Without its shape, TensorFlow would trace again with unknown ones, which Keras rejects.
        tf.nest.map_structure(lambda new, old: new.set_shape(old.shape), new_state, state)
        return new_state

    with new_graph() as graph:
        feeds = graph_parts.FederatedFeeds()
        restored = graph_parts.restore(feeds.input_path, front_end.checkpoint)
        batches = front_end.batches(graph_parts.examples_of(feeds.token, recipe.collection))
        if recipe.kind == "train" and recipe.epochs > 1:
            batches = batches.repeat(recipe.epochs)
        initial = front_end.initial_state(restored, batches.element_spec)
        final = batches.reduce(initial, step)
        update = dict(final.totals)
        if recipe.kind == "train":
            trained = [name for name in restored if name in changed and name.startswith(WEIGHT_PREFIX)]
            update |= _weighted_deltas(trained, initial, final, recipe)
        # For whoever reads one client's result; the server works from the totals.
        shown = {f"metrics/{name}": value for name, value in front_end.metrics(final.totals).items()}
        target = graph_parts.save(feeds.output_path, update | shown, "save_update")
    return ClientGraph(graph, feeds.phase([target]), update)


def _weighted_deltas(names: list[str], initial: State, final: State, recipe: Recipe) -> dict[str, Any]:
    """The deltas, and beside them the weight that the server is to give them."""
    deltas = [_delta(name, initial.variables[name], final.variables[name], recipe) for name in names]
    # One client that diverged must not ruin the model: it sends zeros, with no weight.
    is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(delta)) for delta in deltas])
    deltas = [tf.where(is_finite, delta, tf.zeros((), delta.dtype)) for delta in deltas]
    weight = tf.where(is_finite, final.totals[EXAMPLE_COUNT] / recipe.epochs, 0.0)
    if recipe.clip_norm is not None:
        deltas = clip_jointly(deltas, recipe.clip_norm)
    if recipe.noise_multiplier:
        weight = tf.ones_like(weight)  # a client's influence must not depend on its data
    return {DELTA_PREFIX + name: delta for name, delta in zip(names, deltas, strict=True)} | {WEIGHT: weight}


def _delta(name: str, before: Any, after: Any, recipe: Recipe) -> Any:
    """The change in a weight. An integer's is a float, so that the server can average it."""
    if before.dtype.is_floating:
        return after - before
    if recipe.clip_norm is not None:
        raise InvalidArgumentError(
            f"Training changes {name}, a weight of dtype {before.dtype.name}, which cannot be clipped. "
            "Take it out of the model, or leave --clip-norm (clip_norm=) out."
        )
    return tf.cast(tf.cast(after, tf.int64) - tf.cast(before, tf.int64), tf.float32)


def clip_jointly(tensors: Sequence[Any], limit: float) -> list[Any]:
    """Like tf.clip_by_global_norm, but without passing through infinity when the norm is zero."""
    norm = tf.sqrt(tf.add_n([tf.cast(tf.reduce_sum(tf.square(tensor)), tf.float32) for tensor in tensors]))
    return [tensor * tf.cast(limit / tf.maximum(norm, limit), tensor.dtype) for tensor in tensors]
