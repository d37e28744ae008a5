"""From a model to a plan, and back. Importing this is cheap; calling it needs the tensorflow or the torch extra."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import attrs

from fl_client.authoring import hub
from fl_client.authoring.hub.settings import TASKS, Settings
from fl_client.authoring.quiet import without_tensorflow_log
from fl_client.authoring.recipe import Recipe
from fl_client.authoring.torch import is_module
from fl_client.common import extras, progress, publishing
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.files import PathLike

if TYPE_CHECKING:
    from fl_client.authoring.building import Built


@attrs.frozen
class BuiltPlan:
    """The files that `build_plan` wrote."""

    plan: Path
    checkpoint: Path
    server_plan: Path
    server_state: Path
    unsupported_ops: tuple[str, ...]
    """The ops that a device without TensorFlow could not run."""
    has_tflite: bool = True
    """False if the plan has its GraphDef alone: the model is PyTorch's, or TensorFlow's converter failed on it."""
    checked: bool = False
    """Whether a step of the plan was compared with the model's own framework. A plan that differs is never written."""
    can_predict: bool = False
    """Whether the plan has an inference graph, for `Predictor`. If not, the build has logged why."""


def build_plan(
    model: Any,
    *,
    loss: Any = None,
    output: PathLike,
    sample_input: Any = None,
    from_logits: bool | None = None,
    kind: Literal["train", "eval"] = "train",
    optimizer: Any = "sgd",
    learning_rate: float | Callable[[Any], Any] | None = None,
    learning_rate_schedule: str | None = None,
    server_optimizer: Literal["sgd", "momentum", "adagrad", "adam", "yogi"] = "sgd",
    server_learning_rate: float | Callable[[Any], Any] | None = None,
    server_learning_rate_schedule: str | None = None,
    proximal_mu: float = 0.0,
    batch_size: int = 32,
    epochs: int = 1,
    max_examples: int | None = None,
    max_steps: int | None = None,
    shuffle: bool | int = False,
    embed_frozen: bool | None = None,
    frozen_dtype: Literal["float32", "int8"] | None = None,
    metrics: Any = (),
    weighted_metrics: Any = (),
    loss_weights: Any = None,
    sample_weight: str | Mapping[str, str] | None = None,
    class_weight: Mapping[int, float] | None = None,
    clip_norm: float | None = None,
    noise_multiplier: float = 0.0,
    adaptive_clip: float | None = None,
    secure_aggregation: bool = False,
    withhold_metrics: bool = False,
    collection: str = "app:/train",
    label: str | None = None,
    label_dtype: str | Mapping[str, str] | None = None,
    label_shape: Sequence[int | None] | Mapping[str, Sequence[int | None]] | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    check_examples: Any = None,
    task: str | None = None,
    labels: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    defaults: Mapping[str, Any] | None = None,
    lora: int | None = None,
    lora_targets: str | Sequence[str] | None = None,
    max_length: int | None = None,
) -> BuiltPlan:
    """Writes the client and server plans for federated training of a model.

    Args:
        model: A Keras model, or the path of one; a PyTorch module, or `FILE.py:FUNCTION` for a function that returns
            one; or a pretrained model, as `hf://NAME` or a folder that transformers saved.
        loss: A Keras loss or its name; for several outputs also a list, or a dict by output. It may be None if
            the model overrides `compute_loss` or calls `add_loss`. For a module: a name, or a callable of the
            output and the labels; None if the module returns its own loss.
        output: The directory for the four files; created if need be.
        sample_input: A batch for a module: a tensor, a tuple of them, a dict by the arguments' names, or the path of
            a `.npy` or `.npz` file. Examples have its shapes and kinds of dtype.
        from_logits: Whether a cross-entropy given by name takes logits or probabilities. By default
            this is read from what the model computes, and asked for where that does not tell.
        kind: An `eval` plan sends metrics only.
        optimizer: An optimizer of the model's framework, or its name; `momentum` is SGD with a momentum of 0.9.
        learning_rate: Replaces the optimizer's own. A schedule, or any function of a tensor, counts rounds, from 0.
        learning_rate_schedule: Lowers the rate over the rounds: `cosine:ROUNDS`, `linear:ROUNDS` or
            `exponential:FACTOR`.
        server_optimizer: How the server applies the clients' mean delta to the trainable weights.
        server_learning_rate: A number or a schedule. By default 1 for `sgd` and `momentum`, 0.1 for `adagrad`,
            and 0.01 for `adam` and `yogi`.
        server_learning_rate_schedule: Like `learning_rate_schedule`.
        proximal_mu: FedProx's mu, which pulls a client's weights towards those that the round began with.
        batch_size: Not used with `preprocess`, which does its own batching.
        epochs: Passes over a client's examples in each round.
        max_examples: The most examples that a client uses in a round.
        max_steps: The most batches that a client goes through in a round, over all its epochs.
        shuffle: Clients take their examples in another order in each round and epoch. A number is how many examples
            they hold to draw from; True holds 1,024.
        embed_frozen: The frozen weights are part of the plan, and not of each round's checkpoint. By default
            only a pretrained model's are.
        frozen_dtype: `int8` stores the embedded matrices and kernels in a quarter of the space.
        metrics: Keras metrics or their names; for several outputs, a list with an entry for each, or a dict by output.
        weighted_metrics: Like `metrics`, but weighted by the sample or class weights.
        loss_weights: A factor for each output's loss, as a list or a dict.
        sample_weight: The feature that holds each example's weight, or a dict of features by output.
        class_weight: A weight for each class number; 1 for any that is left out.
        clip_norm: The largest L2 norm of a client's whole update.
        noise_multiplier: The server adds Gaussian noise of this many clipping norms to the sum.
        adaptive_clip: A quantile of the clients' norms, such as 0.5, for the clipping norm to follow.
            `clip_norm` is then the first round's.
        secure_aggregation: Devices send everything through secure aggregation. Training needs `clip_norm`.
        withhold_metrics: Devices send no loss, metrics or example count, and so all count alike.
        collection: The URI that the plan reads its examples from.
        label: The feature that holds the label: by default `y`, or `label` for a pretrained model.
            Several outputs' labels are named after the outputs.
        label_dtype: float32 or int64, or a dict of those by output. By default int64 for class numbers.
        label_shape: One example's label's shape, or a dict of shapes by output; the first size may be None.
            By default it is worked out from the output and the loss.
        preprocess: Takes the `tf.data.Dataset` of serialized examples, and returns one of `(inputs, labels)`
            or `(inputs, labels, sample_weights)` batches. It replaces the default parsing. For Keras only.
        check_examples: A few examples for the build's check, in any form that `run_plan` takes.
            By default they are made up.
        task: What a pretrained model is to learn: `text-classification`, `causal-lm` or `image-classification`.
            It decides the features, the loss and the metrics.
        labels: The classes in order, for examples that hold their label as text; for several outputs, a dict of
            those by output. A pretrained model has its own by default.
        defaults: By feature, the value for an example that lacks it: one for all its places, or a list with one
            for each.
        lora: The rank of an adapter. Only that and the head are then trained.
        lora_targets: The ends of the names of the layers to adapt.
        max_length: The most tokens of a text.

    Raises:
        InvalidArgumentError: The message names the cause and the fix.
    """
    built = _build(**locals())
    progress.step("Writing the files")
    publishing.publish_files(output, built.files.items())
    plan, checkpoint, server_plan, server_state = (Path(output) / name for name in built.files)
    facts = built.unsupported_ops, built.has_tflite, built.checked, built.can_predict
    return BuiltPlan(plan, checkpoint, server_plan, server_state, *facts)


def _build(model: Any, sample_input: Any, **arguments: Any) -> "Built":
    is_pretrained = hub.is_pretrained(model)
    by_model = {"embed_frozen": is_pretrained, "label": "label" if is_pretrained else "y"}
    arguments |= {name: default for name, default in by_model.items() if arguments[name] is None}
    recipe = Recipe(**{name: arguments[name] for name in attrs.fields_dict(Recipe)})
    settings = {name: arguments[name] for name in attrs.fields_dict(Settings) if arguments[name] is not None}
    if sample_input is not None and (is_pretrained or not is_module(model)):
        raise InvalidArgumentError("Only a PyTorch module needs a sample. Leave `sample_input=` out.")
    if is_pretrained:
        if "task" not in settings:
            raise InvalidArgumentError(f"A pretrained model needs `task=`: one of {', '.join(TASKS)}.")
        _require_torch("Building from a pretrained model", "transformers", "peft")
        from fl_client.authoring.hub.building import build

        return build(model, Settings(**settings), recipe)
    for name in (each for each in settings if each != "labels"):
        raise InvalidArgumentError(f"`{name}=` is for a pretrained model: hf://NAME, or such a folder.")
    if is_module(model):
        _require_torch("Building from a PyTorch module")
        from fl_client.authoring.torch.building import build_module

        progress.step("Reading the model")
        return build_module(model, sample_input, recipe)
    with without_tensorflow_log():
        progress.step("Loading TensorFlow")
        extras.require_tensorflow("Building a plan")
        from fl_client.authoring.keras.building import build_files

        progress.step("Reading the model")
        return build_files(model, recipe)


def _require_torch(purpose: str, *more: str) -> None:
    for module in ("torch", *more):
        progress.step("Loading %s", module)
        extras.require(module, extra="torch", purpose=purpose)


def export_model(model: Any, state: PathLike | bytes, *, output: PathLike | None = None) -> Any:
    """Puts the weights of a trained server state into the model that its plan was built from.

    Returns the model. With `output`, it also saves it: a Keras model as `.keras`, or as `.tflite` for stock LiteRT;
    a PyTorch module's `state_dict` as `.safetensors`; a pretrained model, or its adapter, as a folder.
    Weights that were embedded in the plan keep the model's own values.
    """
    if hub.is_pretrained(model):
        _require_torch("Exporting a pretrained model", "transformers", "peft")
        from fl_client.authoring.hub.export import export as export_pretrained

        return export_pretrained(model, state, output)
    if is_module(model):
        _require_torch("Exporting a PyTorch module", "safetensors")
        from fl_client.authoring.torch.export import export as export_module

        progress.step("Exporting the model")
        return export_module(model, state, output)
    with without_tensorflow_log():
        progress.step("Loading TensorFlow")
        extras.require_tensorflow("Exporting a model")
        from fl_client.authoring.keras.export import export

        progress.step("Exporting the model")
        return export(model, state, output)
