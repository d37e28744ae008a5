"""The metrics that a user asks for, and those that a model keeps itself."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import attrs
import keras
import numpy as np
import tensorflow as tf

from fl_client.authoring.keras.model import look_up
from fl_client.authoring.keras.outputs import Outputs
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError


def by_name(metrics: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The metrics under names that a graph's nodes can have."""
    named = {}
    for wanted, metric in metrics:
        name = re.sub(r"[^\w.]", "_", wanted, flags=re.ASCII)
        if name in named:
            raise InvalidArgumentError(f"Two metrics are called {name!r}. Name each once.")
        named[name] = metric
    return named


@attrs.frozen
class Requested:
    """A metric of `metrics` or `weighted_metrics`."""

    name: str
    metric: Any
    output: int
    """The position of the output that it measures."""
    is_weighted: bool


def by_output(identifiers: Any, outputs: Outputs, argument: str) -> list[list[Any]]:
    """The metrics that an argument asks for, as a list for each output."""
    if not identifiers:
        return [[]] * len(outputs)
    is_by_output = len(outputs) > 1 or isinstance(identifiers, Mapping)
    groups = outputs.each(identifiers, argument) if is_by_output else [list(identifiers)]
    return [[each for each in keras.tree.flatten(group) if each is not None] for group in groups]


def requested(recipe: Recipe, outputs: Outputs, labels: Sequence[Any]) -> list[Requested]:
    """The recipe's metrics, under the names that `fit` gives them. `labels` has an entry for each output."""
    found: list[Requested] = []
    for argument in ("metrics", "weighted_metrics"):
        for output, identifiers in enumerate(by_output(getattr(recipe, argument), outputs, argument)):
            prefix = f"{outputs.names[output]}_" if len(outputs) > 1 and outputs.names else ""
            for identifier in identifiers:
                if labels[output] is None:
                    raise InvalidArgumentError("A metric needs labels. Return them from preprocess.")
                name, metric = _resolve(identifier, tf.type_spec_from_value(labels[output]), outputs.specs[output])
                if any(other.metric is metric for other in found):
                    raise InvalidArgumentError(f"The metric {name!r} is given twice. Make one object for each use.")
                is_weighted = argument == "weighted_metrics"
                if is_weighted and any(other.name == prefix + name for other in found):
                    name = f"weighted_{name}"
                if not prefix:  # outputs without names
                    taken = {other.name for other in found if other.output != output}
                    name = next(
                        each for each in (name, *(f"{name}_{n + 1}" for n in range(output))) if each not in taken
                    )
                found.append(Requested(prefix + name, metric, output, is_weighted))
    return found


def _resolve(identifier: Any, labels: tf.TensorSpec, output: tf.TensorSpec) -> tuple[str, Any]:
    """A metric's name, and the metric with its variables made."""
    is_accuracy = isinstance(identifier, str) and identifier.lower() in ("accuracy", "acc")
    wanted = _accuracy(labels.shape, output.shape) if is_accuracy else identifier
    metric = look_up(keras.metrics.get, wanted, "metric", "accuracy, auc, precision, recall, mae")
    if not isinstance(metric, keras.Metric):
        metric = keras.metrics.MeanMetricWrapper(metric, name=getattr(metric, "__name__", type(metric).__name__))
    name = identifier if isinstance(identifier, str) else metric.name
    if name == "loss":
        raise InvalidArgumentError("Two metrics are called 'loss'. Name each once.")
    # Some, such as F1, make their variables on seeing the first batch.
    if not getattr(metric, "_built", True) or not _is_built_in(metric.update_state):
        _check_state_is_a_sum(name, metric, labels, output)
    return name, metric


def takes_probabilities(metric: Any) -> bool:
    """True of Keras's own metrics, unless they are set up for logits. A user's code gets what `fit` would give it."""
    function = getattr(metric, "_fn", metric.update_state)
    if not _is_built_in(function):
        return False
    settings = (function if isinstance(function, keras.Loss) else metric).get_config()
    thresholds = settings.get("thresholds", settings.get("threshold"))
    has_logit_thresholds = thresholds is not None and not any(0 < each < 1 for each in np.ravel(thresholds))
    return not (settings.get("from_logits") or has_logit_thresholds)


def _is_built_in(function: Any) -> bool:
    return function.__module__.startswith("keras.")


def _accuracy(labels: tf.TensorShape, output: tf.TensorShape) -> str:
    """The kind that Keras chooses for these shapes."""
    if output.rank == 1 or output[-1] == 1:
        return "binary_accuracy"
    is_sparse = labels.rank < output.rank or labels[-1] == 1
    return "sparse_categorical_accuracy" if is_sparse else "categorical_accuracy"


def _check_state_is_a_sum(name: str, metric: Any, labels: tf.TensorSpec, output: tf.TensorSpec) -> None:
    """The server adds up its devices' states, so a batch seen twice must give twice the state."""

    def made_up(spec: tf.TensorSpec, value: float) -> Any:
        return tf.fill([2, *(size or 2 for size in spec.shape[1:])], tf.cast(value, spec.dtype))

    batch = made_up(labels, 0), made_up(output, 0.75)
    with keras.StatelessScope():  # which leaves the state of the caller's metric alone
        metric.update_state(*batch)
    once = metric.stateless_update_state(metric.stateless_reset_state(), *batch)
    twice = metric.stateless_update_state(once, *batch)
    if not all(np.allclose(2 * np.asarray(a), b, equal_nan=True) for a, b in zip(once, twice, strict=True)):
        raise InvalidArgumentError(
            f"The variables of metric {name!r} are not sums over batches, so a server cannot add up its devices'. "
            "Use a metric whose variables start at zero and are only added to."
        )
