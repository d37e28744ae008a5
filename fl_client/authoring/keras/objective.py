"""What `model.compile` and `fit` are told: the losses, the metrics, and how a batch feeds them."""

import functools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from fl_client.authoring.class_weights import class_weight_table
from fl_client.authoring.keras import features, losses, metrics
from fl_client.authoring.keras.classes import OutputClasses
from fl_client.authoring.keras.labels import weights_of_classes
from fl_client.authoring.keras.logits import OutputAnalysis
from fl_client.authoring.keras.model import layers_of, overrides, stateful_layers
from fl_client.authoring.keras.outputs import Outputs, declared_outputs
from fl_client.authoring.recipe import Recipe
from fl_client.common.errors import InvalidArgumentError
from fl_client.proto.plan_pb2 import InferenceSpec


class Batch(NamedTuple):
    """As `train_step` takes it."""

    inputs: Any
    labels: Any
    weights: Any


class Objective:
    """It compiles the model once it knows the outputs. With `preprocess`, the first call of the model tells them."""

    def __init__(self, model: Any, recipe: Recipe, optimizer: Any) -> None:
        self._model = model
        self._recipe = recipe
        self.analysis = OutputAnalysis()
        self._own_metrics = list({id(metric): metric for metric in model.metrics}.values())
        self._requested: list[metrics.Requested] = []
        self._are_logits: dict[int, bool] = {}
        self._class_weights = None if recipe.class_weight is None else class_weight_table(recipe.class_weight)
        self._pairs_itself = overrides(model, "compute_loss") and recipe.preprocess is not None
        """The user's code then decides which labels and which loss go with which output."""
        self.batch_size = _batch_size_of_state(model)
        """That which every batch must have, if any."""
        self._parser = None
        self._is_compiled = False
        model.compile(optimizer, jit_compile=False, auto_scale_loss=False)
        if recipe.preprocess is None:
            self._compile(declared_outputs(model))
            self._parser = self._default_parser()

    def _compile(self, outputs: Outputs) -> None:
        recipe = self._recipe
        loss, weights = recipe.loss, recipe.loss_weights
        if loss is None and weights is not None:
            raise InvalidArgumentError("`loss_weights=` needs a loss. Give one, or leave it out.")
        if loss is not None and not self._pairs_itself:
            weights = None if weights is None else outputs.pack(_loss_weights(recipe, outputs))
            loss = outputs.pack(outputs.each(loss, "loss"))
        self._outputs, self._is_compiled = outputs, True
        self._loss = losses.resolve(loss, recipe.from_logits, self.analysis)
        self._model.compile(self._model.optimizer, self._loss, weights, jit_compile=False, auto_scale_loss=False)
        self._classes = OutputClasses(outputs, recipe, self._loss, pairs_itself=self._pairs_itself)

    def _default_parser(self) -> features.DefaultParser:
        recipe, outputs = self._recipe, self._outputs
        each_loss = outputs.each(self._loss, "loss")
        plain = metrics.by_output(recipe.metrics, outputs, "metrics")
        weighted = metrics.by_output(recipe.weighted_metrics, outputs, "weighted_metrics")
        has_own_loss = recipe.loss is None and overrides(self._model, "compute_loss")
        labelled = [has_own_loss or any(uses) for uses in zip(each_loss, plain, weighted, strict=True)]
        labels = [self._classes.label_of(at) if is_needed else None for at, is_needed in enumerate(labelled)]
        self._classes.check_used(labelled)
        return features.DefaultParser(self._model, recipe, outputs, labels)

    @property
    def label_texts(self) -> Mapping[str, Sequence[str]]:
        return self._parser.label_texts if self._parser else {}

    @property
    def class_names(self) -> list[Sequence[str]]:
        return list(filter(None, self._classes.names))

    def classes(self) -> dict[str, InferenceSpec.Classes]:
        return self._classes.descriptions()

    @property
    def optional_labels(self) -> list[str]:
        return self._parser.optional_labels if self._parser else []

    def batches(self, examples: Any) -> Any:
        if self._parser is None:
            batches = features.preprocessed(examples, self._recipe)
        else:
            batches = examples.batch(self._recipe.batch_size, drop_remainder=bool(self.batch_size))
            batches = batches.map(self._parser.parse)
        self._check_batch_size(batches.element_spec)
        return batches

    def _check_batch_size(self, element_spec: Any) -> None:
        """Refuses batches that a layer of the model cannot take."""
        specs = tf.nest.flatten(element_spec)
        if self.batch_size and any(each.shape[0] != self.batch_size for each in specs):
            fix = f"Give `batch_size={self.batch_size}`."
            if self._parser is None:
                fix = f"Use batch({self.batch_size}, drop_remainder=True) in preprocess."
            raise InvalidArgumentError(
                f"Layer {stateful_layers(self._model)[0].name} is stateful, so each batch must have "
                f"{self.batch_size} examples. {fix}"
            )
        warps = layers_of(self._model, keras.layers.RandomElasticTransform) if self._recipe.kind == "train" else []
        if warps and any(each.shape[:1].as_list() == [None] for each in specs if each.shape.rank):
            raise InvalidArgumentError(
                f"Unless the batch size is fixed, Keras's layer {warps[0].name} puts a batch's first picture in the "
                "place of the others. Give a `preprocess=` that uses batch(..., drop_remainder=True)."
            )

    def inputs(self, element: Any) -> Any:
        """The model's inputs in an element of `batches`."""
        return self._parser.inputs(element) if self._parser else keras.utils.unpack_x_y_sample_weight(element)[0]

    def unpack(self, element: Any, returned: Any = None) -> Batch:
        """An element of `batches`, in the form of the outputs. At first it needs what the model `returned` for it."""
        if not self._is_compiled:
            self._compile(Outputs(self._model, returned))
        if self._parser:
            labels, weights = self._parser.labels(element), self._parser.weights(element)
        else:
            _, labels, weights = keras.utils.unpack_x_y_sample_weight(element)
        if self._parser or (len(self._outputs) > 1 and not self._pairs_itself):
            labels, weights = self._packed(labels, "the labels"), self._packed(weights, "the sample weights")
        if self.class_names and labels is not None:
            labels = self._outputs.pack(self._classes.encoded(self._each(labels, "the labels")))
        if self._class_weights is not None:
            if weights is not None or not tf.is_tensor(labels):
                raise InvalidArgumentError(
                    "As in Keras, class weights go with one output and no sample weights. Use sample weights alone."
                )
            weights = weights_of_classes(labels, self._class_weights)
        return Batch(self.inputs(element), labels, weights)

    def _packed(self, tensors: Any, what: str) -> Any:
        each = self._outputs.each(tensors, what)
        return None if all(tensor is None for tensor in each) else self._outputs.pack(each)

    def make_metrics(self, batch: Batch) -> dict[str, Any]:
        """All metrics by name, after the loss has been computed once. It makes variables, so it must run eagerly."""
        if self._recipe.metrics or self._recipe.weighted_metrics:
            self._requested = metrics.requested(self._recipe, self._outputs, self._each(batch.labels, "the labels"))
        return metrics.by_name(
            [
                *((each.name, each.metric) for each in self._requested),
                *{each.name: each for each in self.output_losses}.items(),
                *((each.name, each) for each in self._own_metrics),
            ]
        )

    @property
    def output_losses(self) -> list[Any]:
        """The metrics in which Keras keeps each output's loss, if there are several."""
        return list(self._model._compile_loss.metrics) if self._model._compile_loss else []

    def weigh_output_losses(self, size: Any, first_size: Any) -> None:
        """Sets the next batch's weight in `output_losses`. In `fit` it is its size if that is the first's, else 1."""
        weight = tf.where(size == first_size, size, 1.0)
        for metric in self.output_losses:
            metric.update_state = functools.partial(_update_mean, metric, weight)

    def update_metrics(self, batch: Batch, returned: Any) -> None:
        if not self._requested:
            return
        labels, weights = self._each(batch.labels, "the labels"), self._each(batch.weights, "the sample weights")
        outputs, each_loss = self._each(returned, "its result"), self._each(self._loss, "loss")
        for each in self._requested:
            output, loss = outputs[each.output], each_loss[each.output]
            if not self.analysis.is_finished:
                self._are_logits[each.output] = self._gives_logits(loss, output)
            if self._are_logits[each.output] and metrics.takes_probabilities(each.metric):
                output = losses.probabilities(loss, output)
            weight = {"sample_weight": weights[each.output]} if each.is_weighted else {}
            each.metric.update_state(labels[each.output], output, **weight)

    def _each(self, values: Any, what: str) -> list[Any]:
        return keras.tree.flatten(values)[:1] if len(self._outputs) == 1 else self._outputs.each(values, what)

    def _gives_logits(self, loss: Any, output: Any) -> bool:
        if getattr(loss, "is_told", False):
            return loss.from_logits
        # `compute_loss` may have made the loss's logits from an output that is probabilities already.
        return getattr(loss, "from_logits", False) and not self.analysis.bounds(output).are_probabilities


def _update_mean(metric: Any, weight: Any, value: Any, sample_weight: Any) -> None:
    keras.metrics.Mean.update_state(metric, value, weight)


def _loss_weights(recipe: Recipe, outputs: Outputs) -> list[float]:
    by_position = isinstance(recipe.loss, list | tuple) and outputs.names != sorted(outputs.names)
    if by_position and isinstance(recipe.loss_weights, Mapping):
        raise InvalidArgumentError(
            "Keras would pair a dict of `loss_weights=` with a list of losses in alphabetical order. Give both alike."
        )
    weights = [1.0 if each is None else each for each in outputs.each(recipe.loss_weights, "loss_weights")]
    if not all(isinstance(each, numbers.Real) and math.isfinite(each) for each in weights):
        raise InvalidArgumentError(f"`loss_weights=` must be finite numbers, not {recipe.loss_weights!r}.")
    return list(map(float, weights))


def _batch_size_of_state(model: Any) -> int | None:
    return next((keras.tree.flatten(layer.states)[0].shape[0] for layer in stateful_layers(model)), None)
