"""From a Keras model to a plan, and back. Importing this is cheap; calling it needs the tensorflow extra."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs

from fl_client.authoring.recipe import Recipe
from fl_client.common import extras, publishing
from fl_client.common.files import PathLike
from fl_client.engines.client_graph import ClientGraph
from fl_client.engines.options import RunOptions
from fl_client.plan.loading import load_plan
from fl_client.runtime.resolver import Support, survey

_log = logging.getLogger(__name__)


@attrs.frozen
class BuiltPlan:
    """The files that `build_plan` wrote."""

    plan: Path
    checkpoint: Path
    server_plan: Path
    server_state: Path
    unsupported_ops: tuple[str, ...]
    """The ops that a device without TensorFlow could not run."""


def build_plan(
    model: Any,
    *,
    loss: Any,
    output: PathLike,
    from_logits: bool | None = None,
    kind: Literal["train", "eval"] = "train",
    optimizer: Any = "sgd",
    learning_rate: float | None = None,
    batch_size: int = 32,
    epochs: int = 1,
    metrics: Sequence[Any] = (),
    clip_norm: float | None = None,
    noise_multiplier: float = 0.0,
    adaptive_clip: float | None = None,
    secure_aggregation: bool = False,
    withhold_metrics: bool = False,
    collection: str = "app:/train",
    label: str = "y",
    label_dtype: Literal["float32", "int64"] | None = None,
    preprocess: Callable[[Any], Any] | None = None,
) -> BuiltPlan:
    """Writes the client and server plans for federated averaging of a Keras model.

    Args:
        model: A Keras model with one output, or the path of one.
        loss: A Keras loss or its name. It may be None if the model overrides `compute_loss`.
        output: The directory for the four files; created if need be.
        from_logits: Whether a cross-entropy given by name takes logits or probabilities. By default
            this is read from what the model computes, and asked for where that does not tell.
        kind: An `eval` plan sends metrics only.
        optimizer: A Keras optimizer or its name; `momentum` is SGD with a momentum of 0.9.
        learning_rate: Replaces the optimizer's own.
        batch_size: Not used with `preprocess`, which does its own batching.
        epochs: Passes over a client's examples in each round.
        metrics: Keras metrics or their names.
        clip_norm: The largest L2 norm of a client's whole update.
        noise_multiplier: The server adds Gaussian noise of this many clipping norms to the sum.
        adaptive_clip: A quantile of the clients' norms, such as 0.5, for the clipping norm to follow.
            `clip_norm` is then the first round's.
        secure_aggregation: Devices send everything through secure aggregation. Training needs `clip_norm`.
        withhold_metrics: Devices send no loss, metrics or example count, and so all count alike.
        collection: The URI that the plan reads its examples from.
        label: The feature that holds the label.
        label_dtype: By default int64 for a sparse loss, and float32 for any other.
        preprocess: Takes the `tf.data.Dataset` of serialized examples, and returns one of
            `(inputs, labels)` batches. It replaces the default parsing.

    Raises:
        InvalidArgumentError: The message names the cause and the fix.
    """
    recipe = Recipe(
        loss=loss,
        from_logits=from_logits,
        kind=kind,
        optimizer=optimizer,
        learning_rate=learning_rate,
        batch_size=batch_size,
        epochs=epochs,
        metrics=[metrics] if isinstance(metrics, str) else metrics,
        clip_norm=clip_norm,
        noise_multiplier=noise_multiplier,
        adaptive_clip=adaptive_clip,
        secure_aggregation=secure_aggregation,
        withhold_metrics=withhold_metrics,
        collection=collection,
        label=label,
        label_dtype=label_dtype,
        preprocess=preprocess,
    )
    extras.require_tensorflow("Building a plan")
    from fl_client.authoring.building import build_files
    from fl_client.authoring.keras import trainer

    with trainer.front_end(model, recipe) as front_end:
        files = build_files(front_end, recipe)
    supports = survey(ClientGraph.of(load_plan(files["plan.pb"]), RunOptions()).subgraph.graph)
    unsupported = tuple(op for op, support in supports.items() if support not in (Support.NATIVE, Support.LITERT))
    if unsupported:
        _log.warning("A device without TensorFlow cannot run these ops of the plan: %s.", ", ".join(unsupported))
    publishing.publish_files(output, files.items())
    plan, checkpoint, server_plan, server_state = (Path(output) / name for name in files)
    return BuiltPlan(plan, checkpoint, server_plan, server_state, unsupported)


def export_model(model: Any, state: PathLike | bytes, *, output: PathLike | None = None) -> Any:
    """Puts the weights of a trained server state into the Keras model that its plan was built from.

    Returns the model, and also saves it if `output`, a path that ends in `.keras`, is given.
    """
    extras.require_tensorflow("Exporting a model")
    from fl_client.authoring.keras.model import export

    return export(model, state, output)
