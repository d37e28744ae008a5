"""The device's part: restore the model, go through the examples, save the update."""

from typing import Any

import attrs
import numpy as np
import tensorflow as tf

from fl_client.authoring import graph_parts, totals
from fl_client.authoring.adaptive_clipping import CLIP_NORM
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.deltas import weighted_deltas
from fl_client.authoring.front_end import WEIGHT_PREFIX, FrontEnd
from fl_client.authoring.frozen import FrozenWeights
from fl_client.authoring.local_data import batches_of_round
from fl_client.authoring.loop import run_steps
from fl_client.authoring.quantization import Quantizer
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.schedules import ROUND, rate_factor
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.plan.update_names import SECURE_PREFIX
from fl_client.proto import plan_pb2


@attrs.frozen
class ClientGraph:
    graph: Any
    phase: plan_pb2.ClientPhase
    checkpoint: dict[str, Tensor]
    """The first round's."""
    update: dict[str, Any]
    """The tensors that the server aggregates, by name."""
    quantizer: Quantizer | None
    """What made them integers, under secure aggregation."""
    frozen: FrozenWeights


def client_graph(front_end: FrontEnd, recipe: Recipe) -> ClientGraph:
    settings = _first_settings(recipe)
    with new_graph() as graph:
        feeds = graph_parts.FederatedFeeds(saves=not recipe.secure_aggregation)
        current = graph_parts.restore(feeds.input_path, settings)
        norm, finished_rounds = current.get(CLIP_NORM, recipe.clip_norm), current.get(ROUND)
        examples = graph_parts.examples_of(feeds.token, recipe.collection)
        batches = batches_of_round(examples, front_end, recipe, finished_rounds)

        embedded = front_end.frozen(batches.element_spec) if recipe.embed_frozen else set()
        sent = {name: value for name, value in front_end.checkpoint.items() if name not in embedded}
        if embedded and not any(name.startswith(WEIGHT_PREFIX) for name in sent):
            raise InvalidArgumentError(
                "Every weight of the model is frozen, so with --embed-frozen (embed_frozen=) the plan would ignore "
                "the state that it is to score. Freeze just what the training plan's model has frozen."
            )
        frozen = FrozenWeights(
            {name: value for name, value in front_end.checkpoint.items() if name in embedded},
            front_end.channel_axes,
            recipe.frozen_dtype,
        )
        restored = graph_parts.restore(feeds.input_path, sent)
        initial = front_end.initial_state(restored | frozen.read(), batches.element_spec)

        factor = None
        if recipe.kind == "train":
            factor = rate_factor(recipe.learning_rate, recipe.learning_rate_schedule, finished_rounds)
        loop = run_steps(front_end, initial, batches, frozen, recipe.proximal_mu, factor)
        update = totals.to_send(loop.final.totals, recipe)
        if recipe.kind == "train":
            changed = [name for name in loop.changed if name.startswith(WEIGHT_PREFIX) and name in sent]
            update |= weighted_deltas(changed, initial, loop.final, norm, recipe)

        quantizer = None
        if recipe.secure_aggregation:
            quantizer = Quantizer(update, recipe)
            update = {name: tf.identity(x, SECURE_PREFIX + name) for name, x in quantizer.encode(update, norm).items()}
            phase = feeds.phase([], update.values())
        else:
            # The metrics are for whoever reads one client's result; the server works from the totals.
            saved = update | totals.to_report(loop.final.totals, front_end, recipe)
            phase = feeds.phase([graph_parts.save(feeds.output_path, saved, "save_update")])
    frozen.add_to(phase.tensorflow_spec)
    return ClientGraph(graph, phase, sent | settings, update, quantizer, frozen)


def _first_settings(recipe: Recipe) -> dict[str, Tensor]:
    """What the server tells clients about a round, beside the model."""
    settings: dict[str, Tensor] = {}
    if recipe.adaptive_clip is not None:
        settings[CLIP_NORM] = np.array(recipe.clip_norm, np.float32)
    if recipe.clients_follow_rounds:
        settings[ROUND] = np.array(0, np.int64)
    return settings
