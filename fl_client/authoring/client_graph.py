"""The device's part: restore the model, go through the examples, save the update."""

from collections.abc import Mapping

import attrs
import numpy as np

from fl_client.authoring import graph_parts, totals
from fl_client.authoring.deltas import weighted_deltas
from fl_client.authoring.front_end import SEED_PREFIX, FrontEnd
from fl_client.authoring.frozen import FrozenWeights
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Graph, Symbol
from fl_client.authoring.local_data import batches_of_round
from fl_client.authoring.loop import run_steps
from fl_client.authoring.quantization import Quantizer
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.schedules import rate_factor
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.plan.state_names import CLIP_NORM, ROUND
from fl_client.plan.update_names import SECURE_PREFIX
from fl_client.proto import plan_pb2


@attrs.frozen
class ClientGraph:
    graph: Graph
    phase: plan_pb2.ClientPhase
    checkpoint: dict[str, Tensor]
    """The first round's."""
    update: dict[str, Symbol]
    """The tensors that the server aggregates, by name."""
    quantizer: Quantizer | None
    """What made them integers, under secure aggregation."""
    frozen: FrozenWeights


def client_graph(front_end: FrontEnd, recipe: Recipe) -> ClientGraph:
    settings = _first_settings(recipe)
    with Graph() as graph:
        feeds = graph_parts.FederatedFeeds(saves=not recipe.secure_aggregation)
        current = graph_parts.restore(feeds.input_path, settings)
        norm, finished_rounds = clipping_norm(current, recipe), current.get(ROUND)
        examples = graph_parts.examples_of(feeds.token, recipe.collection)
        batches = batches_of_round(examples, front_end.batches, recipe, finished_rounds)

        embedded = front_end.frozen() if recipe.embed_frozen else set()
        sent = {name: value for name, value in front_end.checkpoint.items() if name not in embedded}
        weights = {name for name in sent if not name.startswith(SEED_PREFIX)}
        if embedded and not weights:
            raise InvalidArgumentError(
                "Every weight of the model is frozen, so with `embed_frozen=` the plan would ignore "
                "the state that it is to score. Freeze just what the training plan's model has frozen."
            )
        frozen = FrozenWeights(
            {name: value for name, value in front_end.checkpoint.items() if name in embedded},
            front_end.channel_axes,
            recipe.frozen_dtype,
        )
        restored = graph_parts.restore(feeds.input_path, sent)
        initial = front_end.initial_state(restored | frozen.read())

        factor = None
        if recipe.kind == "train":
            factor = rate_factor(front_end, recipe.learning_rate, recipe.learning_rate_schedule, finished_rounds)
        loop = run_steps(front_end, initial, batches, frozen, recipe.proximal_mu, factor)
        update = totals.to_send(loop.final.totals, recipe)
        if recipe.kind == "train":
            changed = {name: restored[name] for name in loop.changed if name in weights}
            update |= weighted_deltas(changed, loop.final, norm, recipe)

        quantizer = None
        if recipe.secure_aggregation:
            quantizer = Quantizer(update, recipe)
            vectors = quantizer.encode(update, norm)
            update = {name: graph_parts.named(x, SECURE_PREFIX + name) for name, x in vectors.items()}
            phase = feeds.phase([], update.values())
        else:
            # The metrics are for whoever reads one client's result; the server works from the totals.
            saved = update | totals.to_report(loop.final.totals, front_end, recipe)
            phase = feeds.phase([graph_parts.save(feeds.output_path, saved, "save_update")])
    frozen.add_to(phase.tensorflow_spec)
    return ClientGraph(graph, phase, sent | settings, update, quantizer, frozen)


def clipping_norm(settings: Mapping[str, Symbol], recipe: Recipe) -> Symbol | None:
    """This round's."""
    if recipe.clip_norm is None:
        return None
    return settings[CLIP_NORM] if CLIP_NORM in settings else ops.constant(float(recipe.clip_norm))


def _first_settings(recipe: Recipe) -> dict[str, Tensor]:
    """What the server tells clients about a round, beside the model."""
    settings: dict[str, Tensor] = {}
    if recipe.adaptive_clip is not None:
        settings[CLIP_NORM] = np.array(recipe.clip_norm, np.float32)
    if recipe.clients_follow_rounds:
        settings[ROUND] = np.array(0, np.int64)
    return settings
