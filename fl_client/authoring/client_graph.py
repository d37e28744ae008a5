"""The device's part: restore the model, go through the examples, save the update."""

from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from fl_client.authoring import graph_parts, totals
from fl_client.authoring.adaptive_clipping import CLIP_NORM, UNCLIPPED, centred_bit
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.clipping import clip_jointly
from fl_client.authoring.front_end import EXAMPLE_COUNT, WEIGHT_PREFIX, FrontEnd, State
from fl_client.authoring.quantization import Quantizer
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.plan.update_names import DELTA_PREFIX, SECURE_PREFIX, WEIGHT
from fl_client.proto import plan_pb2


@attrs.frozen
class ClientGraph:
    graph: Any
    phase: plan_pb2.ClientPhase
    checkpoint: dict[str, Tensor]
    """The first round's, which is also the server's first state."""
    update: dict[str, Any]
    """The tensors that the server aggregates, by name."""
    quantizer: Quantizer | None
    """What made them integers, under secure aggregation."""


def client_graph(front_end: FrontEnd, recipe: Recipe) -> ClientGraph:
    changed: set[str] = set()

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def step(state: State, batch: Any) -> State:
        new_state = front_end.step(state, batch)
        changed.update(name for name, value in state.variables.items() if new_state.variables[name] is not value)
        # Without its shape, TensorFlow would trace again with unknown ones, which Keras rejects.
        tf.nest.map_structure(lambda new, old: new.set_shape(old.shape), new_state, state)
        return new_state

    checkpoint = dict(front_end.checkpoint)
    if recipe.adaptive_clip is not None:
        checkpoint[CLIP_NORM] = np.array(recipe.clip_norm, np.float32)
    with new_graph() as graph:
        feeds = graph_parts.FederatedFeeds(saves=not recipe.secure_aggregation)
        restored = graph_parts.restore(feeds.input_path, checkpoint)
        norm = restored.pop(CLIP_NORM, recipe.clip_norm)
        batches = front_end.batches(graph_parts.examples_of(feeds.token, recipe.collection))
        if recipe.kind == "train" and recipe.epochs > 1:
            batches = batches.repeat(recipe.epochs)
        initial = front_end.initial_state(restored, batches.element_spec)
        final = batches.reduce(initial, step)
        update = totals.to_send(final.totals, recipe)
        if recipe.kind == "train":
            trained = [name for name in restored if name in changed and name.startswith(WEIGHT_PREFIX)]
            update |= _weighted_deltas(trained, initial, final, norm, recipe)
        if recipe.secure_aggregation:
            quantizer = Quantizer(update, recipe)
            vectors = {name: tf.identity(x, SECURE_PREFIX + name) for name, x in quantizer.encode(update, norm).items()}
            return ClientGraph(graph, feeds.phase([], vectors.values()), checkpoint, vectors, quantizer)
        # The metrics are for whoever reads one client's result; the server works from the totals.
        saved = update | totals.to_report(final.totals, front_end, recipe)
        target = graph_parts.save(feeds.output_path, saved, "save_update")
    return ClientGraph(graph, feeds.phase([target]), checkpoint, update, None)


def _weighted_deltas(names: list[str], initial: State, final: State, norm: Any, recipe: Recipe) -> dict[str, Any]:
    """The deltas, and beside them the weight that the server is to give them."""
    deltas = [_delta(name, initial.variables[name], final.variables[name], recipe) for name in names]
    # One client that diverged must not ruin the model: it sends zeros, with no weight.
    is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(delta)) for delta in deltas])
    deltas = [tf.where(is_finite, delta, tf.zeros((), delta.dtype)) for delta in deltas]
    examples = tf.where(is_finite, final.totals[EXAMPLE_COUNT] / recipe.epochs, 0.0)
    update = {WEIGHT: _weight(examples, is_finite, recipe)}
    if recipe.adaptive_clip is not None:
        update[UNCLIPPED] = centred_bit(deltas, norm, examples > 0)
    if norm is not None:
        deltas = clip_jointly(deltas, norm)
    return {DELTA_PREFIX + name: delta for name, delta in zip(names, deltas, strict=True)} | update


def _weight(examples: Any, is_finite: Any, recipe: Recipe) -> Any:
    if recipe.noise_multiplier:
        return tf.ones_like(examples)  # a client's influence must not depend on its data
    weight = examples if recipe.weighs_by_examples else tf.cast(examples > 0, tf.float32)
    if not recipe.secure_aggregation:
        return weight
    # In a sum, nobody would notice the zeros, and they would hide the other clients less than the cohort's size says.
    message = "Training diverged. Lower the learning rate, and look for NaN or very large values in the examples"
    return graph_parts.checked(weight, is_finite, "training_diverged", message)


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
