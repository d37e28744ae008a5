"""The device's part: restore the model, go through the examples, save the update."""

from collections.abc import Mapping
from typing import Any

import attrs
import tensorflow as tf

from fl_client.authoring import graph_parts, keras_model
from fl_client.authoring.capturing import new_graph
from fl_client.authoring.objective import Objective
from fl_client.authoring.optimizer import PureOptimizer, clip_jointly
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import Tensor
from fl_client.proto import plan_pb2

DELTA_PREFIX = "delta/"
WEIGHT = "weight"
LOSS_TOTAL, EXAMPLE_COUNT = "totals/loss", "totals/examples"


def metric_total_names(name: str, metric: Any) -> list[str]:
    return [f"totals/{name}/{index}" for index in range(len(metric.variables))]


def final_metrics(objective: Objective, totals: Mapping[str, Any]) -> dict[str, Any]:
    """The metrics for totals, be they one client's or the sum of a round's."""
    results = {"loss": totals[LOSS_TOTAL] / tf.maximum(totals[EXAMPLE_COUNT], 1.0)}
    for name, metric in objective.metrics.items():
        results[name] = metric.stateless_result([totals[total] for total in metric_total_names(name, metric)])
    return results


@attrs.frozen
class ClientGraph:
    graph: Any
    phase: plan_pb2.ClientPhase
    update: dict[str, Any]
    """The tensors that the server aggregates, by name."""


class ClientBuilder:
    def __init__(self, model: Any, recipe: Recipe) -> None:
        self._model = model
        self._recipe = recipe
        self._trains = recipe.kind == "train"
        if self._trains and not model.trainable_variables:
            raise InvalidArgumentError("The model has no trainable weights. Unfreeze some, or use --kind eval.")
        self.objective = Objective(model, recipe)
        self._optimizer = (
            PureOptimizer(recipe.optimizer, recipe.learning_rate, model.trainable_variables) if self._trains else None
        )
        self.variables = keras_model.named_variables(model)
        self._names = {id(variable): name for name, variable in self.variables.items()}
        self.checkpoint: dict[str, Tensor] = {name: keras_model.stored_value(v) for name, v in self.variables.items()}
        self._changed: set[str] = set()

    def build(self) -> ClientGraph:
        self._build_metrics()
        with new_graph() as graph:
            feeds = graph_parts.FederatedFeeds()
            restored = graph_parts.restore(feeds.input_path, self.checkpoint)
            initial = {name: tf.cast(value, self.variables[name].dtype) for name, value in restored.items()}
            batches = self._batches(feeds.token)
            state = (initial, self._optimizer.initial_state() if self._optimizer else (), self._zero_totals())
            final, _, totals = batches.reduce(state, self._step)
            update = totals | (self._deltas(initial, final, totals) if self._trains else {})
            # For whoever reads one client's result; the server works from the totals.
            shown = {f"metrics/{name}": value for name, value in final_metrics(self.objective, totals).items()}
            target = graph_parts.save(feeds.output_path, update | shown, "save_update")
        return ClientGraph(graph, feeds.phase([target]), update)

    def _batches(self, token: Any) -> Any:
        batches = self.objective.batches(graph_parts.examples_of(token, self._recipe.collection))
        return batches.repeat(self._recipe.epochs) if self._trains and self._recipe.epochs > 1 else batches

    def _build_metrics(self) -> None:
        """Some, such as F1, make their variables on seeing the first batch, which must not be in a graph."""
        if unbuilt := [metric for metric in self.objective.metrics.values() if not getattr(metric, "_built", True)]:
            batch = tf.zeros([size or 2 for size in self._model.outputs[0].shape])
            for metric in unbuilt:
                metric.update_state(batch, batch)

    def _zero_totals(self) -> dict[str, Any]:
        totals = {LOSS_TOTAL: tf.constant(0.0), EXAMPLE_COUNT: tf.constant(0.0)}
        for name, metric in self.objective.metrics.items():
            zeros = (tf.zeros(variable.shape, variable.dtype) for variable in metric.variables)
            totals.update(zip(metric_total_names(name, metric), zeros, strict=True))
        return totals

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def _step(self, state: Any, batch: Any) -> Any:
        (values, optimizer_state, totals), (inputs, labels) = state, batch
        trainable, others = (
            [self._names[id(variable)] for variable in group]
            for group in (self._model.trainable_variables, self._model.non_trainable_variables)
        )
        weights = [values[name] for name in trainable]
        with tf.GradientTape() as tape:
            tape.watch(weights)
            predictions, updated, penalties = self._model.stateless_call(
                weights, [values[name] for name in others], _as_lists(inputs), training=self._trains, return_losses=True
            )
            loss = tf.add_n(
                [
                    tf.cast(tf.reduce_sum(term), tf.float32)
                    for term in (self.objective.loss(labels, predictions), *penalties)
                ]
            )
        new_values = values | dict(zip(others, map(tf.convert_to_tensor, updated), strict=True))
        if self._optimizer:
            weights, optimizer_state = self._optimizer.step(weights, optimizer_state, tape.gradient(loss, weights))
            new_values.update(zip(trainable, weights, strict=True))
        self._changed = {name for name in values if new_values[name] is not values[name]}
        new_state = (new_values, optimizer_state, self._add_to_totals(totals, loss, labels, predictions))
        # Without its shape, TensorFlow would trace again with unknown ones, which Keras rejects.
        tf.nest.map_structure(lambda new, old: new.set_shape(old.shape), new_state, state)
        return new_state

    def _add_to_totals(self, totals: dict[str, Any], loss: Any, labels: Any, predictions: Any) -> dict[str, Any]:
        count = tf.cast(tf.shape(labels)[0], tf.float32)
        result = {LOSS_TOTAL: totals[LOSS_TOTAL] + loss * count, EXAMPLE_COUNT: totals[EXAMPLE_COUNT] + count}
        probabilities = self.objective.probabilities(predictions)
        for name, metric in self.objective.metrics.items():
            names = metric_total_names(name, metric)
            updated = metric.stateless_update_state([totals[total] for total in names], labels, probabilities)
            result.update(zip(names, map(tf.convert_to_tensor, updated), strict=True))
        return result

    def _deltas(self, initial: dict[str, Any], final: dict[str, Any], totals: dict[str, Any]) -> dict[str, Any]:
        names = [name for name in initial if name in self._changed and initial[name].dtype.is_floating]
        deltas = [final[name] - initial[name] for name in names]
        # One client that diverged must not ruin the model: it sends zeros, with no weight.
        is_finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(delta)) for delta in deltas])
        deltas = [tf.where(is_finite, delta, tf.zeros((), delta.dtype)) for delta in deltas]
        weight = totals[EXAMPLE_COUNT] / self._recipe.epochs * tf.cast(is_finite, tf.float32)
        if self._recipe.clip_norm is not None:
            deltas = clip_jointly(deltas, self._recipe.clip_norm)
        if self._recipe.noise_multiplier:
            weight = tf.ones_like(weight)  # a client's influence must not depend on its data
        return {DELTA_PREFIX + name: delta for name, delta in zip(names, deltas, strict=True)} | {WEIGHT: weight}


def _as_lists(inputs: Any) -> Any:
    """A dataset can only hold tuples, where a model with several inputs declares a list."""
    return list(inputs) if isinstance(inputs, tuple) else inputs
